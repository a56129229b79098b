"""Predictor: from features and corrections to probabilities.

N is cases, D features, G concepts, K the states of all concepts together, and C classes. A case's
features end in its context: the status of each of its I images, and its J given inputs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cbmzoo.model.calibration import sharpened
from cbmzoo.model.conditions import ConditionTable, status_count
from cbmzoo.model.config import Config
from cbmzoo.nn import Bottleneck, Network
from cbmzoo.nn.layers import Neck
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
        self.concepts, self.terms = len(config.concepts), None
        self.context_sizes = status_count(config.image), len(config.given)
        conditions = config.conditions
        self.table = (
            ConditionTable(conditions, config.vocabulary, config.image) if conditions else None
        )
        if calibration := config.calibration:
            sizes = torch.tensor(config.vocabulary.sizes, dtype=torch.long)
            self.terms, self.owner = calibration.terms, torch.repeat_interleave(sizes)
            usual = torch.tensor([calibration.concept_temperatures or [1.0] * self.concepts])
            temperatures = self.table.concept_temperatures if self.table else usual
            self.powers = 1 / temperatures[:, self.owner]
        self._rows_at_once: int | None = None

    def forward(self, features: Tensor, known: Tensor) -> Probabilities:
        """Predicts from features [N, D] and corrections [N, G], -1 for none, in one pass."""
        own, context = self.apart(features)
        bottleneck = self.network.concept_head(self.network.neck(own), known)
        return self._probabilities(bottleneck, known, context)

    def apart(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Splits features, or the neck's output, from the context that follows them."""
        end = values.shape[1] - sum(self.context_sizes)
        return values[:, :end], values[:, end:]

    def context(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The images' statuses [N, I] and the given inputs [N, J] that `values` end in."""
        context, images = self.apart(values)[1], self.context_sizes[0]
        return context[:, :images], context[:, images:]

    def conditions(self, values: Tensor) -> Tensor:
        """Each case's position [N] among the model's conditions, from the context in `values`."""
        if self.table is None:
            return torch.zeros(values.shape[0], dtype=torch.long, device=values.device)
        return self.table.match(*self.context(values))

    @torch.no_grad()
    def hidden(self, features: Tensor) -> Tensor:
        """The neck's output, which no correction changes. Compute it once to try many."""
        own, context = self.apart(features.to(next(self.parameters()).device))
        return torch.cat([self.network.neck(own), context], dim=1)

    @torch.no_grad()
    def scaled(self, features: Tensor) -> Tensor:
        """The standardised features, before any trained layer, and on the CPU."""
        assert isinstance(self.network.neck, Neck)
        own = self.apart(features.to(next(self.parameters()).device))[0]
        return self.network.neck.scaled(own).cpu()

    @torch.no_grad()
    def given(self, hidden: Tensor, known: Tensor) -> Probabilities:
        """What `forward` gives, for any number of rows of `hidden`, and on the CPU."""
        rows = self.rows_at_once(hidden)
        further = known.split(rows), self.apart(hidden)[1].split(rows)
        blocks = map(self._probabilities, self.bottlenecks(hidden, known), *further)
        return Probabilities(*(torch.cat(parts).cpu() for parts in zip(*blocks, strict=True)))

    @torch.no_grad()
    def uncalibrated(self, hidden: Tensor, known: Tensor) -> Tensor:
        """The classes' log-probabilities [N, C], without the calibration and the given inputs."""
        return torch.cat([*map(self.network.diagnose, self.bottlenecks(hidden, known))]).cpu()

    @torch.no_grad()
    def bottlenecks(self, hidden: Tensor, known: Tensor) -> Iterator[Bottleneck]:
        """The concept head's output, in blocks that stay small however many samples it draws."""
        count, own = self.rows_at_once(hidden), self.apart(hidden)[0]
        for start in range(0, len(own), count):
            rows = slice(start, start + count)
            yield self.network.concept_head(own[rows], known[rows].to(own.device))

    @torch.no_grad()
    def rows_at_once(self, hidden: Tensor) -> int:
        """How many rows like those of `hidden` make a block. A head that samples gets fewer."""
        if self._rows_at_once is None:
            unknown = torch.full((1, self.concepts), UNKNOWN, device=hidden.device)
            first = self.apart(hidden[:1])[0], unknown
            size = self.network.concept_head(*first).code.numel()
            self._rows_at_once = max(1, min(256, _CODE_AT_ONCE // size))
        return self._rows_at_once

    def sharpened(self, logits: Tensor, known: Tensor) -> Tensor:
        """Passes `logits` [N, C] through the calibration's curve."""
        if self.terms is None:
            return logits
        return sharpened(logits, known.to(logits.device), self.terms.to(logits))

    def _diagnosis(
        self, logits: Tensor, known: Tensor, given: Tensor, conditions: Tensor
    ) -> Tensor:
        layer = self.network.given
        if self.table is None:
            # Before format 3, the given inputs went through the curve too.
            return self.sharpened(logits + layer(given) if layer else logits, known)
        of_given = layer(self.table.used(given, conditions)) if layer else None
        share = (known != UNKNOWN).to(logits).sum(1, keepdim=True) / max(self.concepts, 1)
        return self.table.scaled(self.sharpened(logits, known), of_given, conditions, share)

    def _probabilities(
        self, bottleneck: Bottleneck, known: Tensor, context: Tensor
    ) -> Probabilities:
        conditions, given = self.conditions(context), self.context(context)[1]
        logits = self.network.diagnose(bottleneck) / self.temperature
        classes = self._diagnosis(logits, known, given, conditions).softmax(-1)
        if bottleneck.probs is None:
            return Probabilities(classes, classes[:, :0])
        states = bottleneck.probs.clamp(0, 1)
        is_calibrated = self.terms is not None and states.shape[1]
        return Probabilities(
            classes, self._tempered(states, conditions) if is_calibrated else states
        )

    def _tempered(self, states: Tensor, conditions: Tensor) -> Tensor:
        """Gives each concept its temperature. A power, unlike a softmax, keeps a certainty."""
        raised, owner = states ** self.powers.to(states)[conditions], self.owner.to(states.device)
        totals = raised.new_zeros(len(states), self.concepts).index_add(1, owner, raised)
        return raised / totals[:, owner]
