"""The scores of the diagnosis, from its probabilities and the truth alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cbmzoo.analysis.bootstrap import Array, Bootstrap, Draws, error_by_chance
from cbmzoo.analysis.results import DIAGNOSIS_SCORES, ClassScores, Interval
from cbmzoo.data.cases import Indices
from cbmzoo.model.predictions import Predictions
from cbmzoo.schema import UNKNOWN


@dataclass(frozen=True, eq=False)
class Answers:
    """Holds N diagnoses with their truth. A case has a row for each repeat that tested it."""

    cases: Indices
    """A number for each row's case."""
    labels: Indices
    annotated: Array
    folds: Indices
    """Which model gave each answer."""
    ways: Mapping[str, Predictions]
    """The predictions, by the prefix of their scores' names, such as "" and "corrected_"."""
    positive: int | None

    def take(self, rows: Sequence[int]) -> Self:
        chosen = list(rows)
        return replace(
            self,
            cases=np.unique(self.cases[chosen], return_inverse=True)[1],
            labels=self.labels[chosen],
            annotated=self.annotated[chosen],
            folds=self.folds[chosen],
            ways={way: own.take(chosen) for way, own in self.ways.items()},
        )

    @cached_property
    def truths(self) -> dict[str, Indices]:
        """The labels that each way is scored by. A case without concepts has no corrected score."""
        corrected = np.where(self.annotated, self.labels, UNKNOWN)
        each = {way: corrected if "corrected" in way else self.labels for way in self.ways}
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

    @cached_property
    def by_chance(self) -> dict[str, Interval]:
        """The calibration errors that a perfectly calibrated model would show."""
        return {
            f"{way}calibration_error_by_chance": error_by_chance(
                self.ways[way].classes.max(1)[truth != UNKNOWN], self.cases[truth != UNKNOWN]
            )
            for way, truth in self.truths.items()
        }

    def draws(self, bootstrap: Bootstrap) -> dict[str, Draws]:
        found = {name: bootstrap.mean(values) for name, values in self.rates.items()}
        for way, truth in self.truths.items():
            own = self.ways[way]
            if f"{way}auroc" in DIAGNOSIS_SCORES:
                scores = bootstrap.classification(own.classes, own.decided, truth, self.folds)
            else:
                scores = {"calibration_error": bootstrap.calibration_error(own.classes, truth)}
            found |= {way + name: one for name, one in scores.items()}
        if self.folds.any():
            found["pooled_auroc"] = bootstrap.auroc(self.ways[""].classes, self.labels)
        return {name: found[name] for name in DIAGNOSIS_SCORES if name in found}

    def intervals(self, bootstrap: Bootstrap, draws: Mapping[str, Draws]) -> dict[str, Interval]:
        """The intervals of `draws`, each from the rows that its score rests on, and `by_chance`."""
        found, annotated = {}, bootstrap.among(self.annotated)
        for name, own in draws.items():
            some = annotated if "corrected" in name else bootstrap
            some = bootstrap.among(~np.isnan(self.rates[name])) if name in self.rates else some
            found[name] = some.interval(own, share=not name.endswith("set_size"))
        return found | self.by_chance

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
