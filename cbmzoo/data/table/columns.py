"""A table of text cells, each of which remembers the file and row that it came from."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from cbmzoo._helpers.spellings import spelling_key
from cbmzoo.errors import CbmzooError, unknown_name

Origin = tuple[str, int]
"""A file, and a row's number as a spreadsheet shows it."""


def header_key(name: str) -> str:
    """A key under which `Tumor Stage`, `tumor_stage` and `TUMOR-STAGE` are one column name."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def repeated_rows(keys: Iterable[Hashable]) -> dict[int, int]:
    """Maps each row that repeats a key to the first row with that key."""
    firsts: dict[Hashable, int] = {}
    return {row: firsts[key] for row, key in enumerate(keys) if firsts.setdefault(key, row) != row}


@dataclass(frozen=True)
class Column:
    name: str
    cells: Sequence[str]
    origins: Sequence[Origin]
    decimal: str | None = "."
    """The decimal mark to assume where the cells do not show it. None if it could be either."""
    uncalculated: Origin | None = None
    """Where the column's first formula without a stored result is."""
    fractions: frozenset[str] = frozenset()
    """Cells that a workbook or DataFrame held as numbers, so that their point is a decimal one."""

    def at(self, row: int) -> str:
        """Where a cell is, for the start of a message."""
        file, number = self.origins[row]
        return f"{file}, row {number}, column '{self.name}'"

    def duplicate(self, row: int, first: int) -> str:
        """The start of a message about a cell that repeats the one in row `first`."""
        return f"{self.at(row)}: '{self.cells[row]}' is in row {self.origins[first][1]} too"

    @property
    def place(self) -> str:
        return f"{self.origins[0][0]}, column '{self.name}'"


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[Column]
    hidden: frozenset[Origin] = frozenset()
    """The rows that a spreadsheet hides or has filtered away."""

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    @property
    def origins(self) -> Sequence[Origin]:
        return self.columns[0].origins

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def at(self, row: int) -> str:
        """Where a row is, for the start of a message."""
        return "{}, row {}".format(*self.origins[row])

    def has(self, name: str) -> bool:
        return header_key(name) in (header_key(column.name) for column in self.columns)

    def column(self, name: str) -> Column:
        matches = [column for column in self.columns if column.name == name]
        matches = matches or [c for c in self.columns if header_key(c.name) == header_key(name)]
        if not matches:
            raise unknown_name("column", name, self.names, f"in {self.name}")
        if any(other.cells != matches[0].cells for other in matches[1:]):
            raise CbmzooError(
                f"{self.name} has the column '{name}' more than once, with different cells. "
                "Rename or remove all but one."
            )
        return matches[0]

    def columns_except(self, names: Iterable[str]) -> list[Column]:
        keys = set(map(header_key, names))
        return [column for column in self.columns if header_key(column.name) not in keys]

    def require_calculated(self, names: Iterable[str]) -> None:
        """Refuses uncalculated formulas in these columns, which would pass as blank."""
        for column in map(self.column, filter(self.has, names)):
            if column.uncalculated:
                file, number = column.uncalculated
                raise CbmzooError(
                    f"{file}, row {number}, column '{column.name}' holds a formula that was never "
                    "calculated. Open the workbook in Excel or LibreOffice, and save it again."
                )

    def take(self, rows: Sequence[int]) -> Self:
        if len(rows) == len(self):
            return self
        columns = [
            replace(c, cells=[c.cells[row] for row in rows], origins=[c.origins[r] for r in rows])
            for c in self.columns
        ]
        return replace(self, columns=columns)

    def reconciled(self, repeats: Mapping[int, int]) -> Self:
        """Blanks each cell that its row's `repeats` (see `repeated_rows`) disagree with."""
        columns = []
        for column in self.columns:
            cells = list(column.cells)
            for row, first in repeats.items():
                if cells[row] != cells[first]:
                    alike = spelling_key(cells[row]) == spelling_key(cells[first])
                    cells[first] = min(cells[row], cells[first]) if alike else ""
            columns.append(replace(column, cells=cells))
        return replace(self, columns=columns)

    def with_column(self, name: str, cells: Sequence[str]) -> Self:
        return replace(self, columns=[*self.columns, Column(name, cells, self.origins)])

    def join(
        self, other: "Table", left: str, right: str, key: Callable[[str], str], used: Iterable[str]
    ) -> "Table":
        """Adds the columns of `other`, whose column `right` has the keys of our column `left`.

        The new cells are blank in a row whose key `other` lacks. A key may recur in `other` if
        its rows agree in the columns that are `used`.
        """
        lookup = other.column(right)
        compared = [c for c in map(other.column, filter(other.has, used)) if c is not lookup]
        keys = [key(cell) if cell else row for row, cell in enumerate(lookup.cells)]
        repeats = repeated_rows(keys)
        for (row, first), column in product(repeats.items(), compared):
            if spelling_key(column.cells[first]) != spelling_key(column.cells[row]):
                raise CbmzooError(
                    f"{lookup.duplicate(row, first)}, with another '{column.name}', so the tables "
                    "cannot be joined by it. Keep one row for each key."
                )
        index = {name: row for row, name in enumerate(keys) if name and row not in repeats}
        other = other.reconciled(repeats)
        base, lookup = self.column(left), other.column(right)
        rows = [index.get(key(cell)) for cell in base.cells]
        if all(row is None for row in rows):
            raise CbmzooError(
                f"No cell of {base.place} (such as '{base.cells[0]}') is in {lookup.place} (such "
                f"as '{lookup.cells[0]}'). Join the tables by columns that hold the same keys."
            )
        origins = [base.origins[n] if r is None else lookup.origins[r] for n, r in enumerate(rows)]
        added = [
            replace(c, cells=["" if r is None else c.cells[r] for r in rows], origins=origins)
            for c in other.columns
            if c is not lookup or not self.has(c.name)
        ]
        name = f"{self.name} joined with {other.name}"
        return Table(name, [*self.columns, *added], self.hidden | other.hidden)


def stack(tables: Sequence[Table], required: Iterable[str]) -> Table:
    """Puts tables below each other, and keeps the columns that all of them have.

    A `required` column that only some of them have is an error.
    """
    for name, table in product(required, tables):
        if any(other.has(name) for other in tables):
            table.column(name)
    columns = []
    for name in tables[0].names:
        if all(table.has(name) for table in tables):
            parts = [table.column(name) for table in tables]
            cells = [cell for part in parts for cell in part.cells]
            origins = [origin for part in parts for origin in part.origins]
            formula = next(filter(None, (part.uncalculated for part in parts)), None)
            fractions = frozenset(cell for part in parts for cell in part.fractions)
            columns.append(Column(name, cells, origins, parts[0].decimal, formula, fractions))
    hidden = frozenset(row for table in tables for row in table.hidden)
    return Table(", ".join(table.name for table in tables), columns, hidden)
