"""REDCap exports a checkbox as 0 also where nobody answered. This finds such zeros."""

import re
from dataclasses import replace

from cbmzoo._helpers.text import counted
from cbmzoo.data.description import Blank, Columns
from cbmzoo.data.table.columns import Column, Table
from cbmzoo.errors import fold_text

_CHECKBOX = re.compile(r"(.+)(?:___(\w+)| \(choice=.*\))")
_FORM_STATUS = re.compile(r"\w+_complete|Complete\?")
_MISSING_CHOICES = {"ni", "unk", "nask", "asku", "nav", "navu", "na", "msk"}
_UNTICKED, _INCOMPLETE = {"0", "0.0", "unchecked"}, {"0", "0.0", "incomplete"}


def unanswered_rows(table: Table, column: Column) -> list[int]:
    """The rows in which a checkbox is 0 in a form never opened, or beside a ticked missing code."""
    if not (checkbox := _CHECKBOX.fullmatch(column.name)):
        return []
    # A form's fields stand together, and its status comes last.
    position = table.names.index(column.name)
    statuses = [n for n, name in enumerate(table.names) if _FORM_STATUS.fullmatch(name)]
    start = max((n for n in statuses if n < position), default=0)
    stop = min((n for n in statuses if n > position), default=len(table.columns))
    ticked, coded = set[int](), set[int]()
    for other in table.columns[start:stop]:
        if box := _CHECKBOX.fullmatch(other.name):
            rows = _rows_without(other, _UNTICKED)
            ticked |= rows
            if box[1] == checkbox[1] and box[2] in _MISSING_CHOICES and other is not column:
                coded |= rows
    complete = _rows_without(table.columns[stop], _INCOMPLETE) if stop in statuses else set()
    # Where no form was ever marked complete, the status tells nothing.
    unopened = set(range(len(table))) - complete - ticked if complete else set()
    return sorted(row for row in unopened | coded if fold_text(column.cells[row]) in _UNTICKED)


def _rows_without(column: Column, zeros: set[str]) -> set[int]:
    others = {cell for cell in set(column.cells) if fold_text(cell) not in {"", *zeros}}
    return {row for row, cell in enumerate(column.cells) if cell in others}


def without_unanswered(table: Table, column: Column, blank: Blank | None) -> Column:
    """Blanks a checkbox's unanswered zeros, if the user has said that a blank is unknown."""
    if blank != "unknown" or not (rows := set(unanswered_rows(table, column))):
        return column
    return replace(column, cells=["" if row in rows else c for row, c in enumerate(column.cells)])


def unanswered_question(description: Columns, table: Table) -> str | None:
    """Names the checkboxes in use whose zeros may be unanswered, and how to settle that."""
    lines = [
        f"\n  {column.place}: {counted(len(rows), 'row')}, such as row {column.origins[rows[0]][1]}"
        for name, rules in (description.concepts | description.given).items()
        if not (rules.blank or description.blank)
        and (rows := unanswered_rows(table, column := table.column(name)))
    ]
    if not lines:
        return None
    return (
        "REDCap exports a checkbox as 0 even if its form was never opened. These zeros are in "
        f"incomplete forms without any tick, or beside a missing code:{''.join(lines)}\n"
        "Add --blank unknown if nobody looked, or --blank absent to keep the zeros. A TOML "
        "description can say `blank` for each concept."
    )
