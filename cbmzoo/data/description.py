"""Turns a table into cases, following a description of its columns."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydantic import Field

from cbmzoo.data.cases import Cases
from cbmzoo.data.image_paths import ImageFinder
from cbmzoo.data.tables import Table, read_table
from cbmzoo.errors import CbmzooError, fold
from cbmzoo.options import Options
from cbmzoo.schema import UNKNOWN, Concept, Schema


class ConceptColumn(Options):
    unknown: tuple[str, ...] = ()
    """Cells that mean "not known", besides a blank one."""
    bins: tuple[float, ...] | None = None
    """Rising edges that cut a number into states. An edge belongs to the state above it."""


class Description(Options):
    table: str
    id: str
    image: str
    label: str
    group: str
    concepts: dict[str, ConceptColumn] = Field(min_length=1)


def read_cases(description: Description, folder: Path) -> Cases:
    """Each fact comes from the case's own row, so the order of the rows cannot matter."""
    required = [description.id, description.image, description.label, description.group]
    table = read_table(folder / description.table, [*required, *description.concepts])
    ids, _, label_cells, group_cells = (_filled(table, column) for column in required)
    _check_unique(table, description.id, ids)
    classes, labels = _categories(label_cells)
    group_names, groups = _categories(group_cells)
    read = {name: _concept(table, name, column) for name, column in description.concepts.items()}
    concepts = tuple(Concept(name=name, states=states) for name, (states, _) in read.items())
    return Cases(
        Schema(concepts=concepts, classes=classes),
        ids,
        _find_images(table, description.image, folder),
        np.array(labels),
        np.array([indices for _, indices in read.values()]).T,
        [group_names[group] for group in groups],
    ).sorted()


def _filled(table: Table, column: str) -> list[str]:
    cells = table.column(column)
    if "" in cells:
        raise CbmzooError(
            f"{table.at(cells.index(''), column)} is blank ({cells.count('')} such rows in all). "
            "Fill it in, or remove the row."
        )
    return cells


def _check_unique(table: Table, column: str, cells: Sequence[str]) -> None:
    first: dict[str, int] = {}
    for row, cell in enumerate(cells):
        if first.setdefault(cell, row) != row:
            raise CbmzooError(
                f"{table.at(row, column)}: '{cell}' is in row {table.numbers[first[cell]]} too. "
                "Keep one row for each case."
            )


def _categories(cells: Sequence[str]) -> tuple[tuple[str, ...], list[int]]:
    """Names, and each cell's position among them. A name is its commonest spelling."""
    counts = Counter(filter(None, cells))
    spellings: dict[str, str] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        spellings.setdefault(fold(cell), " ".join(cell.split()))
    keys = sorted(spellings)
    positions = {key: position for position, key in enumerate(keys)}
    by_cell = {cell: positions[fold(cell)] for cell in counts}
    return tuple(spellings[key] for key in keys), [by_cell.get(cell, UNKNOWN) for cell in cells]


def _concept(table: Table, name: str, column: ConceptColumn) -> tuple[tuple[str, ...], list[int]]:
    unknown = {fold(spelling) for spelling in column.unknown}
    cells = ["" if fold(cell) in unknown else cell for cell in table.column(name)]
    if not any(cells):
        raise CbmzooError(f"{table.path}, column '{name}' has no known value. Fill some in.")
    if column.bins is None:
        return _categories(cells)
    missing = {_number(spelling) for spelling in unknown}
    indices = []
    for row, cell in enumerate(cells):
        value = _number(cell)
        if cell and value is None:
            raise CbmzooError(
                f"{table.at(row, name)}: '{cell}' is not a number. Correct it, or leave it blank."
            )
        known = value is not None and value not in missing
        indices.append(bisect_right(column.bins, value) if known and value is not None else UNKNOWN)
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(column.bins)]
    return (f"under {column.bins[0]:g}", *between, f"{column.bins[-1]:g} or over"), indices


def _number(cell: str) -> float | None:
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", cell):
        return None
    value = float(cell.replace(",", "."))
    return value if math.isfinite(value) else None


def _find_images(table: Table, column: str, folder: Path) -> list[Path]:
    finder = ImageFinder(folder)
    paths, missing = [], []
    for row, cell in enumerate(table.column(column)):
        try:
            path = finder.find(cell)
        except CbmzooError as error:
            raise CbmzooError(f"{table.at(row, column)}: {error}") from None
        if path is None:
            missing.append(f"  row {table.numbers[row]}: {cell}")
        else:
            paths.append(path)
    if missing:
        raise CbmzooError(
            f"{len(missing):,} images named in {table.path} are not in {folder}. "
            "Add them, or remove their rows.\n" + "\n".join(missing[:20])
        )
    return paths
