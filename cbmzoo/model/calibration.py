"""Calibration: how the heads' log-odds become the model's probabilities.

    logits = (heads + (gain - 1) x settled part) / temperature
    probabilities = 0.85 softmax(logits) + 0.15 softmax(sharpening x logits)

A corrected concept deserves more trust than a predicted one, and `gain` gives it that. In a
monotone model the settled part comes from the concepts that are certain, whether corrected or
predicted so. Nothing after the label head then depends on what was corrected, and every step rises
with the lead of one class over another. So a direction that the head keeps, the model keeps too.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from cbmzoo._helpers.options import Options

CERTAINTY_POWER = 16
"""A concept's certainty is the sum of its states' probabilities to this power: 0.19 at 90%."""
SHARP_SHARE = 0.15
"""The weight of the sharper softmax. With many classes, one softmax alone is too timid where it is
unsure, and too bold where it is fairly sure."""


class Calibration(Options):
    gain: float = Field(1.0, ge=0.05, le=20)
    """How much more the concepts count when all are settled."""
    sharpening: float = Field(1.0, ge=1, le=20)
    """What the logits are multiplied by in the sharper softmax."""
    usual_states: tuple[tuple[Annotated[float, Field(ge=0, le=1)], ...], ...] | None = None
    """Each concept's mean predicted probabilities in a monotone model, and None in any other.
    A concept with none has its states alike."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.usual_states is not None and self.gain < 1:
            raise ValueError("in a monotone model, a certain concept cannot count for less")
        return self

    def usual_code(self, sizes: Sequence[int]) -> Tensor | None:
        """[K] the `usual_states` of concepts with these `sizes`. Each concept's add up to 1."""
        if self.usual_states is None:
            return None
        pairs = zip(self.usual_states, sizes, strict=True)
        concepts = [torch.tensor(usual or (1.0,) * size) + 1e-6 for usual, size in pairs]
        if list(map(len, concepts)) != list(sizes):
            raise ValueError("the calibration is not for these concepts")
        return torch.cat([usual / usual.sum() for usual in concepts])


def log_probabilities(logits: Tensor, sharpening: Tensor) -> Tensor:
    """Mixes the softmax of `logits` [N, C] with a sharper one, and returns the log of that."""
    plain = logits.log_softmax(-1) + math.log(1 - SHARP_SHARE)
    sharper = (sharpening * logits).log_softmax(-1) + math.log(SHARP_SHARE)
    return torch.stack([plain, sharper]).logsumexp(0)


def top_log_odds(logits: Tensor) -> Tensor:
    """[N, C] -> [N]: the log-odds of each row's likeliest class."""
    top, place = logits.max(1, keepdim=True)
    return top[:, 0] - logits.scatter(1, place, -math.inf).logsumexp(1)
