"""Autoregressive concept bottleneck: each hard concept depends on the image and the earlier ones.

Havasi, Parbhoo and Doshi-Velez, "Addressing Leakage in Concept Bottleneck Models", NeurIPS 2022.

    P(c | x) = prod_g P(c_g | x, c_<g)        P(y | x) = sum_c P(c | x) P(y | c)

The sum is estimated by sampling. A corrected concept is clamped, and each sample is weighted by the
probability that it gave to the clamped states. That is how a correction informs earlier concepts.

Departures:
- Concepts are categorical, and there is no side channel.
- The neck takes the place of the paper's linear projection of the features.
- Inference uses one fixed, evenly spread set of random numbers, so a prediction is repeatable.
  Being even, 64 of them serve where the paper draws 200 (`samples=200`).
- An unknown concept adds nothing to the loss. Where it is an input, to later concepts and to the
  label head, it is drawn from the model given the case's known concepts.
"""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo.errors import CbmzooError
from cbmzoo.nn import (
    Batch,
    Bottleneck,
    ConceptHead,
    Losses,
    Method,
    Network,
    Parts,
    PerceptronLabelHead,
    Stage,
    States,
    Strategy,
)
from cbmzoo.schema import Schema

SAMPLES_TO_FILL_IN = 16
MAX_VALUES = 2**24
"""The most values that any one layer may hold for one case."""


class Ar(Method):
    samples: int = Field(64, ge=1, le=65536)
    """Concept vectors drawn for each prediction."""
    hidden: int = Field(50, ge=1, le=4096)
    """Hidden units of each concept's predictor."""
    label_hidden: int = Field(200, ge=0, le=16384)
    """Hidden units of the label head. 0 makes it linear."""

    def build(self, schema: Schema, features: int) -> Parts:
        if self.samples * max(sum(schema.sizes), self.hidden, self.label_hidden) > MAX_VALUES:
            raise CbmzooError(f"{self.samples:,} samples take too much memory here. Ask for fewer.")
        states = States(schema.sizes, schema.ordinal)
        head = AutoregressiveHead(features, states, self.hidden, self.samples)
        label_head = PerceptronLabelHead(states.total, len(schema.classes), self.label_hidden)
        return Parts(head, label_head, TeacherForcing())


