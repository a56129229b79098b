"""Concept bottleneck model: a linear layer predicts the concepts, and the label head reads them.

Koh, Nguyen, Tang, Mussmann, Pierson, Kim and Liang, "Concept Bottleneck Models", ICML 2020.

Departures, each undone by the option in brackets:
- A concept is a softmax over its states, and the label head reads probabilities. The paper has one
  logit per state, corrected by percentiles, which fails for rare states (`bottleneck=logit`).
- A quarter of the concepts are revealed in joint training, as in CEM, so that the label head has
  seen corrected concepts (`reveal=0`).
- The concept loss is averaged over concepts, not summed (`concept_reduction=sum`).
- The label head keeps to declared directions and to clear associations, and a rare state's weight
  is bounded (`constrained=false`).
- A case without concepts also trains the label head on states that it borrows from annotated cases
  of its class, since a few cases do not show every combination (`borrowed_weight=0`).
Not undone: concepts are not weighted by rarity, and percentiles come from the training part,
whereas the authors' code takes them from the evaluation split.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from cbmzoo.nn import (
    Batch,
    Bottleneck,
    ConceptHead,
    Joint,
    JointMethod,
    LabelHead,
    Losses,
    Network,
    Parts,
    PerceptronLabelHead,
    Stage,
    States,
    Strategy,
)
from cbmzoo.schema import UNKNOWN, Schema
from cbmzoo_plugins.methods.constrained import ConstrainedLabelHead
from cbmzoo_plugins.methods.sparse import Pruning, SparseLabelHead


class LinearBottleneck(JointMethod):
    """The options that `cbm` and `coop` share."""

    bottleneck: Literal["softmax", "sigmoid", "logit"] = "softmax"
    """What the label head reads: a softmax per concept, or a sigmoid or raw logit per state."""
    label_hidden: int = Field(0, ge=0, le=16384)
    """Hidden units of the label head. 0 makes it linear."""
    nec: int = Field(0, ge=0, le=1000)
    """The largest number of concepts that each class may read. 0 means no limit."""
    constrained: bool = True
    """Hold the default label head to declared directions, clear associations and small effects of
    rare states. The three options above, if set, give a head without those limits."""
    borrowed_weight: float = Field(2.0, ge=0)
    """The weight of the label loss of cases without concepts, when they borrow each state from an
    annotated case of their class. It is ignored if `reveal` is 0."""

    @model_validator(mode="before")
    @classmethod
    def _logits_are_not_revealed(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"reveal": 0.0} | values if values.get("bottleneck") == "logit" else values

    @model_validator(mode="after")
    def _check_reveal(self) -> Self:
        if self.bottleneck == "logit" and self.reveal:
            raise ValueError("bottleneck=logit needs reveal=0, as percentiles come after training")
        if self.nec and self.label_hidden:
            raise ValueError("nec needs a linear label head, with label_hidden=0")
        return self

    def pruning(self, strategy: Strategy) -> Strategy:
        return Pruning(strategy) if self.nec else strategy

    def heads(self, schema: Schema, features: int) -> tuple["LinearHead", LabelHead]:
        kind = {"softmax": LinearHead, "sigmoid": SigmoidHead, "logit": LogitHead}[self.bottleneck]
        states, classes = States(schema.sizes, schema.ordinal), len(schema.classes)
        label_head: LabelHead
        if self.nec:
            label_head = SparseLabelHead(states, classes, min(self.nec, states.concepts))
        elif self.constrained and kind is LinearHead and not self.label_hidden:
            label_head = ConstrainedLabelHead(states.total, classes)
        else:
            label_head = PerceptronLabelHead(states.total, classes, self.label_hidden)
        return kind(features, states), label_head


class Cbm(LinearBottleneck):
    training: Literal["joint", "sequential", "independent"] = "joint"
    """Both heads at once; or concepts first, then the diagnosis from predicted or true concepts."""

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        if self.bottleneck == "logit" and self.training == "independent":
            raise ValueError("training=independent gives no logits; use bottleneck=sigmoid")
        return self

    def build(self, schema: Schema, features: int) -> Parts:
        concept_head, label_head = self.heads(schema, features)
        if self.training == "joint":
            return Parts(
                concept_head, label_head, self.pruning(Borrowing(self, concept_head.after))
            )
        strategy = TwoStages(self.training == "independent", concept_head.after)
        return Parts(concept_head, label_head, self.pruning(strategy))


class LinearHead(ConceptHead):
    """A softmax per concept. A correction replaces it with the true state."""

    after: Callable[[Batch], None] | None = None

    def __init__(self, features: int, states: States) -> None:
        super().__init__()
        self.states, self.slices = states, states.slices
        self.linear = nn.Linear(features, states.total)

    @property
    def hands_on_probabilities(self) -> bool:
        return type(self) is LinearHead  # A subclass may hand on anything.

    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        return self.bottleneck(self.scores(features), known)

    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        return self.concept_loss(self.scores(features), concepts)

    def forward_with_loss(
        self, features: Tensor, known: Tensor, concepts: Tensor
    ) -> tuple[Bottleneck, Tensor]:
        scores = self.scores(features)
        return self.bottleneck(scores, known), self.concept_loss(scores, concepts)

    def scores(self, features: Tensor) -> Tensor:
        """[B, K] log-probabilities here, and plain logits in the subclasses."""
        return self.states.log_softmax(self.linear(features))

    def bottleneck(self, scores: Tensor, known: Tensor) -> Bottleneck:
        probs = self.states.correct(scores.exp(), known)
        return Bottleneck.single(probs, probs)

    def concept_loss(self, scores: Tensor, concepts: Tensor) -> Tensor:
        return self.states.nll(scores, concepts)


class SigmoidHead(LinearHead):
    """Each state is its own yes-or-no question. They are normalised only to be reported."""

    def scores(self, features: Tensor) -> Tensor:
        logits: Tensor = self.linear(features)
        return logits

    def bottleneck(self, scores: Tensor, known: Tensor) -> Bottleneck:
        probs = self.states.correct(self.probabilities(scores), known)
        return Bottleneck.single(probs, self.code(scores, known))

    def probabilities(self, logits: Tensor) -> Tensor:
        chances, member = logits.sigmoid().clamp(min=1e-30), self.states.member
        return chances / (chances @ member @ member.T)

    def code(self, logits: Tensor, known: Tensor) -> Tensor:
        return self.states.correct(logits.sigmoid(), known)

    def concept_loss(self, scores: Tensor, concepts: Tensor) -> Tensor:
        targets, mask = self.states.one_hot(concepts), self.states.is_known(concepts).float()
        total = binary_cross_entropy_with_logits(scores, targets, mask, reduction="sum")
        loss = total / len(concepts)
        if self.states.below.numel():
            return loss + self.states.distance(self.probabilities(scores), concepts)
        return loss


class LogitHead(SigmoidHead):
    """The papers' form: a true state gets its 95th percentile logit, and the others their 5th."""

    percentiles: Tensor

    def __init__(self, features: int, states: States) -> None:
        super().__init__(features, states)
        self.register_buffer("percentiles", torch.zeros(2, states.total))
        self.after = self.fit_percentiles

    def code(self, logits: Tensor, known: Tensor) -> Tensor:
        low, high = self.percentiles
        corrected = torch.where(self.states.one_hot(known).bool(), high, low)
        return torch.where(self.states.is_known(known), corrected, logits)

    def fit_percentiles(self, batch: Batch) -> None:
        levels = self.percentiles.new_tensor([0.05, 0.95])
        for state, logits in enumerate(self.scores(batch.features).T):
            self.percentiles[:, state] = logits.quantile(levels)


