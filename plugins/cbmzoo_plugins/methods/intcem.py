"""Intervention-aware concept embedding model: a CEM that is trained on sequences of corrections.

Espinosa Zarlenga, Collins, Dvijotham, Weller, Shams and Jamnik, "Learning to Receive Help:
Intervention-Aware Concept Embedding Models", NeurIPS 2023.

In each step a policy picks T concepts to correct, one after another. It learns to pick what a
greedy oracle would, and the diagnosis is trained both before and after those corrections.

    loss = (CE before + gamma^T CE after) / (1 + gamma^T) + policy_weight CE(policy) + concept loss

Departures: those of `cem`. The policy uses layer rather than batch normalisation, so that it does
not depend on its batch, and gradients are not clipped.
"""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo.analysis.policy import Policy, Situation
from cbmzoo.model.model import Model
from cbmzoo.nn import Batch, Bottleneck, Joint, Losses, Network, Parts, PerceptronLabelHead, States
from cbmzoo.nn.joint import reveal
from cbmzoo.schema import UNKNOWN, Schema
from cbmzoo_plugins.methods.cem import Cem, EmbeddingHead

POLICY_WIDTHS = (128, 128, 64, 64)
HORIZON_GROWTH = 1.005
_MASKED_LOGIT = -1e4


class IntCem(Cem):
    policy_weight: float = Field(1.0, ge=0)
    """The weight of the policy's loss."""
    gamma: float = Field(1.1, gt=0, le=10)
    """How much more each correction makes a wrong diagnosis count."""
    horizon: int = Field(6, ge=2, le=64)
    """A rollout has fewer corrections than this."""

    def build(self, schema: Schema, features: int) -> Parts:
        head = PolicyHead(features, States(schema.sizes, schema.ordinal), self.embedding)
        code = len(schema.concepts) * self.embedding
        return Parts(head, PerceptronLabelHead(code, len(schema.classes)), Rollouts(self))


class PolicyHead(EmbeddingHead):
    def __init__(self, features: int, states: States, embedding: int) -> None:
        super().__init__(features, states, embedding)
        widths = states.concepts * (embedding + 1), *POLICY_WIDTHS
        hidden = [(nn.Linear(a, b), nn.LayerNorm(b), nn.LeakyReLU()) for a, b in pairwise(widths)]
        layers = [layer for block in hidden for layer in block]
        self.policy = nn.Sequential(*layers, nn.Linear(widths[-1], states.concepts))

    def choose(self, code: Tensor, corrected: Tensor) -> Tensor:
        """Code [B, W] and a 0-or-1 mask [B, G] -> logits [B, G] of the concept to correct next."""
        logits: Tensor = self.policy(torch.cat([code, corrected], dim=1))
        return logits


class Rollouts(Joint):
    options: IntCem
    cap: Tensor
    """Bounds the corrections before and in a rollout. It grows as training goes on."""

    def __init__(self, options: IntCem) -> None:
        super().__init__(options)
        self.register_buffer("cap", torch.tensor(2.0))

    def loss(self, network: Network, batch: Batch) -> Losses:
        head, options, concepts = network.concept_head, self.options, batch.concepts
        assert isinstance(head, PolicyHead)
        embeddings, log_probs = head.embed_states(batch.features)
        predicted = head.mix(embeddings, log_probs.exp())
        true = head.mix(embeddings, head.states.one_hot(concepts))

        def code(corrected: Tensor) -> Tensor:
            """A mask [B, ..., G] -> the code [B, ..., W] with those concepts corrected."""
            shape = len(true), *[1] * (corrected.ndim - 2), *true.shape[1:]
            return predicted.view(shape).lerp(true.view(shape), corrected[..., None]).flatten(-2)

        def label_loss(corrected: Tensor) -> Tensor:
            return network.label_loss(Bottleneck.single(None, code(corrected)), batch.labels)

        known = options.revealed(concepts) if self.training else reveal(concepts, 0.0)
        corrected, length = self._start(concepts)
        policy_losses = []
        for _ in range(length):
            free = (concepts != UNKNOWN) & (corrected.detach() < 0.5)
            with torch.no_grad():
                one_more = corrected[:, None] + torch.eye(free.shape[1], device=free.device)
                logits = network.label_head(code(one_more.clamp(max=1))).log_softmax(-1)
                gain = logits[torch.arange(len(free)), :, batch.labels]
            choice = head.choose(code(corrected), corrected).masked_fill(~free, _MASKED_LOGIT)
            best = gain.masked_fill(~free, -torch.inf).argmax(1)
            per_case = nn.functional.cross_entropy(choice, best, reduction="none")
            policy_losses.append((per_case * free.any(1)).mean())
            corrected = corrected + self._pick(choice) * free

        weight = options.gamma**length
        concept_loss = head.states.nll(log_probs, concepts)
        losses = {
            "label": label_loss((known != UNKNOWN).float()) / (1 + weight),
            "label_after": label_loss(corrected) * weight / (1 + weight),
            "policy": options.policy_weight * torch.stack(policy_losses).mean(),
            "concept": options.concept_weight * concept_loss,
        }
        return self.reduced(losses, head.states.concepts, head.states.total)

    def _start(self, concepts: Tensor) -> tuple[Tensor, int]:
        """The concepts [B, G] that are corrected before the rollout, and the rollout's length."""
        count = concepts.shape[1]
        if not self.training:
            return torch.zeros_like(concepts, dtype=torch.float32), 1
        cap = int(self.cap.mul_(HORIZON_GROWTH).clamp_(max=count + 1))
        before = int(torch.randint(min(cap, count), ()))
        length = int(torch.randint(1, max(2, min(cap, self.options.horizon, count - before)), ()))
        ranks = torch.rand(concepts.shape, device=concepts.device).argsort(1)
        return ((ranks < before) & (concepts != UNKNOWN)).float(), length

    def _pick(self, logits: Tensor) -> Tensor:
        """One-hot [B, G]. In training it is drawn, and the diagnosis's gradient passes through."""
        if self.training:
            return nn.functional.gumbel_softmax(logits, hard=True)
        return nn.functional.one_hot(logits.argmax(1), logits.shape[1]).float()


class Learned(Policy):
    def applies_to(self, model: Model) -> bool:
        return isinstance(model.network.concept_head, PolicyHead)

    @torch.no_grad()
    def priorities(self, situation: Situation) -> Tensor:
        head, known = situation.model.network.concept_head, situation.known
        assert isinstance(head, PolicyHead)
        bottlenecks = situation.model.predictor.bottlenecks(situation.hidden, known)
        code = torch.cat([bottleneck.code[:, 0] for bottleneck in bottlenecks])
        return head.choose(code, (known != UNKNOWN).to(code)).cpu()
