"""Familiarity: whether an image is like those that the model was trained on.

It reads the backbone's features of the whole image, so no mask, correction or method changes it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor


class Spread(NamedTuple):
    """Describes how the training images' features [D] lie around the means of their M classes."""

    mean: Tensor
    deviation: Tensor
    axes: Tensor
    """[D, A] the few directions in which standardised features vary most within a class."""
    shrink: Tensor
    """[A] the share of each that whitening takes away, to leave the variance of the others."""
    centres: Tensor
    """[M, D] the classes' means, whitened."""
    between: Tensor
    """[D, M - 1] projects whitened features onto the space between the classes."""

    def whitened(self, features: Tensor) -> Tensor:
        scaled = (features - self.mean) / self.deviation
        return scaled - (scaled @ self.axes * self.shrink) @ self.axes.T

    def distances(self, features: Tensor) -> Tensor:
        """[N, 2] the log Mahalanobis distance to the nearest class: in all, and between classes.

        The first finds images of another kind. The second finds those that mix the classes' traits.
        """
        white, between = self.whitened(features), self.between
        pairs = (white, self.centres), (white @ between, self.centres @ between)
        return torch.stack([_nearest(*pair).log1p() for pair in pairs], dim=1)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Flags a case if any of its images is stranger than nearly all held-out training images."""

    spreads: Sequence[Spread | None]
    """One for each of a case's images, unless too few patients have that image."""
    usual: Tensor
    """[images, 2, 2] the mean, and then the deviation, of held-out images' two distances."""
    limit: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        """Tells whether each case [N] is familiar, from its images' features [N, images, D]."""
        return strangeness(distances(self.spreads, images), self.usual) <= self.limit

    def tensors(self) -> dict[str, Tensor]:
        own = {
            f"{number}.{name}": tensor
            for number, spread in enumerate(self.spreads)
            for name, tensor in (spread._asdict().items() if spread else ())
        }
        return own | {"usual": self.usual, "limit": self.limit}

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        spreads = [
            Spread(*(saved[f"{n}.{name}"] for name in Spread._fields))
            if f"{n}.mean" in saved
            else None
            for n in range(len(saved["usual"]))
        ]
        return cls(spreads, saved["usual"], saved["limit"])


def distances(spreads: Sequence[Spread | None], images: Tensor) -> Tensor:
    """[N, images, 2], and NaN for an image that is missing or has no spread."""
    found = []
    for number, spread in enumerate(spreads):
        features = images[:, number]
        # A distance that overflows is a large one, and not a missing one.
        own = spread.distances(features).nan_to_num(torch.inf) if spread else None
        missing = torch.full_like(features[:, :1], torch.nan).expand(-1, 2)
        found.append(missing if own is None else torch.where(features[:, :1].isnan(), missing, own))
    return torch.stack(found, dim=1)


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    """[N] the squared distance from each of the `points` [N, D] to the nearest of `centres`."""
    beyond_the_points_own = (centres.square().sum(1) - 2 * points @ centres.T).amin(1)
    return torch.clamp(points.norm(dim=1).square() + beyond_the_points_own, min=0)


def strangeness(found: Tensor, usual: Tensor) -> Tensor:
    """[N] by how many deviations the two distances of a case's strangest image exceed the usual."""
    mean, deviation = usual.unbind(1)
    return ((found - mean) / deviation).nan_to_num(0).clamp(min=0).sum(2).amax(1)
