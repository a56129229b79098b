"""Conditions: which images, masks and given inputs a prediction has.

A model that lacks a case's age or mask is less confident, and needs another threshold to find as
many positive cases. So each condition has its own calibration, threshold and candidates.
"""

from typing import Annotated, Literal, get_args

import torch
from pydantic import Field
from torch import Tensor

from cbmzoo._helpers.options import Options
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.nn.features import PLAIN, Features
from cbmzoo.schema import Schema

ImageStatus = Literal["missing", "plain", "masked"]
STATUSES: tuple[ImageStatus, ...] = get_args(ImageStatus)
"""The names of `MISSING`, `PLAIN` and `MASKED` in a config."""
Factor = Annotated[float, Field(ge=0, le=100)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Scaling(Options):
    """Weighs the parts of the diagnosis's log-odds."""

    images: Factor = 1.0
    given: Factor = 1.0
    intercepts: tuple[Annotated[float, Field(ge=-1e6, le=1e6)], ...]
    """What is added for each class."""


class Condition(Options):
    """Holds what was fitted on held-out cases that had exactly these images and given inputs."""

    images: tuple[ImageStatus, ...]
    """Empty if a case is always one image without a mask, or a vector."""
    given: tuple[str, ...]
    scaling: Scaling
    concept_temperatures: tuple[Annotated[float, Field(ge=0.1, le=100)], ...]
    threshold: Probability | None
    least_candidate: Probability


class Conditions(Options):
    """Lists a model's conditions. A case gets the first that asks for nothing that it lacks."""

    fitted: tuple[Condition, ...] = Field(min_length=1)
    pooled_given: tuple[str, ...] = ()
    """Of very many given inputs, the weakest. They count as one, which is known if half are."""


class ConditionTable:
    """A model's M conditions as tensors, for many cases at once."""

    def __init__(self, conditions: Conditions, schema: Schema, image: Preprocessing) -> None:
        fitted, given_names = conditions.fitted, [given.name for given in schema.given]
        for condition in fitted:
            if (
                len(condition.images) != (image.per_case if statuses_vary(image) else 0)
                or not set(condition.given) <= set(given_names)
                or len(condition.concept_temperatures) != len(schema.concepts)
                or len(condition.scaling.intercepts) != len(schema.classes)
            ):
                raise ValueError("a condition is not for these inputs, concepts and classes")
        self.images = torch.tensor(
            [[STATUSES.index(s) for s in c.images] or [PLAIN] for c in fitted]
        )
        self.uses = torch.tensor([[name in c.given for name in given_names] for c in fitted]).bool()
        self.pooled = torch.tensor([name in conditions.pooled_given for name in given_names]).bool()
        self.scalings = torch.tensor([_numbers(c.scaling) for c in fitted])
        self.concept_temperatures = torch.tensor([c.concept_temperatures for c in fitted])
        self.thresholds = torch.tensor([c.threshold or 0.0 for c in fitted], dtype=torch.float64)
        self.least_candidates = self.thresholds.new_tensor([c.least_candidate for c in fitted])

    def match(self, features: Features) -> Tensor:
        """Each case's condition [N]: the first that asks for nothing that the case lacks."""
        statuses, given = features.statuses, features.given
        if len(self.images) == 1:
            return torch.zeros_like(statuses[:, 0])
        lacking = (self.images.to(statuses) > statuses[:, None]).float().sum(2)
        if self.uses.shape[1]:
            known = known_inputs(given, self.pooled.to(given.device))
            lacking = lacking + (~known).to(lacking) @ self.uses.to(lacking).T
        return lacking.clamp(max=1).argmin(1)

    def has_images(self, statuses: Tensor) -> Tensor:
        """Whether [N] a condition was fitted for exactly these `statuses` [N, I]."""
        return (self.images.to(statuses) == statuses[:, None]).all(2).any(1)

    def used(self, given: Tensor, conditions: Tensor) -> Tensor:
        """The `given` inputs [N, J], with NaN for those that the `conditions` [N] go without."""
        return torch.where(self.uses.to(given.device)[conditions], given, torch.nan)

    def scaled(self, of_images: Tensor, of_given: Tensor | None, conditions: Tensor) -> Tensor:
        """Adds up the two parts [N, C] of the log-odds, as the cases' `conditions` [N] say."""
        scaling = self.scalings.to(of_images)[conditions]
        logits = scaling[:, :1] * of_images + scaling[:, 2:]
        return logits if of_given is None else logits + scaling[:, 1:2] * of_given


def known_inputs(given: Tensor, pooled: Tensor) -> Tensor:
    """Marks the `given` inputs [N, J] that count as known. The `pooled` [J] do so together."""
    known = ~given.isnan()
    half_known = 2 * (known & pooled).sum(1, keepdim=True) >= pooled.sum()
    return (pooled & half_known) | (~pooled & known)


def statuses_vary(image: Preprocessing) -> bool:
    """Whether a model's cases can differ in which images and masks they have."""
    return image.regions or image.per_case > 1


def _numbers(scaling: Scaling) -> list[float]:
    return [scaling.images, scaling.given, *scaling.intercepts]
