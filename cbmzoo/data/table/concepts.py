"""Turns one column into concepts: binary, categorical, numeric or multi-valued."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cbmzoo._helpers.spellings import (
    categories,
    holds_codes,
    number_name,
    readings,
    respell,
    spelling_key,
)
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import Indices, Numbers
from cbmzoo.data.description import MAX_STATES, Blank, Columns, ConceptColumn
from cbmzoo.data.table.cells.blanks import NO_AND_YES, settled_cells
from cbmzoo.data.table.cells.lists import combinations, items_by_cell, list_hint
from cbmzoo.data.table.cells.numbers import digitise, quantile_edges, read_numbers
from cbmzoo.data.table.cells.redcap import without_unanswered
from cbmzoo.data.table.cells.scales import scale_order
from cbmzoo.data.table.cells.unknowns import meanings
from cbmzoo.data.table.columns import Column, Table
from cbmzoo.data.table.patients.identifiers import holds_dates, is_personal, refuse_identifiers
from cbmzoo.errors import CbmzooError, fold, quoted
from cbmzoo.schema import UNKNOWN, Concept

MOST_NUMBERS_AS_STATES = 10
DEFAULT_BINS = 4
_WITH_UNIT = re.compile(
    r"[<>\u2264\u2265~$€£(]?\s*([+-]?\d[\d.,]*)\s*([^\W\d_]|[%°\"']|\s|/)*[23²³]?[.)-]?"
)


@dataclass(frozen=True)
class ReadColumn:
    concepts: list["ReadConcept"]
    not_known: int
    """How many cells said in words that the value is not known."""
    note: str | None


@dataclass(frozen=True)
class ReadConcept:
    concept: Concept
    indices: Indices
    numbers: Numbers | None = None


def refuse_free_text(column: Column, values: int, limit: int, role: str, remedy: str) -> None:
    if values > limit:
        raise CbmzooError(
            f"{column.place} has {values:,} different values, so it looks like an id or free "
            f"text. The limit for {role} is {limit}. {remedy}"
        )


def read_concepts(
    description: Columns, rules: Mapping[str, ConceptColumn], table: Table, patients: Sequence[str]
) -> list[ReadColumn]:
    """Reads the columns in `rules`, to which `description` adds what holds for all."""
    columns = []
    for name, own in rules.items():
        joined, answers = description.with_shared(own), (description.blank, description.decimal)
        column = without_unanswered(table, table.column(name), own.blank or description.blank)
        columns.append(read_column(name, column, joined, patients, *answers))
    return columns


def read_column(
    name: str,
    column: Column,
    rules: ConceptColumn,
    patients: Sequence[str],
    blank: Blank | None = None,
    decimal: str | None = None,
) -> ReadColumn:
    """The concepts of one column. `blank` and `decimal` are the whole table's answers."""
    settled = replace(column, cells=settled_cells(column, rules, blank))
    if rules.separator:
        concepts = _multi_valued(name, settled, rules, patients)
    else:
        concepts = [_single_valued(name, settled, rules, patients, decimal)]
    unknown = (concepts[0].indices < 0).tolist() if concepts else []
    words = [cell for cell, lost in zip(column.cells, unknown, strict=False) if lost and cell]
    notes = []
    if words:
        count = counted(len(words), "cell")
        notes.append(f"In '{name}', {count} read as unknown: {quoted(sorted(set(words)), 5)}.")
    states = concepts[0].concept.states if concepts else ()
    if combined := list(combinations(states).keys() - set(rules.spellings)):
        notes.append(f"In '{name}', '{min(combined)}' is one state. {list_hint(name, states)}")
    return ReadColumn(concepts, len(words), " ".join(notes) or None)


def _single_valued(
    name: str, column: Column, rules: ConceptColumn, patients: Sequence[str], decimal: str | None
) -> ReadConcept:
    distinct = set(column.cells) - {""}
    numerals = {cell for cell in distinct if readings(cell)}
    many = len(numerals) > max(MOST_NUMBERS_AS_STATES, 2 * len(distinct - numerals))
    mostly = many or 2 * sum(c in numerals for c in column.cells) > sum(map(bool, column.cells))
    if rules.order and not mostly:
        return _categorical(name, column, rules, patients)
    if rules.bins is None:
        _refuse_unclear_amounts(column, numerals if many else set())
    codes = holds_codes(column.cells) and not (many and rules.bins is None)
    if is_personal(name) or holds_dates(column.cells) or not (rules.bins or (mostly and not codes)):
        return _categorical(name, column, rules, patients)
    by_cell = read_numbers(column, decimal)
    values = np.array([by_cell.get(cell, np.nan) for cell in column.cells])
    many_values = len(set(by_cell.values())) > MOST_NUMBERS_AS_STATES
    if rules.bins or (rules.bins is None and many_values and not rules.order):
        return _numeric(name, column, values, rules, distinct - numerals)
    named = [number_name(by_cell[cell]) if cell in by_cell else cell for cell in column.cells]
    read = _categorical(name, replace(column, cells=named), rules, patients)
    return replace(read, numbers=Numbers(values))


def number_before_unit(cell: str) -> str | None:
    """The digits of an amount such as `45`, `45 mm` or `>90`. None for any other cell."""
    return amount[1] if (amount := _WITH_UNIT.fullmatch(cell)) else None


