"""Stochastic concept bottleneck: the concepts' logits are jointly Gaussian.

Vandenhirtz, Laguna, Marcinkevics and Vogt, "Stochastic Concept Bottleneck Models", NeurIPS 2024.

    logits ~ N(mu(x), L L^T)        c ~ softmax(logits)        P(y | x) = mean of g(c)

A correction moves its concept's logits towards the true state, and the other logits are drawn given
those. So it moves every concept that is correlated with it, in either direction.

Departures:
- Concepts are categorical: there is one logit per state, and a correction fixes all of a concept's.
- The covariance is the paper's global variant. One per image would have K^2 / 2 outputs.
- The corrected logits are the nearest that give the true state 95%, pulled back into the paper's
  99% confidence region. The paper solves an optimisation problem inside that region.
- In training, a quarter of the samples' concepts are set to the truth (`reveal=0` undoes this).
- Inference uses one fixed set of random numbers, so a prediction is repeatable.
"""

import math

import torch
from pydantic import Field
from scipy import stats
from torch import Tensor, nn

from cbmzoo.nn import (
    Batch,
    Bottleneck,
    ConceptHead,
    Joint,
    JointMethod,
    Losses,
    Network,
    Parts,
    PerceptronLabelHead,
    States,
)
from cbmzoo.schema import UNKNOWN, Schema

CERTAINTY, CONFIDENCE_REGION = 0.95, 0.99
COVARIANCE_SCALE = 10
"""Scales the covariance's parameters. At the network's learning rate they would hardly move."""


class Scbm(JointMethod):
    samples: int = Field(100, ge=1, le=4096)
    """Concept vectors drawn for each prediction."""
    training_samples: int = Field(16, ge=1, le=1024)
    """Concept vectors drawn for each case in a training step."""

    def build(self, schema: Schema, features: int) -> Parts:
        states = States(schema.sizes, schema.ordinal)
        head = GaussianHead(features, states, self.samples, self.training_samples)
        return Parts(head, PerceptronLabelHead(states.total, len(schema.classes)), Annealing(self))


