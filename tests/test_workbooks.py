"""Workbooks of every kind. Those in `workbooks/` are `clinic_book()` as LibreOffice saves it."""

import shutil
import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from cbmzoo import CbmzooError, Data
from cbmzoo.data.sources.source import locate
from cbmzoo.data.table.formats.files import read_table
from cohort import FLAGS, cases_of, make_cohort

SAVED = Path(__file__).parent / "workbooks"
WANTED = ["file", "dx", "size"]


def clinic_book():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("Cases")
    for row in [
        [],
        [None, "file", "dx", "size", "patient", "seen", "ok", "number"],
        [None, "a.png", "bénin", "=3/2", "P1", datetime(2020, 1, 2), True, 7],
        [None, "b.png", "malin", 2, None, None, False, 12],
        [None, "c.png", "NA", "=1/0", "P2"],
    ]:
        sheet.append(row)
    sheet.merge_cells("E3:E4")
    sheet["H3"].number_format = "000"
    sheet.row_dimensions[4].hidden = True
    return book


def cells(path, wanted=WANTED):
    return {column.name: column.cells for column in read_table(Path(path), wanted).columns}


def rewritten(path, change):
    with zipfile.ZipFile(path) as old:
        parts = {name: change(old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name, content in parts.items():
            new.writestr(name, content)
    return path


def saved(*rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize("suffix", [".xlsx", ".ods", ".xls"])
def test_each_format_gives_the_same_cells(suffix):
    path = SAVED / f"clinic{suffix}"
    assert cells(path) == {
        "file": ["a.png", "b.png", "c.png"],
        "dx": ["bénin", "malin", "NA"],
        "size": ["1.5", "2", ""],
        "patient": ["P1", "P1", "P2"],
        "seen": ["2020-01-02", "", ""],
        # LibreOffice stores the truth values of this .ods as numbers.
        "ok": ["1", "0", ""] if suffix == ".ods" else ["TRUE", "FALSE", ""],
        "number": ["7" if suffix == ".xls" else "007", "12", ""],
    }
    read = read_table(path, WANTED)
    read.require_calculated(WANTED)
    assert read.hidden == (set() if suffix == ".xls" else {(str(path), 4)})
    assert read.column("dx").at(1).endswith("row 4, column 'dx'")
    assert cells(shutil.copy(path, "misnamed.xls")) == cells(path)


@pytest.mark.parametrize("stored", [b"<v />", b"<v>0</v>"])
def test_a_formula_that_was_never_calculated_is_refused_where_it_is_used(stored):
    clinic_book().save("t.xlsx")
    rewritten("t.xlsx", lambda xml: xml.replace(b"<v></v>", b"<v />").replace(b"<v />", stored))
    read = read_table(Path("t.xlsx"), WANTED)
    read.require_calculated(["file", "dx"])
    with pytest.raises(CbmzooError, match=r"row 3, column 'size'.*never calculated.*save it"):
        read.require_calculated(WANTED)


def test_hidden_rows_are_said_and_uncalculated_patients_are_refused():
    rows = make_cohort(10, 2, patient=lambda p: f"P{p}")
    book = openpyxl.load_workbook(saved(list(rows[0]), *(list(row.values()) for row in rows)))
    book.active.row_dimensions.group(2, 6, hidden=True)
    book.save("t.xlsx")
    data = Data("t.xlsx", **FLAGS)
    cases = locate(data).cases()
    assert cases.fingerprint == cases_of(rows).fingerprint
    assert list(cases.remarks.handling) == [
        "Hidden in the workbook, and used like the others: 5 rows."
    ]
    for row in range(2, 22):
        book.active.cell(row, 4, f"=LEFT(A{row}, 3)")
    book.save("t.xlsx")
    with pytest.raises(CbmzooError, match="row 2, column 'patient' holds a formula"):
        locate(data).cases()


def test_escapes_errors_and_the_strict_format():
    path = saved(WANTED, ["a.png", "benign_x000D_\n", "#SPILL!"], ["b.png", "#1", "#WERT!"])
    expected = {"file": ["a.png", "b.png"], "dx": ["benign", "#1"], "size": ["", ""]}
    assert cells(path) == expected
    usual = b"http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    strict = b"http://purl.oclc.org/ooxml/spreadsheetml/main"
    assert cells(rewritten(path, lambda xml: xml.replace(usual, strict))) == expected


@pytest.mark.parametrize("merged", [(), ("A1:A2", "B1:C1", "D1:D2")])
@pytest.mark.parametrize("wanted", [["file", "shape", "size"], ["file", "patient", "size"]])
def test_a_header_of_two_rows(merged, wanted):
    rows = ["file", "Findings", None, "patient"], [None, "shape", "size"], ["a.png", "oval", 3, "P"]
    assert cells(saved(*rows, merged=merged), wanted) == {
        "file": ["a.png"],
        "shape": ["oval"],
        "size": ["3"],
        "patient": ["P"],
    }


def test_names_that_recur_under_two_headings():
    rows = ["file", "Left", None, "Right"], [None, "shape", "size", "shape"], ["a.png", "x", 1, "y"]
    assert cells(saved(*rows), ["file", "left shape"]) == {
        "file": ["a.png"],
        "Left shape": ["x"],
        "size": ["1"],
        "Right shape": ["y"],
    }


def test_formatted_empty_rows_add_nothing():
    empty = b"".join(b'<row r="%d"><c r="A%d" s="0"/></row>' % (n, n) for n in range(3, 200_000))
    path = saved(WANTED, ["a.png", "x", 1])
    rewritten(path, lambda xml: xml.replace(b"</sheetData>", empty + b"</sheetData>"))
    assert cells(path) == {"file": ["a.png"], "dx": ["x"], "size": ["1"]}


def test_a_stray_cell_in_the_far_corner_is_refused_at_once():
    book = clinic_book()
    book["Cases"]["XFD1048576"] = "x"
    book.save("t.xlsx")
    with pytest.raises(CbmzooError, match="Delete the stray cell"):
        cells("t.xlsx")
