"""The inputs that a model is given, such as the age. They stand beside the concepts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cbmzoo.schema import Given

MOST_DEVIATIONS = 3
"""A number further from the median counts as this far, so that a typing error cannot decide."""


class GivenInputs(nn.Module):
    """Adds each input's own term to the log-odds of the diagnosis. An unknown one adds nothing."""

    source: Tensor
    """[W] the input that each column of the code comes from."""
    state: Tensor
    """[W] the state that it stands for, or -1 for a number."""
    mean: Tensor
    deviation: Tensor
    weight: Tensor

    def __init__(self, inputs: Sequence[Given], classes: int) -> None:
        super().__init__()
        columns = [
            (position, state)
            for position, given in enumerate(inputs)
            for state in (range(len(given.states)) if given.states else [-1])
        ]
        for name, values in zip(("source", "state"), torch.tensor(columns).T, strict=True):
            self.register_buffer(name, values.clone(), persistent=False)
        self.register_buffer("mean", torch.zeros(len(columns)))
        self.register_buffer("deviation", torch.ones(len(columns)))
        self.register_buffer("weight", torch.zeros(len(columns), classes))

    def forward(self, values: Tensor) -> Tensor:
        """Turns numbers and positions of states [B, J], NaN where unknown, into logits [B, C]."""
        return self.code(values) @ self.weight

    def code(self, values: Tensor) -> Tensor:
        """[B, W] the standardised numbers and the centred one-hot states."""
        scaled = (self._columns(values) - self.mean) / self.deviation
        return scaled.nan_to_num(0).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)

    def fit_scale(self, values: Tensor) -> None:
        """Takes the scale of the code from the training cases' `values`."""
        columns = self._columns(values.to(self.mean.device))
        # Quartiles, so that a stray 999 does not flatten every real number.
        low, middle, high = columns.nanquantile(columns.new_tensor([0.25, 0.5, 0.75]), dim=0)
        rms = (columns - middle).square().nanmean(0).sqrt()
        spread = torch.where(high > low, (high - low) / 1.349, rms)
        self.deviation.copy_(torch.where((self.state < 0) & (spread > 0), spread, 1))
        self.mean.copy_(torch.where(self.state < 0, middle, columns.nanmean(0)).nan_to_num(0))

    def _columns(self, values: Tensor) -> Tensor:
        columns = values[:, self.source]
        one_hot = (columns == self.state).to(columns)
        return torch.where((self.state < 0) | columns.isnan(), columns, one_hot)
