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
        own, told = self.apart(features)
        return self._probabilities(self.network.concept_head(self.network.neck(own), known), told)

    def apart(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Splits features, or the neck's output, from the given inputs that follow them."""
        end = values.shape[1] - (self.network.given.count if self.network.given else 0)
        return values[:, :end], values[:, end:]

    @torch.no_grad()
    def hidden(self, features: Tensor) -> Tensor:
        """The neck's output, which no correction changes. Compute it once to try many."""
        own, told = self.apart(features.to(next(self.parameters()).device))
        return torch.cat([self.network.neck(own), told], dim=1)

    @torch.no_grad()
    def given(self, hidden: Tensor, known: Tensor) -> Probabilities:
        """What `forward` gives, for any number of rows of `hidden`, and on the CPU."""
        told = self.apart(hidden)[1].split(self._rows(hidden, known))
        blocks = map(self._probabilities, self.bottlenecks(hidden, known), told)
        return Probabilities(*(torch.cat(parts).cpu() for parts in zip(*blocks, strict=True)))

    @torch.no_grad()
    def uncalibrated(self, hidden: Tensor, known: Tensor) -> Tensor:
        """The classes' log-probabilities [N, C], without the temperature and the given inputs."""
        return torch.cat([*map(self.network.diagnose, self.bottlenecks(hidden, known))]).cpu()

    @torch.no_grad()
    def bottlenecks(self, hidden: Tensor, known: Tensor) -> Iterator[Bottleneck]:
        """The concept head's output, in blocks that stay small however many samples it draws."""
        count, own = self._rows(hidden, known), self.apart(hidden)[0]
        for start in range(0, len(own), count):
            rows = slice(start, start + count)
            yield self.network.concept_head(own[rows], known[rows].to(own.device))

    def _rows(self, hidden: Tensor, known: Tensor) -> int:
        if self._rows_at_once is None:
            first = self.apart(hidden[:1])[0], known[:1].to(hidden.device)
            size = self.network.concept_head(*first).code.numel()
            self._rows_at_once = max(1, min(256, _CODE_AT_ONCE // size))
        return self._rows_at_once

    def _probabilities(self, bottleneck: Bottleneck, told: Tensor) -> Probabilities:
        logits = self.network.diagnose(bottleneck) / self.temperature
        classes = (logits + self.network.given(told) if self.network.given else logits).softmax(-1)
        states = classes[:, :0] if bottleneck.probs is None else bottleneck.probs.clamp(0, 1)
        return Probabilities(classes, states)
