"""`compare`: every method on the same splits, and then the statistics and the report."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.frames import frame, notebook_html
from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.analysis.correcting.interventions import DEFAULT_POLICY, Clinician, find_policies
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.analysis.scoring.subgroups import subgroups_of
from cbmzoo.comparison.command import command_line
from cbmzoo.comparison.conclusion import defaults, results_of
from cbmzoo.comparison.contenders import contenders
from cbmzoo.comparison.folder import claim_folder, default_folder, shareable, write_outputs
from cbmzoo.comparison.rounds import Rounds
from cbmzoo.comparison.summary import Summary
from cbmzoo.data.choice import DataLike
from cbmzoo.errors import CbmzooError
from cbmzoo.finishing.thresholds import asked_aim
from cbmzoo.reports import comparison_tables as tables
from cbmzoo.reports.comparison_files import NUMBER_COLUMNS, numbers, report_files
from cbmzoo.reports.in_brief import in_brief
from cbmzoo.reports.results import ComparisonResults
from cbmzoo.training.experiment import Experiment, check_seed, recipe_changes
from cbmzoo.training.run import OnEpoch

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Comparison:
    """Holds the outcome of `compare`.

    Attributes:
        folder: Where the report is. Its `runs/` holds each run, with its `predictions.csv`.
        results: What `results.json` holds. It names no case and no path.
        failures: Why each method that is missing from the results failed.
    """

    folder: Path
    results: ComparisonResults
    failures: dict[str, str]

    def to_frame(self) -> "DataFrame":
        """Returns a DataFrame with a row for each score and interval, as in `results.csv`."""
        return frame(NUMBER_COLUMNS, numbers(self.results))

    def __repr__(self) -> str:
        methods = ", ".join(self.results.methods)
        return f"<Comparison of {methods} on {self.results.dataset}, in {self.folder}>"

    def _repr_html_(self) -> str:
        results, first = self.results, tables.diagnosis(self.results)
        shown = (frame(t.header, t.rows) for t in (first, tables.concepts(results)))
        notes = [first.note, *in_brief(results), *results.handling]
        return notebook_html(first.title, *shown, notes=notes, cautions=results.cautions)


@checks_types
def compare(
    methods: str | Sequence[str] | None,
    dataset: DataLike,
    *,
    repeats: int = 5,
    by: str | Sequence[str] = (),
    positive: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    reader: str | None = None,
    policies: str | Sequence[str] = (),
    withhold: Sequence[str] = (),
    error_rate: float = 0.0,
    orders: int = 2,
    recipe: str | Path | None = None,
    backbone: str | Path | nn.Module | None = None,
    finetune: bool | None = None,
    epochs: int | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    split_seed: int = 0,
    limit: int | None = None,
    device: str = "auto",
    devices: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    allow_rare: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Comparison:
    """Trains several methods on the same splits, and writes a report. A second call resumes.

    `dataset`, `recipe`, `backbone`, `finetune`, `epochs`, `options`, `seed`, `split_seed`, `limit`,
    `positive`, `sensitivity`, `specificity`, `device`, `devices` and `on_epoch` are those of
    `train`. `withhold`, `error_rate` and `orders` are those of `intervene`.

    Args:
        methods: Names, or variants as in "coop:aux_weight=0.5". None is the coop paper's five.
        repeats: How many folds to test on; on an official split, and past five, how many seeds.
        by: Columns whose values get scores of their own.
        reader: A column of a reader's own answers to compare with, or "none".
        policies: Policies whose curves are drawn besides the random ones.
        out: The folder of the report. The default is one in `runs/`.
        overwrite: Train finished runs again.
        allow_rare: Let the results name classes and states that hardly any patients have.
    """
    methods = [methods] if isinstance(methods, str) else methods
    asked = dict(locals())
    experiment = Experiment(
        dataset,
        recipe=recipe,
        split_seed=split_seed,
        limit=limit,
        device=device,
        devices=devices,
        keep_features=True,
        positive=positive,
        aim=asked_aim(sensitivity, specificity),
    )
    changes = recipe_changes(options, backbone, finetune, epochs)
    entrants, unloaded = contenders(methods or defaults()["methods"], experiment.recipe, changes)
    chosen = find_policies([DEFAULT_POLICY]) | find_policies(policies)
    clinician = Clinician.parse(
        {"withhold": withhold, "error_rate": error_rate, "orders": orders}, "for the interventions"
    )
    check_seed(seed)
    experiment.repeats(repeats, seed)

    fabric, source, cases = experiment.fabric, experiment.source, experiment.cases
    entrants = [replace(one, settings=experiment.fitted(one.settings)) for one in entrants]
    subgroups = {column: subgroups_of(cases, column) for column in source.subgroups(by, cases)}
    baseline = Reader.of(source, reader, cases, cases.schema.classes, experiment.decision.positive)
    rounds = Rounds(experiment, repeats, seed, chosen, _clinicians(clinician, experiment), on_epoch)
    if entrants:
        experiment.announce(0, entrants[0].settings, all_folds=rounds.all_folds)
    folder = Path(out).expanduser() if out else default_folder("compare", experiment, changes, seed)

    def conclude() -> ComparisonResults:
        summary = Summary(rounds.splits, subgroups, rounds.clinicians)
        command = command_line(compare, asked, source)
        results = results_of(rounds, summary, entrants, outcomes, baseline, list(failures), command)
        results = shareable(results, experiment, allow_rare=allow_rare)
        write_outputs(folder, report_files(results), keep_earlier=not overwrite)
        return results

    with ExitStack() as held:
        reported = on_rank_zero(fabric, lambda: claim_folder(folder, held))
        outcomes, failures = rounds.run(entrants, folder, overwrite=overwrite)
        failures = unloaded | failures
        if not outcomes or not reported.isdisjoint(failures):
            reasons = [f"{name} failed: {why}" for name, why in failures.items()]
            kept = [f"The report in {folder} stays as it was."] if reported else []
            raise CbmzooError("\n".join([*reasons, *kept]))
        return Comparison(folder, on_rank_zero(fabric, conclude), failures)


def _clinicians(asked: Clinician, experiment: Experiment) -> dict[str, Clinician]:
    """The clinician that was asked for, and one who never corrects what gives the label away."""
    schema = experiment.cases.schema
    withheld = tuple(schema.names[position] for position in asked.withheld(schema))
    clinicians = {"all": asked.model_copy(update={"withhold": withheld})}
    without = tuple(dict.fromkeys([*withheld, *experiment.findings().giveaway_concepts]))
    if len(withheld) < len(without) < len(schema.names):
        clinicians["without_giveaways"] = asked.model_copy(update={"withhold": without})
    return clinicians
