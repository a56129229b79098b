"""What the reader has to say about a table, beside the cases themselves."""

from collections import defaultdict
from collections.abc import Sequence

from cbmzoo._helpers.spellings import respell, spelling_key
from cbmzoo._helpers.text import counted
from cbmzoo.data.description import Columns, ConceptColumn
from cbmzoo.data.table.cells.lists import items_by_cell
from cbmzoo.data.table.cells.missing_codes import is_code
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Table
from cbmzoo.data.table.concepts import ReadColumn
from cbmzoo.data.table.parts import PART_COLUMN
from cbmzoo.data.table.patients.grouping import (
    Grouping,
    find_grouping,
    linked,
)
from cbmzoo.data.table.patients.identifiers import FEWEST_PATIENTS
from cbmzoo.data.table.patients.path_ids import FILENAME, FOLDER
from cbmzoo.errors import quoted


def decisions(description: Columns, grouping: Grouping, paths: Sequence[str]) -> list[str]:
    """The groups and the split that the reader chose unasked."""
    unasked = [column for column in grouping.unasked if column in grouping.recurring]
    notes = [f"Cases with the same '{column.name}' are kept together." for column in unasked]
    notes += [
        f"--group {column.name} finds {counted(len(set(column.cells)), 'group')}. For example, "
        f"{paths[0]} is in '{column.cells[0]}'."
        for column in grouping.asked
        if column.name in (FOLDER, FILENAME)
    ]
    if description.split not in (None, PART_COLUMN):
        notes.append(f"The split is the one in the column '{description.split}'.")
    return notes


def changed_cells(description: Columns, table: Table, read: Sequence[ReadColumn]) -> list[str]:
    """Counts of the cells that were merged, or read as unknown."""
    rules = {description.label: description.classes}
    rules |= {name: own.merge for name, own in description.concepts.items()}
    merged = {
        name: sum(
            spelling_key(old) != spelling_key(new)
            for old, new in zip(cells, respell(cells, merge), strict=True)
        )
        for name, merge in rules.items()
        if merge and (cells := table.column(name).cells)
    }
    unknown = {n: one.not_known for n, one in zip(description.concepts, read, strict=True)}
    return [
        f"{what}: {counted(sum(counts.values()), 'cell')} of "
        f"{quoted([name for name in counts if counts[name]], 5)}."
        for what, counts in [("Merged or renamed", merged), ("Read as unknown", unknown)]
        if any(counts.values())
    ]


def ignored_ids(table: Table, taken: list[str]) -> list[str]:
    """A caution if cases were declared independent although their ids recur."""
    recurring = [column.name for column in find_grouping(table, None, taken).recurring]
    caution = (
        f"The cases were declared independent, although values of {quoted(recurring)} recur. If "
        "such cases are related, they lie on both sides of the split, which inflates the scores."
    )
    return [caution] if recurring else []


def rare_spellings(description: Columns, table: Table, grouping: Grouping) -> list[str]:
    """The cells of hardly any patients that a description names, and a model would publish."""
    rules = description.concepts | description.given
    named = {*description.label_spellings, *(c for own in rules.values() for c in own.spellings)}
    spellings = {cell for cell in named if not is_no_value(cell) and not is_code(cell)}
    if not spellings:
        return []
    rows = [f"row {row}" for row in range(len(table))]
    patients = linked(
        grouping.people, table.column(description.image).cells if description.image else rows
    )
    holders = defaultdict(set)
    for name, column_rules in (rules | {description.label: ConceptColumn()}).items():
        cells = table.column(name).cells
        items = items_by_cell(cells, column_rules)
        for cell, patient in set(zip(cells, patients, strict=True)):
            for item in {cell, *items[cell]}:
                holders[spelling_key(item)].add(patient)
    return sorted(c for c in spellings if 0 < len(holders[spelling_key(c)]) < FEWEST_PATIENTS)
