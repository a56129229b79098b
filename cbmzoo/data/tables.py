"""Reads a table as people really save it. Every cell stays text: `007` is not 7, `NA` is a word."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from pathlib import Path

import charset_normalizer

from cbmzoo.errors import CbmzooError, unknown_name

SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def header_key(name: str) -> str:
    """`Tumor Stage`, `tumor_stage` and `TUMOR-STAGE` are one column name."""
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[list[str]]
    numbers: list[int]
    """Each row's number as a spreadsheet shows it."""

    def column(self, name: str) -> list[str]:
        found = [i for i, title in enumerate(self.header) if title == name]
        keys = [header_key(title) for title in self.header]
        found = found or [i for i, key in enumerate(keys) if key == header_key(name)]
        if not found:
            raise unknown_name("column", name, filter(None, self.header), f"in {self.path}")
        if len(found) > 1:
            raise CbmzooError(
                f"{self.path} has the column '{name}' more than once (columns "
                f"{' and '.join(str(i + 1) for i in found)}). Rename or remove all but one."
            )
        return [row[found[0]] for row in self.rows]

    def at(self, row: int, column: str) -> str:
        """Where a cell is, for the start of a message."""
        return f"{self.path}, row {self.numbers[row]}, column '{column}'"


def read_table(path: Path, columns: Sequence[str]) -> Table:
    """The header is the row, and the separator the one, that shows most of `columns`."""
    text = _read_text(path)
    wanted = {header_key(name) for name in columns}

    def merit(row: list[str]) -> tuple[int, int]:
        return len(wanted & set(map(header_key, row))), sum(map(bool, row))

    def best(separator: str) -> tuple[int, int]:
        rows = islice(_reader(text, separator, strict=False), HEADER_SEARCH_ROWS)
        try:
            return max(map(merit, rows), default=(0, 0))
        except csv.Error:
            return 0, 0

    grid = _parse(path, text, max(SEPARATORS, key=best))
    if not any(map(any, grid)):
        raise CbmzooError(f"{path} is empty. It needs a header row and one row for each case.")
    start = max(range(min(len(grid), HEADER_SEARCH_ROWS)), key=lambda i: merit(grid[i]))
    header = grid[start]
    rows, numbers = [], []
    for number, row in enumerate(grid[start + 1 :], start + 2):
        if not any(row) or row == header:
            continue
        if any(row[len(header) :]):
            raise CbmzooError(
                f"{path}, row {number} has {len(row)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        rows.append(row + [""] * (len(header) - len(row)))
        numbers.append(number)
    if not rows:
        raise CbmzooError(f"{path} has a header but no rows below it.")
    return Table(path, header, rows, numbers)


def _read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CbmzooError(f"Cannot open the table {path}: {error.strerror}.") from None
    text = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if text is None:
        raise CbmzooError(f"{path} is not text in a known encoding. Save it as CSV UTF-8.")
    return unicodedata.normalize("NFC", str(text))


def _reader(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(
        StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )


def _parse(path: Path, text: str, separator: str) -> list[list[str]]:
    grid: list[list[str]] = []
    try:
        for row in _reader(text, separator, strict=True):
            grid.append([cell.strip() for cell in row])
    except csv.Error as error:
        raise CbmzooError(
            f"{path}, row {len(grid) + 1} cannot be read ({error}). Check its quotation marks."
        ) from None
    return grid
