"""`stress`: every method at every level of every test, with paired intervals and a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.frames import DataFrame, frame
from cbmzoo._helpers.scratch import scratch_folder
from cbmzoo.analysis.statistics.bootstrap import Bootstrap, Draws, value_of
from cbmzoo.comparison.folder import claimed_folder, write_report
from cbmzoo.comparison.setup import ComparisonSetup
from cbmzoo.comparison.summary import mean_and_range, paired_differences
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import DataLike
from cbmzoo.errors import CbmzooError
from cbmzoo.model.cautions import after_tuning
from cbmzoo.reports import stress_report
from cbmzoo.reports.results import StressPoint, StressResults
from cbmzoo.stressing.interface import StressTest
from cbmzoo.stressing.runner import SCORES, CaseScores, StressRunner

_COMPARED = ("accuracy", "corrected_accuracy")


@dataclass(frozen=True, repr=False)
class Stressed:
    """Holds the outcome of `stress`: the report's `folder`, and the `results` in its JSON."""

    folder: Path
    results: StressResults

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each score and interval, as in `results.csv`."""
        return frame(stress_report.COLUMNS, stress_report.csv_rows(self.results))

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
    tests = [tests] if isinstance(tests, str) else tests
    setup = ComparisonSetup(stress, locals())
    experiment = setup.experiment
    if setup.load_failures:
        raise CbmzooError("\n".join(setup.load_failures.values()))
    applicable = _load_tests(tests, experiment.cases)
    if experiment.fabric.world_size > 1:
        raise CbmzooError("`stress` runs in one process. Start it without a launcher.")
    setup.announce(all_folds=False)
    cautions = after_tuning(experiment.tuning_trials(setup.splits))
    with claimed_folder(setup) as folder, scratch_folder("stress") as scratch:
        runner = StressRunner(setup, applicable, folder / "measured", scratch)
        points: dict[str, dict[str, list[StressPoint]]] = {}
        for (test, level), case_scores in runner.run().items():
            for name, point in _summarise(level, case_scores, setup.bootstrap).items():
                points.setdefault(test, {}).setdefault(name, []).append(point)
        names = [variant.name for variant in setup.variants]
        notes = experiment.source.dataset.about.notes
        results = StressResults(
            **setup.result_fields(),
            tests=points,
            about={
                name: {"summary": plugins.find("stress test", name).summary, "axis": test.axis}
                for name, test in applicable.items()
            },
            methods=names,
            reference=setup.reference(names),
            cautions=[*cautions, *experiment.findings().cautions, *notes],
        )
        return Stressed(folder, write_report(setup, folder, results))


def _load_tests(names: Sequence[str], cases: Cases) -> dict[str, StressTest]:
    """The tests with these `names`. Without any, all that apply to the `cases`."""
    entries = [plugins.find("stress test", name) for name in names]
    tests = {entry.name: entry.load()() for entry in entries or plugins.entries("stress test")}
    applicable = {name: test for name, test in tests.items() if test.levels(cases)}
    if not applicable or (names and len(applicable) < len(tests)):
        raise CbmzooError(
            "This data lacks the images or the concepts that these tests change: "
            f"{', '.join(name for name in tests if name not in applicable)}. Choose others with "
            "--test."
        )
    return applicable


def _summarise(
    level: float, methods: Mapping[str, Sequence[CaseScores]], bootstrap: Bootstrap
) -> dict[str, StressPoint]:
    """Each method's scores at one level, over the test cases of all its repeats."""
    draws = {name: _draws(repeats, bootstrap) for name, repeats in methods.items()}
    points = {}
    for name, scores in draws.items():
        leakage = mean_and_range(repeat.leakage for repeat in methods[name])
        points[name] = StressPoint(
            level=level,
            accuracy=scores["accuracy"][0],
            corrected_accuracy=value_of(scores.get("corrected_accuracy")),
            unfamiliar=value_of(scores.get("unfamiliar")),
            leakage=leakage.mean if leakage else None,
            intervals=bootstrap.intervals(scores),
            versus=paired_differences(bootstrap, draws, name, _COMPARED),
        )
    return points


def _draws(repeats: Sequence[CaseScores], bootstrap: Bootstrap) -> dict[str, Draws]:
    """The bootstrap's draws of each score that at least one case has."""
    values = {score: np.hstack([r[score] for r in repeats]).astype(float) for score in SCORES}
    unannotated = np.isnan(values["corrected_accuracy"])
    if unannotated.any():
        values["annotated_accuracy"] = np.where(unannotated, np.nan, values["accuracy"])
    return {score: bootstrap.mean(v) for score, v in values.items() if not np.isnan(v).all()}
