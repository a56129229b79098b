"""Reads a workbook's sheets as the text that a CSV export of them would hold."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, time
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from cbmzoo.errors import CbmzooError

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
Place = tuple[int, int]
"""A row and a column, counted from 0."""


@dataclass
class Grid:
    """Rows of text. An empty row may have no cells at all."""

    rows: list[list[str]]
    decimal: str | None = "."
    fractions: frozenset[str] = frozenset()
    """The text of the cells that are numbers with decimals."""
    hidden_rows: set[int] = field(default_factory=set)
    uncalculated: list[Place] = field(default_factory=list)
    """Formulas that a program wrote, and that no spreadsheet has calculated since."""
    merged: list[tuple[Place, Place]] = field(default_factory=list)

    def has(self, row: int, column: int) -> bool:
        return row < len(self.rows) and column < len(self.rows[row])

    def pad(self, row: int, column: int, digits: int) -> None:
        """Restores the leading zeros with which the spreadsheet shows a number."""
        if self.has(row, column) and self.rows[row][column].isdecimal():
            self.rows[row][column] = self.rows[row][column].zfill(digits)


class Workbook:
    def __init__(self, path: Path) -> None:
        # From memory, calamine tells the format by the content, whatever the file is called.
        self.path, self.content = path, path.read_bytes()
        with self._plain_errors():
            self.book = CalamineWorkbook.from_filelike(BytesIO(self.content))
        pages = [page for page in self.book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
        self.titles = [page.name for page in pages]
        self.visible = [page.name for page in pages if page.visible == SheetVisibleEnum.Visible]

    def top(self, title: str, count: int) -> list[list[str]]:
        """The first rows of a sheet."""
        with self._plain_errors():
            page = self.book.get_sheet_by_name(title, load_merged_cells=False)
            return [[*map(cell_text, row)] for row in page.to_python(False, count)]

    def grid(self, title: str) -> Grid:
        with self._plain_errors():
            is_ods = b"opendocument.spreadsheet" in self.content[:200]
            page = self.book.get_sheet_by_name(title, load_merged_cells=not is_ods)
            margin = [""] * (page.start[1] if page.start else 0)
            rows, fractions = list[list[str]](), set[str]()
            for values in page.iter_rows() if page.start else ():
                is_empty = values.count("") == len(values)
                rows.append([] if is_empty else [*margin, *map(cell_text, values)])
                fractions.update(() if is_empty else fractions_in(values))
            grid = Grid(rows, fractions=frozenset(fractions))
            # calamine does not report hidden rows, formulas or number formats, so the XML is read.
            if is_zipfile(file := BytesIO(self.content)):
                with ZipFile(file) as archive:
                    if "xl/workbook.xml" in archive.namelist():
                        _read_xlsx_markup(archive, title, grid)
                    elif "content.xml" in archive.namelist():
                        _read_ods_markup(archive, title, grid)
            if not is_ods:
                grid.merged += page.merged_cell_ranges
        for row, column in grid.uncalculated:
            if grid.has(row, column):
                rows[row][column] = ""
        # A cell merged down a column, such as a patient's id, holds for each of its rows.
        for (top, column), (bottom, _) in grid.merged:
            for row in range(top + 1, min(bottom + 1, len(rows))):
                if grid.has(top, column) and grid.has(row, column):
                    rows[row][column] = rows[top][column]
        return grid

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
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


def fractions_in(values: Iterable[Any]) -> frozenset[str]:
    """The text of those values that are numbers with decimals."""
    return frozenset(cell_text(v) for v in values if isinstance(v, float) and not v.is_integer())


def cell_text(value: Any) -> str:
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


def _read_xlsx_markup(archive: ZipFile, title: str, grid: Grid) -> None:
    book = fromstring(archive.read("xl/workbook.xml"))
    # Some writers store 0 for every formula, and ask for the calculation when the file is opened.
    postponed = any(e.get("fullCalcOnLoad") in ("1", "true") for e in book.iterfind("{*}calcPr"))
    digits, row = _padded_styles(archive), -1
    space = book.tag.removesuffix("workbook")
    for _, line in iterparse(archive.open(_sheet_file(archive, book, title))):
        if line.tag != f"{space}row":
            continue
        row, column, before = int(line.get("r", row + 2)) - 1, -1, len(grid.uncalculated)
        if line.get("hidden") in ("1", "true"):
            grid.hidden_rows.add(row)
        for cell in line if digits or line.find(f"*/{space}f") is not None else ():
            column = _column(cell.attrib["r"]) if "r" in cell.attrib else column + 1
            if cell.get("s") in digits and cell.get("t", "n") == "n":
                grid.pad(row, column, digits[cell.attrib["s"]])
            if cell.find(f"{space}f") is not None:
                value = cell.findtext(f"{space}v")
                if (not value and cell.get("t") != "str") or (postponed and value == "0"):
                    grid.uncalculated.append((row, column))
        line.clear()
        # A million empty but formatted rows may follow the table.
        if row >= len(grid.rows) and len(grid.uncalculated) == before:
            break


def _sheet_file(archive: ZipFile, book: Element, title: str) -> str:
    sheet = next(node for node in book.iterfind(".//{*}sheet") if node.get("name") == title)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(node.attrib["Target"] for node in links if node.get("Id") == link)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _padded_styles(archive: ZipFile) -> dict[str, int]:
    """The styles with a number format such as 000, and its digits."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    formats = {
        node.get("numFmtId"): len(node.attrib["formatCode"])
        for node in styles.iterfind("{*}numFmts/*")
        if re.fullmatch("00+", node.get("formatCode", ""))
    }
    used = (style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/*"))
    return {str(number): formats[key] for number, key in enumerate(used) if key in formats}


def _column(reference: str) -> int:
    """0 for A7, and 26 for AA7."""
    letters = reversed(reference.rstrip("0123456789").upper())
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(letters)) - 1


def _read_ods_markup(archive: ZipFile, title: str, grid: Grid) -> None:
    row, inside = 0, False
    for event, line in iterparse(archive.open("content.xml"), ["start", "end"]):
        if line.tag == f"{_TABLE}table":
            inside = event == "start" and line.get(f"{_TABLE}name") == title
        if event == "start" or line.tag != f"{_TABLE}table-row":
            continue
        if inside:
            rows = range(row, min(len(grid.rows), row + _count(line, "rows-repeated")))
            _read_ods_rows(grid, line, rows)
            if (row := rows.stop) >= len(grid.rows):
                break
        line.clear()


def _read_ods_rows(grid: Grid, line: Element, rows: range) -> None:
    if line.get(f"{_TABLE}visibility", "visible") != "visible":
        grid.hidden_rows.update(rows)
    end = 0
    for cell in line:
        start, end = end, end + _count(cell, "columns-repeated")
        kind, shown = cell.get(f"{_OFFICE}value-type"), cell.findtext("{*}p")
        if (spanned := _count(cell, "rows-spanned")) > 1:
            grid.merged.append(((rows.start, start), (rows.start + spanned - 1, start)))
        if kind is None and shown is None and cell.get(f"{_TABLE}formula"):
            grid.uncalculated.append((rows.start, start))
        if kind == "float" and shown and re.fullmatch(r"0\d+", shown):
            for row, column in product(rows, range(start, end)):
                grid.pad(row, column, len(shown))


def _count(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
