"""Familiarity: whether an image is like those that the model was trained on.

It reads the backbone's features of the whole image, so no mask, correction or method changes it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from cbmzoo.nn.features import Features


class Distribution(NamedTuple):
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

    distributions: Sequence[Distribution | None]
    """One for each of a case's images, unless too few patients have that image."""
    usual: Tensor
    """[images, 2, 2] the mean, and then the deviation, of held-out images' two distances."""
    limit: Tensor

    def __call__(self, features: Features) -> Tensor:
        """Tells whether each case [N] is familiar."""
        return anomaly_score(distances(self.distributions, features), self.usual) <= self.limit

    def tensors(self) -> dict[str, Tensor]:
        tensors = {"usual": self.usual, "limit": self.limit}
        for number, distribution in enumerate(self.distributions):
            if distribution:
                tensors |= {f"{number}.{k}": v for k, v in distribution._asdict().items()}
        return tensors

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        distributions = [
            Distribution(*(saved[f"{n}.{name}"] for name in Distribution._fields))
            if f"{n}.mean" in saved
            else None
            for n in range(len(saved["usual"]))
        ]
        return cls(distributions, saved["usual"], saved["limit"])


def distances(distributions: Sequence[Distribution | None], features: Features) -> Tensor:
    """[N, images, 2], and NaN for an image that is missing or has no distribution."""
    columns = []
    for image, distribution in enumerate(distributions):
        values = features.values[:, image]
        column = torch.full_like(values[:, :1], torch.nan).expand(-1, 2)
        if distribution:
            # The features of the whole image come before those of its region.
            measured = distribution.distances(values[:, : len(distribution.mean)])
            # A distance that overflows is a large one, and not a missing one.
            measured = measured.nan_to_num(torch.inf)
            column = torch.where(features.present[:, image, None], measured, column)
        columns.append(column)
    return torch.stack(columns, dim=1)


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    """[N] the squared distance from each of the `points` [N, D] to the nearest of `centres`."""
    cross_terms = (centres.square().sum(1) - 2 * points @ centres.T).amin(1)
    return torch.clamp(points.norm(dim=1).square() + cross_terms, min=0)


def anomaly_score(distances: Tensor, usual: Tensor) -> Tensor:
    """[N] by how many deviations the two distances of a case's oddest image exceed the usual."""
    mean, deviation = usual.unbind(1)
    return ((distances - mean) / deviation).nan_to_num(0).clamp(min=0).sum(2).amax(1)
