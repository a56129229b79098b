"""Turns a stage's feature map, of any size, into a fixed number of values."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Weighting = Literal["even", "foreground", "centre"]
BLACK = 0.05
"""A pixel whose brightest channel is under this is background."""
CENTRE_SPREAD = 0.18
"""The deviation of the Gaussian around the centre, as a share of the image's side."""


def importance(images: Tensor, weighting: Weighting) -> Tensor:
    """Images from 0 to 1 [B, 3, H, W] -> how much each place counts [B, 1, H, W]."""
    if weighting == "foreground":
        return (images.amax(1, keepdim=True) > BLACK).float()
    rows, columns = (
        (torch.arange(n, device=images.device) + 0.5) / n - 0.5 for n in images.shape[2:]
    )
    bell = torch.exp(-(rows[:, None] ** 2 + columns**2) / (2 * CENTRE_SPREAD**2))
    return bell.expand(len(images), 1, -1, -1)


def pool(stage: Tensor, counts: Tensor | None, correlations: int) -> Tensor:
    """A map [B, C, h, w] -> each channel's mean and deviation, and correlations between channels.

    The first two come as square roots, which evens out their skew. The correlations, among the
    first `correlations` channels, describe texture: which patterns occur in the same places.
    """
    values = stage.float().permute(0, 2, 3, 1).flatten(1, 2)
    if counts is None:
        weights = values.new_ones(len(values), 1, values.shape[1])
    else:
        weights = functional.adaptive_avg_pool2d(counts, stage.shape[2:]).flatten(2) + 1e-6
    weights = weights / weights.sum(2, keepdim=True)
    mean = weights @ values
    centred = values - mean
    variance = weights @ centred.square()
    moments = torch.cat([mean, (variance + 1e-8).sqrt()], dim=2)[:, 0]
    parts = [moments.sign() * (moments.abs() + 1e-8).sqrt()]
    if correlations:
        first, spread = centred[..., :correlations], (variance[..., :correlations] + 1e-5).sqrt()
        matrix = (first * weights.mT).mT @ first / (spread * spread.mT)
        rows, columns = torch.triu_indices(*matrix.shape[1:], offset=1, device=matrix.device)
        parts.append(matrix[:, rows, columns])
    return torch.cat(parts, dim=1)
