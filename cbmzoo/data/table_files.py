"""Reads a table as people really save it. Every cell stays text: `007` is not 7, `NA` is a word."""

import csv
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import openpyxl
from openpyxl.cell.cell import ERROR_CODES

from cbmzoo.data.tables import Column, Table, header_key
from cbmzoo.errors import CbmzooError, find_name, quoted
from cbmzoo.text import plain_cell

TEXT, WORKBOOKS = {".csv", ".tsv", ".txt", ".tab"}, {".xlsx", ".xlsm"}
OTHER_WORKBOOKS = {".xls", ".xlsb", ".ods", ".numbers"}
SUFFIXES = TEXT | WORKBOOKS | OTHER_WORKBOOKS
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a\x00"))

Grid = list[list[str]]


def read_table(path: Path, columns: Iterable[str], sheet: str | None = None) -> Table:
    """The header row, the separator and the sheet are the ones that show most of `columns`."""
    if not path.is_file():
        raise CbmzooError(f"There is no table at {path}. Check its name and folder.")
    if path.suffix.lower() in OTHER_WORKBOOKS:
        raise CbmzooError(f"{path} is in a format that cbmzoo does not read. Save it as .xlsx.")
    wanted = {header_key(name) for name in columns}
    decimal: str | None = "."
    if path.suffix.lower() in WORKBOOKS:
        grid = _read_workbook(path, wanted, sheet)
    else:
        grid, separator = _read_text(path, wanted)
        # Spreadsheets write semicolons where a comma is the decimal mark, and 1.234 a thousand.
        decimal = None if separator == ";" else "."
    if not any(map(any, grid)):
        raise CbmzooError(f"{path} is empty. It needs a header row and one row for each case.")

    start = max(range(min(len(grid), HEADER_SEARCH_ROWS)), key=lambda i: _merit([grid[i]], wanted))
    header, rows, origins = grid[start], [], []
    for number, row in enumerate(grid[start + 1 :], start + 2):
        if not any(row) or row == header:
            continue
        if any(row[len(header) :]):
            raise CbmzooError(
                f"{path}, row {number} has {len(row)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        rows.append(row + [""] * (len(header) - len(row)))
        origins.append((str(path), number))
    if not rows:
        raise CbmzooError(f"{path} has a header but no rows below it.")
    cells = zip(header, zip(*rows, strict=False), strict=False)
    return Table(str(path), [Column(name, list(own), origins, decimal) for name, own in cells])


def _merit(rows: Iterable[Sequence[str]], wanted: set[str]) -> tuple[int, int]:
    """How well the best of the first rows would serve as the header."""
    merits = (
        (len(wanted & set(map(header_key, row))), sum(map(bool, row)))
        for row in islice(rows, HEADER_SEARCH_ROWS)
    )
    return max(merits, default=(0, 0))


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE)


def _read_text(path: Path, wanted: set[str]) -> tuple[Grid, str]:
    guesses = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0)
    if not guesses:
        raise CbmzooError(f"{path} is not text in a known encoding. Save it as CSV UTF-8.")
    text = _tidy(str(guesses.best()))

    def rows(separator: str, *, strict: bool = False) -> Iterator[list[str]]:
        lines = StringIO(text, newline="")
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def merit(separator: str) -> tuple[int, int]:
        try:
            return _merit(rows(separator), wanted)
        except csv.Error:
            return 0, 0

    separator, grid = max(SEPARATORS, key=merit), Grid()
    try:
        # Read leniently, a quotation mark that is never closed would swallow the rows below it.
        strict = any("\n" in cell or "\r" in cell for row in rows(separator) for cell in row)
        for row in rows(separator, strict=strict):
            grid.append([_cell(cell) for cell in row])
    except csv.Error as error:
        raise CbmzooError(
            f"{path}, row {len(grid) + 1} cannot be read ({error}). Check its quotation marks."
        ) from None
    return grid, separator


def _cell(text: str) -> str:
    """A formula that failed, such as #DIV/0!, holds no value."""
    text = text.strip()
    return "" if text in ERROR_CODES else plain_cell(text)


def _read_workbook(path: Path, wanted: set[str], sheet: str | None) -> Grid:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise CbmzooError(
            f"{path} cannot be read as an Excel workbook ({error}). "
            "Save it again as .xlsx, without a password."
        ) from None
    if sheet is not None:
        return _grid(
            book[book.sheetnames[find_name("sheet", sheet, book.sheetnames, f"in {path}")]]
        )
    grids = {page.title: _grid(page) for page in book.worksheets if page.sheet_state == "visible"}
    merits = {title: _merit(grid, wanted) for title, grid in grids.items()}
    best = max(merits, key=merits.__getitem__)
    rivals = [title for title in merits if merits[title][0] == merits[best][0] > 0]
    if len(rivals) > 1:
        raise CbmzooError(
            f"{path} has the columns on several sheets: {quoted(rivals)}. Choose one with --sheet."
        )
    return grids[best]


def _grid(page: Any) -> Grid:
    # Only the stored cells: `iter_rows` would make millions for one stray cell in a far corner.
    filled = {at: _shown(cell) for at, cell in page._cells.items() if cell.value is not None}
    height = max((row for row, _ in filled), default=0)
    width = max((column for _, column in filled), default=0)
    # Cells merged down a column, such as a patient's id beside their images, hold for each row.
    for merged in page.merged_cells.ranges:
        for row in range(merged.min_row + 1, min(merged.max_row, height) + 1):
            filled[row, merged.min_col] = filled.get((merged.min_row, merged.min_col), "")
    grid: Grid = [[] for _ in range(height)]
    for (row, column), text in filled.items():
        if text:
            grid[row - 1] = grid[row - 1] or [""] * width
            grid[row - 1][column - 1] = text
    return grid


def _shown(cell: Any) -> str:
    """A cell as the text that a CSV export would hold."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format)
        return str(int(value)).zfill(len(cell.number_format) if padded else 0)
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return _cell(_tidy(str(value)))
