"""Held-out cases: all that a model is finished on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cbmzoo.data.cases import Cases
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.model.conditions import statuses_vary
from cbmzoo.model.model import Model
from cbmzoo.nn.features import MASKED, MISSING, PLAIN, Features, Statuses

Ablation = Callable[[Statuses], Tensor]
"""Gives the `values` that some cases' features would have with a status for each image."""


@dataclass(frozen=True)
class HeldOut:
    """Some cases, with a model whose heads were not trained on them."""

    model: Model
    cases: Cases
    features: Features
    """That model's input for these cases. In cross-fitting, it is the probes' scores."""
    ablation: Ablation
    final_heads: Model | None = None
    """In cross-fitting: the heads that are kept, which were trained on these cases too."""

    @classmethod
    def of(
        cls, model: Model, cases: Cases, features: Features, encode: Callable[[Cases], Features]
    ) -> Self:
        """Cases that a whole model reads. `encode` gives their features without the masks."""
        maskless = encode(cases.without_regions()) if any(cases.inputs.marked) else features
        zeros = torch.zeros(1).expand_as(features.values)
        by_status = {MASKED: features.values, PLAIN: maskless.values, MISSING: zeros}

        def ablation(statuses: Statuses) -> Tensor:
            return torch.stack([by_status[s][:, image] for image, s in enumerate(statuses)], dim=1)

        return cls(model, cases, features, ablation)

    def with_statuses(self, statuses: Statuses) -> Self:
        """The cases with only these images and masks. It is valid for the cases that have them."""
        if not statuses_vary(self.model.config.image):
            return self
        repeated = torch.tensor(statuses).expand(len(self.cases), -1)
        return replace(
            self, features=Features(self.ablation(statuses), repeated, self.features.given)
        )


def sum_image_scores(basic: Mapping[Statuses, Tensor]) -> Ablation:
    """Adds up linear probes' scores for any statuses from those for the `basic_statuses`."""

    def scores(statuses: Statuses) -> Tensor:
        count = len(statuses)
        total = torch.stack([basic[_alone(*pair, count)] for pair in enumerate(statuses)]).sum(0)
        # Each image's scores hold the probes' intercepts, which must count only once.
        return total - (count - 1) * basic[(MISSING,) * count] if count > 1 else total

    return scores


def basic_statuses(image: Preprocessing) -> list[Statuses]:
    """No image at all, and each image alone in each status. Empty if statuses cannot vary."""
    if not statuses_vary(image):
        return []
    count, possible = image.per_case, [PLAIN, MASKED] if image.regions else [PLAIN]
    alone = [_alone(number, status, count) for number in range(count) for status in possible]
    return [(MISSING,) * count, *alone] if count > 1 else alone


def _alone(image: int, status: int, count: int) -> Statuses:
    return tuple(status if other == image else MISSING for other in range(count))
