"""The features of held-out cases as they would be without some of their masks or images."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cbmzoo.data.cases import Cases
from cbmzoo.model.conditions import MASKED, MISSING, PLAIN, status_count
from cbmzoo.model.encoder import Encoder

Reduced = Callable[[tuple[int, ...]], Tensor]
"""From a status for each image to the cases' features [N, D], which end in their context."""


def reduced_features(
    encoder: Encoder, cases: Cases, whole: Tensor, encode: Callable[[Cases], Tensor]
) -> Reduced:
    """Puts any choice together from the `whole` features of `cases`, and those without masks."""
    count = encoder.image.per_case
    maskless = encode(cases.without_regions()) if any(cases.inputs.marked) else whole
    by_status = {MASKED: whole, PLAIN: maskless, MISSING: whole.new_full([1], torch.nan)}

    def features(statuses: tuple[int, ...]) -> Tensor:
        images = [
            by_status[status].expand_as(whole)[:, : encoder.width].chunk(count, dim=1)[image]
            for image, status in enumerate(statuses)
        ]
        return _with_context(torch.cat(images, dim=1), statuses, whole[:, encoder.width :])

    return features


def basic_statuses(encoder: Encoder) -> list[tuple[int, ...]]:
    """No image at all, and each image alone in each status. Linear scores follow from these."""
    count, each = status_count(encoder.image), [PLAIN, MASKED] if encoder.regions else [PLAIN]
    nothing = [(MISSING,) * count] if count > 1 else []
    return nothing + [_alone(image, status, count) for image in range(count) for status in each]


def reduced_scores(basic: dict[tuple[int, ...], Tensor], context: Tensor) -> Reduced:
    """Puts the probes' scores for any statuses together from those for the `basic_statuses`."""

    def scores(statuses: tuple[int, ...]) -> Tensor:
        count = len(statuses)
        total = torch.stack([basic[_alone(*pair, count)] for pair in enumerate(statuses)]).sum(0)
        # Each image's scores hold the probes' intercepts, which must count only once.
        surplus = (count - 1) * basic[(MISSING,) * count] if count > 1 else 0
        return _with_context(total - surplus, statuses, context)

    return scores


def _alone(image: int, status: int, count: int) -> tuple[int, ...]:
    return tuple(status if other == image else MISSING for other in range(count))


def _with_context(values: Tensor, statuses: Sequence[int], context: Tensor) -> Tensor:
    changed = context.new_tensor(statuses).expand(len(values), -1)
    return torch.cat([values, changed, context[:, len(statuses) :]], dim=1)
