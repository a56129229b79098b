"""What `compare` and `stress` share: several methods, which are tested in the same repeats."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

from cbmzoo._helpers.folders import registry_folder
from cbmzoo._helpers.options import read_toml
from cbmzoo._helpers.workers import map_in_processes
from cbmzoo.analysis.statistics.bootstrap import Bootstrap
from cbmzoo.comparison.command import command_line
from cbmzoo.comparison.variants import Variant, load_variants
from cbmzoo.data.split import FOLDS, Split
from cbmzoo.errors import CbmzooError
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.job import Job
from cbmzoo.training.setup import Setup, backbone_key


class Repeat(NamedTuple):
    number: int
    fold: int
    seed: int


class ComparisonSetup(Setup):
    """One call of `function`, which is `compare` or `stress`, with these `arguments`."""

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        if not 1 <= (count := arguments["repeats"]) <= 100:
            raise CbmzooError(f"--repeats must be from 1 to 100, not {count}.")
        super().__init__(arguments, keep_features=True)
        methods = arguments["methods"]
        methods = [methods] if isinstance(methods, str) else methods
        self.function = function
        self.arguments = {**arguments, "methods": methods}
        self.defaults = read_toml(registry_folder("comparison.toml"))
        specs = methods or self.defaults["stress" if function.__name__ == "stress" else "methods"]
        recipe = self.experiment.recipe
        self.variants, self.load_failures = load_variants(specs, recipe, self.changes)

    @cached_property
    def repeats(self) -> list[Repeat]:
        """Each repeat tests on the next fold. Once all have been used, the seed goes up by one."""
        folds, seed = 1 if self.experiment.cases.parts else FOLDS, self.arguments["seed"]
        return [Repeat(n, n % folds, seed + n // folds) for n in range(self.arguments["repeats"])]

    def job_of(self, variant: Variant, repeat: Repeat, experiment: Experiment | None = None) -> Job:
        return self.job(variant.method, variant.settings, repeat.fold, repeat.seed, experiment)

    @property
    def tests_all_folds(self) -> bool:
        return len({repeat.fold for repeat in self.repeats}) == FOLDS

    @cached_property
    def splits(self) -> list[Split]:
        return [self.experiment.split(repeat.fold) for repeat in self.repeats]

    @cached_property
    def test_ids(self) -> list[str]:
        """The test cases of all repeats in turn. These are the rows that `bootstrap` resamples."""
        return [case for split in self.splits for case in split.test.ids]

    @cached_property
    def test_groups(self) -> list[str]:
        return [split.groups[case] for split in self.splits for case in split.test.ids]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.test_groups)

    def announce(self, *, all_folds: bool) -> None:
        if self.variants:
            settings = self.experiment.fitted(self.variants[0].settings)
            self.experiment.announce(0, settings, all_folds=all_folds)

    def run_all[T](
        self, tasks: Sequence[Callable[[], T]], *, has_features: bool = False
    ) -> Iterator[T]:
        """Runs `tasks` in parallel if they share a frozen backbone on a CPU, and else in turn.

        The first runs alone, and computes the features for the rest, unless `has_features` says
        that they are there already.
        """
        fabric = self.experiment.fabric
        settings = [self.experiment.fitted(variant.settings) for variant in self.variants]
        in_turn = 0 if has_features else 1
        if (
            fabric.world_size > 1
            or fabric.device.type != "cpu"
            or self.arguments.get("on_epoch")
            or len(set(map(backbone_key, settings))) != 1
            or settings[0].backbone.finetune
        ):
            in_turn = len(tasks)
        yield from (task() for task in tasks[:in_turn])
        yield from map_in_processes(tasks[in_turn:])

    def reference(self, names: Sequence[str]) -> str:
        """The method among `names` that the others are compared with."""
        return str(self.defaults["reference"] if self.defaults["reference"] in names else names[0])

    def result_fields(self) -> dict[str, Any]:
        """The fields that the results of `compare` and of `stress` both have."""
        return {
            "dataset": self.experiment.source.public_name,
            "n": len(set(self.test_ids)),
            "repeats": len(self.repeats),
            "bootstrap_over": self.splits[0].unit,
            "command": command_line(self.function, self.arguments, self.experiment.source),
            "cbmzoo_version": version("cbmzoo"),
        }
