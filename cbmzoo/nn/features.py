"""Features: what the backbone makes of some cases, and what the heads read.

N is cases, I the images of a case, D features, and J given inputs. A vector counts as one image.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

MISSING, PLAIN, MASKED = range(3)
"""An image's status. Dropping its mask, or the image itself, lowers it."""
Statuses = tuple[int, ...]
"""A status for each image of one case."""


@dataclass(frozen=True, eq=False)
class Features:
    """Holds the features of N cases. Index it by rows, as you would a tensor."""

    values: Tensor
    """[N, I, D] each image's features, and zeros for a missing one. [N, D] once they are pooled."""
    statuses: Tensor
    """[N, I] whether each image is missing, plain or masked."""
    given: Tensor
    """[N, J] the given inputs: numbers, or positions of states. NaN is not known."""

    @classmethod
    def plain(cls, values: Tensor) -> Self:
        """Wraps the `values` [N, D] of cases with one image, no mask and no given inputs."""
        statuses = torch.full((len(values), 1), PLAIN, device=values.device)
        return cls(values[:, None], statuses, values[:, :0])

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        """Puts the cases of `parts` one after another."""
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.statuses)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.values[rows], self.statuses[rows], self.given[rows])

    @property
    def present(self) -> Tensor:
        """Marks the images [N, I] that are not missing."""
        return self.statuses != MISSING

    def split(self, size: int) -> list[Self]:
        """Cuts the cases into blocks of this `size`."""
        return [self[start : start + size] for start in range(0, len(self), size)]

    def to(self, device: torch.device | str) -> Self:
        """Returns the features on a `device`."""
        return type(self)(*(tensor.to(device) for tensor in vars(self).values()))

    def with_values(self, values: Tensor) -> Self:
        """Returns the same cases with other `values`, such as a layer's output."""
        return replace(self, values=values)


NO_FEATURES = Features.plain(torch.empty(0, 0))
"""Stands in where features have been dropped to save memory."""
