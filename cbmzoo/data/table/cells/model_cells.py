"""Reads the cells of a concept or a given input whose states a model already knows.

A table's column, a flag such as `--given age=54`, and a dictionary in Python all come through here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cbmzoo._helpers.spellings import holds_codes, number_name, parse_number, respell, spelling_key
from cbmzoo.data.description import Columns, ConceptColumn
from cbmzoo.data.table.cells.blanks import NO, YES, resolved_cells
from cbmzoo.data.table.cells.numbers import read_numbers
from cbmzoo.data.table.cells.unknowns import NEGATIVES, is_no_value, meanings
from cbmzoo.data.table.columns import Column
from cbmzoo.schema import Concept, Given

_FEWEST_ROWS_OF_TICKS = 20
"""In a shorter column, one value beside some blanks is no sign that the column holds ticks."""


def cells_for_model(
    column: Column, target: Concept | Given, rules: ConceptColumn, description: Columns
) -> list[str]:
    """Each cell as a plain number or a state of `target`, or blank where it is not known.

    A cell that is none of these stays as it is, for `target` to refuse.
    """
    states = target.states or ()
    is_amount = not states or (isinstance(target, Concept) and target.edges is not None)
    rules = description.with_table_rules(rules)
    rules = rules.model_copy(update={"keep": (*rules.keep, *states)})
    yes_and_no = _yes_and_no(states)
    may_be_ticks = bool(yes_and_no) and len(column.cells) >= _FEWEST_ROWS_OF_TICKS
    blank = description.blank or (None if may_be_ticks else "unknown")
    cells = resolved_cells(column, rules, "unknown" if is_amount else blank)
    cells = respell(cells, yes_and_no or dict.fromkeys(states, ()))
    # The table's `blank` fills only binary columns. A few rows of any other may look like ticks.
    absent = next((state for state in states or ["0"] if spelling_key(state) in NEGATIVES), "")
    filled = absent if rules.blank or len(states) == 2 else ""
    cells = [
        filled if cell and not raw else cell for raw, cell in zip(column.cells, cells, strict=True)
    ]

    others = set(cells).difference(states)
    changes = {
        cell: ""
        for cell in filter(is_no_value, others)
        if is_amount or meanings([cell, *states]).get(cell) != "state"
    }
    if is_amount or (any(map(parse_number, states)) and not holds_codes(states)):
        unmatched = replace(column, cells=[cell if cell in others else "" for cell in cells])
        numbers = read_numbers(unmatched, description.decimal)
        changes |= {cell: number_name(value) for cell, value in numbers.items()}
    return respell([changes.get(cell, cell) for cell in cells], {}, rules.unknown)


def _yes_and_no(states: Sequence[str]) -> Mapping[str, Sequence[str]]:
    """The other spellings of each state, if the states are one yes and one no."""
    sides = {state: side for state in states for side in (YES, NO) if spelling_key(state) in side}
    return sides if len(states) == len(set(sides.values())) == 2 else {}
