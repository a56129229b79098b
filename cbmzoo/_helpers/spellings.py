"""What a cell's text means: which number, if any, and which other spellings are the same."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cbmzoo.errors import fold_text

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


def parse_number(cell: str) -> dict[str, float]:
    """The cell's number under each decimal mark, '.' or ',', with which it is a valid number."""
    cell = " ".join(cell.translate(_PLAIN).split())
    values = {}
    for mark, grammar in _GRAMMARS.items():
        if grammar.fullmatch(cell):
            digits = re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(mark, ".")
            if math.isfinite(value := float(digits)):
                values[mark] = value
    return values


def holds_codes(cells: Sequence[str]) -> bool:
    """Whether the cells are codes, such as 007, rather than amounts."""
    return any(_CODE.fullmatch(cell) for cell in set(cells))


def number_name(value: float) -> str:
    return f"{value + 0.0:.15g}"


def bin_names(edges: Sequence[float]) -> tuple[str, ...]:
    names = [number_name(edge) for edge in edges]
    between = [f"{low} to under {high}" for low, high in pairwise(names)]
    return (f"under {names[0]}", *between, f"{names[-1]} or over")


@lru_cache(maxsize=2**16)
def spelling_key(cell: str) -> str:
    """A key that cells share if they mean one thing: `Yes` and `yes`, but not `007` and `7`."""
    values = set(parse_number(cell).values())
    plain = len(values) == 1 and not holds_codes([cell]) and len(cell) < 16
    return number_name(values.pop()) if plain and "e" not in cell.lower() else fold_text(cell)


def respell(
    cells: Sequence[str], merge: Mapping[str, Iterable[str]], unknown: Iterable[str] = ()
) -> list[str]:
    """Gives merged cells their new name, and blanks those that mean "not known"."""
    names = {spelling_key(old): new for new, olds in merge.items() for old in [new, *olds]}
    names |= dict.fromkeys(map(spelling_key, unknown), "")
    changed = {cell: names.get(spelling_key(cell), cell) for cell in set(cells)} if names else {}
    return [changed.get(cell, cell) for cell in cells]


def categories(cells: Sequence[str]) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """The sorted categories, each under its commonest spelling, and each cell's index in them."""
    counts = Counter(filter(None, cells))
    keys = {cell: spelling_key(cell) for cell in counts}
    names: dict[str, str] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        key = keys[cell]
        names.setdefault(key, " ".join(cell.split()) if key == fold_text(cell) else key)
    order = sorted(names, key=lambda key: (parse_number(key).get(".", np.inf), key))
    positions = {key: position for position, key in enumerate(order)}
    by_cell = {cell: positions[key] for cell, key in keys.items()}
    indices = np.array([by_cell.get(cell, -1) for cell in cells], dtype=np.int64)
    return tuple(names[key] for key in order), indices