class GaussianHead(ConceptHead):
    normal: Tensor
    gumbel: Tensor
    """[S, K] Gumbel noise that every row shares."""
    temperature = 0.5

    def __init__(self, features: int, states: States, samples: int, training_samples: int) -> None:
        super().__init__()
        self.states, self.slices, self.training_samples = states, states.slices, training_samples
        self.mean = nn.Linear(features, states.total)
        self.spread = nn.Parameter(torch.zeros(states.total, states.total))
        generator = torch.Generator().manual_seed(0)
        half = torch.randn((samples + 1) // 2, states.total, generator=generator)
        self.register_buffer("normal", torch.cat([half, -half])[:samples])
        uniform = torch.rand(samples, states.total, generator=generator)
        self.register_buffer("gumbel", _gumbel(uniform))

    def factor(self) -> Tensor:
        """L [K, K], lower triangular with a positive diagonal."""
        spread = COVARIANCE_SCALE * self.spread
        # Each row is scaled by its length, so that a late state's variance grows no faster.
        lengths = torch.arange(1, len(spread) + 1, device=spread.device).sqrt()[:, None]
        return spread.tril(-1) / lengths + (nn.functional.softplus(spread.diagonal()) + 1e-3).diag()

    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        mean, factor = self.mean(features), self.factor()
        logits = mean[:, None] + self.normal @ factor.T
        if (rows := (known != UNKNOWN).any(1)).any():
            posterior = self._conditioned(logits[rows], mean[rows], known[rows], factor @ factor.T)
            logits = logits.index_put((rows,), posterior)
        return self._sampled(self._log_probs(logits), self.gumbel, known)

    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        return self.forward_with_loss(features, torch.full_like(concepts, UNKNOWN), concepts)[1]

    def forward_with_loss(
        self, features: Tensor, known: Tensor, concepts: Tensor
    ) -> tuple[Bottleneck, Tensor]:
        normal, gumbel = self.normal, self.gumbel
        if self.training:
            normal = torch.randn_like(normal[:1].expand(self.training_samples, -1))
            gumbel = _gumbel(torch.rand(len(features), *normal.shape, device=normal.device))
        log_probs = self._log_probs(self.mean(features)[:, None] + normal @ self.factor().T)
        # The log of a mean, not the mean of logs: only this rewards correlations.
        likelihoods = (log_probs * self.states.one_hot(concepts)[:, None]).sum(-1)
        loss = (math.log(len(normal)) - likelihoods.logsumexp(1)).mean()
        if self.states.below.numel():
            loss = loss + self.states.distance(log_probs.exp().mean(1), concepts)
        return self._sampled(log_probs, gumbel, known), loss

    def _conditioned(
        self, logits: Tensor, mean: Tensor, known: Tensor, covariance: Tensor
    ) -> Tensor:
        """Samples [B, S, K] of the prior become samples given the corrections (Matheron's rule)."""
        states = self.states
        fixed, true = states.is_known(known).float(), states.one_hot(known)
        p_true = ((states.log_softmax(mean) * true) @ states.member).exp()
        gap = (torch.tensor(CERTAINTY).logit() - p_true.logit(eps=1e-6)).clamp(min=0)
        move = fixed * (gap @ states.member.T) * (true - 0.5)

        used = fixed.any(0).nonzero()[:, 0]
        fixed, move, rows = fixed[:, used], move[:, used], covariance[used]
        precision = _inverse_among(fixed, rows[:, used])
        distance = (move[:, None] @ precision @ move[..., None]).flatten()
        region = move.new_tensor(stats.chi2.ppf(CONFIDENCE_REGION, fixed.sum(1).numpy(force=True)))
        target = mean[:, used] + move * (region / distance.clamp(min=region)).sqrt()[:, None]
        residual = (target[:, None] - logits[..., used]) * fixed[:, None]
        return logits + residual @ precision @ rows

    def _log_probs(self, logits: Tensor) -> Tensor:
        return self.states.log_softmax(logits.flatten(0, 1)).view_as(logits)

    def _sampled(self, log_probs: Tensor, gumbel: Tensor, known: Tensor) -> Bottleneck:
        """Hard samples, through which a relaxed one's gradient passes."""
        states, noisy = self.states, log_probs + gumbel
        code = states.hardened(noisy.detach().flatten(0, 1)).view_as(noisy)
        if noisy.requires_grad:
            soft = self._log_probs(noisy / self.temperature).exp()
            code = code + soft - soft.detach()
        code = torch.where(states.is_known(known)[:, None], states.one_hot(known)[:, None], code)
        log_weight = code.new_full(code.shape[:2], -math.log(code.shape[1]))
        return Bottleneck(states.correct(log_probs.exp().mean(1), known), code, log_weight)


def _inverse_among(fixed: Tensor, covariance: Tensor) -> Tensor:
    """For each 0-or-1 mask [B, K], the inverse [B, K, K] among its states. The rest is identity."""
    masks, which = fixed.unique(dim=0, return_inverse=True)
    block = covariance * masks[:, :, None] * masks[:, None] + (1 - masks).diag_embed()
    root = torch.linalg.cholesky(block + 1e-5 * block.diagonal(0, 1, 2).diag_embed())
    return torch.cholesky_inverse(root)[which]


def _gumbel(uniform: Tensor) -> Tensor:
    return -(-uniform.clamp(min=1e-20).log()).log()


class Annealing(Joint):
    """Joint training, while the relaxed samples' temperature falls from 1 to 0.5."""

    def loss(self, network: Network, batch: Batch) -> Losses:
        assert isinstance(network.concept_head, GaussianHead)
        network.concept_head.temperature = 0.5**batch.progress
        return super().loss(network, batch)
