"""A table of text cells, each of which remembers the file and row that it came from."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from cbmzoo._helpers.spellings import spelling_key
from cbmzoo.errors import CbmzooError, unknown_name

Origin = tuple[str, int]
"""A file, and a row's number as a spreadsheet shows it."""


def header_key(name: str) -> str:
    """A key under which `Tumor Stage`, `tumor_stage` and `TUMOR-STAGE` are one column name."""
    return re.sub(r"[\s_-]+", "", name).casefold()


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

    def has(self, name: str) -> bool:
        return any(header_key(column.name) == header_key(name) for column in self.columns)

    def column(self, name: str) -> Column:
        found = [column for column in self.columns if column.name == name]
        found = found or [c for c in self.columns if header_key(c.name) == header_key(name)]
        if not found:
            titles = [column.name for column in self.columns]
            raise unknown_name("column", name, titles, f"in {self.name}")
        if any(other.cells != found[0].cells for other in found[1:]):
            raise CbmzooError(
                f"{self.name} has the column '{name}' more than once, with different cells. "
                "Rename or remove all but one."
            )
        return found[0]

    def need_results(self, names: Iterable[str]) -> None:
        """Refuses uncalculated formulas in these columns, which would pass as blank."""
        for column in (self.column(name) for name in names if self.has(name)):
            if column.uncalculated:
                file, number = column.uncalculated
                raise CbmzooError(
                    f"{file}, row {number}, column '{column.name}' holds a formula that was never "
                    "calculated. Open the workbook in Excel or LibreOffice, and save it again."
                )

    def merged(self, keys: Sequence[Hashable]) -> Self:
        """One row for each key. Where the rows of a key disagree, the cell becomes blank."""
        firsts: dict[Hashable, int] = {}
        pairs = [(firsts.setdefault(key, row), row) for row, key in enumerate(keys)]
        if len(firsts) == len(self):
            return self
        columns = []
        for column in self.columns:
            cells = list(column.cells)
            for first, row in pairs:
                if cells[row] != cells[first]:
                    alike = spelling_key(cells[row]) == spelling_key(cells[first])
                    cells[first] = min(cells[row], cells[first]) if alike else ""
            columns.append(replace(column, cells=cells))
        return replace(self, columns=columns).take(list(firsts.values()))

    def take(self, rows: Sequence[int]) -> Self:
        if len(rows) == len(self):
            return self
        return replace(self, columns=[_pick(column, rows) for column in self.columns])

    def with_column(self, name: str, cells: Sequence[str]) -> Self:
        return replace(self, columns=[*self.columns, Column(name, cells, self.columns[0].origins)])

    def join(
        self, other: "Table", ours: str, theirs: str, key: Callable[[str], str], used: Iterable[str]
    ) -> "Table":
        """Add the columns of `other`. They are blank in a row whose key `other` lacks.

        A key may recur in `other` if its rows agree in the columns that are `used`.
        """
        keys, index = other.column(theirs), dict[str, int]()
        compared = [c for c in map(other.column, filter(other.has, used)) if c is not keys]
        for row, cell in enumerate(keys.cells):
            first = index.setdefault(key(cell), row) if cell else row
            for column in compared if first != row else ():
                if spelling_key(column.cells[first]) != spelling_key(column.cells[row]):
                    raise CbmzooError(
                        f"{keys.at(row)}: '{cell}' is in row {keys.origins[first][1]} too, with "
                        f"another '{column.name}', so the tables cannot be joined by it. Keep one "
                        "row for each key."
                    )
        names = [key(cell) for cell in keys.cells]
        index = {name: row for row, name in enumerate(dict.fromkeys(names)) if name}
        other = other.merged(names)
        keys = other.column(theirs)
        own = self.column(ours)
        matches = [index.get(key(cell)) for cell in own.cells]
        if all(match is None for match in matches):
            raise CbmzooError(
                f"No cell of {own.place} (such as '{own.cells[0]}') is in {keys.place} (such as "
                f"'{keys.cells[0]}'). Join the tables by columns that hold the same keys."
            )
        origins = [own.origins[r] if m is None else keys.origins[m] for r, m in enumerate(matches)]
        added = [
            replace(c, cells=["" if m is None else c.cells[m] for m in matches], origins=origins)
            for c in other.columns
            if c is not keys or not self.has(c.name)
        ]
        name = f"{self.name} joined with {other.name}"
        return Table(name, [*self.columns, *added], self.hidden | other.hidden)


def stack(tables: Sequence[Table], required: Iterable[str]) -> Table:
    """One table below another, by column name. Only the columns that all have are kept."""
    for name in required:
        if any(table.has(name) for table in tables):
            for table in tables:
                table.column(name)
    columns = []
    for first in tables[0].columns:
        if all(table.has(first.name) for table in tables):
            parts = [table.column(first.name) for table in tables]
            cells = [cell for part in parts for cell in part.cells]
            origins = [origin for part in parts for origin in part.origins]
            formula = next(filter(None, (part.uncalculated for part in parts)), None)
            fractions = frozenset(cell for part in parts for cell in part.fractions)
            columns.append(Column(first.name, cells, origins, first.decimal, formula, fractions))
    hidden = frozenset(row for table in tables for row in table.hidden)
    return Table(", ".join(table.name for table in tables), columns, hidden)


def _pick(column: Column, rows: Sequence[int]) -> Column:
    return replace(
        column,
        cells=[column.cells[row] for row in rows],
        origins=[column.origins[row] for row in rows],
    )
