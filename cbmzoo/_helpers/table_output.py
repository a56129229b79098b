"""Writes a table as .csv or .xlsx, a row at a time, with users' text kept as text."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cbmzoo._helpers.folders import check_output, replacing
from cbmzoo._helpers.text import write_csv
from cbmzoo.errors import CbmzooError

TABLE_SUFFIXES = (".csv", ".xlsx")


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
    import xlsxwriter

    plain = {"strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(path, {"constant_memory": True, **plain}) as book:
        sheet = book.add_worksheet()
        # Even with those options, `write` would take "{=A1}" for a formula.
        sheet.add_write_handler(
            str, lambda own, *cell: own.write_string(*cell) if cell[2] else own.write_blank(*cell)
        )
        sheet.freeze_panes(1, 1)
        sheet.set_column(0, len(header) - 1, 16)
        sheet.write_row(0, 0, header, book.add_format({"bold": True}))
        for number, row in enumerate(rows, 1):
            if sheet.write_row(number, 0, [*map(_encodable, row)]) == -1:
                raise CbmzooError("The table is too large for a workbook. Write it as .csv.")


def _encodable(cell: object) -> object:
    """Escapes the bytes of a file name that are not UTF-8, as the CSV writer does."""
    return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) else cell


def check_table_output(path: str | Path, sources: Iterable[object], *, overwrite: bool) -> None:
    """Refuses, before any work, a file that cannot be written or is one of the `sources`."""
    target = Path(path).expanduser().resolve()
    files = (Path(one).expanduser() for one in sources if isinstance(one, str | Path))
    if any(file.suffix.lower() in TABLE_SUFFIXES and file.resolve() == target for file in files):
        raise CbmzooError(f"{path} is the table that is being read. Choose another --out.")
    check_output(path, TABLE_SUFFIXES, overwrite=overwrite)
