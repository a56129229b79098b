"""Leaves out the rows of a table that are unwanted, unusable or repeated."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cbmzoo._helpers.spellings import spelling_key
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import LeftOut
from cbmzoo.data.description import Description
from cbmzoo.data.table.columns import Column, Table, repeated_rows
from cbmzoo.data.table.inputs.input_columns import InputColumn
from cbmzoo.data.table.labels import read_label
from cbmzoo.data.table.patients.grouping import find_grouping
from cbmzoo.errors import CbmzooError

UNKNOWN_LABEL = (
    "the cell says that the label is unknown. If it is a real class, list it under `keep` in a "
    "TOML description."
)
BLANK_GROUP = "the cell is blank or unknown, so the case may belong with any other. Fill it in."


@dataclass
class RowFilter:
    """Holds the rows that are still to become cases, and records each that is left out."""

    description: Description
    table: Table
    inputs: InputColumn[Any]
    sources: list[Any] = field(default_factory=list)
    """Each remaining row's image files, or its row of the embeddings."""
    unusable: list[LeftOut] = field(default_factory=list)
    set_aside: list[LeftOut] = field(default_factory=list)
    handling: list[str] = field(default_factory=list)
    excluded: Counter[str] = field(default_factory=Counter)

    def drop_unwanted(self) -> None:
        """Applies `drop`, and then `exclude` both before and after the classes are merged."""
        description = self.description
        for name, marks in description.drop.items():
            self._drop(self.table.column(name), marks, f"Left out by their '{name}'")
        reason = "Left out for their class"
        self._drop(self.table.column(description.label), description.exclude, reason)
        self._drop(read_label(description, self.table), description.exclude, reason)

    def _drop(self, column: Column, marks: Sequence[str], reason: str) -> None:
        keys = set(map(spelling_key, marks))
        unwanted = {
            row: LeftOut(column.at(row), f"the description leaves out '{cell}'.")
            for row, cell in enumerate(column.cells)
            if keys and spelling_key(cell) in keys
        }
        if len(unwanted) == len(self.table):
            raise CbmzooError(
                f"`exclude` and `drop` leave no row of {self.table.name}. Loosen them."
            )
        if unwanted:
            self._set_aside(unwanted, reason, note=reason)

    def _set_aside(self, rows: dict[int, LeftOut], reason: str, note: str) -> None:
        self.handling.append(f"{note}: {counted(len(rows), 'row')}.")
        self.excluded[reason] += len(rows)
        self.set_aside += rows.values()
        self.table = self.table.take([row for row in range(len(self.table)) if row not in rows])

    def drop_unusable(self) -> None:
        """Finds the inputs, and drops the rows that lack an input, a label or a required id."""
        description, table = self.description, self.table
        grouping = find_grouping(description, table)
        names = [description.label, description.id, description.split]
        checks = [(table.column(name), "the cell is blank.") for name in names if name]
        checks.append((read_label(description, table), UNKNOWN_LABEL))
        no_group = BLANK_GROUP
        if not grouping.recurring:
            no_group += " Or, if no patient has more than one case, add --group none."
        checks += [(column, no_group) for column in grouping.required]
        rows = []
        for row, source in enumerate(self.inputs.find(table)):
            blanks = (LeftOut(c.at(row), reason) for c, reason in checks if not c.cells[row])
            if isinstance(problem := next(blanks, source), LeftOut):
                self.unusable.append(problem)
            else:
                rows.append(row)
                self.sources.append(source)
        if not rows:
            raise CbmzooError(f"No row of {table.name} can be used. {': '.join(self.unusable[0])}")
        self.table = table.take(rows)
        if hidden := sum(row in table.hidden for row in self.table.origins):
            self.handling.append(
                f"Hidden in the workbook, and used like the others: {counted(hidden, 'row')}."
            )

    def merge_repeats(self) -> None:
        """Merges rows that agree in their input, their groups and every other column in use."""
        if len(set(self.sources)) == len(self.sources):
            return
        description, table = self.description, self.table
        names = [n for n in description.all_columns if table.has(n) and n not in description.inputs]
        columns = [*map(table.column, names), *find_grouping(description, table).columns]
        keys = [map(spelling_key, column.cells) for column in columns]
        if repeats := repeated_rows(zip(self.sources, *keys, strict=True)):
            self.table = table.reconciled(repeats)
            self.sources = [source for row, source in enumerate(self.sources) if row not in repeats]
            rows = {
                row: LeftOut(table.at(row), f"it repeats row {table.origins[first][1]}.")
                for row, first in repeats.items()
            }
            note = "Merged, because they repeat another row in every column in use"
            self._set_aside(rows, "Repeats of another row", note)
