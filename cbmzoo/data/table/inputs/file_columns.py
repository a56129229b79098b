"""Recognises columns of images, masks and boxes that nobody has named."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from cbmzoo._helpers.spellings import readings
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
    ("left", "top", "width", "height"): [
        *(
            f"{corner} {size}"
            for corner in ("x y", "xmin ymin")
            for size in ("w h", "width height")
        ),
        "left top width height",
    ],
    ("left", "top", "right", "bottom"): [
        "xmin ymin xmax ymax",
        "minx miny maxx maxy",
        "x0 y0 x1 y1",
        "x1 y1 x2 y2",
        "left top right bottom",
    ],
}
"""The keys of a box in a description, and the headers that people give those four columns."""
_OR_NONE = "add --mask none to have the model find each region itself."


def image_column(table: Table, masks: Sequence[str]) -> str:
    """The only column that names image files, apart from the columns of `masks`."""

    def names_an_image(cell: str) -> bool:
        return without_extension(cell) != cell

    names = [
        column.name
        for column in table.columns
        if 2 * sum(map(names_an_image, column.cells)) > len(table)
        and header_key(column.name) not in map(header_key, masks)
    ]
    for column in () if names else table.columns:
        if reason := unsupported_reason(column.cells[0]):
            raise CbmzooError(f"{column.at(0)}: {reason}")
    if len(names) != 1:
        raise CbmzooError(
            f"Say which column of {table.name} names the images, with --image. It has "
            f"{quoted([column.name for column in table.columns], 60)}."
        )
    if names_an_image(names[0]):
        raise CbmzooError(f"{table.name} begins with '{names[0]}'. Put a header row above that.")
    return names[0]


def refuse_unused_regions(description: Columns, table: Table, folder: Path) -> None:
    """Stops if the table has masks or boxes that a model which uses them would go without."""
    used = set(map(header_key, description.named))
    unused = [column for column in table.columns if header_key(column.name) not in used]
    start = f"This model uses masks or boxes, and {table.name} seems to have"
    if masks := [c.name for c in unused if _holds_masks(c, table, str(description.image), folder)]:
        columns = ",".join(masks) if len(masks) == len(description.image_columns) else "COLUMN"
        raise CbmzooError(
            f"{start} masks in {quoted(masks)}. Add --mask {shlex.quote(columns)} to use them, or "
            f"{_OR_NONE}"
        )
    for box in _boxes(unused):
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
    all_differ = len(set(cells)) == len(cells) > 0 and not any(map(readings, cells))
    if not (names_files or (is_named and all_differ)):
        return False
    try:
        found = ImageColumns([images], folder, [column.name], or_above=True).find(table.take(rows))
    except CbmzooError:  # These rows' images are missing, which is reported in its own place.
        found = []
    files = [views[0].region for views in found if not isinstance(views, LeftOut)]
    if files:
        return any(looks_like_a_mask(Path(str(file))) for file in files)
    return names_files and named_like_a_mask(column.name)


def _boxes(columns: Sequence[Column]) -> Iterator[dict[str, str]]:
    """Each four columns that are named like a box, with or without a prefix such as `bbox_`."""
    names = {header_key(column.name): column.name for column in columns if any(column.cells)}
    for keys, spellings in _BOXES.items():
        for headers in map(str.split, spellings):
            prefixes = [
                name.removesuffix(headers[0]) for name in names if name.endswith(headers[0])
            ]
            for prefix in prefixes:
                if all(prefix + header in names for header in headers):
                    yield {key: names[prefix + h] for key, h in zip(keys, headers, strict=True)}
