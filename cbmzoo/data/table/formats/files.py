"""Reads a table as people really save it. Every cell stays text: `007` is not 7, `NA` is a word."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import charset_normalizer

from cbmzoo._helpers.text import plain_cell
from cbmzoo.data.table.columns import Column, Table, header_key
from cbmzoo.data.table.formats import workbooks
from cbmzoo.data.table.formats.workbooks import Grid, Workbook, cell_text, fractions_in
from cbmzoo.errors import CbmzooError, find_name, quoted

SUFFIXES = {".csv", ".tsv", ".txt", ".tab", ".numbers", *workbooks.SUFFIXES}
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a\x00"))
# What a failed formula shows, in any language: #DIV/0!, #WERT!, #N/D, #NV, Err:502.
_FAILED = re.compile(
    r"#[¡¿]?[^\W\d_][\w/. ]*[!?]|#[^\W\d]/[^\W\d]|#(NV|YOK|HIÁNYZIK|GETTING_DATA|##+)|Err:\d{3}"
)


def read_table(path: Path, columns: Iterable[str], sheet: str | None = None) -> Table:
    """Reads a table, with the header row, separator and sheet that show most of `columns`."""
    if not path.is_file():
        raise CbmzooError(f"There is no table at {path}. Check its name and folder.")
    if path.suffix.lower() == ".numbers":
        raise CbmzooError(f"{path} is in a format that cbmzoo does not read. Save it as .xlsx.")
    wanted = {header_key(name) for name in columns}
    is_workbook = path.suffix.lower() in workbooks.SUFFIXES
    grid = _read_workbook(path, wanted, sheet) if is_workbook else _read_text(path, wanted)
    if not any(map(any, grid.rows)):
        raise CbmzooError(f"{path} is empty. It needs a header row and one row for each case.")
    return _table(str(path), grid, wanted)


def table_from_frame(frame: Any, name: str = "the DataFrame") -> Table:
    """A DataFrame as the text that a file of it would hold. Its rows are counted from 0."""
    named_index = any(frame.index.names) and not set(frame.index.names) & set(frame.columns)
    frame = frame.reset_index() if named_index or frame.index.dtype.kind not in "iu" else frame
    if frame.empty:
        raise CbmzooError(f"There are no rows in {name}.")
    origins, columns = [(name, row) for row in range(len(frame))], []
    for title, values in frame.items():
        pairs = zip(values.tolist(), values.isna().tolist(), strict=True)
        cells = ["" if blank else _cell(_tidy(cell_text(value))) for value, blank in pairs]
        fractions = fractions_in(values.tolist())
        columns.append(Column(str(title).strip(), cells, origins, fractions=fractions))
    return Table(name, columns)


def _table(file: str, grid: Grid, wanted: set[str]) -> Table:
    header, span = _header(grid.rows, wanted)
    rows, origins, repeated = [], [], grid.rows[span]
    for number, row in enumerate(grid.rows[span.stop :], span.stop + 1):
        if not any(row) or row in repeated:
            continue
        if any(row[len(header) :]):
            raise CbmzooError(
                f"{file}, row {number} has {len(row)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        rows.append(row + [""] * (len(header) - len(row)))
        origins.append((file, number))
    if not rows:
        raise CbmzooError(f"{file} has a header but no rows below it.")
    formulas = {c: (file, r + 1) for r, c in reversed(grid.uncalculated) if r >= span.stop}
    columns = []
    for n, (name, *cells) in enumerate(zip(header, *rows, strict=False)):
        if name or any(cells):
            title, formula = name or f"column {n + 1}", formulas.get(n)
            columns.append(Column(title, cells, origins, grid.decimal, formula, grid.fractions))
    return Table(file, columns, frozenset((file, row + 1) for row in grid.hidden_rows))


def _header(rows: list[list[str]], wanted: set[str]) -> tuple[list[str], slice]:
    """The columns' names, and the rows that hold them: one, or two where headings have parts."""
    top = rows[:HEADER_SEARCH_ROWS]
    best = max(range(len(top)), key=lambda row: _fit([top[row]], wanted))
    if best + 1 < len(rows) and _continues(rows[best], rows[best + 1], wanted):
        best += 1
    elif not best or sum(map(bool, rows[best - 1])) < 2:
        return rows[best], slice(best, best + 1)
    return _combined(rows[best - 1], rows[best], wanted), slice(best - 1, best + 1)


