"""Turns a stage's feature map, of any size, into a fixed number of values."""

from functools import reduce
from typing import Any, Literal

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
    rows, columns = (
        (torch.arange(n, device=images.device) + 0.5) / n - 0.5 for n in images.shape[2:]
    )
    bell = torch.exp(-(rows[:, None] ** 2 + columns**2) / (2 * CENTRE_SPREAD**2))
    return bell.expand(len(images), -1, -1)


def pool(stage: Tensor, counts: Tensor | None, correlations: int) -> tuple[Tensor, Tensor]:
    """A map [B, C, h, w] -> each channel's mean and deviation, and correlations between channels.

    The first two come as square roots, which evens out their skew. The correlations, among the
    first `correlations` channels, describe texture: which patterns occur in the same places.
    """
    values = stage.float().permute(0, 2, 3, 1).flatten(1, 2)
    if counts is None:
        weights = values.new_ones(len(values), values.shape[1])
    else:
        weights = functional.adaptive_avg_pool2d(counts, stage.shape[2:]).flatten(1) + 1e-6
    weights = weights / weights.sum(1, keepdim=True)
    mean, covariance, others = Moments.apply(values, weights[..., None], correlations)
    variance = torch.cat([covariance.diagonal(0, 1, 2), others], dim=1)
    moments = torch.cat([mean, (variance + 1e-8).sqrt()], dim=1)
    spread = (variance[:, :correlations] + 1e-5).sqrt()
    rows, columns = torch.triu_indices(*covariance.shape[1:], 1, device=stage.device)
    correlation = covariance[:, rows, columns] / (spread[:, rows] * spread[:, columns])
    return moments.sign() * (moments.abs() + 1e-8).sqrt(), correlation


class Moments(torch.autograd.Function):
    """The mean [B, C], the covariance of the first k channels, and the variance of the others.

    Values are [B, N, C], and weights [B, N, 1] sum to 1. Copies of a map are what pooling costs. So
    the gradient is written out, which takes one copy, and values without one are overwritten.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        mean = weights.mT @ values
        centred = values - mean if ctx.needs_input_grad[0] else values.sub_(mean)
        ctx.save_for_backward(values, weights, mean)
        first, others = centred.mul_(weights.sqrt()).tensor_split([k], dim=2)
        return mean[:, 0], first.mT @ first, others.square_().sum(1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        values, weights, mean = ctx.saved_tensors
        of_mean, of_covariance, of_variance = gradients
        centred = values - mean
        first, others = centred.tensor_split([of_covariance.shape[1]], dim=2)
        first.copy_(first @ (of_covariance + of_covariance.mT))
        others.mul_(2 * of_variance[:, None])
        return centred.add_(of_mean[:, None]).mul_(weights), None, None
