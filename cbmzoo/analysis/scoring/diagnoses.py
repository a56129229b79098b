"""The scores of the diagnosis, from its probabilities and the truth alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cbmzoo.analysis.results.scores import DIAGNOSIS_SCORES, ClassScores, Interval, Scenario
from cbmzoo.analysis.statistics.bootstrap import (
    Array,
    Bootstrap,
    Draws,
    error_by_chance,
    numbered,
    risk_and_outcome,
)
from cbmzoo.analysis.statistics.calibration_line import calibration_line
from cbmzoo.data.cases import Indices
from cbmzoo.model.predictions import Predictions
from cbmzoo.schema import UNKNOWN


@dataclass(frozen=True, eq=False)
class Diagnoses:
    """Holds N diagnoses with their truth. A case has a row for each repeat that tested it."""

    cases: Indices
    """A number for each row's case."""
    patients: Indices
    """A number for each row's patient."""
    labels: Indices
    annotated: Array
    folds: Indices
    """Which model made each diagnosis."""
    predictions: Mapping[Scenario, Predictions]
    positive: int | None
    risk_of: int | None
    """The class whose probability the calibration is scored on. None for each case's likeliest."""

    @property
    def uncorrected(self) -> Predictions:
        return self.predictions[Scenario.UNCORRECTED]

    def take(self, rows: list[int]) -> Self:
        return replace(
            self,
            cases=numbered(self.cases[rows]),
            patients=numbered(self.patients[rows]),
            labels=self.labels[rows],
            annotated=self.annotated[rows],
            folds=self.folds[rows],
            predictions={name: table.take(rows) for name, table in self.predictions.items()},
        )

    def only_uncorrected(self) -> Self:
        return replace(self, predictions={Scenario.UNCORRECTED: self.uncorrected})

    @cached_property
    def truths(self) -> dict[Scenario, Indices]:
        """The labels that each scenario is scored by, with -1 in the rows that it leaves out."""
        annotated, truths = np.where(self.annotated, self.labels, UNKNOWN), {}
        for scenario in Scenario:
            truth = annotated if scenario.needs_concepts else self.labels
            if scenario in self.predictions and (truth != UNKNOWN).any():
                truths[scenario] = truth
        return truths

    @cached_property
    def rates(self) -> dict[str, Array]:
        """The scores that are means, as each row's value. It is NaN where a row does not count."""
        rates = {}
        for scenario, truth in self.truths.items():
            table, scores = self.predictions[scenario], {}
            if self.positive is not None:
                scores = call_rates(table.decided, truth, self.positive)
            if table.candidates is not None:
                scores["coverage"] = table.candidates[np.arange(len(truth)), truth]
                scores["set_size"] = table.candidates.sum(1)
            if table.familiar is not None:
                scores["unfamiliar"] = ~table.familiar
            for name, values in scores.items():
                rates[scenario.key(name)] = np.where(truth != UNKNOWN, values, np.nan)
        return {name: values for name, values in rates.items() if name in DIAGNOSIS_SCORES}

    def risk_scores(self, groups: Indices) -> dict[str, Interval]:
        """The calibration scores that need no resamples. `groups` [N] are the independent units."""
        intervals: dict[str, Interval] = {}
        for scenario, truth in self.truths.items():
            rows, probs = truth != UNKNOWN, self.predictions[scenario].classes
            claimed, is_true = risk_and_outcome(probs[rows], truth[rows], self.risk_of)
            scores = {"calibration_error_by_chance": error_by_chance(claimed, self.patients[rows])}
            if self.risk_of is not None:
                scores |= calibration_line(claimed, is_true, groups[rows])
            intervals |= {scenario.key(name): score for name, score in scores.items()}
        return intervals

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        draws = {name: bootstrap.mean(values) for name, values in self.rates.items()}
        for scenario, truth in self.truths.items():
            probs, decided = self.predictions[scenario].classes, self.predictions[scenario].decided
            scores = {"calibration_error": bootstrap.calibration_error(probs, truth, self.risk_of)}
            if scenario.key("auroc") in DIAGNOSIS_SCORES:
                scores |= bootstrap.classification(probs, decided, truth, self.folds)
            draws |= {scenario.key(name): score for name, score in scores.items()}
        if self.folds.any():
            draws["pooled_auroc"] = bootstrap.auroc(self.uncorrected.classes, self.labels)
        return {name: draws[name] for name in DIAGNOSIS_SCORES if name in draws}

    def intervals(self, bootstrap: Bootstrap, draws: dict[str, Draws]) -> dict[str, Interval]:
        """The intervals of `draws`, and of the `risk_scores`."""
        return bootstrap.intervals(draws) | self.risk_scores(bootstrap.group)

    def by_class(self) -> dict[str, ClassScores]:
        rates, scores = self.rates | {"recall": self.uncorrected.decided == self.labels}, {}
        for label, name in enumerate(self.uncorrected.schema.classes):
            rows = self.labels == label
            means = {
                score: float(rates[score][rows].mean()) if rows.any() and score in rates else None
                for score in ("recall", "coverage", "set_size")
            }
            scores[name] = ClassScores(n=len(np.unique(self.cases[rows])), **means)
        return scores


def call_rates(decided: Array, truth: Array, positive: int) -> dict[str, Array]:
    """Sensitivity, specificity, PPV and NPV by row: 1 if right, 0 if wrong, NaN if not counted."""
    called, is_positive = decided == positive, truth == positive
    among = {"sensitivity": is_positive, "specificity": ~is_positive, "ppv": called, "npv": ~called}
    return {name: np.where(rows, called == is_positive, np.nan) for name, rows in among.items()}