def _combined(upper: Sequence[str], lower: Sequence[str], wanted: set[str]) -> list[str]:
    """Joins a two-row header. A name that recurs gets its heading in front: "Left shape"."""
    names, heading = [], ""
    for above, below in zip_longest(upper, lower, fillvalue=""):
        heading = above or heading
        both = f"{heading} {below}".strip()
        in_full = below and (lower.count(below) > 1 or header_key(both) in wanted)
        names.append(both if in_full else below or above)
    return names


def _continues(upper: Sequence[str], lower: Sequence[str], wanted: set[str]) -> bool:
    """Whether `lower` is the rest of the header. A case would have a value under each name."""
    pairs = zip_longest(upper, lower, fillvalue="")
    if any(below not in ("", above) for above, below in pairs if header_key(above) in wanted):
        return False
    return _fit([_combined(upper, lower, wanted), lower], wanted)[0] > _fit([upper], wanted)[0]


def _fit(rows: Iterable[Sequence[str]], wanted: set[str]) -> tuple[int, int]:
    """Scores the best header among the first rows: by `wanted` names, then by filled cells."""
    # The first cell always counts, because pandas and R leave it blank above the rows' names.
    scores = (
        (len(wanted & set(map(header_key, row))), any(row) + sum(map(bool, row[1:])))
        for row in islice(rows, HEADER_SEARCH_ROWS)
    )
    return max(scores, default=(0, 0))


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE)


def _read_text(path: Path, wanted: set[str]) -> Grid:
    def decoded(*encodings: str) -> charset_normalizer.CharsetMatch | None:
        return charset_normalizer.from_path(path, cp_isolation=[*encodings], threshold=1.0).best()

    if (best := decoded("utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252")) is None:
        raise CbmzooError(f"{path} is not text in a known encoding. Save it as CSV UTF-8.")
    # Valid UTF-8 with a few symbols can look more like Windows-1252 than like itself.
    if best.encoding == "cp1252":
        best = decoded("utf_8") or best
    text = _tidy(str(best))

    def rows(separator: str, *, strict: bool = False) -> Iterator[list[str]]:
        lines = StringIO(text, newline="")
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def score(separator: str) -> tuple[int, int]:
        try:
            return _fit(rows(separator), wanted)
        except csv.Error:
            return 0, 0

    separator = max(SEPARATORS, key=score)
    # Spreadsheets write semicolons where a comma is the decimal mark, and 1.234 a thousand.
    grid = Grid([], decimal=None if separator == ";" else ".")
    try:
        # Read leniently, a quotation mark that is never closed would swallow the rows below it.
        strict = any("\n" in cell or "\r" in cell for row in rows(separator) for cell in row)
        for row in rows(separator, strict=strict):
            grid.rows.append([_cell(cell) for cell in row])
    except csv.Error as error:
        raise CbmzooError(
            f"{path}, row {len(grid.rows) + 1} cannot be read ({error}). Check its quotation marks."
        ) from None
    return grid


def _cell(text: str) -> str:
    """A cell's tidy text. A formula that failed, such as #DIV/0!, becomes blank."""
    text = text.strip()
    failed = text.startswith(("#", "Err:")) and _FAILED.fullmatch(text)
    return "" if failed else plain_cell(text)


def _read_workbook(path: Path, wanted: set[str], sheet: str | None) -> Grid:
    book = Workbook(path)
    grid = book.grid(_choose_sheet(book, wanted, sheet))
    tidied = {text: _cell(_tidy(text)) for text in {text for row in grid.rows for text in row}}
    grid.rows = [[tidied[text] for text in row] for row in grid.rows]
    return grid


def _choose_sheet(book: Workbook, wanted: set[str], sheet: str | None) -> str:
    if sheet is not None:
        return book.titles[find_name("sheet", sheet, book.titles, f"in {book.path}")]
    titles = book.visible or book.titles
    if not titles:
        raise CbmzooError(f"{book.path} has no sheet of cells. Give the workbook with the cases.")
    if len(titles) == 1:
        return titles[0]
    scores = {title: _fit(book.top(title, HEADER_SEARCH_ROWS), wanted) for title in titles}
    best = max(scores, key=scores.__getitem__)
    rivals = [title for title in scores if scores[title][0] == scores[best][0] > 0]
    if len(rivals) > 1:
        raise CbmzooError(
            f"{book.path} has the columns on several sheets: {quoted(rivals)}. "
            "Choose one with --sheet."
        )
    return best
