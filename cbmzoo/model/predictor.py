"""Predictor: from features and corrections to probabilities.

N is cases, D features, G concepts, K the states of all concepts together, and C classes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cbmzoo.nn import Bottleneck, Network

_CODE_AT_ONCE = 2**21


class Probabilities(NamedTuple):
    classes: Tensor
    """[N, C] each class's probability."""
    states: Tensor
    """[N, K] each state's probability. K is 0 if the model has no concepts."""


class Predictor(nn.Module):
    """The neck and the heads of a trained network, with its calibration."""

    def __init__(self, network: Network, temperature: float) -> None:
        super().__init__()
        self.network, self.temperature = network, temperature
        self._rows_at_once: int | None = None

    def forward(self, features: Tensor, known: Tensor) -> Probabilities:
        """Predicts from features [N, D] and corrections [N, G], -1 for none, in one pass."""
        return self._probabilities(self.network.concept_head(self.network.neck(features), known))

    @torch.no_grad()
    def hidden(self, features: Tensor) -> Tensor:
        """The neck's output, which no correction changes. Compute it once to try many."""
        hidden: Tensor = self.network.neck(features.to(next(self.parameters()).device))
        return hidden

    @torch.no_grad()
    def given(self, hidden: Tensor, known: Tensor) -> Probabilities:
        """What `forward` gives, for any number of rows of `hidden`, and on the CPU."""
        blocks = map(self._probabilities, self.bottlenecks(hidden, known))
        return Probabilities(*(torch.cat(parts).cpu() for parts in zip(*blocks, strict=True)))

    @torch.no_grad()
    def uncalibrated(self, hidden: Tensor, known: Tensor) -> Tensor:
        """The classes' log-probabilities [N, C] before the temperature divides them."""
        return torch.cat([*map(self.network.diagnose, self.bottlenecks(hidden, known))]).cpu()

    @torch.no_grad()
    def bottlenecks(self, hidden: Tensor, known: Tensor) -> Iterator[Bottleneck]:
        """The concept head's output, in blocks that stay small however many samples it draws."""
        head, known = self.network.concept_head, known.to(hidden.device)
        if self._rows_at_once is None:
            size = head(hidden[:1], known[:1]).code.numel()
            self._rows_at_once = max(1, min(256, _CODE_AT_ONCE // size))
        for start in range(0, len(hidden), self._rows_at_once):
            rows = slice(start, start + self._rows_at_once)
            yield head(hidden[rows], known[rows])

    def _probabilities(self, bottleneck: Bottleneck) -> Probabilities:
        classes = (self.network.diagnose(bottleneck) / self.temperature).softmax(-1)
        states = classes[:, :0] if bottleneck.probs is None else bottleneck.probs.clamp(0, 1)
        return Probabilities(classes, states)
