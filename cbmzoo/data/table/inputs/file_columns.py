"""Recognises columns of images, masks and boxes that nobody has named."""

import re
import shlex
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path

from cbmzoo._helpers.spellings import parse_number
from cbmzoo.data.cases import LeftOut
from cbmzoo.data.description import BOX_EXAMPLE, Columns
from cbmzoo.data.image.paths import without_extension
from cbmzoo.data.image.volumes import unsupported_reason
from cbmzoo.data.sources.mask_files import looks_like_a_mask, named_like_a_mask
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Column, Table, header_key
from cbmzoo.data.table.inputs.input_columns import ImageColumns
from cbmzoo.errors import CbmzooError, quoted

_ROWS_TO_OPEN = 5
_FILE_NAME = re.compile(r".*\w\.[a-z]{2,5}", re.IGNORECASE)
_FOUR_NUMBERS = re.compile(r"\W*[\d.]+([,; ]+[\d.]+){3}\W*")
_BOXES = {
    "left top width height": "x y w h, x y width height, xmin ymin w h, xmin ymin width height",
    "left top right bottom": "xmin ymin xmax ymax, minx miny maxx maxy, x0 y0 x1 y1, x1 y1 x2 y2",
}
"""The keys of a box in a description, and other headers that people give those four columns."""
_OR_NONE = "add --mask none to have the model find each region itself."


def image_column(table: Table, masks: Sequence[str]) -> str:
    """The only column that names image files, apart from the columns of `masks`."""
    names = [
        column.name
        for column in table.columns_except(masks)
        if 2 * sum(without_extension(cell) != cell for cell in column.cells) > len(table)
    ]
    for column in table.columns:
        if not names and (reason := unsupported_reason(column.cells[0])):
            raise CbmzooError(f"{column.at(0)}: {reason}")
    if len(names) != 1:
        raise CbmzooError(
            f"Say which column of {table.name} names the images, with --image. It has "
            f"{quoted(table.names, 60)}."
        )
    if without_extension(names[0]) != names[0]:
        raise CbmzooError(f"{table.name} begins with '{names[0]}'. Put a header row above that.")
    return names[0]


def refuse_unused_regions(description: Columns, table: Table, folder: Path) -> None:
    """For a model that uses regions, refuses a table whose masks or boxes would be ignored."""
    unused = table.columns_except(description.all_columns)
    start = f"This model uses masks or boxes, and {table.name} seems to have"
    if masks := [c.name for c in unused if _holds_masks(c, table, str(description.image), folder)]:
        columns = ",".join(masks) if len(masks) == len(description.image_columns) else "COLUMN"
        raise CbmzooError(
            f"{start} masks in {quoted(masks)}. Add --mask {shlex.quote(columns)} to use them, or "
            f"{_OR_NONE}"
        )
    if box := _box_columns(unused):
        keys = ", ".join(f'{key} = "{name}"' for key, name in box.items())
        raise CbmzooError(
            f"{start} boxes in {quoted(list(box.values()))}. To use them, write box = {{ {keys} }} "
            f"in a TOML description. Or {_OR_NONE}"
        )
    for column in unused:
        is_named = "box" in column.name.casefold() or named_like_a_mask(column.name)
        if is_named and any(map(_FOUR_NUMBERS.fullmatch, column.cells)):
            raise CbmzooError(
                f"{start} boxes in '{column.name}'. To use them, split it into four columns, and "
                f"write {BOX_EXAMPLE} in a TOML description. Or {_OR_NONE}"
            )


def _holds_masks(column: Column, table: Table, images: str, folder: Path) -> bool:
    """Judges a column by the files that its first cells name, or else by its header."""
    filled = (row for row, cell in enumerate(column.cells) if not is_no_value(cell))
    rows = list(islice(filled, _ROWS_TO_OPEN))
    cells = [column.cells[row] for row in rows]
    names_files = any(map(_FILE_NAME.fullmatch, cells))
    # A name may lack its extension. But then it must not be a class, as in a column called `label`.
    is_named = any(map(named_like_a_mask, [column.name, *cells]))
    all_differ = len(set(cells)) == len(cells) > 0 and not any(map(parse_number, cells))
    if not (names_files or (is_named and all_differ)):
        return False
    try:
        cases = ImageColumns([images], folder, [column.name], or_above=True).find(table.take(rows))
    except CbmzooError:  # These rows' images are missing, which is reported in its own place.
        cases = []
    files = [views[0].region for views in cases if not isinstance(views, LeftOut)]
    if files:
        return any(looks_like_a_mask(Path(str(file))) for file in files)
    return names_files and named_like_a_mask(column.name)


def _box_columns(columns: Sequence[Column]) -> dict[str, str] | None:
    """The first four columns that are named like a box, perhaps with a prefix such as `bbox_`."""
    names = {header_key(column.name): column.name for column in columns if any(column.cells)}
    for sides, spellings in _BOXES.items():
        for headers, name in product(map(str.split, [*spellings.split(","), sides]), names):
            keys = [name.removesuffix(headers[0]) + header for header in headers]
            if name.endswith(headers[0]) and all(key in names for key in keys):
                return {side: names[key] for side, key in zip(sides.split(), keys, strict=True)}
    return None
