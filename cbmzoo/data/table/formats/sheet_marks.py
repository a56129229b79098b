"""What a sheet of an .xlsx or .ods file says beside its values, which calamine does not report."""

import re
from dataclasses import dataclass, field
from typing import IO
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

Place = tuple[int, int]
"""A row and a column, counted from 0."""
_OFFICE, _TABLE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{n}:1.0}}" for n in ("office", "table")
)


@dataclass
class Marks:
    hidden_rows: set[int] = field(default_factory=set)
    uncalculated: list[Place] = field(default_factory=list)
    """Formulas that a program wrote, and that no spreadsheet has worked out since."""
    padded: dict[Place, int] = field(default_factory=dict)
    """Numbers that are shown with leading zeros, and their digits."""
    merged: list[tuple[Place, Place]] = field(default_factory=list)


def read_marks(file: IO[bytes], title: str, height: int) -> Marks:
    """Reads the marks of the first `height` rows. A million empty formatted ones may follow."""
    with ZipFile(file) as archive:
        if "xl/workbook.xml" in archive.namelist():
            return _of_xlsx(archive, title, height)
        return _of_ods(archive, title, height) if "content.xml" in archive.namelist() else Marks()


def _of_xlsx(archive: ZipFile, title: str, height: int) -> Marks:
    book = fromstring(archive.read("xl/workbook.xml"))
    # Some writers store 0 for every formula, and ask for the calculation when the file is opened.
    postponed = any(e.get("fullCalcOnLoad") in ("1", "true") for e in book.iterfind("{*}calcPr"))
    marks, digits, row = Marks(), _padded_styles(archive), -1
    space = book.tag.removesuffix("workbook")
    for _, line in iterparse(archive.open(_sheet_file(archive, book, title))):
        if line.tag != f"{space}row":
            continue
        row, column, before = int(line.get("r", row + 2)) - 1, -1, len(marks.uncalculated)
        if line.get("hidden") in ("1", "true"):
            marks.hidden_rows.add(row)
        for cell in line if digits or line.find(f"*/{space}f") is not None else ():
            column = _column(cell.attrib["r"]) if "r" in cell.attrib else column + 1
            if cell.get("s") in digits and cell.get("t", "n") == "n":
                marks.padded[row, column] = digits[cell.attrib["s"]]
            if cell.find(f"{space}f") is not None:
                value = cell.findtext(f"{space}v")
                if (not value and cell.get("t") != "str") or (postponed and value == "0"):
                    marks.uncalculated.append((row, column))
        line.clear()
        if row >= height and len(marks.uncalculated) == before:
            break
    return marks


def _sheet_file(archive: ZipFile, book: Element, title: str) -> str:
    sheet = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == title)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _padded_styles(archive: ZipFile) -> dict[str, int]:
    """The styles with a number format such as 000, and its digits."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    formats = {
        one.get("numFmtId"): len(one.attrib["formatCode"])
        for one in styles.iterfind("{*}numFmts/*")
        if re.fullmatch("00+", one.get("formatCode", ""))
    }
    used = (style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/*"))
    return {str(number): formats[key] for number, key in enumerate(used) if key in formats}


def _column(reference: str) -> int:
    """0 for A7, and 26 for AA7."""
    letters = reversed(reference.rstrip("0123456789").upper())
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(letters)) - 1


def _of_ods(archive: ZipFile, title: str, height: int) -> Marks:
    marks, row, inside = Marks(), 0, False
    for event, line in iterparse(archive.open("content.xml"), ["start", "end"]):
        if line.tag == f"{_TABLE}table":
            inside = event == "start" and line.get(f"{_TABLE}name") == title
        if event == "start" or line.tag != f"{_TABLE}table-row":
            continue
        if inside:
            rows = range(row, min(height, row + _count(line, "rows-repeated")))
            _mark_ods_rows(marks, line, rows)
            row = rows.stop
            if row >= height:
                break
        line.clear()
    return marks


def _mark_ods_rows(marks: Marks, line: Element, rows: range) -> None:
    if line.get(f"{_TABLE}visibility", "visible") != "visible":
        marks.hidden_rows.update(rows)
    end = 0
    for cell in line:
        start, end = end, end + _count(cell, "columns-repeated")
        kind, shown = cell.get(f"{_OFFICE}value-type"), cell.findtext("{*}p")
        if (spanned := _count(cell, "rows-spanned")) > 1:
            marks.merged.append(((rows.start, start), (rows.start + spanned - 1, start)))
        if kind is None and shown is None and cell.get(f"{_TABLE}formula"):
            marks.uncalculated.append((rows.start, start))
        if kind == "float" and shown and re.fullmatch(r"0\d+", shown):
            marks.padded |= {(r, c): len(shown) for r in rows for c in range(start, end)}


def _count(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
