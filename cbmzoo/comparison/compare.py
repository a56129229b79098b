"""`compare`: every method on the same splits, and then the statistics and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.frames import DataFrame, frame, notebook_html
from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.analysis.correcting.interventions import DEFAULT_POLICY, Clinician, find_policies
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.analysis.scoring.subgroups import subgroups_of
from cbmzoo.comparison.conclusion import results_of
from cbmzoo.comparison.folder import claimed_folder, reported_methods, write_report
from cbmzoo.comparison.outcomes import train_all
from cbmzoo.comparison.setup import ComparisonSetup
from cbmzoo.comparison.summary import Summary
from cbmzoo.data.choice import DataLike
from cbmzoo.errors import CbmzooError
from cbmzoo.reports import comparison_tables as tables
from cbmzoo.reports.comparison_files import COLUMNS, csv_rows
from cbmzoo.reports.in_brief import in_brief
from cbmzoo.reports.results import ComparisonResults
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.run import OnEpoch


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

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each score and interval, as in `results.csv`."""
        return frame(COLUMNS, csv_rows(self.results))

    def __repr__(self) -> str:
        methods = ", ".join(self.results.methods)
        return f"<Comparison of {methods} on {self.results.dataset}, in {self.folder}>"

    def _repr_html_(self) -> str:
        results, main = self.results, tables.diagnosis(self.results)
        frames = (frame(table.header, table.rows) for table in (main, tables.concepts(results)))
        notes = [main.note, *in_brief(results), *results.handling]
        return notebook_html(main.title, *frames, notes=notes, cautions=results.cautions)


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
        by: Columns whose values are scored separately, as subgroups.
        reader: A column of a reader's own answers to compare with, or "none".
        policies: Policies whose curves are drawn besides the random ones.
        out: The folder of the report. The default is one in `runs/`.
        overwrite: Train finished runs again.
        allow_rare: Let the results name classes and states that hardly any patients have.
    """
    setup = ComparisonSetup(compare, locals())
    curve_policies = find_policies([DEFAULT_POLICY]) | find_policies(policies)
    clinician = Clinician.parse(
        {"withhold": withhold, "error_rate": error_rate, "orders": orders}, "for the interventions"
    )

    experiment = setup.experiment
    fabric, source, cases = experiment.fabric, experiment.source, experiment.cases
    jobs = {v.name: [setup.job_of(v, repeat) for repeat in setup.repeats] for v in setup.variants}
    subgroups = {column: subgroups_of(cases, column) for column in source.subgroups(by, cases)}
    baseline = Reader.of(source, reader, cases, cases.schema.classes, experiment.decision.positive)
    clinicians = _clinicians(clinician, experiment)
    setup.announce(all_folds=setup.tests_all_folds)

    def conclude() -> ComparisonResults:
        summary = Summary(setup, outcomes, subgroups, clinicians)
        results = results_of(summary, baseline, curve_policies, list(failures))
        return write_report(setup, folder, results)

    with claimed_folder(setup) as folder:
        reported = on_rank_zero(fabric, lambda: reported_methods(folder))
        outcomes, failures = train_all(setup, jobs, folder, curve_policies, clinicians)
        failures = setup.load_failures | failures
        if not outcomes or not reported.isdisjoint(failures):
            lines = [f"{name} failed: {reason}" for name, reason in failures.items()]
            if reported:
                lines.append(f"The report in {folder} stays as it was.")
            raise CbmzooError("\n".join(lines))
        return Comparison(folder, on_rank_zero(fabric, conclude), failures)


def _clinicians(clinician: Clinician, experiment: Experiment) -> dict[str, Clinician]:
    """The simulated `clinician`, and one who never corrects a concept that gives the label away."""
    schema = experiment.cases.schema
    withheld = tuple(schema.names[position] for position in clinician.withheld(schema))
    clinicians = {"all": clinician.model_copy(update={"withhold": withheld})}
    extended = tuple(dict.fromkeys([*withheld, *experiment.findings().giveaway_concepts]))
    if len(withheld) < len(extended) < len(schema.names):
        clinicians["without_giveaways"] = clinician.model_copy(update={"withhold": extended})
    return clinicians
