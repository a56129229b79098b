"""Turns a stage's feature map, of any size, into a fixed number of values."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cbmzoo._helpers.graphs import is_tracing

Weighting = Literal["even", "foreground", "only-foreground", "centre"]
BLACK = 0.05
"""A pixel whose brightest channel is under this is background."""
CENTRE_SPREAD = 0.18
"""The deviation of the Gaussian around the centre, as a share of the image's side."""


def importance(images: Tensor, weighting: Weighting) -> Tensor:
    """Images from 0 to 1 [B, 3, H, W] -> how much each place counts [B, H, W]."""
    if weighting.endswith("foreground"):
        brightest: Tensor = reduce(torch.maximum, [images[:, channel] for channel in range(3)])
        return (brightest > BLACK).float()
    return around_centre(images, CENTRE_SPREAD)


def around_centre(images: Tensor, spread: float) -> Tensor:
    """[B, H, W] a Gaussian at the centre, whose deviation is `spread` times the side."""
    rows, columns = (
        # Integers would be traced to float64, in which older ONNX Runtimes cannot pool.
        (torch.arange(n, device=images.device).float() + 0.5) / n - 0.5
        for n in images.shape[2:]
    )
    bell = torch.exp(-(rows[:, None] ** 2 + columns**2) / (2 * spread**2))
    return bell.expand(len(images), -1, -1)


def averaged(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Adaptive average pooling of [..., H, W], also where the sizes do not divide.

    ONNX and an Apple GPU have no such pooling, so there it is a product of matrices.
    """
    if not (is_tracing() or values.is_mps):
        return functional.adaptive_avg_pool2d(values, (shape[0], shape[1]))

    def windows(cells: int, places: int) -> Tensor:
        cell = torch.arange(cells, device=values.device)[:, None]
        place = torch.arange(places, device=values.device)
        inside = ((place + 1) * cells > cell * places) & (place * cells < (cell + 1) * places)
        return inside / inside.sum(1, keepdim=True)

    return windows(shape[0], values.shape[-2]) @ values @ windows(shape[1], values.shape[-1]).T


def pool(
    stage: Tensor, importances: Tensor | None, correlations: int, *, strict: bool = False
) -> tuple[Tensor, Tensor]:
    """A map [B, C, h, w] -> each channel's mean and deviation, and correlations between channels.

    The first two come as square roots, which evens out their skew. The correlations, among the
    first `correlations` channels, describe texture: which patterns occur in the same places.
    Under `strict`, a cell whose importance is 0 is not even read, which saves time.
    """
    values = stage.permute(0, 2, 3, 1).flatten(1, 2)
    if importances is None:
        weights = torch.ones_like(values[..., :1], dtype=torch.float32)
    else:
        weights = averaged(importances, stage.shape[2:]).flatten(1)[..., None]
        # The floor gives an empty image features too.
        weights = weights + 1e-6 * (weights.amax(1, True) == 0 if strict else 1)
    if strict and len(stage) == 1 and not is_tracing():
        rows = weights.flatten().nonzero()[:, 0]
        values, weights = values[0].index_select(0, rows)[None], weights[0, rows][None]
    weights = weights / weights.sum(1, keepdim=True)
    mean, covariance, others = _moments(values.float(), weights, correlations)
    k = int(covariance.shape[1])
    variance = torch.cat([covariance.flatten(1)[:, :: k + 1], others], dim=1)
    moments = torch.cat([mean, (variance + 1e-8).sqrt()], dim=1)
    spread = (variance[:, :k] + 1e-5).sqrt()
    above = torch.from_numpy(np.flatnonzero(~np.tri(k, dtype=bool))).to(stage.device)
    correlation = (covariance / (spread[:, :, None] * spread[:, None])).flatten(1)[:, above]
    return moments.sign() * (moments.abs() + 1e-8).sqrt(), correlation


def _moments(values: Tensor, weights: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean [B, C], the covariance of the first k channels, and the variance of the others.

    The cells are [B, n, C], and stay as they are. Each image's weights [B, n, 1] sum to 1.
    """
    mean = weights.transpose(1, 2) @ values
    # A variance is least around the mean, so no gradient reaches it through the mean.
    centre = mean.detach()
    if values.requires_grad and not k:
        # This squares and subtracts at once, and its gradient needs no copy of the map.
        squares = functional.mse_loss(values, centre.expand_as(values), reduction="none")
        return (
            mean[:, 0],
            mean.new_zeros(len(mean), 0, 0),
            (weights.transpose(1, 2) @ squares)[:, 0],
        )
    scaled = (values - centre).mul_(weights.sqrt())
    first, others = scaled[..., :k], scaled[..., k:]
    squares = others.square() if others.requires_grad else others.square_()
    return mean[:, 0], first.transpose(1, 2) @ first, squares.sum(1)
