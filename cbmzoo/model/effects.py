"""Each concept state's effect on each diagnosis, and their association in the training data."""

from typing import NamedTuple

from torch import Tensor

NEGLIGIBLE = 0.01
"""An effect of under one percentage point is not checked against the data."""


class Effects(NamedTuple):
    """Holds differences of probabilities [K, C], one for each state and class."""

    effect: Tensor
    """The class's mean probability with this state, minus that with the concept's other states."""
    lowest: Tensor
    """The lowest effect among the cross-validation models. NaN if there were none."""
    highest: Tensor
    association: Tensor
    """The class's rate among training cases with this state, minus its rate among those with
    another. NaN if either group has too few patients."""
    low: Tensor
    """The lower end of the association's 95% interval."""
    high: Tensor

    def support(self, state: int, label: int, effect: float) -> str:
        """Says whether the training data supports an `effect` of a state on a class."""
        low, high = float(self.low[state, label]), float(self.high[state, label])
        if abs(effect) < NEGLIGIBLE:
            return "negligible"
        if low > 0 or high < 0:
            return "supported" if (low > 0) == (effect > 0) else "contradicted"
        return "no clear association" if low <= high else "too few patients"

    def supports(self, state: int, label: int, effect: float) -> bool:
        return self.support(state, label, effect) in ("supported", "negligible")
