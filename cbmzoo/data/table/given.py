"""Columns that a model is given rather than predicts, such as the patient's age."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from cbmzoo._helpers.spellings import holds_codes, number_name, readings, respell
from cbmzoo.data.description import Columns
from cbmzoo.data.table.columns import Table
from cbmzoo.data.table.concepts import read_concepts
from cbmzoo.data.table.numbers import read_numbers
from cbmzoo.data.table.unknowns import meanings
from cbmzoo.errors import quoted
from cbmzoo.schema import Given

log = logging.getLogger(__name__)


def read_given(
    description: Columns, table: Table, patients: Sequence[str], known: Sequence[Given] = ()
) -> tuple[tuple[Given, ...], dict[str, list[str]]]:
    """Reads them by the rules for concepts. Returns each case's number or state, or a blank."""
    inputs, cells = [], {}
    for column in read_concepts(description, description.given, table, patients):
        for read in column.concepts:
            concept = read.concept
            is_amount = concept.edges is not None or (
                concept.ordinal and all(map(readings, concept.states))
            )
            if read.numbers and is_amount:
                inputs.append(Given(name=concept.name))
                values = read.numbers.values.tolist()
                cells[concept.name] = [number_name(v) if v == v else "" for v in values]
            else:
                inputs.append(Given(name=concept.name, states=concept.states))
                cells[concept.name] = [(*concept.states, "")[i] for i in read.indices.tolist()]
    return tuple(inputs), cells


def given_note(one: Given, cells: Sequence[str]) -> str:
    """What was read, for the user to check."""
    if one.states:
        return f"'{one.name}' is given, as one of {quoted(one.states, 8)}."
    numbers = [float(cell) for cell in cells if cell]
    return (
        f"'{one.name}' is given, as a number from {min(numbers):g} to {max(numbers):g}. If one "
        "such as 999 means unknown, list it under `unknown` in a TOML description."
    )


def given_in(table: Table, description: Columns) -> dict[str, Sequence[str]]:
    """The cells of a model's given inputs in a table of new cases, which may be a single row."""
    cells: dict[str, Sequence[str]] = {}
    for name, own in description.given.items():
        if not table.has(name):
            log.info("%s has no column '%s', so the model goes without it.", table.name, name)
            continue
        column, unknown = table.column(name), [*own.unknown, *description.unknown]
        found = meanings(column.cells, [*own.spellings, *description.keep])
        unknown += [cell for cell, says in found.items() if says == "unknown"]
        column = replace(column, cells=respell(column.cells, own.merge, unknown))
        numbers = read_numbers(column, description.decimal) if not holds_codes(column.cells) else {}
        cells[name] = [number_name(numbers[c]) if c in numbers else c for c in column.cells]
    return cells
