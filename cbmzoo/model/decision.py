"""Decision: the rule that turns a model's probabilities into its answer. The model saves it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from cbmzoo._helpers.options import Options
from cbmzoo._helpers.text import percent
from cbmzoo.data.cases import Indices

COVERAGE = 0.9
"""The share of cases whose true diagnosis is meant to be among their candidates."""


class Aim(Options):
    """Holds the sensitivity or specificity that a threshold is chosen to reach."""

    score: Literal["sensitivity", "specificity"]
    value: float = Field(gt=0, lt=1)


class Cuts(NamedTuple):
    """Each case's decision threshold [N], and the lowest probability [N] of a candidate."""

    threshold: NDArray[np.float64]
    least_candidate: NDArray[np.float64]


CUTS = set(Cuts._fields)


class Decision(Options):
    """Chooses a diagnosis. Every command, score and page gets its diagnoses from `of`.

    In a model with conditions, the two limits here are those for a case with all its inputs.
    """

    positive: int | None = Field(None, ge=0)
    """The position of the class that sensitivity and specificity are about."""
    aim: Aim | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    """The lowest probability at which the positive class is chosen. If None, the likeliest is."""
    least_candidate: float | None = Field(None, ge=0, le=1)
    """The lowest probability at which a class is a candidate. None in a model of format 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.threshold is not None and (self.positive is None or self.aim is None):
            raise ValueError("a threshold needs a positive class and an aim")
        return self

    def of(self, probabilities: ArrayLike, cuts: Cuts | None = None) -> Indices:
        """The class of each case [N], from the probabilities [N, C] and each case's own `cuts`."""
        ranks = np.asarray(probabilities).copy()
        if self.threshold is not None:
            threshold = np.asarray((cuts or self).threshold, ranks.dtype)
            ranks[:, self.positive] = np.where(ranks[:, self.positive] >= threshold, 2, -1)
        return np.asarray(ranks.argmax(1))

    def candidates(
        self, probabilities: NDArray[Any], cuts: Cuts | None = None
    ) -> NDArray[np.bool_] | None:
        """Marks the classes [N, C] that are candidates. The diagnosis is always one."""
        if self.least_candidate is None:
            return None
        least = np.asarray((cuts or self).least_candidate, probabilities.dtype)
        marks: NDArray[np.bool_] = probabilities >= np.minimum(least, probabilities.max(1))[:, None]
        marks[np.arange(len(marks)), self.of(probabilities, cuts)] = True
        return marks

    def threshold_notes(self, classes: Sequence[str]) -> list[str]:
        """A sentence about the threshold if there is one, and none otherwise."""
        if self.threshold is None or self.positive is None or self.aim is None:
            return []
        return [
            f"A case is called '{classes[self.positive]}' when its probability is "
            f"{percent(self.threshold)} or more, which aims at a {self.aim.score} of "
            f"{100 * self.aim.value:g}%."
        ]
