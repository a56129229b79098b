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
VALUES_AT_ONCE = 2**21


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
    height, width = stage.shape[2:]
    if counts is None:
        weights = torch.ones(len(stage), height, width, device=stage.device)
    else:
        weights = functional.adaptive_avg_pool2d(counts, (height, width)) + 1e-6
    weights = weights / weights.sum((1, 2), keepdim=True)
    mean, covariance, others = Moments.apply(stage.float(), weights, correlations)
    variance = torch.cat([covariance.diagonal(0, 1, 2), others], dim=1)
    moments = torch.cat([mean, (variance + 1e-8).sqrt()], dim=1)
    spread = (variance[:, :correlations] + 1e-5).sqrt()
    rows, columns = torch.triu_indices(spread.shape[1], spread.shape[1], 1, device=stage.device)
    correlation = covariance[:, rows, columns] / (spread[:, rows] * spread[:, columns])
    return moments.sign() * (moments.abs() + 1e-8).sqrt(), correlation


class Moments(torch.autograd.Function):
    """The mean [B, C], the covariance of the first k channels, and the variance of the others.

    The map is [B, C, h, w], and each image's weights [B, h, w] sum to 1. Fresh memory for copies of
    the map is most of what pooling would cost. So the gradient is written out, and a map is centred
    a few images at a time or, if it needs no gradient, overwritten.
    """

    @staticmethod
    def forward(ctx: Any, stage: Tensor, weights: Tensor, k: int) -> tuple[Tensor, ...]:
        values, weights = stage.permute(0, 2, 3, 1).flatten(1, 2), weights.flatten(1)[..., None]
        mean, covariances, variances = weights.mT @ values, [], []
        at_once = max(1, VALUES_AT_ONCE // values[0].numel())
        for rows in (slice(start, start + at_once) for start in range(0, len(values), at_once)):
            own = values[rows]
            centred = own - mean[rows] if ctx.needs_input_grad[0] else own.sub_(mean[rows])
            first, others = centred.mul_(weights[rows].sqrt()).tensor_split([k], dim=2)
            covariances.append(first.mT @ first)
            variances.append(others.square_().sum(1))
        ctx.save_for_backward(stage, weights, mean)
        return mean[:, 0], torch.cat(covariances), torch.cat(variances)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        stage, weights, mean = ctx.saved_tensors
        of_mean, of_covariance, of_variance = gradients
        # No view is returned, so that the trunk's own gradient can be added to this one in place.
        of_stage = torch.empty_like(stage, memory_format=torch.channels_last)
        torch.sub(stage, mean.mT[..., None], out=of_stage)
        centred = of_stage.permute(0, 2, 3, 1).flatten(1, 2)
        first, others = centred.tensor_split([of_covariance.shape[1]], dim=2)
        first.copy_(first @ (of_covariance + of_covariance.mT))
        others.mul_(2 * of_variance[:, None])
        centred.add_(of_mean[:, None]).mul_(weights)
        return of_stage, None, None
