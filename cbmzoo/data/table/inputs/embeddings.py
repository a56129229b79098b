"""Reads features that were computed elsewhere, and matches them with the rows of a table."""

import logging
import re
from collections import Counter, defaultdict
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
from cbmzoo.data.table.columns import Column, Table, header_key
from cbmzoo.data.table.formats.files import SUFFIXES, read_table, table_from_frame
from cbmzoo.data.table.inputs.embedding_ids import ROW_NUMBERS, id_keys, is_number, shared_ids
from cbmzoo.errors import CbmzooError, quoted

MOST_FEATURES = 2**16
_NOT_A_FEATURE = re.compile(r"y|label|target|class|diagnosis|outcome|fold|split")
_NUMBERED = re.compile(r"(?P<before>.*?)(?P<number>\d{1,9})(?P<after>\D*)")
log = logging.getLogger(__name__)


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
        for row, (cell, key) in enumerate(zip(self.ids.cells, id_keys(self.ids), strict=True)):
            first = index.setdefault(key, row) if cell else row
            if not np.array_equal(self.values[first], self.values[row], equal_nan=True):
                raise CbmzooError(
                    f"{self.ids.duplicate(row, first)}. Keep one row for each case, such as the "
                    "mean of a slide's tiles."
                )
        column = table.column(self.joined_by)
        keys = id_keys(column)
        counts = Counter(keys)
        for key in index.keys() - counts.keys():
            # A spreadsheet or pandas turns the id 1.10 into the number 1.1, which another may be.
            if (shortened := spelling_key(key)) in index and counts[shortened] > 1:
                raise CbmzooError(
                    f"{column.place} has '{shortened}' more than once, and {self.name} has both "
                    f"'{shortened}' and '{key}'. Store the ids as text, to keep their zeros."
                )
        return [index.get(key) for key in keys]


def read_embeddings(
    source: Any,
    cases: Table | None,
    preferred: Sequence[str] = (),
    listed: Sequence[str] = (),
    trained: Sequence[str] = (),
) -> Embeddings:
    """Reads a .npy file, an array, a table or a DataFrame.

    Args:
        source: The embeddings, or their file.
        cases: The table that they belong to. Its columns are never taken for features.
        preferred: Columns of `cases` to join by, if they hold the ids.
        listed: The columns that a description lists as the features.
        trained: The columns that a model was trained on, in its order.
    """
    if listed and trained and (others := sorted({*listed} ^ {*trained})):
        raise CbmzooError(
            f"The description's `features` differ from the model's in {quoted(others, 3)}. List "
            "the same columns as in training."
        )
    features = trained or listed
    case_columns = cases.names if cases else []
    if isinstance(source, Frame):
        table = table_from_frame(source, "the embeddings")
    elif not isinstance(source, str | PathLike):
        if not hasattr(source, "__array__"):
            raise wrong_type(source, "`embeddings`", "a path, an array or a DataFrame")
        return _from_array("the embeddings", np.asarray(source))
    elif (path := Path(source).expanduser()).suffix.lower() in SUFFIXES:
        table = read_table(path, [*features, *case_columns])
    else:
        return _from_npy(path, allow_vector=cases is None)
    if not listed:
        _refuse_longer_series(table, trained, case_columns)
    return _from_table(table, cases, preferred, features)


