"""Numbers as people write them, and the bins that turn them into states."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.tables import Column
from cbmzoo.errors import CbmzooError

Floats = NDArray[np.float64]
"""NaN stands for unknown."""

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_PLAIN = _FULL_WIDTH | {ord("\N{MINUS SIGN}"): ord("-")}
_CODE = re.compile(r"0\d+")
_GRAMMARS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, thousands in (".,", ",.")
}


def readings(cell: str) -> dict[str, float]:
    """The value of a cell under each decimal mark that can explain it."""
    cell = " ".join(cell.translate(_PLAIN).split())
    found = {}
    for mark, grammar in _GRAMMARS.items():
        if grammar.fullmatch(cell):
            digits = re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(mark, ".")
            if math.isfinite(value := float(digits)):
                found[mark] = value
    return found


def holds_codes(cells: Sequence[str]) -> bool:
    """Whole numbers with leading zeros, such as 007, are names rather than amounts."""
    return any(_CODE.fullmatch(cell) for cell in set(cells))


def read_numbers(column: Column, decimal: str | None = None) -> dict[str, float]:
    """The value of each distinct cell that is a number. Other cells say what 1,234 means."""
    options = {cell: found for cell in dict.fromkeys(column.cells) if (found := readings(cell))}
    shown = {mark for found in options.values() if len(found) == 1 for mark in found}
    mark = decimal or (shown.pop() if len(shown) == 1 else None if shown else column.decimal)
    assumed = not decimal and all(len(found) == 2 for found in options.values())
    values = {}
    for cell, found in options.items():
        if len(set(found.values())) == 1:
            values[cell] = next(iter(found.values()))
        elif mark is None or (assumed and "," in cell):
            low, high = sorted(found.values())
            raise CbmzooError(
                f"{column.at(column.cells.index(cell))}: '{cell}' could mean {low:g} or {high:g}. "
                'Save the table as .xlsx, or set decimal = "," or "." in a TOML description.'
            )
        else:
            values[cell] = found[mark]
    return values


def number_name(value: float) -> str:
    return f"{value + 0.0:.15g}"


def quantile_edges(values: Floats, bins: int) -> tuple[float, ...]:
    """Edges at values that occur, with cases on both sides of each."""
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if len(distinct) < 2:
        return (float(distinct[0]) if len(distinct) else 0.0,)
    edges = np.quantile(known, np.arange(1, bins) / bins, method="higher")
    return tuple(np.unique(edges.clip(min=distinct[1])).tolist())


def bin_names(edges: Sequence[float]) -> tuple[str, ...]:
    names = [number_name(edge) for edge in edges]
    between = [f"{low} to under {high}" for low, high in pairwise(names)]
    return (f"under {names[0]}", *between, f"{names[-1]} or over")


def digitise(values: Floats, edges: Sequence[float]) -> NDArray[np.int64]:
    """An edge belongs to the state above it."""
    return np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="right"))