def _refuse_unclear_amounts(column: Column, numerals: set[str]) -> None:
    """Refuses many amounts with units or leading zeros, which would each become a state."""
    distinct = set(column.cells) - {""}
    amounts = {cell: number for cell in distinct if (number := number_before_unit(cell))}
    measured = len(set(amounts.values())) > max(MOST_NUMBERS_AS_STATES, len(distinct) / 3)
    for row, cell in enumerate(column.cells if measured else ()):
        if cell in amounts and not readings(cell):
            raise _not_a_number(column, row)
        if cell in numerals and len(cell) > 2 and holds_codes([cell]):
            raise CbmzooError(
                f"{column.at(row)}: '{cell}' could be an amount or a code. Write amounts without "
                "leading zeros; or give the concept bins = 4 for amounts, or bins = 0 for codes, "
                "in a TOML description."
            )


def _not_a_number(column: Column, row: int) -> CbmzooError:
    return CbmzooError(
        f"{column.at(row)}: '{column.cells[row]}' is not a plain number, in a column of amounts. "
        "Write the number alone, as in 4.5 or -4.5, with its unit in the header, or leave the cell "
        "blank."
    )


def _categorical(
    name: str, column: Column, rules: ConceptColumn, patients: Sequence[str]
) -> ReadConcept:
    states, indices = categories(column.cells)
    remedy = list_hint(name, states) or (
        "Leave it out of the concepts, or merge its values into a few states."
    )
    _refuse_identifiers(column, column.cells, patients, rules, remedy)
    refuse_free_text(column, len(states), MAX_STATES, "the states of a concept", remedy)
    order = scale_order(states) if rules.order is None else rules.order
    if order and order is not True:
        return _ordered(name, column, order)
    # A finding that nobody has yet is still a yes-or-no question, and may be corrected to yes.
    for pair in NO_AND_YES:
        if len(states) == 1 and fold(states[0]) in pair:
            position = pair.index(fold(states[0]))
            states = (states[0], pair[1]) if position == 0 else (pair[0], states[0])
            indices = np.where(indices < 0, UNKNOWN, position)
    return ReadConcept(Concept(name=name, states=states or ("unknown",)), indices)


def _ordered(name: str, column: Column, order: Sequence[str]) -> ReadConcept:
    steps = {spelling_key(state): step for step, state in enumerate(order)}
    for row, cell in enumerate(column.cells):
        if cell and spelling_key(cell) not in steps:
            raise CbmzooError(
                f"{column.at(row)}: '{cell}' is not in the order {quoted(order, 12)}. Add it "
                "there, or under the concept's `merge` or `unknown`."
            )
    indices = np.array([steps[spelling_key(cell)] if cell else UNKNOWN for cell in column.cells])
    return ReadConcept(Concept(name=name, states=tuple(order), ordered=True), indices)


def _refuse_identifiers(
    column: Column, cells: Sequence[str], patients: Sequence[str], rules: ConceptColumn, remedy: str
) -> None:
    kept = respell(cells, {}, rules.keep)
    refuse_identifiers(column.name, column.place, kept, patients, remedy)


def _numeric(
    name: str, column: Column, values: np.ndarray, rules: ConceptColumn, words: set[str]
) -> ReadConcept:
    for row, cell in enumerate(column.cells):
        if cell in words and any(map(str.isdigit, cell)):
            raise _not_a_number(column, row)
    known = values[~np.isnan(values)]
    counts_rows = len(known) > 20 and np.array_equal(
        np.diff(np.sort(known)), np.ones(len(known) - 1)
    )
    if counts_rows and rules.bins is None:
        raise CbmzooError(
            f"{column.place} counts the rows from {known.min():g} to {known.max():g}, so it looks "
            "like an id. Leave it out of the concepts, or give it bins in a TOML description."
        )
    bins = rules.bins or DEFAULT_BINS
    # Edges over all rows serve the audit. A split fits its own, on its training part.
    edges = bins if isinstance(bins, tuple) else quantile_edges(values, bins)
    numbers = Numbers(values, None if isinstance(bins, tuple) else bins)
    return ReadConcept(Concept.binned(name, edges), digitise(values, edges), numbers)


def _multi_valued(
    name: str, column: Column, rules: ConceptColumn, patients: Sequence[str]
) -> list[ReadConcept]:
    listed = items_by_cell(column.cells, rules)
    pieces = [(row, item) for row, cell in enumerate(column.cells) for item in listed[cell] or [""]]
    rows, items = np.array([row for row, _ in pieces]), [piece for _, piece in pieces]
    not_known = [item for item, says in meanings(items, rules.spellings).items() if says != "state"]
    # An empty list says that no value is present, whereas [nan] says nothing.
    unknown = [*rules.unknown, *not_known]
    known = {
        cell: not values or any(respell(values, {}, unknown)) for cell, values in listed.items()
    }
    items = respell(items, rules.merge, [*rules.none, *unknown])
    found, positions = categories(items)
    if rules.values is None:
        remedy = "Check the separator, or list the ones to keep under `values`."
        _refuse_identifiers(column, items, [patients[int(row)] for row in rows], rules, remedy)
        refuse_free_text(column, len(found), MAX_STATES, "the values of a column", remedy)
    keys, concepts = list(map(spelling_key, found)), []
    for value in found if rules.values is None else rules.values:
        indices = np.array([0 if known[cell] else UNKNOWN for cell in column.cells])
        if spelling_key(value) in keys:
            indices[rows[positions == keys.index(spelling_key(value))]] = 1
        concept = Concept(name=f"{name}: {value}", states=("absent", "present"))
        concepts.append(ReadConcept(concept, indices))
    return concepts