def _from_npy(path: Path, *, allow_vector: bool) -> Embeddings:
    if path.suffix.lower() != ".npy":
        raise CbmzooError(
            f"Cannot read embeddings from {path}. Save them with numpy.save as one .npy file, or "
            "as a table with a column of ids."
        )
    try:
        values = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise CbmzooError(f"Cannot read {path} as an array of numbers ({error}).") from None
    return _from_array(str(path), values[None] if allow_vector and values.ndim == 1 else values)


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
    if sum("." in c.name and is_number(c.name) for c in table.columns) > len(table.columns) / 2:
        raise CbmzooError(f"{table.name} begins with numbers. Put a header row above them.")
    ids, joined_by = None, None
    if cases is not None:
        ids, joined_by = shared_ids(table, cases, preferred)
        log.info("The embeddings are matched with the cases by '%s'.", joined_by)
    elif others := [c for c in table.columns if features and c.name not in features]:
        ids = max(others, key=_likeness_to_ids)
    by_name = {column.name: column for column in table.columns}
    if lacking := [name for name in features if name not in by_name]:
        raise CbmzooError(
            f"{table.name} lacks features that the model reads: {quoted(lacking, 3)}. Give the "
            "same columns as in training."
        )
    columns = [by_name[name] for name in features] or _features(table, ids, cases)
    if not columns:
        raise CbmzooError(f"{table.name} has no columns of its own to use as features.")
    values = _from_array(table.name, np.column_stack([*map(_numbers, columns)])).values
    return Embeddings(table.name, values, tuple(c.name for c in columns), ids, joined_by)


def _refuse_longer_series(table: Table, trained: Sequence[str], ignored: list[str]) -> None:
    """Refuses f0 to f767 for a model trained on f0 to f511, but not on a subset such as f2, f7."""
    numbers = defaultdict[tuple[str, str], list[int]](list)
    for match in filter(None, map(_NUMBERED.fullmatch, trained)):
        numbers[match["before"], match["after"]].append(int(match["number"]))
    unbroken = {
        series
        for series, ns in numbers.items()
        if len(ns) > 1 and min(ns) <= 1 and max(ns) - min(ns) < len(ns)
    }
    used = {*trained, *ignored}
    matches = (_NUMBERED.fullmatch(name) for name in table.names if name not in used)
    if more := [m[0] for m in matches if m and (m["before"], m["after"]) in unbroken]:
        raise CbmzooError(
            f"{table.name} has more numbered columns than the model's {len(trained):,} features: "
            f"{quoted(more, 3)}. So it seems to come from another encoder. Use the one that the "
            "model was trained with. If this is that encoder, remove those columns, or list the "
            "model's under `features` in a TOML description."
        )


def _likeness_to_ids(column: Column) -> tuple[bool, int, bool]:
    is_text, is_counter = not is_number(column.cells[0]), ROW_NUMBERS.fullmatch(column.name)
    return is_text or not is_counter, len(set(column.cells)), is_text


def _features(table: Table, ids: Column | None, cases: Table | None) -> list[Column]:
    """The columns of numbers, without any that may be a copy of the label or other metadata."""
    columns = table.columns_except(cases.names if cases else [])
    columns = [c for c in columns if c is not ids and not ROW_NUMBERS.fullmatch(c.name)]
    # Names such as f0, f1, ... form a series. Where most do, the others are metadata.
    stems = [re.sub(r"\d+", "0", column.name) for column in columns]
    series = {stem for stem, count in Counter(stems).items() if count > 3}
    numbered = sum(stem in series for stem in stems) > 0.8 * len(columns)
    kept = {
        column.name: column
        for column, stem in zip(columns, stems, strict=True)
        if (stem in series if numbered else not _NOT_A_FEATURE.fullmatch(header_key(column.name)))
    }
    if others := [column.name for column in columns if column.name not in kept]:
        log.info("Not used as features: %s.", quoted(others, 10))
    return list(kept.values())


def _numbers(column: Column) -> NDArray[np.float32]:
    """A column's numbers. A blank is NaN, which makes its case unusable."""
    cells = [cell.replace(",", ".") or "nan" for cell in column.cells]
    try:
        return np.array(cells, dtype=np.float32)
    except ValueError:
        row = next(row for row, cell in enumerate(cells) if not is_number(cell))
        raise CbmzooError(
            f"{column.at(row)}: '{column.cells[row]}' is not a number. Remove the columns that are "
            "neither the ids nor features."
        ) from None
