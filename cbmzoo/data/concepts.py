"""Turns one column into concepts: binary, categorical, numeric or multi-valued."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cbmzoo.data.cases import Indices, Numbers
from cbmzoo.data.description import MAX_STATES, ConceptColumn
from cbmzoo.data.numbers import (
    digitise,
    holds_codes,
    number_name,
    quantile_edges,
    read_numbers,
    readings,
)
from cbmzoo.data.tables import Column
from cbmzoo.errors import CbmzooError, fold, quoted
from cbmzoo.schema import UNKNOWN, Concept

MOST_NUMBERS_AS_STATES = 10
DEFAULT_BINS = 4
_PAIRS = [("0", "1"), ("no", "yes"), ("false", "true"), ("absent", "present")]


@dataclass(frozen=True)
class ReadConcept:
    concept: Concept
    indices: Indices
    numbers: Numbers | None = None
    note: str | None = None


def spelling_key(cell: str) -> str:
    """Equal for cells that mean one thing: `Yes` and `yes`, or `1` and `1,0`; not `007` and `7`."""
    values = set(readings(cell).values())
    plain = len(values) == 1 and not holds_codes([cell]) and len(cell) < 16
    return number_name(values.pop()) if plain and "e" not in cell.lower() else fold(cell)


def respell(
    cells: Sequence[str], merge: Mapping[str, Iterable[str]], unknown: Iterable[str] = ()
) -> list[str]:
    """Merged cells get their new name, and unknown ones become blank."""
    names = {spelling_key(old): new for new, olds in merge.items() for old in [new, *olds]}
    names |= dict.fromkeys(map(spelling_key, unknown), "")
    changed = {cell: names.get(spelling_key(cell), cell) for cell in set(cells)} if names else {}
    return [changed.get(cell, cell) for cell in cells]


def categories(cells: Sequence[str]) -> tuple[tuple[str, ...], Indices]:
    """Names in order, and each cell's position among them. A name is its commonest spelling."""
    counts = Counter(filter(None, cells))
    keys = {cell: spelling_key(cell) for cell in counts}
    names: dict[str, str] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        key = keys[cell]
        names.setdefault(key, " ".join(cell.split()) if key == fold(cell) else key)
    order = sorted(names, key=lambda key: (readings(key).get(".", np.inf), key))
    positions = {key: position for position, key in enumerate(order)}
    by_cell = {cell: positions[key] for cell, key in keys.items()}
    indices = np.array([by_cell.get(cell, UNKNOWN) for cell in cells], dtype=np.int64)
    return tuple(names[key] for key in order), indices


def refuse_free_text(column: Column, values: int, limit: int, role: str, remedy: str) -> None:
    filled = sum(map(bool, column.cells))
    if values > limit or (values > 20 and values >= 0.9 * filled):
        raise CbmzooError(
            f"{column.place} has {values:,} different values in {filled:,} cells, so it looks like "
            f"an id or free text. The limit for {role} is {limit}, and they must recur. {remedy}"
        )


def read_concepts(
    name: str, column: Column, rules: ConceptColumn, decimal: str | None
) -> list[ReadConcept]:
    column = replace(column, cells=respell(column.cells, rules.merge, rules.unknown))
    if rules.separator:
        return _multi_valued(name, column, rules)
    distinct = set(column.cells) - {""}
    numerals = {cell for cell in distinct if readings(cell)}
    mostly_numbers = 2 * sum(c in numerals for c in column.cells) > sum(map(bool, column.cells))
    if not rules.bins and not (mostly_numbers and not holds_codes(column.cells)):
        return [_categorical(name, column)]
    by_cell = read_numbers(column, decimal)
    values = np.array([by_cell.get(cell, np.nan) for cell in column.cells])
    many = len(set(by_cell.values())) > MOST_NUMBERS_AS_STATES
    if rules.bins or (many and rules.bins is None):
        return [_numeric(name, column, values, rules, distinct - numerals)]
    named = [number_name(by_cell[cell]) if cell in by_cell else cell for cell in column.cells]
    return [replace(_categorical(name, replace(column, cells=named)), numbers=Numbers(values))]


def _categorical(name: str, column: Column) -> ReadConcept:
    states, indices = categories(column.cells)
    remedy = "Leave it out of the concepts, or merge its values into a few states."
    refuse_free_text(column, len(states), MAX_STATES, "the states of a concept", remedy)
    # A finding that nobody has yet is still a yes-or-no question, and may be corrected to yes.
    for pair in _PAIRS:
        if len(states) == 1 and fold(states[0]) in pair:
            position = pair.index(fold(states[0]))
            states = (states[0], pair[1]) if position == 0 else (pair[0], states[0])
            indices = np.where(indices < 0, UNKNOWN, position)
    return ReadConcept(Concept(name=name, states=states or ("unknown",)), indices)


def _numeric(
    name: str, column: Column, values: np.ndarray, rules: ConceptColumn, words: set[str]
) -> ReadConcept:
    for row, cell in enumerate(column.cells):
        if cell in words and any(map(str.isdigit, cell)):
            raise CbmzooError(
                f"{column.at(row)}: '{cell}' is not a plain number, as the other cells are. "
                "Write the number alone, or leave the cell blank."
            )
    known = values[~np.isnan(values)]
    counted = len(known) > 20 and np.array_equal(np.diff(np.sort(known)), np.ones(len(known) - 1))
    if counted and rules.bins is None:
        raise CbmzooError(
            f"{column.place} counts the rows from {known.min():g} to {known.max():g}, so it looks "
            "like an id. Leave it out of the concepts, or give it bins in a TOML description."
        )
    bins = rules.bins or DEFAULT_BINS
    # Edges over all rows serve the audit. A split fits its own, on its training part.
    edges = bins if isinstance(bins, tuple) else quantile_edges(values, bins)
    note = None
    if words:
        note = (
            f"'{name}' is numeric, so its {sum(cell in words for cell in column.cells):,} cells "
            f"of text count as unknown: {quoted(sorted(words), 5)}."
        )
    numbers = Numbers(values, None if isinstance(bins, tuple) else bins)
    return ReadConcept(Concept.binned(name, edges), digitise(values, edges), numbers, note)


def _multi_valued(name: str, column: Column, rules: ConceptColumn) -> list[ReadConcept]:
    assert rules.separator
    pieces = [
        (row, piece.strip())
        for row, cell in enumerate(column.cells)
        for piece in cell.split(rules.separator)
    ]
    spelled = respell([piece for _, piece in pieces], rules.merge, [*rules.none, *rules.unknown])
    found, positions = categories(spelled)
    remedy = "Check the separator, or list the ones to keep under `values`."
    if rules.values is None and len(found) > MAX_STATES:
        refuse_free_text(column, len(found), MAX_STATES, "the values of a column", remedy)
    rows, keys = np.array([row for row, _ in pieces]), list(map(spelling_key, found))
    concepts = []
    for value in found if rules.values is None else rules.values:
        indices = np.array([0 if cell else UNKNOWN for cell in column.cells])
        if spelling_key(value) in keys:
            indices[rows[positions == keys.index(spelling_key(value))]] = 1
        concept = Concept(name=f"{name}: {value}", states=("absent", "present"))
        concepts.append(ReadConcept(concept, indices))
    return concepts
