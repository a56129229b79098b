"""Reads a table's boxes, and refuses numbers that seem not to be pixels of the upright images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cbmzoo.data.cases import LeftOut
from cbmzoo.data.description import BoxColumns
from cbmzoo.data.image.decoding import ROTATIONS, Geometry, upright_geometry
from cbmzoo.data.image.regions import Box
from cbmzoo.data.table.cells.numbers import read_numbers
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Table
from cbmzoo.errors import CbmzooError, quoted

_CONFIRM = "add `in_pixels = true` to `box` in a TOML description"


def read_boxes(
    table: Table, sides: BoxColumns, images: Sequence[object]
) -> list[Box | LeftOut | None]:
    """Each row's box in its file of `images`, or None where all four cells are blank."""
    boxes = list(_boxes(table, sides))
    if sides.in_pixels:
        return boxes
    placed = [
        (box, frame, image)
        for box, image in zip(boxes, images, strict=True)
        if isinstance(box, Box) and isinstance(image, Path) and (frame := upright_geometry(image))
    ]
    subject = f"{table.name}: the boxes in {quoted(sides.names)}"
    if placed and _seem_per_cent([(box, frame) for box, frame, _ in placed]):
        frame = placed[0][1]
        raise CbmzooError(
            f"{subject} seem to be in per cent of the image: none goes past 100, in images such as "
            f"one of {frame.width}x{frame.height} pixels. Give them in pixels. If they are pixels, "
            f"and all lie in the top left corner, {_CONFIRM}."
        )
    turned = [(box, frame, image) for box, frame, image in placed if frame.orientation != 1]
    if turned and not any(_fits_only_upright(box, frame) for box, frame, _ in turned):
        _, frame, image = turned[0]
        raise CbmzooError(
            f"{subject} may have been drawn before or after the images were turned: {image} has an "
            f"EXIF rotation ({ROTATIONS[frame.orientation]}). They must be pixels of the upright "
            f"image, as a photo viewer shows it. If they are, {_CONFIRM}."
        )
    return boxes


def _boxes(table: Table, sides: BoxColumns) -> Iterator[Box | LeftOut | None]:
    columns = [table.column(name) for name in sides.names]
    numbers = [read_numbers(column) for column in columns]
    for row, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        lacking = [c for c, n, cell in zip(columns, numbers, cells, strict=True) if cell not in n]
        if all(map(is_no_value, cells)):
            yield None
        elif lacking:
            yield LeftOut(lacking[0].at(row), "a box needs four plain numbers, or four blanks.")
        else:
            left, top, x, y = (n[cell] for n, cell in zip(numbers, cells, strict=True))
            yield Box(left, top, x if sides.right else left + x, y if sides.bottom else top + y)


def _seem_per_cent(placed: Sequence[tuple[Box, Geometry]]) -> bool:
    """Whether the boxes span the range of per cent, and as pixels would crowd into a corner."""
    edges = np.array([box for box, _ in placed])
    sizes = np.array([(frame.width, frame.height) for _, frame in placed])
    centre = ((edges[:, :2] + edges[:, 2:]) / 2 / sizes).mean(0).min()
    if not 1 < edges.max() <= 101 or np.median(sizes.max(1)) <= 101:
        return False
    # Whole numbers are weaker evidence, since pixels usually are whole and per cent is not.
    if (edges * 2 % 1 == 0).all():
        return bool(len(placed) >= 3 and edges.max() > 50 and centre < 1 / 3)
    return bool(centre < (0.42 if len(placed) >= 10 else 1 / 3))


def _fits_only_upright(box: Box, frame: Geometry) -> bool:
    fits = box.right <= frame.width and box.bottom <= frame.height
    return frame.swaps_sides and fits and (box.right > frame.height or box.bottom > frame.width)
