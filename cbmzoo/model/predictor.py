"""The second half of the chain: from features and corrections to calibrated probabilities.

N is cases, G concepts, K the states of all concepts together, and C classes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cbmzoo.model.calibration import calibrated
from cbmzoo.model.conditions import ConditionTable
from cbmzoo.model.config import Config
from cbmzoo.nn import Bottleneck, Network
from cbmzoo.nn.features import Features
from cbmzoo.schema import UNKNOWN

_CODE_AT_ONCE = 2**21


class Probabilities(NamedTuple):
    classes: Tensor
    """[N, C] each class's probability."""
    states: Tensor
    """[N, K] each state's probability. K is 0 if the model has no concepts."""


class Predictor(nn.Module):
    """The neck and the heads of a trained network, with its calibration."""

    def __init__(self, network: Network, config: Config) -> None:
        super().__init__()
        self.network, self.temperature = network, config.temperature
        self.concepts, self.curve = len(config.concepts), None
        conditions = config.conditions
        self.table = (
            ConditionTable(conditions, config.vocabulary, config.image) if conditions else None
        )
        if calibration := config.calibration:
            sizes = torch.tensor(config.vocabulary.sizes, dtype=torch.long)
            self.curve, self.concept_of_state = calibration.terms, torch.repeat_interleave(sizes)
            usual = torch.tensor([calibration.concept_temperatures or [1.0] * self.concepts])
            temperatures = self.table.concept_temperatures if self.table else usual
            self.powers = 1 / temperatures[:, self.concept_of_state]
        self._rows_at_once: int | None = None

    def forward(self, features: Features, known: Tensor) -> Probabilities:
        """Predicts from features and corrections [N, G], -1 for none, in one pass."""
        return self._probabilities(self.network(features, known), known, features)

    @torch.no_grad()
    def hidden(self, features: Features) -> Features:
        """The neck's output, which no correction changes. Compute it once to try many."""
        features = features.to(next(self.parameters()).device)
        return features.with_values(self.network.neck(features))

    @torch.no_grad()
    def scaled(self, features: Features) -> Tensor:
        """The standardised features, before any trained layer, and on the CPU."""
        return self.network.neck.scaled(features.to(next(self.parameters()).device)).cpu()

    @torch.no_grad()
    def from_hidden(self, hidden: Features, known: Tensor) -> Probabilities:
        """What `forward` gives, for any number of rows of `hidden`, and on the CPU."""
        size, bottlenecks = self.rows_at_once(hidden), self.bottlenecks(hidden, known)
        blocks = map(self._probabilities, bottlenecks, known.split(size), hidden.split(size))
        return Probabilities(*(torch.cat(parts).cpu() for parts in zip(*blocks, strict=True)))

    @torch.no_grad()
    def uncalibrated(self, hidden: Features, known: Tensor) -> Tensor:
        """The classes' log-probabilities [N, C], without the calibration and the given inputs."""
        return torch.cat([*map(self.network.diagnose, self.bottlenecks(hidden, known))]).cpu()

    @torch.no_grad()
    def bottlenecks(self, hidden: Features, known: Tensor) -> Iterator[Bottleneck]:
        """The concept head's output, in blocks that stay small however many samples it draws."""
        size, values = self.rows_at_once(hidden), hidden.values
        for start in range(0, len(values), size):
            rows = slice(start, start + size)
            yield self.network.concept_head(values[rows], known[rows].to(values.device))

    @torch.no_grad()
    def rows_at_once(self, hidden: Features) -> int:
        """How many rows like those of `hidden` make a block. A head that samples gets fewer."""
        if self._rows_at_once is None:
            unknown = torch.full((1, self.concepts), UNKNOWN, device=hidden.values.device)
            size = self.network.concept_head(hidden.values[:1], unknown).code.numel()
            self._rows_at_once = max(1, min(256, _CODE_AT_ONCE // size))
        return self._rows_at_once

    def through_curve(self, logits: Tensor, known: Tensor) -> Tensor:
        """Passes `logits` [N, C] through the calibration's curve."""
        if self.curve is None:
            return logits
        return calibrated(logits, known.to(logits.device), self.curve.to(logits))

    def _probabilities(
        self, bottleneck: Bottleneck, known: Tensor, features: Features
    ) -> Probabilities:
        logits, layer = self.network.diagnose(bottleneck) / self.temperature, self.network.given
        if self.table is None:
            conditions = torch.zeros_like(features.statuses[:, 0])
            # Before format 3, the given inputs went through the curve too.
            logits = self.through_curve(logits + layer(features.given) if layer else logits, known)
        else:
            conditions = self.table.match(features)
            of_given = layer(self.table.used(features.given, conditions)) if layer else None
            share = (known != UNKNOWN).to(logits).sum(1, keepdim=True) / max(self.concepts, 1)
            logits = self.table.scaled(
                self.through_curve(logits, known), of_given, conditions, share
            )
        classes = logits.softmax(-1)
        if bottleneck.probs is None:
            return Probabilities(classes, classes[:, :0])
        states = bottleneck.probs.clamp(0, 1)
        if self.curve is not None and states.shape[1]:
            states = self._tempered(states, conditions)
        return Probabilities(classes, states)

    def _tempered(self, states: Tensor, conditions: Tensor) -> Tensor:
        """Gives each concept its temperature. A power, unlike a softmax, keeps a certainty."""
        raised = states ** self.powers.to(states)[conditions]
        concept = self.concept_of_state.to(states.device)
        totals = raised.new_zeros(len(states), self.concepts).index_add(1, concept, raised)
        return raised / totals[:, concept]