class AutoregressiveHead(ConceptHead):
    """G small networks, held as blocks of shared matrices so that training runs them at once."""

    noise: Tensor
    """[S, G] uniform numbers that every row shares."""
    earlier: Tensor
    """[G * H, K] 1 where a hidden unit may read a state."""

    def __init__(self, features: int, states: States, hidden: int, samples: int) -> None:
        super().__init__()
        self.states, self.slices, self.hidden = states, states.slices, hidden
        self.from_image = nn.Linear(features, states.concepts * hidden)
        self.from_earlier = nn.Linear(states.total, states.concepts * hidden, bias=False)
        self.output = nn.Linear(hidden, states.total)
        # The input is one state per concept, not K dense values: the default would be too small.
        nn.init.normal_(self.from_earlier.weight, std=states.concepts**-0.5)
        concept = torch.arange(states.concepts).repeat_interleave(hidden)
        self.register_buffer("earlier", (states.owner < concept[:, None]).float(), persistent=False)
        sobol = torch.quasirandom.SobolEngine(states.concepts, scramble=True, seed=0)
        self.register_buffer("noise", sobol.draw(samples))

    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        code, conditionals, log_weight = self.sample(features, known, self.noise[None])
        # A state's conditional probability varies less than its 0-or-1 sample. It has the same
        # mean, unless a later correction tells us more about this concept.
        informed = (known >= 0).long().flip(1).cumsum(1).flip(1) > 0
        weights = log_weight.exp()
        sampled = (weights[:, None] @ code)[:, 0]
        smoothed = torch.cat([(block * weights).sum(2) for block in conditionals]).T
        probs = torch.where(informed[:, self.states.owner], sampled, smoothed)
        return Bottleneck(self.states.correct(probs, known), code - 0.5, log_weight)

    def sample(
        self, features: Tensor, known: Tensor, noise: Tensor
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """One-hot samples [B, S, K], the probabilities behind them, and log weights [B, S].

        The probabilities are [states, B, S] for each concept: a short last axis would be slow.
        """
        rows, samples = len(features), noise.shape[1]
        chosen = known.new_zeros(rows * samples, self.states.concepts)
        log_weight, conditionals = features.new_zeros(rows, samples), []
        from_image = self.from_image(features)[:, None].split(self.hidden, dim=2)
        from_earlier = self.from_earlier.weight.split(self.hidden)
        for g, span in enumerate(self.slices):
            if g:  # A product with one-hot states is a sum of rows.
                weights = from_earlier[g].T.contiguous()
                hidden = nn.functional.embedding_bag(chosen[:, :g], weights, mode="sum")
            else:
                hidden = features.new_zeros(rows * samples, self.hidden)
            hidden = hidden.view(rows, samples, -1).add_(from_image[g]).relu_().flatten(0, 1)
            logits = torch.addmm(self.output.bias[span, None], self.output.weight[span], hidden.T)
            probs = logits.softmax(0).unflatten(1, (rows, samples))
            drawn = (probs[:-1].cumsum(0) <= noise[..., g]).sum(0)
            clamped = known[:, g, None] >= 0
            state = torch.where(clamped, known[:, g, None], drawn)
            log_weight += clamped * probs.gather(0, state[None])[0].clamp(min=1e-37).log()
            chosen[:, g] = span.start + state.flatten()
            conditionals.append(probs)
        code = features.new_zeros(rows * samples, self.states.total).scatter_(1, chosen, 1.0)
        return code.unflatten(0, (rows, samples)), conditionals, log_weight.log_softmax(1)

    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        return self.states.nll(self.log_probs(features, self.fill_in(features, concepts)), concepts)

    def log_probs(self, features: Tensor, code: Tensor) -> Tensor:
        """Teacher forcing: log P(state | x, earlier concepts) [B, K], for one-hot `code` [B, K]."""
        hidden = self.from_image(features) + code @ (self.from_earlier.weight * self.earlier).T
        hidden = hidden.relu().unflatten(1, (-1, self.hidden)).index_select(1, self.states.owner)
        return self.states.log_softmax((hidden * self.output.weight).sum(-1) + self.output.bias)

    @torch.no_grad()
    def fill_in(self, features: Tensor, concepts: Tensor) -> Tensor:
        """The true concepts, one-hot [B, K], with each unknown one drawn given the known ones."""
        code = self.states.one_hot(concepts)
        rows = (concepts < 0).any(1).nonzero()[:, 0]
        if len(rows):
            shape = len(rows), SAMPLES_TO_FILL_IN, self.states.concepts
            noise = torch.rand(shape, device=features.device)
            samples, _, log_weight = self.sample(features[rows], concepts[rows], noise)
            # Gumbel-max picks a sample by its weight, and leaves a NaN for the loss to report.
            chosen = (log_weight - torch.empty_like(log_weight).exponential_().log()).argmax(1)
            code[rows] = samples[torch.arange(len(rows)), chosen]
        return code


class TeacherForcing(Strategy):
    """Both heads are trained on the true concepts, so no label gradient reaches the features."""

    def stages(self, network: Network) -> list[Stage]:
        modules = [*network.encoder, network.concept_head, network.label_head]
        return [Stage("independent", modules, partial(self.loss, network))]

    def loss(self, network: Network, batch: Batch) -> Losses:
        head = network.concept_head
        assert isinstance(head, AutoregressiveHead)
        code = head.fill_in(batch.features, batch.concepts)
        return {
            "concept": head.states.nll(head.log_probs(batch.features, code), batch.concepts),
            "label": network.label_loss(Bottleneck.single(code, code - 0.5), batch.labels),
        }
