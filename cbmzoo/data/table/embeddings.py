"""Features that were computed elsewhere, and which row of a table each belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbmzoo._helpers.arguments import wrong_type
from cbmzoo._helpers.frames import Frame
from cbmzoo._helpers.spellings import spelling_key
from cbmzoo.data.image.paths import without_extension
from cbmzoo.data.table.columns import Column, Table, header_key
from cbmzoo.data.table.files import SUFFIXES, read_table, table_from_frame
from cbmzoo.errors import CbmzooError, quoted

MOST_FEATURES = 2**16
_FILE_OF_A_CASE = re.compile(r"\.(svs|ndpi|mrxs|h5|pt|npy)$", re.IGNORECASE)
_ROW_NUMBERS = re.compile(r"column 1|Unnamed: 0|index")
"""What pandas calls the row numbers that it writes in front of a table."""


@dataclass(frozen=True)
class Embeddings:
    """The content of an array, or of a table with a column of ids."""

    name: str
    values: NDArray[np.float32]
    """[M, D] one vector for each row of the embeddings."""
    features: tuple[str, ...] = ()
    """The names of a table's columns of numbers."""
    ids: Column | None = None
    joined_by: str | None = None
    """The column of the cases' table that holds the same ids."""

    def rows_for(self, table: Table) -> list[int | None]:
        """The row of `values` for each row of `table`, or None where it has none."""
        if self.ids is None or self.joined_by is None:
            if len(self.values) != len(table):
                raise CbmzooError(
                    f"{self.name} has {len(self.values):,} rows, and {table.name} has "
                    f"{len(table):,}. An array needs one row for each row of the table, in its "
                    "order. Or give a table of features with a column of ids."
                )
            return list(range(len(table)))
        index: dict[str, int] = {}
        for row, cell in enumerate(self.ids.cells):
            first = index.setdefault(_key(cell), row) if cell else row
            if not np.array_equal(self.values[first], self.values[row], equal_nan=True):
                raise CbmzooError(
                    f"{self.ids.at(row)}: '{cell}' is in row {self.ids.origins[first][1]} too. "
                    "Keep one row for each case, such as the mean of a slide's tiles."
                )
        return [index.get(_key(cell)) for cell in table.column(self.joined_by).cells]


def read_embeddings(
    given: Any, cases: Table | None, preferred: Sequence[str] = (), features: Sequence[str] = ()
) -> Embeddings:
    """Reads a .npy file, an array, a table or a DataFrame.

    Args:
        given: The embeddings, or their file.
        cases: The table that they belong to. Its columns are never taken for features.
        preferred: Columns of `cases` to join by, if they hold the ids.
        features: The columns that a model was trained on, in its order.
    """
    if isinstance(given, Frame):
        return _from_table(table_from_frame(given, "the embeddings"), cases, preferred, features)
    if not isinstance(given, str | PathLike):
        if not hasattr(given, "__array__"):
            raise wrong_type(given, "`embeddings`", "a path, an array or a DataFrame")
        return _from_array("the embeddings", np.asarray(given))
    path = Path(given).expanduser()
    if path.suffix.lower() in SUFFIXES:
        names = [*features, *(column.name for column in cases.columns)] if cases else features
        return _from_table(read_table(path, names), cases, preferred, features)
    if path.suffix.lower() != ".npy":
        raise CbmzooError(
            f"Cannot read embeddings from {path}. Save them with numpy.save as one .npy file, or "
            "as a table with a column of ids."
        )
    try:
        return _from_array(str(path), np.load(path, allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise CbmzooError(f"Cannot read {path} as an array of numbers ({error}).") from None


def _from_array(name: str, values: NDArray[Any]) -> Embeddings:
    if values.ndim != 2 or values.dtype.kind not in "fiub" or not values.size:
        raise CbmzooError(
            f"{name} holds {values.dtype} of shape {values.shape}. It needs numbers, with a row "
            "for each case and a column for each feature."
        )
    if values.shape[1] > MOST_FEATURES:
        raise CbmzooError(
            f"{name} has {values.shape[1]:,} features. The limit is {MOST_FEATURES:,}."
        )
    return Embeddings(name, np.ascontiguousarray(values, dtype=np.float32))


def _from_table(
    table: Table, cases: Table | None, preferred: Sequence[str], features: Sequence[str]
) -> Embeddings:
    ids, joined_by = _ids(table, cases, preferred, features)
    by_name = {column.name: column for column in table.columns}
    if lacking := [name for name in features if name not in by_name]:
        raise CbmzooError(
            f"{table.name} lacks features that the model reads: {quoted(lacking, 3)}. Give the "
            "same columns as in training."
        )
    # A label that was copied into both tables must not become a feature.
    shared = {header_key(column.name) for column in cases.columns} if cases else set()
    columns = [by_name[name] for name in features] or [
        column
        for column in table.columns
        if column is not ids
        and header_key(column.name) not in shared
        and not _ROW_NUMBERS.fullmatch(column.name)
    ]
    if not columns:
        raise CbmzooError(f"{table.name} has no columns of its own to use as features.")
    values = _from_array(table.name, np.column_stack([*map(_numbers, columns)])).values
    return Embeddings(table.name, values, tuple(c.name for c in columns), ids, joined_by)


def _ids(
    table: Table, cases: Table | None, preferred: Sequence[str], features: Sequence[str]
) -> tuple[Column | None, str | None]:
    """The column of ids, and its partner in `cases`: by name if possible, and else by values."""
    if cases is None:
        return next(
            (c for c in table.columns[::-1] if features and c.name not in features), None
        ), None
    names = [*preferred, *(column.name for column in cases.columns)]
    pairs = [(table.column(name), cases.column(name)) for name in names if table.has(name)]
    first = next((c for c in table.columns if not _ROW_NUMBERS.fullmatch(c.name)), table.columns[0])
    pairs += [(own, cases.column(name)) for own in (first, table.columns[0]) for name in names]

    def matches(pair: tuple[Column, Column]) -> tuple[bool, int]:
        own, theirs = ({_key(cell) for cell in column.cells if cell} for column in pair)
        # Numbers match by chance, so they count only under the same name.
        named = header_key(pair[0].name) == header_key(pair[1].name)
        found = len(own & theirs) if named or not all(map(_is_number, own)) else 0
        return found > len(own) / 2, found

    best = max(pairs, key=matches)
    if not matches(best)[1]:
        raise CbmzooError(
            f"{table.name} and {cases.name} have no ids in common. Give both a column of the "
            "cases' ids, under one name."
        )
    return best[0], best[1].name


def _numbers(column: Column) -> NDArray[np.float32]:
    """A column's numbers. A blank is NaN, which makes its case unusable."""
    cells = [cell.replace(",", ".") or "nan" for cell in column.cells]
    try:
        return np.array(cells, dtype=np.float32)
    except ValueError:
        row = next(row for row, cell in enumerate(cells) if not _is_number(cell))
        raise CbmzooError(
            f"{column.at(row)}: '{column.cells[row]}' is not a number. Remove the columns that are "
            "neither the ids nor features."
        ) from None


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _key(cell: str) -> str:
    return spelling_key(without_extension(_FILE_OF_A_CASE.sub("", cell)))
