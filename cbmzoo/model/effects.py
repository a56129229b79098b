"""What a model has learnt: each state's effect on each diagnosis, beside what its data shows."""

from typing import NamedTuple

from torch import Tensor

NEGLIGIBLE = 0.01
"""An effect under one point needs no support."""


class Effects(NamedTuple):
    """Holds a figure [K, C] for each state and class, as a difference of probabilities."""

    effect: Tensor
    """The class's mean probability with the state set, less that with the concept's others."""
    lowest: Tensor
    """The least effect in the folds' models. NaN if there were none."""
    highest: Tensor
    association: Tensor
    """The class's share of the training cases with the state, less that of those with another.
    NaN if either are of too few patients."""
    low: Tensor
    """The lower end of the association's 95% interval."""
    high: Tensor

    def support(self, state: int, label: int, effect: float) -> str:
        """Says what the training data makes of an `effect` of a state on a class, in a word."""
        low, high = float(self.low[state, label]), float(self.high[state, label])
        if abs(effect) < NEGLIGIBLE:
            return "negligible"
        if low > 0 or high < 0:
            return "supported" if (low > 0) == (effect > 0) else "contradicted"
        return "no clear association" if low <= high else "too few patients"

    def supports(self, state: int, label: int, effect: float) -> bool:
        return self.support(state, label, effect) in ("supported", "negligible")
