"""Turns a stage's feature map, of any size, into a fixed number of values."""

from functools import reduce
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
        brightest: Tensor = reduce(torch.maximum, images.split(1, dim=1))
        return (brightest > BLACK).float()
    rows, columns = (
        (torch.arange(n, device=images.device) + 0.5) / n - 0.5 for n in images.shape[2:]
    )
    bell = torch.exp(-(rows[:, None] ** 2 + columns**2) / (2 * CENTRE_SPREAD**2))
    return bell.expand(len(images), 1, -1, -1)


def pool(stage: Tensor, counts: Tensor | None, correlations: int) -> Tensor:
    """A map [B, C, h, w] -> each channel's mean and deviation, and correlations between channels.

    The first two come as square roots, which evens out their skew. The correlations, among the
    first `correlations` channels, describe texture: which patterns occur in the same places.
    A map without a gradient is overwritten: a copy would cost as much as the rest of the pooling.
    """
    height, width = stage.shape[2:]
    values = stage.float().permute(0, 2, 3, 1).flatten(1, 2)
    if counts is None:
        weights = values.new_ones(len(values), 1, values.shape[1])
    else:
        weights = functional.adaptive_avg_pool2d(counts, (height, width)).flatten(2) + 1e-6
    weights = weights / weights.sum(2, keepdim=True)
    mean = weights @ values
    centred = values - mean if values.requires_grad else values.sub_(mean)
    centred.mul_(weights.mT.sqrt())
    first, rest = centred[..., :correlations], centred[..., correlations:]
    covariance = first.mT @ first
    variance = torch.cat([covariance.diagonal(0, 1, 2), rest.square().sum(1)], dim=1)
    moments = torch.cat([mean[:, 0], (variance + 1e-8).sqrt()], dim=1)
    spread = (variance[:, :correlations] + 1e-5).sqrt()
    rows, columns = torch.triu_indices(first.shape[2], first.shape[2], 1, device=first.device)
    correlation = covariance[:, rows, columns] / (spread[:, rows] * spread[:, columns])
    return torch.cat([moments.sign() * (moments.abs() + 1e-8).sqrt(), correlation], dim=1)
