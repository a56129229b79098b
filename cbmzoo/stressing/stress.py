"""`stress`: every method at every level of every test, with paired intervals and a report."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.frames import frame
from cbmzoo._helpers.scratch import scratch_folder
from cbmzoo.analysis.statistics.bootstrap import Bootstrap
from cbmzoo.comparison.command import command_line
from cbmzoo.comparison.conclusion import defaults
from cbmzoo.comparison.contenders import contenders
from cbmzoo.comparison.folder import claim_folder, default_folder, shareable, write_outputs
from cbmzoo.data.choice import DataLike
from cbmzoo.errors import CbmzooError
from cbmzoo.finishing.thresholds import asked_aim
from cbmzoo.model.cautions import after_tuning
from cbmzoo.reports import stress_report
from cbmzoo.reports.results import StressPoint, StressResults
from cbmzoo.stressing.interface import StressTest
from cbmzoo.stressing.trials import Measured, Trials
from cbmzoo.training.experiment import Experiment, check_seed, recipe_changes

if TYPE_CHECKING:
    from pandas import DataFrame

_SHARES = ("accuracy", "corrected_accuracy", "unfamiliar")


@dataclass(frozen=True, repr=False)
class Stressed:
    """Holds the outcome of `stress`: the report's `folder`, and the `results` in its JSON."""

    folder: Path
    results: StressResults

    def to_frame(self) -> "DataFrame":
        """Returns a DataFrame with a row for each score and interval, as in `results.csv`."""
        return frame(stress_report.COLUMNS, stress_report.numbers(self.results))

    def __repr__(self) -> str:
        return f"<Stressed: {', '.join(self.results.tests)}, in {self.folder}>"


@checks_types
def stress(
    methods: str | Sequence[str] | None,
    dataset: DataLike,
    *,
    tests: str | Sequence[str] = (),
    repeats: int = 5,
    positive: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    recipe: str | Path | None = None,
    backbone: str | Path | nn.Module | None = None,
    finetune: bool | None = None,
    epochs: int | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    split_seed: int = 0,
    limit: int | None = None,
    device: str = "auto",
    out: str | Path | None = None,
    allow_rare: bool = False,
) -> Stressed:
    """Compares methods with fewer concepts, worse images and a shortcut. A second call resumes.

    `dataset`, `recipe`, `backbone`, `finetune`, `epochs`, `options`, `seed`, `split_seed`, `limit`,
    `positive`, `sensitivity`, `specificity` and `device` are those of `train`.

    Args:
        methods: As in `compare`. None is `standard`, `cbm` and `coop`.
        tests: The names of the tests. The default is all that apply to the data.
        repeats: As in `compare`.
        out: The folder of the report. The default is one in `runs/`.
        allow_rare: As in `compare`.
    """
    methods = [methods] if isinstance(methods, str) else methods
    tests = [tests] if isinstance(tests, str) else tests
    asked, usual = dict(locals()), defaults()
    experiment = Experiment(
        dataset,
        recipe=recipe,
        split_seed=split_seed,
        limit=limit,
        device=device,
        keep_features=True,
        positive=positive,
        aim=asked_aim(sensitivity, specificity),
    )
    changes = recipe_changes(options, backbone, finetune, epochs)
    entrants, unloaded = contenders(methods or usual["stress"], experiment.recipe, changes)
    if unloaded:
        raise CbmzooError("\n".join(unloaded.values()))
    check_seed(seed)
    rounds, chosen = experiment.repeats(repeats, seed), _tests(tests, experiment)
    if experiment.fabric.world_size > 1:
        raise CbmzooError("`stress` runs in one process. Start it without a launcher.")
    experiment.announce(0, experiment.fitted(entrants[0].settings), all_folds=False)
    splits = [experiment.split(fold) for fold, _ in rounds]
    folder = Path(out).expanduser() if out else default_folder("stress", experiment, changes, seed)
    with ExitStack() as held, scratch_folder("stress") as scratch:
        claim_folder(folder, held)
        trials = Trials(experiment, entrants, chosen, folder / "measured", scratch)
        trials.check(rounds)
        found = trials.run(rounds)
        bootstrap = Bootstrap([split.groups[case] for split in splits for case in split.test.ids])
        points: dict[str, dict[str, list[StressPoint]]] = {name: {} for name in chosen}
        for point in trials.points:
            each = {name: [own[point][name] for own in found] for name in found[0][point]}
            for name, scored in _scored(point.level, each, bootstrap).items():
                points[point.test].setdefault(name, []).append(scored)
        names, source = [one.name for one in entrants], experiment.source
        results = StressResults(
            tests={name: own for name, own in points.items() if own},
            about={
                name: {"summary": plugins.find("stress test", name).summary, "axis": test.axis}
                for name, test in chosen.items()
            },
            methods=names,
            reference=next(name for name in [usual["reference"], *names] if name in names),
            dataset=source.public_name,
            n=len({case for split in splits for case in split.test.ids}),
            repeats=repeats,
            bootstrap_over=splits[0].unit,
            cautions=[
                *after_tuning(experiment.tuning_trials(splits)),
                *experiment.findings().cautions,
                *source.dataset.about.notes,
            ],
            command=command_line(stress, asked, source),
            cbmzoo_version=version("cbmzoo"),
        )
        results = shareable(results, experiment, allow_rare=allow_rare)
        write_outputs(folder, stress_report.report_files(results), keep_earlier=True)
    return Stressed(folder, results)


def _tests(names: Sequence[str], experiment: Experiment) -> dict[str, StressTest]:
    entries = [plugins.find("stress test", name) for name in names] or plugins.entries(
        "stress test"
    )
    every: dict[str, StressTest] = {entry.name: entry.load()() for entry in entries}
    applying = {name: test for name, test in every.items() if test.levels(experiment.cases)}
    if not applying or (names and len(applying) < len(every)):
        raise CbmzooError(
            "This data lacks the images or the concepts that these tests change: "
            f"{', '.join(name for name in every if name not in applying)}. Choose others with "
            "--test."
        )
    return applying


def _scored(
    level: float, methods: Mapping[str, Sequence[Measured]], bootstrap: Bootstrap
) -> dict[str, StressPoint]:
    """Each method's scores at one level, from its repeats."""
    values = {
        name: {s: np.array([v for own in repeats for v in own[s]], float) for s in _SHARES}
        for name, repeats in methods.items()
    }
    points = {}
    for name, own in values.items():
        known = {score: cases for score, cases in own.items() if not np.isnan(cases).all()}
        without_concepts = np.isnan(own["corrected_accuracy"])
        if without_concepts.any() and not without_concepts.all():
            known["annotated_accuracy"] = np.where(without_concepts, np.nan, own["accuracy"])
        intervals = {score: bootstrap.mean_interval(cases) for score, cases in known.items()}
        means: dict[str, Any] = {s: intervals[s]["mean"] if s in known else None for s in _SHARES}
        leaks = [one["leakage"] for one in methods[name] if one["leakage"] is not None]
        points[name] = StressPoint(
            level=level,
            **means,
            leakage=fmean(leaks) if leaks else None,
            intervals=intervals,
            versus={
                other: {
                    score: bootstrap.difference(
                        bootstrap.mean(own[score]) - bootstrap.mean(theirs[score])
                    )
                    for score in _SHARES[:2]
                    if not np.isnan(own[score] - theirs[score]).all()
                }
                for other, theirs in values.items()
                if other != name
            },
        )
    return points
