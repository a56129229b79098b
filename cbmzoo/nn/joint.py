"""Training concepts and diagnosis together, which most methods do or build on."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from cbmzoo.nn.interfaces import Batch, Losses, Method, Network, Stage, Strategy
from cbmzoo.schema import UNKNOWN


class JointMethod(Method):
    """Holds the options that every jointly trained method has."""

    concept_weight: float = Field(1.0, ge=0)
    """The weight of the concept loss against the label loss."""
    concept_reduction: Literal["mean", "sum"] = "mean"
    """Average over concepts, or sum and divide the whole loss by 1 + weight x states (Koh)."""
    reveal: float = Field(0.25, ge=0, le=1)
    """The chance that a concept is set to its true state in a training step."""
    reveal_all: float = Field(0.0, ge=0, le=1)
    """The chance that all of a case's concepts are set at once. It is ignored if `reveal` is 0."""

    def revealed(self, concepts: Tensor) -> Tensor:
        """Draws the corrections [B, G] of a training step from the true `concepts`."""
        known = reveal(concepts, self.reveal)
        if not (self.reveal and self.reveal_all):
            return known
        all_revealed = torch.rand(len(concepts), 1, device=concepts.device) < self.reveal_all
        return torch.where(all_revealed, concepts, known)


def reveal(concepts: Tensor, chance: float) -> Tensor:
    """Corrections [B, G] that disclose each true state at random. Unknown ones stay unknown."""
    shown = torch.rand(concepts.shape, device=concepts.device) < chance
    return torch.where(shown, concepts, UNKNOWN)


class Joint(Strategy):
    """Trains concepts and diagnosis together, in one stage.

    Args:
        options: The weight of the concept loss, and how often concepts are revealed.
        after: Fits buffers once the stage is over, as `Stage.after` does.
    """

    def __init__(self, options: JointMethod, after: Callable[[Batch], None] | None = None) -> None:
        super().__init__()
        self.options, self.after = options, after

    def stages(self, network: Network) -> list[Stage]:
        """Returns one stage, which trains all of `network`."""
        modules = [*network.encoder, network.concept_head, network.label_head, self]
        return [Stage("joint", modules, partial(self.loss, network), self.after)]

    def loss(self, network: Network, batch: Batch) -> Losses:
        """Returns the losses of `network` on `batch`, with some true concepts revealed."""
        options = self.options
        known = options.revealed(batch.concepts) if self.training else reveal(batch.concepts, 0.0)
        bottleneck, concept_loss = network.concept_head.forward_with_loss(
            batch.features, known, batch.concepts
        )
        losses = {
            "label": network.label_loss(bottleneck, batch.labels),
            "concept": options.concept_weight * concept_loss,
            **self.further_losses(batch),
        }
        assert bottleneck.probs is not None
        return self.reduced(losses, batch.concepts.shape[1], bottleneck.probs.shape[1])

    def reduced(self, losses: Losses, concepts: int, states: int) -> Losses:
        """Applies `concept_reduction`.

        Args:
            losses: The losses, whose "concept" is summed over the concepts.
            concepts: G, the number of concepts.
            states: K, the number of their states.
        """
        if self.options.concept_reduction == "mean":
            return losses | {"concept": losses["concept"] / concepts}
        scale = 1 + self.options.concept_weight * states
        return {name: loss / scale for name, loss in losses.items()}

    def further_losses(self, batch: Batch) -> Losses:
        """Returns what a subclass adds to the label and concept losses of `batch`."""
        return {}
