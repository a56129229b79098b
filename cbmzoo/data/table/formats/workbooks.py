"""Reads a workbook's sheets as the text that a CSV export of them would hold."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, time
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from cbmzoo.data.table.formats.sheet_marks import Marks, read_marks
from cbmzoo.errors import CbmzooError

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


@dataclass
class Grid:
    """Rows of text. An empty row may have no cells at all."""

    rows: list[list[str]]
    marks: Marks = field(default_factory=Marks)
    fractions: frozenset[str] = frozenset()
    """The text of the cells that are numbers with decimals."""


class Workbook:
    def __init__(self, path: Path) -> None:
        # From memory, calamine tells the format by the content, whatever the file is called.
        self.path, self.content = path, path.read_bytes()
        with self._explained():
            self.book = CalamineWorkbook.from_filelike(BytesIO(self.content))
        pages = [page for page in self.book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
        self.titles = [page.name for page in pages]
        self.visible = [page.name for page in pages if page.visible == SheetVisibleEnum.Visible]

    def top(self, title: str, count: int) -> list[list[str]]:
        """The first rows of a sheet."""
        with self._explained():
            page = self.book.get_sheet_by_name(title, load_merged_cells=False)
            return [[*map(shown, row)] for row in page.to_python(False, count)]

    def grid(self, title: str) -> Grid:
        with self._explained():
            is_ods = b"opendocument.spreadsheet" in self.content[:200]
            page = self.book.get_sheet_by_name(title, load_merged_cells=not is_ods)
            margin = [""] * (page.start[1] if page.start else 0)
            rows, fractions = list[list[str]](), set[str]()
            for row in page.iter_rows() if page.start else ():
                filled = row.count("") < len(row)
                rows.append([*margin, *map(shown, row)] if filled else [])
                fractions.update(fractions_in(row) if filled else ())
            zipped = is_zipfile(BytesIO(self.content))
            marks = read_marks(BytesIO(self.content), title, len(rows)) if zipped else Marks()
            marks.merged += [] if is_ods else page.merged_cell_ranges
        _apply(marks, rows)
        return Grid(rows, marks, frozenset(fractions))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The zip and XML parsers each have errors of their own.
            remedy = (
                "Delete the stray cell that lies far from the table (Ctrl+End finds it)."
                if "Cell limit" in str(error)
                else "Save it again as .xlsx, without a password."
            )
            raise CbmzooError(
                f"{self.path} cannot be read as a workbook ({error}). {remedy}"
            ) from None


def _apply(marks: Marks, rows: list[list[str]]) -> None:
    def has(row: int, column: int) -> bool:
        return row < len(rows) and column < len(rows[row])

    for (row, column), digits in marks.padded.items():
        if has(row, column) and rows[row][column].isdecimal():
            rows[row][column] = rows[row][column].zfill(digits)
    for row, column in marks.uncalculated:
        if has(row, column):
            rows[row][column] = ""
    # Cells merged down a column, such as a patient's id beside their images, hold for each row.
    for (top, column), (bottom, _) in marks.merged:
        for row in range(top + 1, min(bottom + 1, len(rows))):
            if has(top, column) and has(row, column):
                rows[row][column] = rows[top][column]


def fractions_in(values: Iterable[Any]) -> frozenset[str]:
    """The text of those values that are numbers with decimals."""
    return frozenset(shown(v) for v in values if isinstance(v, float) and not v.is_integer())


def shown(value: Any) -> str:
    """A cell's value as the text that a CSV export would hold."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)
