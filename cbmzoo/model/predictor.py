"""The second half of the chain: from features and corrections to calibrated probabilities.

N is cases, G concepts, K the states of all concepts together, and C classes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cbmzoo.model.calibration import CERTAINTY_POWER, Calibration, log_probabilities
from cbmzoo.model.conditions import ConditionTable
from cbmzoo.model.config import Config
from cbmzoo.model.format_2_curve import through_curve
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
        self.concepts, self.calibration = len(config.concepts), config.calibration or Calibration()
        self.curve = config.curve.terms if config.curve else None
        conditions = config.conditions
        self.table = (
            ConditionTable(conditions, config.vocabulary, config.image) if conditions else None
        )
        sizes = torch.tensor(config.vocabulary.sizes, dtype=torch.long)
        self.concept_of_state = torch.repeat_interleave(sizes)
        self.temperatures = self.table.concept_temperatures if self.table else None
        """[M, G] the concepts' temperatures in each condition, if they have any."""
        if config.curve:
            temperatures = config.curve.concept_temperatures or [1.0] * self.concepts
            self.temperatures = torch.tensor([temperatures])
        self.usual_states = self.calibration.usual_code(config.vocabulary.sizes)
        if config.is_monotone and not network.monotone:
            raise ValueError("the calibration is for other heads")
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

    def logit_parts(self, bottleneck: Bottleneck, states: Tensor, known: Tensor) -> Tensor:
        """[2, N, C] the heads' logits, and the part of those that settled concepts give.

        A monotone head reads `states` [N, K], the probabilities that are shown. So confirming a
        state that is shown as certain changes nothing.
        """
        if self.usual_states is None:
            logits = self.network.diagnose(bottleneck)
            corrected = (known != UNKNOWN).to(logits).sum(1, keepdim=True)
            return torch.stack([logits, logits * corrected / max(self.concepts, 1)])
        usual = self.usual_states.to(states)
        certainty = self._concept_totals(states**CERTAINTY_POWER)
        codes = torch.stack([states, states + certainty * (states - usual)], dim=1)
        logits, with_settled = self.network.label_head(codes).unbind(1)
        return torch.stack([logits, with_settled - logits])

    def of_images(self, parts: Tensor) -> Tensor:
        """The images' part [N, C] of the calibrated logits, from the `logit_parts`."""
        return (parts[0] + (self.calibration.gain - 1) * parts[1]) / self.temperature

    def shown_states(self, bottleneck: Bottleneck, temperatures: Tensor | None) -> Tensor:
        """[N, K] each state's probability, under the concepts' `temperatures` [N or 1, G]."""
        if bottleneck.probs is None:
            return bottleneck.log_weight[:, :0]
        states = bottleneck.probs.clamp(0, 1)
        if temperatures is None or not states.shape[1]:
            return states
        # A power, unlike a softmax, keeps a certainty.
        raised = states ** (1 / temperatures[:, self.concept_of_state]).to(states)
        return raised / self._concept_totals(raised)

    def _probabilities(
        self, bottleneck: Bottleneck, known: Tensor, features: Features
    ) -> Probabilities:
        table, layer = self.table, self.network.given
        conditions = table.match(features) if table else torch.zeros_like(features.statuses[:, 0])
        temperatures = None if self.temperatures is None else self.temperatures[conditions.cpu()]
        states = self.shown_states(bottleneck, temperatures)
        logits = self.of_images(self.logit_parts(bottleneck, states, known))
        if table:
            of_given = layer(table.used(features.given, conditions)) if layer else None
            logits = table.scaled(logits, of_given, conditions)
        elif layer:
            logits = logits + layer(features.given)
        if self.curve is not None:
            logits = through_curve(logits, known.to(logits.device), self.curve.to(logits))
        if self.calibration.sharpening > 1:
            logits = log_probabilities(logits, logits.new_tensor(self.calibration.sharpening))
        return Probabilities(logits.softmax(-1), states)

    def _concept_totals(self, values: Tensor) -> Tensor:
        """Gives each state the sum of `values` [N, K] over its concept's states."""
        concept = self.concept_of_state.to(values.device)
        totals = values.new_zeros(len(values), self.concepts).index_add(1, concept, values)
        return totals[:, concept]
