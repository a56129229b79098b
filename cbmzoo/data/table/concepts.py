"""Turns one column into concepts: binary, categorical, numeric or multi-valued."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from cbmzoo._helpers.spellings import (
    categories,
    holds_codes,
    number_name,
    parse_number,
    respell,
    spelling_key,
)
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import Indices, Numbers
from cbmzoo.data.description import MAX_STATES, Blank, Columns, ConceptColumn
from cbmzoo.data.table.cells.blanks import NO_AND_YES, resolved_cells
from cbmzoo.data.table.cells.lists import combinations, items_by_cell, list_hint
from cbmzoo.data.table.cells.numbers import digitise, quantile_edges, read_numbers
from cbmzoo.data.table.cells.redcap import without_unanswered
from cbmzoo.data.table.cells.scales import scale_order
from cbmzoo.data.table.cells.unknowns import meanings
from cbmzoo.data.table.columns import Column, Table
from cbmzoo.data.table.patients.identifiers import holds_dates, is_personal, refuse_identifiers
from cbmzoo.errors import CbmzooError, fold_text, quoted
from cbmzoo.schema import UNKNOWN, Concept

MOST_NUMBERS_AS_STATES = 10
DEFAULT_BINS = 4
_WITH_UNIT = re.compile(
    r"[<>\u2264\u2265~$€£(]?\s*([+-]?\d[\d.,]*)\s*([^\W\d_]|[%°\"']|\s|/)*[23²³]?[.)-]?"
)


@dataclass(frozen=True)
class ParsedConcept:
    concept: Concept
    indices: Indices
    numbers: Numbers | None = None


@dataclass(frozen=True)
class ParsedColumn:
    concepts: list[ParsedConcept]
    unknown_cells: int
    """How many cells say in words that the value is not known."""
    note: str


def check_values(
    column: Column, keep: Sequence[str], patients: Sequence[str], role: str, limit: int, remedy: str
) -> None:
    """Refuses identifiers, and more than `limit` values. `role` names them in the message."""
    refuse_identifiers(column.name, column.place, respell(column.cells, {}, keep), patients, remedy)
    if (count := len({spelling_key(cell) for cell in set(column.cells) if cell})) > limit:
        raise CbmzooError(
            f"{column.place} has {count:,} different values, so it looks like an id or free "
            f"text. The limit for {role} is {limit}. {remedy}"
        )


def read_concepts(
    description: Columns, section: dict[str, ConceptColumn], table: Table, patients: Sequence[str]
) -> list[ParsedColumn]:
    """Reads the columns of one `section` of the description: its concepts or its given inputs."""
    columns, blank = [], description.blank
    for name, rules in section.items():
        column = without_unanswered(table, table.column(name), rules.blank or blank)
        shared = description.with_table_rules(rules)
        columns.append(read_column(name, column, shared, patients, blank, description.decimal))
    return columns


def read_column(
    name: str,
    column: Column,
    rules: ConceptColumn,
    patients: Sequence[str],
    blank: Blank | None = None,
    decimal: str | None = None,
) -> ParsedColumn:
    """The concepts of one column. `blank` and `decimal` are the settings of the whole table."""
    settled = replace(column, cells=resolved_cells(column, rules, blank))
    if rules.separator:
        concepts = _multi_valued(name, settled, rules, patients)
    else:
        concepts = [_single_valued(name, settled, rules, patients, decimal)]
    if not concepts:
        return ParsedColumn([], 0, "")
    words = list(filter(None, compress(column.cells, concepts[0].indices < 0)))
    states, notes = concepts[0].concept.states, []
    if words:
        count = counted(len(words), "cell")
        notes.append(f"In '{name}', {count} read as unknown: {quoted(sorted(set(words)), 5)}.")
    if combined := combinations(states).keys() - set(rules.spellings):
        notes.append(f"In '{name}', '{min(combined)}' is one state. {list_hint(name, states)}")
    return ParsedColumn(concepts, len(words), " ".join(notes))


def _single_valued(
    name: str, column: Column, rules: ConceptColumn, patients: Sequence[str], decimal: str | None
) -> ParsedConcept:
    cells, distinct = column.cells, set(column.cells) - {""}
    numerals = {cell for cell in distinct if parse_number(cell)}
    many_numbers = len(numerals) > max(MOST_NUMBERS_AS_STATES, 2 * len(distinct - numerals))
    numeric = many_numbers or 2 * sum(cell in numerals for cell in cells) > sum(map(bool, cells))
    if rules.bins is None and (numeric or not rules.order):
        _refuse_unclear_amounts(column, numerals if many_numbers else set())
    codes = holds_codes(cells) and not (many_numbers and rules.bins is None)
    if not (rules.bins or (numeric and not codes)) or is_personal(name) or holds_dates(cells):
        return _categorical(name, column, rules, patients)
    by_cell = read_numbers(column, decimal)
    values = np.array([by_cell.get(cell, np.nan) for cell in cells])
    many_values = len(set(by_cell.values())) > MOST_NUMBERS_AS_STATES
    if rules.bins or (rules.bins is None and many_values and not rules.order):
        return _binned(name, column, values, rules, distinct - numerals)
    states = [number_name(by_cell[cell]) if cell in by_cell else cell for cell in cells]
    parsed = _categorical(name, replace(column, cells=states), rules, patients)
    return replace(parsed, numbers=Numbers(values))


def number_before_unit(cell: str) -> str | None:
    """The digits of an amount such as `45`, `45 mm` or `>90`. None for any other cell."""
    return amount[1] if (amount := _WITH_UNIT.fullmatch(cell)) else None


def _refuse_unclear_amounts(column: Column, numerals: set[str]) -> None:
    """Refuses many amounts with units or leading zeros, which would each become a state."""
    distinct = set(column.cells) - {""}
    amounts = {cell: number for cell in distinct if (number := number_before_unit(cell))}
    if len(set(amounts.values())) <= max(MOST_NUMBERS_AS_STATES, len(distinct) / 3):
        return
    for row, cell in enumerate(column.cells):
        if cell in amounts and not parse_number(cell):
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
) -> ParsedConcept:
    states, indices = categories(column.cells)
    remedy = list_hint(name, states) or (
        "Leave it out of the concepts, or merge its values into a few states."
    )
    check_values(column, rules.keep, patients, "the states of a concept", MAX_STATES, remedy)
    order = scale_order(states) if rules.order is None else rules.order
    if order and order is not True:
        return _ordered(name, column, order)
    # A finding that nobody has yet is still a yes-or-no question, and may be corrected to yes.
    for pair in NO_AND_YES:
        if len(states) == 1 and fold_text(states[0]) in pair:
            position = pair.index(fold_text(states[0]))
            states = (states[0], pair[1]) if position == 0 else (pair[0], states[0])
            indices = np.where(indices < 0, UNKNOWN, position)
    return ParsedConcept(Concept(name=name, states=states or ("unknown",)), indices)


def _ordered(name: str, column: Column, order: Sequence[str]) -> ParsedConcept:
    steps = {spelling_key(state): step for step, state in enumerate(order)}
    for row, cell in enumerate(column.cells):
        if cell and spelling_key(cell) not in steps:
            raise CbmzooError(
                f"{column.at(row)}: '{cell}' is not in the order {quoted(order, 12)}. Add it "
                "there, or under the concept's `merge` or `unknown`."
            )
    indices = np.array([steps[spelling_key(cell)] if cell else UNKNOWN for cell in column.cells])
    return ParsedConcept(Concept(name=name, states=tuple(order), ordered=True), indices)


def _binned(
    name: str, column: Column, values: np.ndarray, rules: ConceptColumn, words: set[str]
) -> ParsedConcept:
    for row, cell in enumerate(column.cells):
        if cell in words and any(map(str.isdigit, cell)):
            raise _not_a_number(column, row)
    known = values[~np.isnan(values)]
    if rules.bins is None and len(known) > 20 and (np.diff(np.sort(known)) == 1).all():
        raise CbmzooError(
            f"{column.place} counts the rows from {known.min():g} to {known.max():g}, so it looks "
            "like an id. Leave it out of the concepts, or give it bins in a TOML description."
        )
    bins = rules.bins or DEFAULT_BINS
    # These edges, over all rows, are for the audit. Each split refits them on its training part.
    edges = bins if isinstance(bins, tuple) else quantile_edges(values, bins)
    numbers = Numbers(values, None if isinstance(bins, tuple) else bins)
    return ParsedConcept(Concept.binned(name, edges), digitise(values, edges), numbers)


def _multi_valued(
    name: str, column: Column, rules: ConceptColumn, patients: Sequence[str]
) -> list[ParsedConcept]:
    listed = items_by_cell(column.cells, rules)
    pieces = [(row, item) for row, cell in enumerate(column.cells) for item in listed[cell] or [""]]
    rows, items = np.array([row for row, _ in pieces]), [piece for _, piece in pieces]
    doubtful = meanings(items, rules.spellings)
    unknown = [*rules.unknown, *(item for item in doubtful if doubtful[item] != "state")]
    # An empty list says that no value is present, whereas [nan] says nothing.
    known = {cell: not part or any(respell(part, {}, unknown)) for cell, part in listed.items()}
    items = respell(items, rules.merge, [*rules.none, *unknown])
    values, positions = categories(items)
    if rules.values is None:
        remedy = "Check the separator, or list the ones to keep under `values`."
        split, owners = replace(column, cells=items), [patients[row] for row, _ in pieces]
        check_values(split, rules.keep, owners, "the values of a column", MAX_STATES, remedy)
    keys, concepts = list(map(spelling_key, values)), []
    for value in values if rules.values is None else rules.values:
        indices = np.array([0 if known[cell] else UNKNOWN for cell in column.cells])
        if spelling_key(value) in keys:
            indices[rows[positions == keys.index(spelling_key(value))]] = 1
        concept = Concept(name=f"{name}: {value}", states=("absent", "present"))
        concepts.append(ParsedConcept(concept, indices))
    return concepts
