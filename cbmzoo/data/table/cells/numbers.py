"""Numbers as people write them, and the bins that turn them into states."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cbmzoo._helpers.spellings import readings
from cbmzoo.data.table.columns import Column
from cbmzoo.errors import CbmzooError

Floats = NDArray[np.float64]
"""NaN stands for unknown."""


def read_numbers(column: Column, decimal: str | None = None) -> dict[str, float]:
    """The value of each distinct cell that is a number. Other cells say what 1,234 means."""
    options = {cell: found for cell in dict.fromkeys(column.cells) if (found := readings(cell))}
    values = {cell: float(cell) for cell in options if cell in column.fractions}
    options = {cell: found for cell, found in options.items() if cell not in values}
    shown = {mark for found in options.values() if len(found) == 1 for mark in found}
    mark = decimal or (shown.pop() if len(shown) == 1 else None if shown else column.decimal)
    assumed = not decimal and all(len(found) == 2 for found in options.values())
    # Beside 996, the point of 1.250 may well part the thousands.
    beside_hundreds = max(map(len, filter(str.isdecimal, options)), default=0) == 3
    for cell, found in options.items():
        if len(set(found.values())) == 1:
            values[cell] = next(iter(found.values()))
        elif mark is None or (assumed and ("," in cell or beside_hundreds)):
            low, high = sorted(found.values())
            raise CbmzooError(
                f"{column.at(column.cells.index(cell))}: '{cell}' could mean {low:g} or {high:g}. "
                'Save it as a number in an .xlsx, or set decimal = "," or "." in a description.'
            )
        else:
            values[cell] = found[mark]
    return values


def quantile_edges(values: Floats, bins: int) -> tuple[float, ...]:
    """Edges at values that occur, with cases on both sides of each."""
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if len(distinct) < 2:
        return (float(distinct[0]) if len(distinct) else 0.0,)
    edges = np.quantile(known, np.arange(1, bins) / bins, method="higher")
    return tuple(np.unique(edges.clip(min=distinct[1])).tolist())


def digitise(values: Floats, edges: Sequence[float]) -> NDArray[np.int64]:
    """An edge belongs to the state above it."""
    return np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="right"))
