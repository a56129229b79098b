"""A mask as one number for each pixel, before anything is decided about which are the lesion."""

from collections.abc import Sequence
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cbmzoo.data.image import decoding
from cbmzoo.data.image.decoding import ImageSource

Values = NDArray[np.floating[Any]]
LARGEST_SMALL_LABEL = 20
"""Whole numbers up to this count classes or lesions, and are not shades of grey."""
_FEW_VALUES = 16
_COLOUR_CODES = 2**24
"""A colour's code is its red, green and blue bytes, plus this times its brightness."""
_MOST_BLURRED = 0.2
_LEVELS_APART = 0.2
"""Values that differ by less than this share of a soft mask's range are one level."""


class MaskFacts(NamedTuple):
    """A summary of one mask. A table's `MaskConvention` is inferred from these."""

    levels: tuple[float, ...]
    """The mask's values in rising order, without those of soft edges and of compression."""
    surround: float | None
    """The level of all four corners and of three quarters of the rim, if there is one."""
    is_enclosed: bool
    """Whether that level covers the whole rim."""
    is_transparency: bool
    """Whether the values are those of the alpha channel."""


class MaskValues(NamedTuple):
    values: Values
    """[height, width] after the mask's own EXIF rotation."""
    is_transparency: bool = False
    is_compressed: bool = False
    orientation: int = 1

    def facts(self) -> MaskFacts:
        """Summarises the mask. Raises ValueError if it has as many shades as a photograph."""
        levels = _levels(self.values, is_compressed=self.is_compressed).tolist()
        corners = _nearest(self.values[np.ix_([0, -1], [0, -1])], levels).ravel()
        share = np.mean(_nearest(_rim(self.values), levels) == corners[0])
        surround = levels[corners[0]] if share > 0.75 and np.ptp(corners) == 0 else None
        return MaskFacts(tuple(levels), surround, bool(share == 1), self.is_transparency)

    def marks(self, levels: Sequence[float], lesion: Sequence[float]) -> NDArray[np.bool_]:
        """The pixels whose nearest of the `levels` is one of those of the `lesion`."""
        if len(levels) == 2:
            is_bright = self.values > sum(levels) / 2
            return np.where(is_bright, levels[1] in lesion, levels[0] in lesion)
        return np.isin(levels, lesion)[_nearest(self.values, levels)]


def level_name(level: float) -> str:
    is_colour = _COLOUR_CODES <= level < 766 * _COLOUR_CODES
    return f"#{int(level) % _COLOUR_CODES:06x}" if is_colour else f"{level:g}"


def read_mask(mask: ImageSource) -> MaskValues:
    if isinstance(mask, str | PathLike):
        content = decoding.read_bytes(path := Path(mask))
        with decoding.as_image_errors(path):
            opened = decoding.open_header(BytesIO(content))
            if not isinstance(opened, Image.Image):
                raise ValueError("it is a DICOM file. Export it as PNG.")
            return read_mask(opened)
    if isinstance(mask, Image.Image):
        orientation = decoding.exif_orientation(mask)
        upright = read_mask(_array_of(ImageOps.exif_transpose(mask)))
        return upright._replace(is_compressed=mask.format == "JPEG", orientation=orientation)
    values = np.nan_to_num(np.asarray(mask), nan=0, posinf=0, neginf=0)
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] > 4 or not values.size:
        raise ValueError(
            f"has the shape {values.shape}. Volumes are not supported: give the mask of one slice."
        )
    if values.dtype.kind not in "biuf":
        raise ValueError(f"is an array of {values.dtype}. Give one of numbers.")
    colours, alpha = np.split(values, [3 if values.shape[2] > 2 else 1], axis=2)
    if alpha.size and alpha.min() <= 0.9 * alpha.max():
        opacity = alpha[..., 0].astype(np.float32)
        visible = opacity > opacity.max() / 2
        if not _is_drawn_in_colour(colours, visible):
            return MaskValues(opacity, is_transparency=True)
        colours = np.where(visible[..., None], colours, np.median(colours[visible], axis=0))
    return MaskValues(_one_channel(colours))


def _array_of(image: Image.Image) -> NDArray[Any]:
    if image.mode == "P":
        indices = [index for index, count in enumerate(image.histogram()) if count]
        # Segmentation tools keep their labels in the indices, with 255 for "ignore".
        ignores = len(indices) > 2 and indices[-1] == 255 and indices[-2] <= LARGEST_SMALL_LABEL
        # A palette may also draw all its labels in one colour.
        if ignores or image.convert("RGBA").getcolors(1):
            return np.asarray(image)
    if image.mode in ("P", "PA", "CMYK", "YCbCr"):
        return np.asarray(image.convert("RGBA"))
    return np.asarray(image.convert("L") if image.mode == "1" else image)


