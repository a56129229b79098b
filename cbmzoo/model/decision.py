"""Decision: the rule that turns a model's probabilities into its answer. The model saves it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor

from cbmzoo._helpers.options import Options
from cbmzoo._helpers.text import percent
from cbmzoo.data.cases import Indices

COVERAGE = 0.9
"""The share of cases whose true diagnosis is meant to be among their candidates."""


class Aim(Options):
    """Holds what a threshold is chosen to reach."""

    score: Literal["sensitivity", "specificity"]
    value: float = Field(gt=0, lt=1)


class Cuts(NamedTuple):
    """The threshold and the candidates' limit [N] of each case's condition."""

    threshold: NDArray[np.float64]
    least_candidate: NDArray[np.float64]


CUTS = set(Cuts._fields)


class Decision(Options):
    """Chooses a diagnosis. Every command, score and page gets its diagnoses from `of`.

    In a model with conditions, the cuts that stand here are those of the fullest.
    """

    positive: int | None = Field(None, ge=0)
    """The position of the class that sensitivity and specificity are about."""
    aim: Aim | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    """The probability from which the positive class is named. Otherwise the likeliest class is."""
    least_candidate: float | None = Field(None, ge=0, le=1)
    """The probability from which a class is a candidate. None in a model of format 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.threshold is not None and (self.positive is None or self.aim is None):
            raise ValueError("a threshold needs a positive class and an aim")
        return self

    def of(self, probabilities: Tensor | NDArray[Any], cuts: Cuts | None = None) -> Indices:
        """The class of each case [N], from the probabilities [N, C] and each case's own `cuts`."""
        ranks = np.array(
            probabilities.numpy() if isinstance(probabilities, Tensor) else probabilities
        )
        if self.threshold is not None:
            threshold = np.asarray(cuts.threshold if cuts else self.threshold, ranks.dtype)
            ranks[:, self.positive] = np.where(ranks[:, self.positive] >= threshold, 2, -1)
        return np.asarray(ranks.argmax(1))

    def candidates(
        self, probabilities: NDArray[Any], cuts: Cuts | None = None
    ) -> NDArray[np.bool_] | None:
        """Marks the classes [N, C] that are candidates. The diagnosis is always one."""
        if self.least_candidate is None:
            return None
        least = np.asarray(
            cuts.least_candidate if cuts else self.least_candidate, probabilities.dtype
        )
        marks: NDArray[np.bool_] = probabilities >= np.minimum(least, probabilities.max(1))[:, None]
        marks[np.arange(len(marks)), self.of(probabilities, cuts)] = True
        return marks

    def in_words(self, classes: Sequence[str]) -> list[str]:
        """A sentence about the threshold if there is one, and none otherwise."""
        if self.threshold is None or self.positive is None or self.aim is None:
            return []
        return [
            f"The model names '{classes[self.positive]}' from a probability of "
            f"{percent(self.threshold)}, which aims at a {self.aim.score} of "
            f"{100 * self.aim.value:g}%."
        ]
