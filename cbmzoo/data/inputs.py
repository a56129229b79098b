"""Inputs: what a model reads of some cases, without their labels. They are images or vectors."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.image.decoding import ImageSource
from cbmzoo.data.image.picture import Ranges


class Identity(NamedTuple):
    """What one input is recognised by."""

    file_digest: str
    pixel_digest: str
    """A digest that copies share if they differ only in their format or their metadata."""
    shape: tuple[int, int] = (1, 1)
    """The height and the width."""
    thumbnail: str = ""
    """A tiny grey copy, in hexadecimal, which stays alike when an image is saved another way."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Inputs(ABC):
    """The inputs of N cases."""

    kind: ClassVar[str]
    """Which backbones can read them: "images" or "vectors"."""

    identities: Sequence[Identity] = ()
    """What each input is recognised by. Empty for images that have not been checked."""
    extremes: Ranges = field(default_factory=dict)
    """The lowest and highest values of the whole dataset's images whose header gives no depth."""
    problems: Mapping[int, str] = field(default_factory=dict)
    """Why a row is known to be unusable, such as a missing file."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def names(self) -> Sequence[str | None]:
        """Each input as the user gave it, or None for one that was given in memory."""

    @abstractmethod
    def _picked(self, rows: list[int]) -> Self: ...

    @property
    def length(self) -> int | None:
        """How many numbers each vector has. None for images."""
        return None

    def take(self, rows: Iterable[int]) -> Self:
        """The inputs of some rows, in that order."""
        chosen = list(rows)
        return replace(
            self._picked(chosen),
            identities=[self.identities[row] for row in chosen] if self.identities else (),
            problems={n: self.problems[r] for n, r in enumerate(chosen) if r in self.problems},
        )

    @property
    def file_digests(self) -> list[str]:
        return [identity.file_digest for identity in self.identities]

    @property
    def pixel_digests(self) -> list[str]:
        return [identity.pixel_digest for identity in self.identities]

    @property
    def thumbnails(self) -> list[str]:
        """Each image's thumbnail. Empty for vectors."""
        return [identity.thumbnail for identity in self.identities if identity.thumbnail]


@dataclass(frozen=True, eq=False, repr=False)
class Images(Inputs):
    """Image files, or images in memory."""

    kind: ClassVar[str] = "images"
    sources: Sequence[ImageSource]

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def names(self) -> list[str | None]:
        return [str(one) if isinstance(one, str | PathLike) else None for one in self.sources]

    def _picked(self, rows: list[int]) -> Self:
        return replace(self, sources=[self.sources[row] for row in rows])


@dataclass(frozen=True, eq=False, repr=False)
class Vectors(Inputs):
    """Plain numbers, such as features that were computed elsewhere."""

    kind: ClassVar[str] = "vectors"
    values: NDArray[np.float32]
    """[N, D] one vector for each case."""
    given_as: Sequence[str | None] = ()
    """The text that each vector was parsed from, if any."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> Sequence[str | None]:
        return self.given_as or [None] * len(self)

    @property
    def length(self) -> int:
        return int(self.values.shape[1])

    def _picked(self, rows: list[int]) -> Self:
        given_as = [self.given_as[row] for row in rows] if self.given_as else ()
        return replace(self, values=self.values[rows], given_as=given_as)

    def identified(self) -> Self:
        """The same vectors, with their digests."""
        return replace(self, identities=[Identity(d, d) for d in map(vector_digest, self.values)])


def vector_digest(vector: NDArray[np.float32]) -> str:
    return hashlib.sha256(vector.tobytes()).hexdigest()