def _is_drawn_in_colour(colours: NDArray[Any], visible: NDArray[np.bool_]) -> bool:
    """Whether the visible part of a mask has a background of its own, beside the lesion."""
    pixels = colours[visible].astype(np.float32)
    if not len(pixels) or np.ptp(pixels, axis=0).max() <= pixels.max() / 10:
        return False
    is_mostly_black = np.mean(pixels.max(1) <= pixels.max() / 10) > 0.5
    return bool(is_mostly_black or _rim(visible).mean() > 0.5)


def _one_channel(colours: NDArray[Any]) -> Values:
    """Numbers that tell the colours apart, and that rise with their brightness."""
    first, *others = np.moveaxis(colours, 2, 0)
    if all(np.array_equal(first, other) for other in others):
        return np.asarray(first, np.float32)
    colours = colours.astype(np.float32)
    if colours.min() >= 0 and 1 < colours.max() <= 255:
        weights = np.array([2**16, 2**8, 1], np.float64) + _COLOUR_CODES
        codes = np.asarray(colours.round() @ weights)
        count = len(np.unique(codes))
        if count == 2 or (count <= _FEW_VALUES and len(_flat_values(codes)) > 2):
            return codes
    # With soft edges, the distance from the background: black, or else the rim's colour.
    rim = _rim(colours)
    is_black = np.mean(rim.max(1) <= colours.max() / 10) > 0.1
    background = np.zeros(3, np.float32) if is_black else np.median(rim, axis=0)
    distances: Values = np.abs(colours - background).max(2)
    farthest = colours.reshape(-1, 3)[distances.argmax()]
    return distances.max() - distances if farthest.sum() < background.sum() else distances


def _levels(values: Values, *, is_compressed: bool) -> Values:
    low, high = values.min(), values.max()
    if ((values == low) | (values == high)).all():
        return np.unique([low, high])
    distinct, counts = np.unique(values, return_counts=True)
    flat, position = np.isin(distinct, _flat_values(values)), (distinct - low) / (high - low)
    if not is_compressed and _are_labels(distinct, flat, position):
        return distinct
    # A soft edge lies between two levels. Compression also scatters each level a little.
    is_level = flat & (position > 0.1) & (counts > 0.1 * counts[position > 0.1].sum())
    for end in (position <= 0.1, position >= 0.9):
        is_level[np.argmax(counts * end)] = True
    kept: list[int] = []
    for candidate in sorted(np.flatnonzero(is_level), key=lambda index: -counts[index]):
        if all(abs(position[candidate] - position[level]) > _LEVELS_APART for level in kept):
            kept.append(int(candidate))
    is_between = np.abs(position[:, None] - position[kept]).min(1) > 0.1
    if counts[is_between].sum() > _MOST_BLURRED * values.size:
        raise ValueError(
            f"is a picture with many shades: {len(distinct):,} values from {low:g} to {high:g}. "
            "Give one that marks the lesion alone."
        )
    return distinct[sorted(kept)]


def _are_labels(distinct: Values, flat: NDArray[np.bool_], position: Values) -> bool:
    """Whether each of three or more values was drawn on purpose. `flat` ones fill an area."""
    if len(distinct) > _FEW_VALUES:
        return bool(flat.mean() > 0.5)
    if flat.all() or distinct[-1] >= _COLOUR_CODES:
        return True
    are_small = distinct[-2] <= LARGEST_SMALL_LABEL and (distinct == distinct.round()).all()
    return bool(are_small or flat[(position > 0) & (position < 1 - _LEVELS_APART)].any())


def _nearest(values: Values, levels: Sequence[float]) -> NDArray[np.intp]:
    return np.searchsorted(np.add(levels[:-1], levels[1:]) / 2, values)


def _flat_values(values: Values) -> Values:
    """The values that fill an area, rather than a thin edge or scattered pixels."""
    centre = values[1:-1, 1:-1]
    neighbours = values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:]
    inner = centre[np.logical_and.reduce([centre == other for other in neighbours])]
    candidates, inside = np.unique(inner, return_counts=True)
    distinct, counts = np.unique(values, return_counts=True)
    return candidates[inside > counts[np.searchsorted(distinct, candidates)] / 4]


def _rim(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
