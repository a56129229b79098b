"""Post-hoc concept bottleneck: concepts are read off a finished black box, which stays as it is.

Yuksekgonul, Wang and Zou, "Post-hoc Concept Bottleneck Models", ICLR 2023.

1. A model without concepts is trained. It stands for the one that the paper takes as given.
2. Each state gets a linear probe on its frozen features. A case's score is its distance from it.
3. A sparse linear head learns the diagnosis from the scores.
4. With `residual`, a linear map of the features is added, and fitted last (PCBM-h). It bypasses
   the concepts, so they no longer explain the whole diagnosis.

Departures:
- A probe is a class-balanced logistic regression on all cases. The paper fits an SVM to 100.
- The paper has no corrections of single cases. Here a correction gives each state the mean score
  of the training cases that have it, or that do not.
"""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo.nn import (
    Batch,
    Bottleneck,
    ConceptHead,
    LabelHead,
    Losses,
    Method,
    Network,
    Parts,
    Stage,
    States,
    Strategy,
)
from cbmzoo.schema import UNKNOWN, Schema

L1_SHARE = 0.99


class Pcbm(Method):
    probe_c: float = Field(0.01, gt=0)
    """The inverse strength of the probes' L2 penalty, as in scikit-learn."""
    sparsity: float = Field(1e-5, ge=0)
    """The weight of the elastic-net penalty on the label head."""
    residual: bool = False
    """Add the side channel of PCBM-h."""
    residual_penalty: float = Field(1e-3, ge=0)
    """The weight of the mean square of its weights."""

    def build(self, schema: Schema, features: int) -> Parts:
        states, classes = States(schema.sizes, schema.ordinal), len(schema.classes)
        # Built first, so that the black box is the same with and without the residual.
        strategy = PostHoc(self, features, classes)
        label_head = SparseHead(states.total, features if self.residual else 0, classes)
        return Parts(ProbeHead(features, states, self), label_head, strategy)


class ProbeHead(ConceptHead):
    """Scores each state with a linear probe. It has no parameters: `fit` sets its buffers."""

    vectors: Tensor
    intercepts: Tensor
    log_odds: Tensor
    """[K] each state's prior log-odds, which the class-balanced probes leave out."""
    typical: Tensor
    """[2, K] the mean score without each state, and with it."""

    def __init__(self, features: int, states: States, options: Pcbm) -> None:
        super().__init__()
        self.states, self.slices, self.options = states, states.slices, options
        self.register_buffer("vectors", torch.zeros(states.total, features))
        self.register_buffer("intercepts", torch.zeros(states.total))
        self.register_buffer("log_odds", torch.zeros(states.total))
        self.register_buffer("typical", torch.zeros(2, states.total))

    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        states, (absent, present) = self.states, self.typical
        corrected = torch.where(states.one_hot(known).bool(), present, absent)
        code = torch.where(states.is_known(known), corrected, self.scores(features))
        code = torch.cat([code, features], dim=1) if self.options.residual else code
        return Bottleneck.single(states.correct(self._log_probs(features).exp(), known), code)

    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        return self.states.nll(self._log_probs(features), concepts)

    def scores(self, features: Tensor) -> Tensor:
        """Signed distances [B, K]. A state without a probe scores 0."""
        lengths: Tensor = self.vectors.norm(dim=1).clamp(min=1e-6)
        return (features @ self.vectors.T + self.intercepts) / lengths

    def _log_probs(self, features: Tensor) -> Tensor:
        logits = features @ self.vectors.T + self.intercepts + self.log_odds
        return self.states.log_softmax(nn.functional.logsigmoid(logits))

    def fit(self, batch: Batch) -> None:
        positive = self.states.one_hot(batch.concepts)
        sides = torch.stack([self.states.is_known(batch.concepts).float() - positive, positive])
        counts = sides.sum(1, keepdim=True)
        # Each side of a probe gets half of the weight. A state that lacks one side gets no probe.
        weights = (sides * counts.sum(0) / (2 * counts.clamp(min=1))).sum(0) * (counts > 0).all(0)
        centre = batch.features.mean(0)
        inputs = batch.features - centre
        vectors, intercepts = _logistic(inputs, positive, weights, self.options.probe_c)
        self.vectors.copy_(vectors)
        self.intercepts.copy_(intercepts - vectors @ centre)
        self.log_odds.copy_(((counts[1] + 0.5) / (counts[0] + 0.5)).log()[0])
        self.typical.copy_((sides * self.scores(batch.features)).sum(1) / counts[:, 0].clamp(min=1))


@torch.enable_grad()
def _logistic(inputs: Tensor, targets: Tensor, weights: Tensor, c: float) -> tuple[Tensor, Tensor]:
    """K separate regressions at once: inputs [N, D], targets and weights [N, K] -> [K, D], [K]."""
    vectors = inputs.new_zeros(targets.shape[1], inputs.shape[1], requires_grad=True)
    intercepts = inputs.new_zeros(targets.shape[1], requires_grad=True)
    solver = torch.optim.LBFGS(
        [vectors, intercepts], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        solver.zero_grad()
        error = nn.functional.binary_cross_entropy_with_logits(
            inputs @ vectors.T + intercepts, targets, weights, reduction="sum"
        )
        loss = (error + vectors.square().sum() / (2 * c)) / len(inputs)
        loss.backward()
        return loss

    solver.step(objective)
    return vectors.detach(), intercepts.detach()


class SparseHead(LabelHead):
    def __init__(self, states: int, features: int, classes: int) -> None:
        super().__init__()
        self.sparse = nn.Linear(states, classes)
        self.residual = nn.Linear(features, classes, bias=False) if features else None
        if self.residual:
            nn.init.zeros_(self.residual.weight)

    def forward(self, code: Tensor) -> Tensor:
        states = self.sparse.in_features
        logits: Tensor = self.sparse(code[..., :states])
        return logits + self.residual(code[..., states:]) if self.residual else logits


class PostHoc(Strategy):
    def __init__(self, options: Pcbm, features: int, classes: int) -> None:
        super().__init__()
        self.options, self.black_box = options, nn.Linear(features, classes)

    def stages(self, network: Network) -> list[Stage]:
        probes, head = network.concept_head, network.label_head
        assert isinstance(probes, ProbeHead)
        assert isinstance(head, SparseHead)
        loss = partial(self.label_loss, network, head)
        return [
            Stage("black box", [*network.encoder, self.black_box], self.black_box_loss, probes.fit),
            Stage("label", [head.sparse], loss),
            *([Stage("residual", [head.residual], loss)] if head.residual else []),
        ]

    def black_box_loss(self, batch: Batch) -> Losses:
        return {"label": nn.functional.cross_entropy(self.black_box(batch.features), batch.labels)}

    def label_loss(self, network: Network, head: SparseHead, batch: Batch) -> Losses:
        bottleneck = network.concept_head(batch.features, torch.full_like(batch.concepts, UNKNOWN))
        weight, options = head.sparse.weight, self.options
        elastic = L1_SHARE * weight.abs().sum() + (1 - L1_SHARE) * weight.square().sum() / 2
        penalty = options.sparsity * elastic
        if head.residual:
            penalty = penalty + options.residual_penalty * head.residual.weight.square().mean()
        return {"label": network.label_loss(bottleneck, batch.labels), "penalty": penalty}
