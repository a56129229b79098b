"""Numbers as people write them, and the bins that turn them into states."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cbmzoo._helpers.spellings import parse_number
from cbmzoo.data.table.columns import Column
from cbmzoo.errors import CbmzooError

Floats = NDArray[np.float64]
"""NaN stands for unknown."""


def read_numbers(column: Column, decimal: str | None = None) -> dict[str, float]:
    """The value of each distinct cell that is a number. Other cells show how to read 1,234."""
    options = {
        cell: by_mark for cell in dict.fromkeys(column.cells) if (by_mark := parse_number(cell))
    }
    values = {cell: float(cell) for cell in options if cell in column.fractions}
    options = {cell: by_mark for cell, by_mark in options.items() if cell not in values}
    marks = {mark for by_mark in options.values() if len(by_mark) == 1 for mark in by_mark}
    mark = decimal or (None if len(marks) > 1 else min(marks, default=column.decimal))
    assumed = not decimal and not marks
    # Beside 996, the point of 1.250 may well separate the thousands.
    beside_hundreds = max(map(len, filter(str.isdecimal, options)), default=0) == 3
    for cell, by_mark in options.items():
        if len(set(by_mark.values())) == 1:
            values[cell] = next(iter(by_mark.values()))
        elif mark is None or (assumed and ("," in cell or beside_hundreds)):
            low, high = sorted(by_mark.values())
            raise CbmzooError(
                f"{column.at(column.cells.index(cell))}: '{cell}' could mean {low:g} or {high:g}. "
                'Save it as a number in an .xlsx, or set decimal = "," or "." in a description.'
            )
        else:
            values[cell] = by_mark[mark]
    return values


def quantile_edges(values: Floats, bins: int) -> tuple[float, ...]:
    """The edges of equally full bins. Each is a value that occurs, with cases on both sides."""
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if len(distinct) < 2:
        return (float(distinct[0]) if len(distinct) else 0.0,)
    edges = np.quantile(known, np.arange(1, bins) / bins, method="higher")
    return tuple(np.unique(edges.clip(min=distinct[1])).tolist())


def digitise(values: Floats, edges: Sequence[float]) -> NDArray[np.int64]:
    """Each value's bin, or -1 for NaN. A value on an edge belongs to the bin above it."""
    return np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="right"))
