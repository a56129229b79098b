"""The scores of the diagnosis, from its probabilities and the truth alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cbmzoo._helpers.text import WAYS_WITH_CONCEPTS
from cbmzoo.analysis.results.scores import DIAGNOSIS_SCORES, ClassScores, Interval
from cbmzoo.analysis.statistics.bootstrap import Array, Bootstrap, Draws, claims, error_by_chance
from cbmzoo.analysis.statistics.calibration_line import calibration_line
from cbmzoo.data.cases import Indices
from cbmzoo.model.predictions import Predictions
from cbmzoo.schema import UNKNOWN


@dataclass(frozen=True, eq=False)
class Answers:
    """Holds N diagnoses with their truth. A case has a row for each repeat that tested it."""

    cases: Indices
    """A number for each row's case."""
    patients: Indices
    """A number for each row's patient."""
    labels: Indices
    annotated: Array
    folds: Indices
    """Which model gave each answer."""
    ways: Mapping[str, Predictions]
    """The predictions, by the prefix of their scores' names, such as "" and "corrected_"."""
    positive: int | None
    risk_of: int | None
    """The class whose probability the calibration is scored on. None for each case's likeliest."""

    def take(self, rows: Sequence[int]) -> Self:
        chosen = list(rows)
        return replace(
            self,
            cases=np.unique(self.cases[chosen], return_inverse=True)[1],
            patients=np.unique(self.patients[chosen], return_inverse=True)[1],
            labels=self.labels[chosen],
            annotated=self.annotated[chosen],
            folds=self.folds[chosen],
            ways={way: own.take(chosen) for way, own in self.ways.items()},
        )

    def as_predicted(self) -> Self:
        """The same answers, without the other ways of predicting."""
        return replace(self, ways={"": self.ways[""]})

    @cached_property
    def truths(self) -> dict[str, Indices]:
        """The labels that each way is scored by, with -1 in the rows that it leaves out.

        A case without concepts has no corrected score. The way "annotated_" scores the plain
        predictions on the same cases as the corrected ones.
        """
        annotated = np.where(self.annotated, self.labels, UNKNOWN)
        each = {way: annotated if way in WAYS_WITH_CONCEPTS else self.labels for way in self.ways}
        return {way: truth for way, truth in each.items() if (truth != UNKNOWN).any()}

    @cached_property
    def rates(self) -> dict[str, Array]:
        """The scores that are means, as each row's value. It is NaN where a row does not count."""
        found: dict[str, Array] = {}
        for way, truth in self.truths.items():
            own, scored = self.ways[way], truth != UNKNOWN
            values = {} if self.positive is None else call_rates(own.decided, truth, self.positive)
            if own.candidates is not None:
                values["coverage"] = own.candidates[np.arange(len(truth)), truth]
                values["set_size"] = own.candidates.sum(1)
            if own.familiar is not None:
                values["unfamiliar"] = ~own.familiar
            found |= {way + name: np.where(scored, one, np.nan) for name, one in values.items()}
        return {name: values for name, values in found.items() if name in DIAGNOSIS_SCORES}

    def risk_scores(self, groups: Indices) -> dict[str, Interval]:
        """The calibration scores that need no resamples. `groups` [N] are the independent units."""
        scores: dict[str, Interval] = {}
        for way, truth in self.truths.items():
            rows = truth != UNKNOWN
            claimed, is_true = claims(self.ways[way].classes[rows], truth[rows], self.risk_of)
            each = {"calibration_error_by_chance": error_by_chance(claimed, self.patients[rows])}
            if self.risk_of is not None:
                each |= calibration_line(claimed, is_true, groups[rows])
            scores |= {way + name: interval for name, interval in each.items()}
        return scores

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        found = {name: bootstrap.mean(values) for name, values in self.rates.items()}
        for way, truth in self.truths.items():
            own = self.ways[way]
            error = bootstrap.calibration_error(own.classes, truth, self.risk_of)
            scores = {"calibration_error": error}
            if f"{way}auroc" in DIAGNOSIS_SCORES:
                scores |= bootstrap.classification(own.classes, own.decided, truth, self.folds)
            found |= {way + name: one for name, one in scores.items()}
        if self.folds.any():
            found["pooled_auroc"] = bootstrap.auroc(self.ways[""].classes, self.labels)
        return {name: found[name] for name in DIAGNOSIS_SCORES if name in found}

    def intervals(self, bootstrap: Bootstrap, draws: dict[str, Draws]) -> dict[str, Interval]:
        """The intervals of `draws`, and of the `risk_scores`."""
        return bootstrap.intervals(draws) | self.risk_scores(bootstrap.group)

    def by_class(self) -> dict[str, ClassScores]:
        plain = self.ways[""]
        values = self.rates | {"recall": plain.decided == self.labels}
        return {
            name: ClassScores(
                n=len(np.unique(self.cases[rows])),
                **{
                    score: float(values[score][rows].mean())
                    if rows.any() and score in values
                    else None
                    for score in ("recall", "coverage", "set_size")
                },
            )
            for label, name in enumerate(plain.schema.classes)
            for rows in [self.labels == label]
        }


def call_rates(decided: Array, truth: Array, positive: int) -> dict[str, Array]:
    """Whether `positive` is rightly named or not, in the rows that each of four scores counts."""
    called, is_positive = decided == positive, truth == positive
    among = {"sensitivity": is_positive, "specificity": ~is_positive, "ppv": called, "npv": ~called}
    return {name: np.where(rows, called == is_positive, np.nan) for name, rows in among.items()}
