"""MixCEM: a CEM whose embeddings fall back on fixed ones, so that corrections survive a shift.

Espinosa Zarlenga et al., arXiv 2504.17921, 2025.

A state's embedding is a learned global vector g plus a residual r(x). The label head reads

    g + m (1 - H) r

where H is the predicted concept's entropy as a share of its maximum, and m is a random 0 or 1
in training, and its mean afterwards. A second label loss comes from the true states' g alone.

Departures: those of `cem`. The logits get no scale and bias of their own afterwards, because a
method sees no held-out cases; the reported probabilities are calibrated as every method's are.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo.nn import Batch, Bottleneck, Joint, Losses, Network, Parts, PerceptronLabelHead, States
from cbmzoo.schema import Schema
from cbmzoo_plugins.methods.cem import Cem, EmbeddingHead


class MixCem(Cem):
    residual_dropout: float = Field(0.5, ge=0, le=1)
    """The chance that a concept goes without its residual in a training step."""
    prior_weight: float = Field(1.0, ge=0)
    """The weight of the label loss from the global embeddings alone."""
    corrected_residual: float = Field(1.0, ge=0, le=1)
    """The share of its residual that a corrected concept keeps."""

    def build(self, schema: Schema, features: int) -> Parts:
        head = MixingHead(features, States(schema.sizes, schema.ordinal), self)
        code = len(schema.concepts) * self.embedding
        return Parts(head, PerceptronLabelHead(code, len(schema.classes)), WithPrior(self))


class MixingHead(EmbeddingHead):
    max_entropy: Tensor

    def __init__(self, features: int, states: States, options: MixCem) -> None:
        super().__init__(features, states, options.embedding)
        self.options = options
        self.globals = nn.Parameter(torch.randn(states.total, options.embedding))
        entropy = states.member.sum(0).log().clamp(min=1e-6)
        self.register_buffer("max_entropy", entropy, persistent=False)

    def embed_states(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Residuals [B, K, m] and log-probabilities [B, K]."""
        residuals = self.embed(features)
        return residuals, self.states.log_softmax(self.scorer(self.globals + residuals).squeeze(-1))

    def _bottleneck(self, embeddings: Tensor, log_probs: Tensor, known: Tensor) -> Bottleneck:
        predicted, options = log_probs.exp(), self.options
        entropy = self.states.total_per_concept((-predicted * log_probs)[..., None])[..., 0]
        kept = torch.full_like(entropy, 1 - options.residual_dropout)
        trust = (kept.bernoulli() if self.training else kept) * (1 - entropy / self.max_entropy)
        trust = torch.where(known >= 0, options.corrected_residual * trust, trust)
        probs = self.states.correct(predicted, known)
        code = self.mix(self.globals, probs) + trust[..., None] * self.mix(embeddings, probs)
        return Bottleneck.single(probs, code.flatten(1))


class WithPrior(Joint):
    options: MixCem

    def loss(self, network: Network, batch: Batch) -> Losses:
        head = network.concept_head
        assert isinstance(head, MixingHead)
        truth = head.states.one_hot(batch.concepts)
        if (batch.concepts < 0).any():  # Where the truth is unknown, the prediction stands in.
            predicted = head.embed_states(batch.features)[1].exp().detach()
            truth = head.states.correct(predicted, batch.concepts)
        prior = Bottleneck.single(None, head.mix(head.globals, truth).flatten(1))
        loss = self.options.prior_weight * network.label_loss(prior, batch.labels)
        return super().loss(network, batch) | {"prior": loss}
