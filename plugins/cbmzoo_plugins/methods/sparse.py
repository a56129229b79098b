"""A linear label head in which each class reads only a few concepts.

Their number is the NEC of VLG-CBM (2024), counted in concepts rather than in states. That paper
follows a lasso path. Here the weakest concepts are pruned while the whole model trains, so the
concepts that remain can adapt.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from cbmzoo.nn import Batch, LabelHead, Losses, Network, Stage, States, Strategy

START, END = 0.2, 0.6
"""The shares of a stage's steps between which concepts are pruned."""


class SparseLabelHead(LabelHead):
    kept: Tensor
    """[C, G] 1 where a class reads a concept."""

    def __init__(self, states: States, classes: int, nec: int) -> None:
        super().__init__()
        self.states, self.nec, self.linear = states, nec, nn.Linear(states.total, classes)
        self.register_buffer("kept", torch.ones(classes, states.concepts))

    def forward(self, code: Tensor) -> Tensor:
        weight = self.linear.weight * self.kept[:, self.states.owner]
        return nn.functional.linear(code, weight, self.linear.bias)

    @torch.no_grad()
    def prune(self, progress: float) -> None:
        """Keeps the concepts whose states' weights differ most, and fewer as training goes on."""
        remaining = 1 - min(max((progress - START) / (END - START), 0), 1)
        count = self.nec + math.ceil((self.states.concepts - self.nec) * remaining**3)
        if count < self.kept[0].sum():
            blocks = [self.linear.weight[:, span] for span in self.states.slices]
            spread = torch.stack([block.std(1, correction=0) for block in blocks], dim=1)
            strongest = spread.masked_fill(self.kept == 0, -1).topk(count).indices
            self.kept.zero_().scatter_(1, strongest, 1)


class Pruning(Strategy):
    """Trains as another strategy does, and prunes in the stage that trains the label head."""

    def __init__(self, inner: Strategy) -> None:
        super().__init__()
        self.inner = inner

    def stages(self, network: Network) -> list[Stage]:
        head = network.label_head
        assert isinstance(head, SparseLabelHead)

        def loss(original: Callable[[Batch], Losses], batch: Batch) -> Losses:
            if head.training:
                head.prune(batch.progress)
            return original(batch)

        def after(original: Callable[[Batch], None] | None, batch: Batch) -> None:
            head.prune(1)  # Training may have stopped early.
            if original:
                original(batch)

        return [
            replace(stage, loss=partial(loss, stage.loss), after=partial(after, stage.after))
            if head in stage.train
            else stage
            for stage in self.inner.stages(network)
        ]
