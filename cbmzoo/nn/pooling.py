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
    """Images from 0 to 1 [B, 3, H, W] -> how much each place counts [B, H, W]."""
    if weighting == "foreground":
        brightest: Tensor = reduce(torch.maximum, images.unbind(1))
        return (brightest > BLACK).float()
    return around_centre(images, CENTRE_SPREAD)


def around_centre(images: Tensor, spread: float) -> Tensor:
    """[B, H, W] a Gaussian at the centre, whose deviation is `spread` times the side."""
    rows, columns = (
        (torch.arange(n, device=images.device) + 0.5) / n - 0.5 for n in images.shape[2:]
    )
    bell = torch.exp(-(rows[:, None] ** 2 + columns**2) / (2 * spread**2))
    return bell.expand(len(images), -1, -1)


def pool(stage: Tensor, counts: Tensor | None, correlations: int) -> tuple[Tensor, Tensor]:
    """A map [B, C, h, w] -> each channel's mean and deviation, and correlations between channels.

    The first two come as square roots, which evens out their skew. The correlations, among the
    first `correlations` channels, describe texture: which patterns occur in the same places.
    """
    height, width = stage.shape[2:]
    if counts is None:
        weights = torch.ones(len(stage), height, width, device=stage.device)
    else:
        weights = functional.adaptive_avg_pool2d(counts, (height, width)) + 1e-6
    weights = weights / weights.sum((1, 2), keepdim=True)
    mean, covariance, others = _moments(stage.float(), weights, correlations)
    variance = torch.cat([covariance.diagonal(0, 1, 2), others], dim=1)
    moments = torch.cat([mean, (variance + 1e-8).sqrt()], dim=1)
    spread = (variance[:, :correlations] + 1e-5).sqrt()
    rows, columns = torch.triu_indices(spread.shape[1], spread.shape[1], 1, device=stage.device)
    correlation = covariance[:, rows, columns] / (spread[:, rows] * spread[:, columns])
    return moments.sign() * (moments.abs() + 1e-8).sqrt(), correlation


def _moments(stage: Tensor, weights: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean [B, C], the covariance of the first k channels, and the variance of the others.

    The map is [B, C, h, w], and stays as it is. Each image's weights [B, h, w] sum to 1.
    """
    values, weights = stage.permute(0, 2, 3, 1).flatten(1, 2), weights.flatten(1)[..., None]
    mean = weights.mT @ values
    # A variance is least around the mean, so no gradient reaches it through the mean.
    centre = mean.detach()
    if values.requires_grad and not k:
        # This squares and subtracts at once, and its gradient needs no copy of the map.
        squares = functional.mse_loss(values, centre.expand_as(values), reduction="none")
        return mean[:, 0], mean.new_zeros(len(mean), 0, 0), (weights.mT @ squares)[:, 0]
    first, others = (values - centre).mul_(weights.sqrt()).tensor_split([k], dim=2)
    squares = others.square() if others.requires_grad else others.square_()
    return mean[:, 0], first.mT @ first, squares.sum(1)
