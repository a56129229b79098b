"""Writes a table as .csv or .xlsx, a row at a time, with users' text kept as text."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

from cbmzoo._helpers.folders import check_output, replacing
from cbmzoo._helpers.text import write_csv
from cbmzoo.errors import CbmzooError

TABLE_SUFFIXES = (".csv", ".xlsx")
_OUT_OF_BOUNDS, _TEXT_TOO_LONG = -1, -2
"""What XlsxWriter returns when it cannot write a cell."""


def write_table(
    path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, overwrite: bool
) -> Path:
    path = check_output(path, TABLE_SUFFIXES, overwrite=overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if path.suffix.lower() == ".csv":
            write_csv(partial, header, rows)
        else:
            _write_workbook(partial, header, rows)
    return path


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a workbook. XlsxWriter's temporary files, which hold the rows, go beside `path`."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    options = {"constant_memory": True, "tmpdir": path.parent}
    try:
        with Workbook(content := _Archive(), options) as book:
            sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
            sheet.freeze_panes(1, 1)
            sheet.set_column(0, len(header) - 1, 16)
            for number, row in enumerate(chain([header], rows)):
                for column, cell in enumerate(row):
                    status = _write_cell(sheet, number, column, cell, None if number else bold)
                    if status == _OUT_OF_BOUNDS:
                        raise CbmzooError("The table is too large for a workbook. Use .csv.")
                    if status == _TEXT_TOO_LONG:
                        raise CbmzooError(
                            f"Row {number + 1}, column '{header[column][:80]}', has more than the "
                            "32,767 characters that fit a workbook's cell. Write the table as .csv."
                        )
    except FileCreateError as error:
        raise error.args[0] from None
    path.write_bytes(content.getbuffer())


class _Archive(BytesIO):
    """Never closes. After a failure XlsxWriter leaves its zip open, which later writes to this."""

    def close(self) -> None:
        pass


def _write_cell(sheet: Any, row: int, column: int, cell: object, style: Any) -> Any:
    """Writes text with `write_string`, because `write` would take some for a formula or a link."""
    if not (isinstance(cell, str) and cell):
        return sheet.write(row, column, cell, style)
    # A file name's bytes that are not UTF-8 are escaped, as the CSV writer does.
    return sheet.write_string(row, column, cell.encode(errors="backslashreplace").decode(), style)


def check_table_output(path: str | Path, sources: Iterable[object], *, overwrite: bool) -> None:
    """Refuses, before any work, a file that cannot be written or is one of the `sources`."""
    target = Path(path).expanduser().resolve()
    files = (Path(source).expanduser() for source in sources if isinstance(source, str | Path))
    if any(file.suffix.lower() in TABLE_SUFFIXES and file.resolve() == target for file in files):
        raise CbmzooError(f"{path} is the table that is being read. Choose another --out.")
    check_output(path, TABLE_SUFFIXES, overwrite=overwrite)
