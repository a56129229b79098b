"""Which rows of a table become cases: not the unwanted, the unusable or the repeated ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cbmzoo._helpers.spellings import respell, spelling_key
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import LeftOut
from cbmzoo.data.description import Columns, Description
from cbmzoo.data.table.cells.unknowns import meanings
from cbmzoo.data.table.columns import Column, Table
from cbmzoo.data.table.inputs.input_columns import InputColumn
from cbmzoo.data.table.patients.grouping import Grouping
from cbmzoo.errors import CbmzooError

BLANK = "the cell is blank."
UNKNOWN_LABEL = (
    "the cell says that the label is unknown. If it is a real class, list it under `keep` in a "
    "TOML description."
)
BLANK_GROUP = "the cell is blank or unknown, so the case may belong with any other. Fill it in."


def labels_of(description: Columns, table: Table) -> list[str]:
    """Each row's class, blank where it is not known."""
    cells = table.column(description.label).cells
    cells = respell(cells, description.classes, description.unknown)
    found = meanings(cells, description.label_spellings)
    # A class of "None" is a case without findings. Any other doubt stops the run, as a blank does.
    real = {cell for cell, says in found.items() if says == "state"}
    real |= {cell for cell, says in found.items() if says == "unclear" and cell == "None"}
    return ["" if cell in found and cell not in real else cell for cell in cells]


@dataclass
class Rows:
    """Holds the rows that are still to become cases, and records each that is left out."""

    description: Description
    table: Table
    inputs: InputColumn[Any]
    found: list[Any] = field(default_factory=list)
    """The input of each row that is left."""
    unusable: list[LeftOut] = field(default_factory=list)
    set_aside: list[LeftOut] = field(default_factory=list)
    handling: list[str] = field(default_factory=list)
    excluded: Counter[str] = field(default_factory=Counter)

    def drop_unwanted(self) -> None:
        description = self.description
        for name, marks in description.drop.items():
            column = self.table.column(name)
            self._drop(column, column.cells, marks, f"by their '{name}'")
        for merged in (False, True):
            label = self.table.column(description.label)
            cells = labels_of(description, self.table) if merged else label.cells
            self._drop(label, cells, description.exclude, "for their class")

    def _drop(self, column: Column, cells: Sequence[str], marks: Sequence[str], why: str) -> None:
        keys = set(map(spelling_key, marks))
        unwanted = {row for row, cell in enumerate(cells) if keys and spelling_key(cell) in keys}
        if len(unwanted) == len(cells):
            raise CbmzooError(
                f"`exclude` and `drop` leave no row of {self.table.name}. Loosen them."
            )
        if unwanted:
            self.handling.append(f"Left out {why}: {counted(len(unwanted), 'row')}.")
            self.excluded[f"Left out {why}"] += len(unwanted)
            self.set_aside += [
                LeftOut(column.at(row), f"the description leaves out '{cells[row]}'.")
                for row in sorted(unwanted)
            ]
            self.table = self.table.take([row for row in range(len(cells)) if row not in unwanted])

    def drop_unusable(self, grouping: Grouping) -> None:
        """Finds the inputs. A row needs one, a label, and the cells that `grouping` requires."""
        description, table = self.description, self.table
        named = [description.label, description.id, description.split]
        checks = [(table.column(name), BLANK) for name in named if name]
        labels = replace(table.column(description.label), cells=labels_of(description, table))
        no_group = BLANK_GROUP
        if not grouping.recurring:
            no_group += " Or, if no patient has more than one case, add --group none."
        checks += [(labels, UNKNOWN_LABEL), *((column, no_group) for column in grouping.required)]
        rows = []
        for row, found in enumerate(self.inputs.find(table)):
            if blank := next(((c.at(row), why) for c, why in checks if not c.cells[row]), None):
                self.unusable.append(LeftOut(*blank))
            elif isinstance(found, LeftOut):
                self.unusable.append(found)
            else:
                rows.append(row)
                self.found.append(found)
        if not rows:
            raise CbmzooError(f"No row of {table.name} can be used. {': '.join(self.unusable[0])}")
        self.table = table.take(rows)
        if hidden := sum(row in table.hidden for row in self.table.origins):
            self.handling.append(
                f"Hidden in the workbook, and used like the others: {counted(hidden, 'row')}."
            )

    def merge_repeats(self, groups: Sequence[Column]) -> None:
        """Merges rows that agree in their input, in `groups` and in every other column in use."""
        if len(set(self.found)) == len(self.found):
            return
        table, description = self.table, self.description
        names = [n for n in description.named if table.has(n) and n not in description.inputs]
        used = [map(spelling_key, column.cells) for column in [*map(table.column, names), *groups]]
        keys = list(zip(self.found, *used, strict=True))
        firsts: dict[object, int] = {}
        repeats = [
            LeftOut(
                "{}, row {}".format(*table.origins[row]),
                f"it repeats row {table.origins[firsts[key]][1]}.",
            )
            for row, key in enumerate(keys)
            if firsts.setdefault(key, row) != row
        ]
        if repeats:
            self.handling.append(
                "Merged, because they repeat another row in every column in use: "
                f"{counted(len(repeats), 'row')}."
            )
            self.excluded["Repeats of another row"] += len(repeats)
            self.set_aside += repeats
            self.table, self.found = table.merged(keys), [self.found[r] for r in firsts.values()]