class Borrowing(Joint):
    """Joint training, with a further label loss if only some cases have concepts."""

    options: LinearBottleneck

    def loss(self, network: Network, batch: Batch) -> Losses:
        losses, bare = super().loss(network, batch), (batch.concepts == UNKNOWN).all(1)
        if self.training and self.options.reveal and self.options.borrowed_weight and bare.any():
            bottleneck = network.concept_head(batch.features[bare], borrowed(batch, bare))
            loss = network.label_loss(bottleneck, batch.labels[bare]) * bare.float().mean()
            losses["borrowed"] = self.options.borrowed_weight * loss
        return losses


def borrowed(batch: Batch, rows: Tensor) -> Tensor:
    """[M, G] states for the marked `rows`, each from another random case of that row's class.

    A concept that no such case has stays unknown.
    """
    lenders = (batch.labels[rows, None] == batch.labels)[..., None] & (batch.concepts != UNKNOWN)
    chosen = (lenders + torch.rand(lenders.shape, device=rows.device)).argmax(1)
    return torch.where(lenders.any(1), batch.concepts.gather(0, chosen), UNKNOWN)


class TwoStages(Strategy):
    """Concepts first. The label head is then trained on the true or the predicted concepts."""

    def __init__(self, from_truth: bool, after: Callable[[Batch], None] | None) -> None:
        super().__init__()
        self.from_truth, self.after = from_truth, after

    def stages(self, network: Network) -> list[Stage]:
        first = [*network.encoder, network.concept_head]
        return [
            Stage("concepts", first, partial(self.concept_loss, network), self.after),
            Stage("label", [network.label_head], partial(self.label_loss, network)),
        ]

    def concept_loss(self, network: Network, batch: Batch) -> Losses:
        loss = network.concept_head.loss(batch.features, batch.concepts)
        return {"concept": loss / batch.concepts.shape[1]}

    def label_loss(self, network: Network, batch: Batch) -> Losses:
        # Where the truth is unknown, the prediction stands in for it.
        known = batch.concepts if self.from_truth else torch.full_like(batch.concepts, UNKNOWN)
        bottleneck = network.concept_head(batch.features, known)
        return {"label": network.label_loss(bottleneck, batch.labels)}
