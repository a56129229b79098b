"""Where the lesion is in an image: a mask as people save it, or a box."""

import hashlib
from dataclasses import dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from cbmzoo.data.image.decoding import ROTATIONS, Geometry, ImageError, ImageSource, read_bytes
from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.mask_values import read_mask
from cbmzoo.errors import CbmzooError

Marks = NDArray[np.bool_]
"""[height, width] True inside the region."""
MASK_READER_VERSION = 2
"""Part of the keys of caches. Raise it whenever a mask would mark other pixels."""
_ORIENTATION = ExifTags.Base.Orientation


class Box(NamedTuple):
    """Marks a lesion by its `left`, `top`, `right` and `bottom`, in pixels from the top left."""

    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Mask:
    """A mask with all that decides how it is read, so that it is read alike wherever it goes."""

    source: ImageSource
    convention: MaskConvention | None = None
    """Its table's convention, or the model's. Without one, the mask's own values decide."""
    in_table: bool = True
    image_orientation: int | None = None
    """The EXIF orientation of its image, if that is still to be checked."""


class MaskFile(Mask):
    """A `Mask` that also stands for its file's path."""

    def __fspath__(self) -> str:
        return str(self.source)

    __str__ = __fspath__


Region = ImageSource | Mask | Box


def region_marks(region: Region, shape: tuple[int, int]) -> Marks:
    """The pixels that `region` marks in an image of `shape`, its height and width."""
    try:
        if isinstance(region, Box):
            return _box_marks(region, shape)
        return _mask_marks(region if isinstance(region, Mask) else Mask(region), shape)
    except ImageError as error:
        raise CbmzooError(f"its mask {error.path} cannot be used: {error.reason}") from None
    except ValueError as error:
        name = f" {region}" if isinstance(region, str | PathLike) else ""
        kind = "box" if isinstance(region, Box) else "mask"
        raise CbmzooError(f"its {kind}{name} {error}") from None


def region_png(region: Region, image: Geometry) -> bytes:
    """A region as a PNG file, white on black, with the EXIF rotation that its image has."""
    mask = Image.fromarray(region_marks(region, (image.height, image.width)))
    # Every orientation but the two quarter turns undoes itself.
    mask.getexif()[_ORIENTATION] = {6: 8, 8: 6}.get(image.orientation, image.orientation)
    tags = Image.Exif()
    tags[_ORIENTATION] = image.orientation
    ImageOps.exif_transpose(mask).save(content := BytesIO(), "PNG", exif=tags)
    return content.getvalue()


def region_key(region: Region, context: object) -> str | None:
    """A cache key for a mask file as it is read in some `context`. None for any other region."""
    if not isinstance(region, str | PathLike):
        return None
    mask = region if isinstance(region, Mask) else Mask(region)
    reading = MASK_READER_VERSION, mask.convention, mask.in_table, mask.image_orientation, context
    try:
        return hashlib.sha256(read_bytes(Path(region)) + repr(reading).encode()).hexdigest()
    except ImageError:
        return None


def _box_marks(box: Box, shape: tuple[int, int]) -> Marks:
    height, width = shape
    corners = f"from ({box.left:g}, {box.top:g}) to ({box.right:g}, {box.bottom:g})"
    if box.right <= box.left or box.bottom <= box.top:
        raise ValueError(f"{corners} is empty. Check which columns hold corners, and which sizes.")
    if max(box) <= 1:
        raise ValueError(f"{corners} seems to be in fractions of the image. Give it in pixels.")
    # A box that was drawn by hand may stick out a little.
    past_sides = max(-box.left, box.right - width)
    if past_sides > width / 20 or max(-box.top, box.bottom - height) > height / 20:
        raise ValueError(
            f"{corners} is not inside the image's {width}x{height} pixels. Check which columns "
            "hold corners, and which sizes."
        )
    left, top, right, bottom = (max(0, round(edge)) for edge in box)
    marks = np.zeros(shape, dtype=bool)
    marks[top:bottom, left:right] = True
    if not marks.any():
        raise ValueError(f"{corners} covers no pixel. Draw it around the lesion.")
    return marks


def _mask_marks(mask: Mask, shape: tuple[int, int]) -> Marks:
    stored = read_mask(mask.source)
    height, width = stored.values.shape
    if mask.image_orientation is not None:
        image = Geometry(*shape, mask.image_orientation)
        _check_rotation(Geometry(height, width, stored.orientation), image)
    if (height, width) != shape:
        raise ValueError(
            f"has {width}x{height} pixels, and the image {shape[1]}x{shape[0]}. "
            "Export it at the image's size."
        )
    facts = stored.facts()
    convention = mask.convention or MaskConvention.from_masks([facts])
    lesion = convention.lesion_levels(facts, in_table=mask.in_table or not mask.convention)
    return _fill_contour(stored.marks(facts.levels, lesion))


def _check_rotation(mask: Geometry, image: Geometry) -> None:
    """Refuses a mask that may have been drawn on its image before that was turned."""
    if mask.orientation == image.orientation or sorted(mask[:2]) != sorted(image[:2]):
        return
    fits_only_upright = mask.swaps_sides != image.swaps_sides and image.height != image.width
    if not (fits_only_upright and mask[:2] == image[:2]):
        raise ValueError(
            f"has another EXIF rotation ({ROTATIONS[mask.orientation]}) than its image "
            f"({ROTATIONS[image.orientation]}), so they may not line up. Save both without an EXIF "
            "rotation, and check that the mask lies on the lesion."
        )


def _fill_contour(marks: Marks) -> Marks:
    """Fills a contour that was drawn around the lesion. A thick ring is a shape of its own."""
    from scipy import ndimage  # Only a mask needs it, and it is slow to import.

    around = ndimage.find_objects(marks.view(np.uint8))[0]
    drawn = marks[around]
    if drawn.mean() < 0.25 and (filled := ndimage.binary_fill_holes(drawn)).sum() > 4 * drawn.sum():
        marks[around] = filled
    return marks
