"""Where the lesion is in an image: a mask as people save it, or a box."""

import hashlib
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cbmzoo.data.image.decoding import ImageError, ImageSource, explained, open_header, read_bytes
from cbmzoo.errors import CbmzooError

Marks = NDArray[np.bool_]
"""[height, width] True inside the region."""
_MOST_LABELS = 16
"""A mask with more values than this has soft or compressed edges."""
_MOST_BLURRED = 0.2


class Box(NamedTuple):
    """Marks a lesion by its `left`, `top`, `right` and `bottom`, in pixels from the top left."""

    left: float
    top: float
    right: float
    bottom: float


Region = ImageSource | Box


def region_marks(region: Region, shape: tuple[int, int]) -> Marks:
    """The pixels that `region` marks in an image of `shape`, its height and width."""
    try:
        marks = _box_marks(region, shape) if isinstance(region, Box) else _mask_marks(region, shape)
    except ImageError as error:
        raise CbmzooError(f"its mask {error.path} cannot be used: {error.reason}") from None
    except ValueError as error:
        name = f" {region}" if isinstance(region, str | PathLike) else ""
        raise CbmzooError(
            f"its {'box' if isinstance(region, Box) else 'mask'}{name} {error}"
        ) from None
    return marks


def region_key(region: Region, context: object) -> str | None:
    """A cache's key for what is made of a mask file in some `context`. None for anything else."""
    if not isinstance(region, str | PathLike):
        return None
    try:
        return hashlib.sha256(read_bytes(Path(region)) + repr(context).encode()).hexdigest()
    except ImageError:
        return None


def _box_marks(box: Box, shape: tuple[int, int]) -> Marks:
    (height, width), marks = shape, np.zeros(shape, dtype=bool)
    corners = f"from ({box.left:g}, {box.top:g}) to ({box.right:g}, {box.bottom:g})"
    if box.right <= box.left or box.bottom <= box.top:
        raise ValueError(f"{corners} is empty. Check which columns hold corners, and which sizes.")
    if max(box) <= 1:
        raise ValueError(f"{corners} seems to be in fractions of the image. Give it in pixels.")
    # A box that was drawn by hand may stick out a little.
    if (
        max(-box.left, box.right - width) > width / 20
        or max(-box.top, box.bottom - height) > height / 20
    ):
        raise ValueError(
            f"{corners} is not inside the image's {width}x{height} pixels. Check which columns "
            "hold corners, and which sizes."
        )
    left, top, right, bottom = (max(0, round(edge)) for edge in box)
    marks[top:bottom, left:right] = True
    if not marks.any():
        raise ValueError(f"{corners} covers no pixel. Draw it around the lesion.")
    return marks


def _mask_marks(mask: ImageSource, shape: tuple[int, int]) -> Marks:
    values = _mask_values(mask)
    if values.shape != shape:
        size = "x".join(map(str, values.shape[::-1]))
        raise ValueError(
            f"has {size} pixels, and the image {shape[1]}x{shape[0]}. "
            "Export it at the image's size."
        )
    low, high = float(values.min()), float(values.max())
    if low == high:
        how = "is empty" if high == 0 else "has one colour throughout"
        raise ValueError(f"{how}. Mark the lesion in it, or leave the mask out for this case.")
    # White paper with a drawing on it, or a mask that was saved inverted.
    rim = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    bright = np.mean(rim > (low + high) / 2)
    marks = _solid(high - values if bright > 0.75 else values - low)
    if 0.5 < bright <= 0.75:
        raise ValueError("does not show which side is the lesion. Give a box, or leave it out.")
    return _filled(marks)


def _solid(values: NDArray[np.float32]) -> Marks:
    """What is drawn on a background of 0, without its soft edge."""
    if values.max() <= _MOST_LABELS and len(np.unique(values)) <= _MOST_LABELS:
        return np.asarray(values > 0)
    share = values / values.max()
    levels, counts = np.unique(values[share > 0.1], return_counts=True)
    # Every level that fills a good part of the drawing is a label.
    solid = levels[counts > 0.1 * counts.sum()]
    if np.mean((share > 0.1) & (share < 0.9) & ~np.isin(values, solid)) > _MOST_BLURRED:
        raise ValueError("is a picture with many shades. Give one that marks the lesion alone.")
    return np.asarray(values > (solid.min() if len(solid) else values.max()) / 2)


def _filled(marks: Marks) -> Marks:
    """Fills a contour that was drawn around the lesion. A thick ring is a shape of its own."""
    from scipy import ndimage  # Only a mask needs it, and it is slow to import.

    around = ndimage.find_objects(marks.view(np.uint8))[0]
    drawn = marks[around]
    if drawn.mean() < 0.25 and (filled := ndimage.binary_fill_holes(drawn)).sum() > 4 * drawn.sum():
        marks[around] = filled
    return marks


def _mask_values(mask: ImageSource) -> NDArray[np.float32]:
    """[height, width] numbers that tell the marked pixels from the others."""
    if isinstance(mask, str | PathLike):
        content = read_bytes(path := Path(mask))
        with explained(path):
            opened = open_header(BytesIO(content))
            if not isinstance(opened, Image.Image):
                raise ValueError("it is a DICOM file. Export it as PNG.")
            return _mask_values(opened)
    if isinstance(mask, Image.Image):
        image = ImageOps.exif_transpose(mask)
        coloured = image.convert("RGBA") if image.mode in ("P", "PA", "CMYK", "YCbCr") else image
        # A palette may draw all its labels in one colour.
        mask = np.asarray(image if image.mode == "P" and coloured.getcolors(1) else coloured)
    values = np.asarray(mask)
    if values.ndim != 3:
        return values.astype(np.float32)
    colours, alpha = np.split(values, [3 if values.shape[2] > 2 else 1], axis=2)
    if alpha.size and alpha.min() < alpha.max():
        return alpha[..., 0].astype(np.float32)
    if alpha.size and not alpha.any():
        return np.zeros(values.shape[:2], np.float32)
    # The distance from the background's colour, which is the commonest along the rim.
    rim = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    dark = rim.max(1) <= colours.max() / 10
    background = 0 if dark.mean() > 0.1 else np.median(rim, axis=0).astype(np.float32)
    distances = np.moveaxis(np.abs(colours.astype(np.float32) - background), 2, 0)
    return np.asarray(np.maximum.reduce(distances.copy()), dtype=np.float32)
