"""Files as people save them give the same cases as a clean one, or an error that says why."""

import csv
import io
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbmzoo import CbmzooError
from cbmzoo._helpers.text import write_csv
from cbmzoo.data.table.cells.numbers import read_numbers
from cbmzoo.data.table.columns import Column
from cbmzoo.data.table.formats.files import read_table
from clinic import content, make_clinic, named, picture, read
from conftest import write_rows


@pytest.fixture
def rows():
    return make_clinic()


def text_of(rows, delimiter=",", header=None, **dialect):
    out = io.StringIO()
    grid = [header or list(rows[0]), *(row.values() for row in rows)]
    csv.writer(out, delimiter=delimiter, **dialect).writerows(grid)
    return out.getvalue()


def changed(rows, column, change):
    return [row | {column: change(row[column])} for row in rows]


def test_a_clean_file(rows):
    cases = read()
    assert list(cases.ids) == [f"img{n:03}.png" for n in range(40)]
    assert named(cases, "shape")[:5] == ["round", "None", None, None, "œil, étoilé"]
    assert named(cases, "grade")[:3] == ["007", "7", "07"]
    assert cases.numbers["size"].values.tolist() == [float(row["size"]) for row in rows]


SAVED = {
    "semicolons": lambda r: text_of(changed(r, "size", lambda c: c.replace(".", ",")), ";"),
    "quoted decimal commas": lambda r: text_of(changed(r, "size", lambda c: c.replace(".", ","))),
    "tabs": lambda r: text_of(r, "\t"),
    "all quoted": lambda r: text_of(r, quoting=csv.QUOTE_ALL),
    "old Mac lines": lambda r: text_of(r, lineterminator="\r"),
    "byte-order mark": lambda r: text_of(r).encode("utf-8-sig"),
    "Windows": lambda r: text_of(r, ";").encode("cp1252"),
    "UTF-16": lambda r: text_of(r, "\t").encode("utf-16"),
    "UTF-16 without a mark": lambda r: text_of(r).encode("utf-16-le"),
    "empty rows": lambda r: "\r\n" + text_of(r).replace("\r\n", "\r\n,,,,,\r\n\r\n"),
    "title": lambda r: (
        'Cases, by diagnosis\r\n"Exported 1 May\nby the clinic"\r\n\r\n' + text_of(r)
    ),
    "separator hint": lambda r: "sep=;\r\n" + text_of(r, ";"),
    "trailing commas": lambda r: text_of(r).replace("\r\n", ",,\r\n").replace("study,,", "study"),
    "headers": lambda r: text_of(
        r, header=[" FILE", "Diagnosis ", "Shape", "GRADE", "Si ze", "STUDY"]
    ),
    "repeated header": lambda r: text_of(r[:20]) + text_of(r[20:]),
    "reversed": lambda r: text_of([dict(reversed(row.items())) for row in reversed(r)]),
    "spaces": lambda r: text_of(changed(r, "shape", lambda c: f" {c}\xa0")),
    "backslashes": lambda r: text_of(changed(r, "file", lambda c: c.replace("/", "\\"))),
    "upper-case paths": lambda r: text_of(changed(r, "file", str.upper)),
    "bare names": lambda r: text_of(changed(r, "file", lambda c: Path(c).stem)),
    "another machine": lambda r: text_of(changed(r, "file", lambda c: f"D:\\study\\{c}")),
    "notes over several lines": lambda r: text_of(
        [row | {"x": "a,\nb, c, d, e, f, g, h"} for row in r]
    ),
    "space after a quote": lambda r: text_of(r).replace('",', '" ,'),
    "failed formulas": lambda r: text_of(changed(r, "shape", lambda c: c or "#DIV/0!")),
    "padding": lambda r: text_of(changed(r, "shape", lambda c: f"{c}\0")),
    "full width": lambda r: text_of(changed(r, "size", lambda c: c.replace("5", "\uff15"))),
    "two decimals": lambda r: text_of(changed(r, "size", lambda c: f"{float(c):.2f}")),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_is_saved(rows, way):
    saved = SAVED[way](rows)
    Path("other.csv").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    assert content(read("other.csv")) == content(read())


def workbook(rows, *titles):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    for title in titles:
        sheet = book.create_sheet(title)
        for row in [["A title"], [], [None, *rows[0]]]:
            sheet.append(row)
        for row in rows:
            sheet.append([None, *(row | {"size": float(row["size"])}).values()])
            grade = sheet.cell(sheet.max_row, 5, 7)
            grade.number_format = "0" * len(row["grade"])
        sheet.merge_cells("G4:G5")
    book.save("cases.xlsx")


def test_a_workbook_with_notes_number_formats_and_merged_cells(rows):
    workbook(rows, "Cases")
    assert content(read("cases.xlsx", group="study")) == content(read(group="study"))


def test_two_fitting_sheets_need_a_choice(rows):
    workbook(rows, "2023", "2024")
    with pytest.raises(CbmzooError, match=r"several sheets: '2023', '2024'.*--sheet"):
        read("cases.xlsx")
    assert len(read("cases.xlsx", sheet="2024")) == 40


def test_spellings_of_one_state_are_one(rows):
    spellings = ["Yes", "yes ", "YES", "Yes", "maybe", "1", "1.0", "1,0"] * 5
    write_rows("cases.csv", [r | {"shape": s} for r, s in zip(rows, spellings, strict=True)])
    assert named(read(), "shape")[:8] == ["Yes"] * 4 + ["maybe"] + ["1"] * 3


def test_a_few_words_leave_a_column_numeric(rows):
    rows[0]["size"], rows[1]["size"] = "n/a", "not measured"
    write_rows("cases.csv", rows)
    cases = read()
    assert named(cases, "size")[:2] == [None, None]
    assert len(cases.schema.concepts[2].edges) == 3
    assert "'n/a', 'not measured'" in cases.remarks.notes[-1]


def numbers(*cells, decimal="."):
    return list(read_numbers(Column("n", cells, [("t", 2)] * len(cells), decimal)).values())


def test_other_cells_settle_what_a_mark_means():
    assert numbers("1,234", "2,5") == [1.234, 2.5]
    assert numbers("1,234", "2.5") == [1234, 2.5]
    assert numbers("1.234", "1.234,5", "1 000", "\N{MINUS SIGN}3") == [1234, 1234.5, 1000, -3]
    assert numbers("1.234", "7") == [1.234, 7]
    for cells, decimal in [
        (["1,234", "7"], "."),
        (["1.234"], None),
        (["1,234", "1,5", "2.5"], "."),
    ]:
        with pytest.raises(CbmzooError, match=r"could mean 1\.234 or 1234"):
            numbers(*cells, decimal=decimal)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.replace("round,007,1.5,", "round,007,>90,"), "row 2, column 'size': '>90'"),
        (lambda t: t.replace("round,007,1.5,", "round,007,1,5,"), "row 2 has 7 cells"),
        (lambda t: t.replace(",None,7,", ',"None,7,', 1), "row 3 .*quotation marks"),
        (lambda t: t.replace(",NA,007,", ',"NA,007,').replace('"œil, étoilé"', "x"), "quotation"),
        (lambda t: t.replace("shape", "shap"), "Unknown column 'shape'.*Did you mean 'shap'"),
        (lambda t: t.replace("study", "Shape ").replace("shape", "SHAPE"), "more than once"),
        (lambda t: t.splitlines()[0], "no rows"),
        (lambda t: "\n\n", "is empty"),
        (lambda t: t.replace("photos/", "scans/"), "None of the images.*--data-dir"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_names_its_cause(rows, edit, message):
    Path("cases.csv").write_bytes(edit(text_of(rows)).encode())
    with pytest.raises(CbmzooError, match=message):
        read()


def test_other_files_are_refused_by_name(rows):
    for name, message in [("a.numbers", "Save it as .xlsx"), ("a.xlsx", "as a workbook")]:
        Path(name).write_text("not a workbook")
        with pytest.raises(CbmzooError, match=f"{name}.*{message}"):
            read(name)
    with pytest.raises(CbmzooError, match=r"no table at .*gone.csv"):
        read("gone.csv")


def test_a_path_is_never_guessed(rows):
    picture("old/img000.png", 99)
    write_rows("cases.csv", changed(rows, "file", lambda cell: Path(cell).name))
    with pytest.raises(CbmzooError, match=r"row 2.*could be 'old/img000.png', 'photos/img000.png'"):
        read()
    write_rows("cases.csv", [rows[0] | {"file": "D:\\new\\img001.png"}, *rows[1:]])
    with pytest.raises(CbmzooError, match=r"row 2.*there is no image"):
        read()


def test_a_table_may_lie_in_a_folder_beside_its_images(rows):
    write_rows("tables/cases.csv", rows)
    assert content(read("tables/cases.csv")) == content(read())


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('ab=+-@;," 1é', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_what_cbmzoo_writes_reads_back(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_csv(path, ["name", "other"], [[cell, "x"] for cell in cells])
    assert read_table(path, ["name", "other"]).column("name").cells == cells
