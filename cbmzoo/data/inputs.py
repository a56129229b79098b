"""Inputs: what a model reads of some cases, without their labels. They are images or vectors."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.image.decoding import ImageSource
from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.picture import Ranges
from cbmzoo.data.image.regions import Mask, Region


class Identity(NamedTuple):
    """The digests and summaries by which an image or a vector is recognised in other data."""

    file_digest: str
    pixel_digest: str
    """A digest that copies share if they differ only in their format or their metadata."""
    shape: tuple[int, int] = (1, 1)
    """The height and the width."""
    thumbnail: str = ""
    """A tiny grey copy, in hexadecimal, which stays alike when an image is saved another way."""
    texture: str = ""
    """Its fine detail, which tells a copy from another picture with the same layout."""
    regions: str = ""
    """A digest of the case's masks or boxes, which tells two lesions of one image apart."""
    others: tuple["Identity", ...] = ()
    """The case's further images."""


class View(NamedTuple):
    """One of a case's images, with the lesion's place in it. Either may be missing."""

    image: ImageSource | None
    region: Region | None = None


Views = tuple[View, ...]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Inputs:
    """The inputs of N cases. Build them as `Images` or as `Vectors`."""

    kind: ClassVar[str]
    """Which backbones can read them: "images" or "vectors"."""

    views: Sequence[Views] = ()
    """Each case's images with their masks or boxes. Empty for vectors."""
    identities: Sequence[Identity] = ()
    """Each case's digests. Empty for inputs that have not been checked."""
    extremes: Ranges = field(default_factory=dict)
    """The lowest and highest values of the whole dataset's images whose header gives no depth."""
    problems: Mapping[int, str] = field(default_factory=dict)
    """Why a row is known to be unusable, such as a missing file."""
    given: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each case's clinical inputs, such as the age, by their name. A blank cell means unknown."""

    def __len__(self) -> int:
        return len(self.views)

    @property
    def names(self) -> Sequence[str | None]:
        """Each input as the user wrote it, or None for one that was passed in memory."""
        images = map(first_image, self.views)
        return [str(image) if isinstance(image, str | PathLike) else None for image in images]

    @property
    def length(self) -> int | None:
        """How many numbers each vector has. None for images."""
        return None

    def take(self, rows: Iterable[int]) -> Self:
        """The inputs of these rows, in this order."""
        rows = list(rows)
        return replace(
            self,
            views=pick(self.views, rows),
            identities=pick(self.identities, rows),
            problems={n: self.problems[row] for n, row in enumerate(rows) if row in self.problems},
            given={name: pick(cells, rows) for name, cells in self.given.items()},
        )

    @property
    def per_case(self) -> int:
        """How many images a case has if none is missing."""
        return len(self.views[0]) if self.views else 1

    @property
    def marked(self) -> list[bool]:
        """Whether each case has a mask or a box."""
        marked = [any(view.region is not None for view in views) for views in self.views]
        return marked or [False] * len(self)

    @property
    def is_plain(self) -> bool:
        """Whether no case has several images, a mask or a box."""
        return self.per_case == 1 and not any(self.marked)

    @property
    def mask_convention(self) -> MaskConvention | None:
        """How the masks are read. None without masks, and before they have been checked."""
        regions = (view.region for views in self.views for view in views)
        return next((region.convention for region in regions if isinstance(region, Mask)), None)

    @property
    def missing(self) -> list[int]:
        """How many images each case lacks. Empty unless a case has several."""
        return [sum(view.image is None for view in views) for views in self.views if len(views) > 1]

    def without_regions(self) -> Self:
        return replace(self, views=[tuple(View(v.image) for v in views) for views in self.views])

    @property
    def all_identities(self) -> list[tuple[int, Identity]]:
        """The identity of each image of each case, with the case's row."""
        cases = enumerate(self.identities)
        return [(row, image) for row, first in cases for image in (first, *first.others)]

    @property
    def case_digests(self) -> list[str]:
        """A digest of each case, which two share only if all their images and regions are equal."""
        return [
            first.pixel_digest + first.regions + "".join(i.pixel_digest for i in first.others)
            for first in self.identities
        ]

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
    views: Sequence[Views] = field(kw_only=False)

    @classmethod
    def plain(cls, images: Iterable[ImageSource]) -> Self:
        """Cases of one image each, without masks."""
        return cls([(View(image),) for image in images])


@dataclass(frozen=True, eq=False, repr=False)
class Vectors(Inputs):
    """Plain numbers, such as features that were computed elsewhere."""

    kind: ClassVar[str] = "vectors"
    values: NDArray[np.float32]
    """[N, D] one vector for each case."""
    texts: Sequence[str | None] = ()
    """The text that each vector was parsed from, if any."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> Sequence[str | None]:
        return self.texts or [None] * len(self)

    @property
    def length(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return replace(super().take(rows), values=self.values[rows], texts=pick(self.texts, rows))


def pick[T](values: Sequence[T], rows: Sequence[int]) -> list[T]:
    """The values in these rows. An optional column that is empty stays empty."""
    return [values[row] for row in rows] if len(values) else []


def first_image(views: Views) -> Any:
    return next(view.image for view in views if view.image is not None)


def vector_digest(vector: NDArray[np.float32]) -> str:
    return hashlib.sha256(vector.tobytes()).hexdigest()
