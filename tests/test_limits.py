"""Lists in cells, and what is not supported: each is read rightly, or refused by its name."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.evaluating.scored_cases import source_of
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.data.table import reader
from clinic import named
from cohort import COMMAND_FLAGS, FLAGS, cases_of, make_cohort, table, train, with_cells
from conftest import write_rows

LISTS = [["lump"], ["specks", "lump"], [], ["specks"]]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    return make_cohort(60, 1, name=lambda p, n: folder / f"{n:02}.png")


def described(rows, rules):
    write_rows("t.csv", rows)
    Path("t.toml").write_text(f'table = "t.csv"\nimage = "file"\n{rules}')
    return "t.toml"


def assert_two_findings(cases):
    assert cases.schema.names == ["shape: lump", "shape: specks"]
    assert cases.concepts[:4].tolist() == [[1, 0], [1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    "cells",
    [
        *([str(kind(items)) for items in LISTS] for kind in (list, tuple, set, np.array)),
        [json.dumps(items) for items in LISTS],
        [repr(np.array(items, dtype=object)) for items in LISTS],
        [str(list(np.array(items))) for items in LISTS],
        ["lump", 'c("specks", "lump")', "character(0)", "specks"],
        ["[lump]", "[specks, lump]", "[]", "[specks]"],
        ["{lump}", "{specks,lump}", "{}", "{specks}"],
    ],
)
@pytest.mark.parametrize("rule", ["", 'separator = ","', 'separator = ";"'])
def test_a_list_in_brackets_gives_a_concept_for_each_item(rows, cells, rule):
    rules = f'label = "dx"\n[concepts.shape]\n{rule}'
    assert_two_findings(locate(described(with_cells(rows, shape=cells), rules)).cases())


@pytest.mark.parametrize("kind", [list, set, np.array])
def test_so_does_a_real_list_in_a_dataframe(rows, kind):
    frame = pd.DataFrame(with_cells(rows, shape=list(map(kind, LISTS))))
    assert_two_findings(locate(cbmzoo.Data(frame, **FLAGS)).cases())


def test_items_keep_their_commas_and_quotes_and_an_unknown_list_is_unknown(rows):
    items = ["Paget's", "carcinoma, NOS", "œdème"]
    cells = [str(items), json.dumps(items), "[nan]", "", "[Not Available]", "[]"]
    cases = cases_of(with_cells(rows, shape=cells))
    assert sorted(cases.schema.names) == [f"shape: {item}" for item in items]
    assert cases.concepts[:6].T.tolist() == [[1, 1, -1, -1, -1, 0]] * 3


@pytest.mark.parametrize(
    "cells", [["[0,10]", "(10,20]"], ["(0, 5)", "(5, 9)"], ["(+)", "(focal)"], ["[a]", "b (c, d)"]]
)
def test_ranges_and_remarks_are_no_lists(rows, cells):
    assert named(cases_of(with_cells(rows, shape=cells)), "shape")[:2] == cells


def test_combined_states_are_noted_and_a_given_list_is_refused(rows):
    notes = cases_of(with_cells(rows, shape=["a", "b", "a;b"])).remarks.notes
    assert any("'a;b' is one state" in note and 'separator = ";"' in note for note in notes)
    with pytest.raises(CbmzooError, match="'signs' holds lists, but a given input"):
        cases_of(with_cells(rows, signs=LISTS), given="signs")


def test_a_model_remembers_its_lists_items(rows):
    run = train(table(with_cells(rows, shape=LISTS)))
    write_rows("new.csv", with_cells(make_cohort(8, 1, seed=1), shape=["['lump']", "[]"]))
    cases = source_of(run.model, "new.csv").cases()
    assert cases.concepts[:2].tolist() == [[1, 0], [0, 0]]


def test_a_model_that_took_lists_for_states_and_classes_still_does(rows, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(reader, "_with_lists", lambda description, _: description)
        patch.setattr(reader, "check_label", lambda *_: None)
        run = train(table(with_cells(rows, shape=LISTS, dx=["a", "b", "a|b"])))
    assert cbmzoo.evaluate(run.folder)["test"] == run.metrics["test"]
    pieces = "label = 'dx'\nconcepts.shape = { separator = ',', values = [\"['specks'\"] }"
    cases = locate(described(with_cells(rows, shape=LISTS), pieces)).cases()
    assert cases.concepts[:4, 0].tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("stray", ["Benign.", "benign ;"])
def test_a_class_with_stray_punctuation_is_refused_unless_kept(rows, stray):
    rows = with_cells(rows, dx=["benign", "cancer, n.o.s.", stray])
    with pytest.raises(CbmzooError, match=r"row 4, column 'dx'.*only by punctuation"):
        cases_of(rows)
    assert len(cases_of(rows, keep=stray).schema.classes) == 3


@pytest.mark.parametrize(
    "cells",
    [
        *(
            ["Effusion", "Pneumonia", f"Effusion{s}Pneumonia"]
            for s in ("|", "; ", ",", " + ", "&", " and ")
        ),
        ["No Finding", "Mass", "Effusion|Pneumonia"],
        ["['Effusion']", "[]", "['Effusion', 'Pneumonia']"],
    ],
)
def test_several_diagnoses_in_a_cell_are_refused_unless_kept(rows, cells):
    rows = with_cells(rows, dx=cells)
    with pytest.raises(CbmzooError, match=r"row 4, column 'dx'.*not supported.*--keep"):
        cases_of(rows)
    assert set(cases_of(rows, keep=cells[2]).schema.classes) == set(cells)


@pytest.mark.parametrize(
    "classes",
    [
        ["Adenocarcinoma, NOS", "Adenocarcinoma", "Carcinoma, NOS", "NOS"],
        ["MDS", "MPN", "MDS/MPN"],
        ["3+3", "3+4", "4+3", "benign"],
        ["0", "1+", "2+", "ER+/PR+"],
        ["benign|nevus", "benign|keratosis", "malignant|melanoma"],
        ["Head and neck", "Hand, foot and mouth disease", "Paget's disease (skin)"],
        [str(number) for number in range(30)],
        [str(8000 + 10 * number) for number in range(12)],
    ],
)
def test_real_class_names_are_not_refused(rows, classes):
    assert set(cases_of(with_cells(rows, dx=classes)).schema.classes) == set(classes)


def test_several_label_columns_are_refused_however_they_are_named(rows, command):
    write_rows("t.csv", rows := with_cells(rows, mass="01"))
    check = ["data", "check", "--dataset", "t.csv", "--image", "file"]
    for labels in (["--label", "dx,mass"], ["--label", "dx", "--label", "mass"]):
        assert "Several label columns are not supported" in command(*check, *labels).err
    with pytest.raises(CbmzooError, match="Several label columns"):
        cbmzoo.Data("t.csv", label=["dx", "mass"])
    with pytest.raises(CbmzooError, match="Several label columns"):
        locate(described(rows, 'label = ["dx", "mass"]'))


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("OS_MONTHS", range(1, 16)),
        ("target", [f"{1.37 * n:.2f}" for n in range(60)]),
        ("outcome", [f"{11 * n}{'+' * (n % 2)}" for n in range(60)]),
        ("survival", [f"{n} months" for n in range(2, 22)]),
    ],
)
def test_a_survival_time_is_refused_as_one(rows, title, cells):
    with pytest.raises(CbmzooError, match=f"'{title}'.*Survival analysis and regression are not"):
        cases_of(with_cells(rows, **{title: cells}), label=title)


def test_cells_that_name_folders_or_volumes_say_so(rows, command):
    run = train(table(rows))
    make_cohort(3, 2, name=lambda p, n: f"scans/A-{p}/{n}.png")
    Path("scans/ct.nii.gz").touch()
    for cell, cause in [
        ("scans/A-0", "is a folder"),
        ("A-1", "is a folder"),
        ("ct", "Volumes are not supported"),
        ("elsewhere.nrrd", "Volumes are not supported"),
    ]:
        write_rows("new.csv", [rows[0] | {"file": cell}])
        assert cause in command("data", "check", "--dataset", "new.csv", *COMMAND_FLAGS).err
        assert cause in command("predict", run.folder, "--dataset", "new.csv").err


def test_with_three_hospitals_the_advice_keeps_patients_apart_and_runs():
    rows = make_cohort(30, 2, patient=lambda p: f"P{p:02}", hospital=lambda p: "ABC"[p % 3])
    with pytest.raises(CbmzooError, match=r"3 groups.*by patient.*--split.*evaluate") as stop:
        train(table(rows, group="hospital"))
    assert "--group none" not in str(stop.value)
    assert cbmzoo.check_data(table(rows, group="hospital")).warnings[0] == str(stop.value)
    marked = [row | {"part": "test" if row["hospital"] == "C" else "train"} for row in rows]
    split = draw_split(cases_of(marked, group="patient", split="part"), SplitOptions())
    assert set(split.test.columns["hospital"]) == {"C"}
    assert set(split.train.patients).isdisjoint(split.val.patients)
    run = train(table([row for row in rows if row["hospital"] != "C"], group="patient"))
    write_rows("c.csv", [row for row in rows if row["hospital"] == "C"])
    assert cbmzoo.evaluate(run.folder, "c.csv")["test"]["n"] == 20


def test_a_blank_id_is_no_reason_to_ungroup_patients_who_recur():
    rows = make_cohort(12, 2, patient=lambda p: f"P{p:02}" if p else "")
    with pytest.raises(CbmzooError, match="Fill it in") as stop:
        cases_of(rows)
    assert "--group none" not in str(stop.value)


def test_more_images_of_the_same_patients_pass_no_limit():
    rows = make_cohort(8, 15, patient=lambda p: f"P{p}", halo=lambda p: "ab"[p % 2])
    report = cbmzoo.check_data(table(rows, concepts="halo"))
    assert report.rare == {"halo": 2}
    assert "'benign' (60 cases of 4 patients)" in report.warnings[0]
    with pytest.raises(CbmzooError, match="a class with at least 5 patients"):
        draw_split(cases_of(rows), SplitOptions())
    assert len(draw_split(cases_of(rows), SplitOptions(), again=True).joined) == 120


@pytest.mark.parametrize("in_workbook", [False, True])
def test_a_true_number_is_not_read_again_with_a_decimal_comma(rows, in_workbook):
    frame = pd.DataFrame(with_cells(rows, shape=[1.234, "2,5", 3]))
    if in_workbook:
        frame.to_excel("t.xlsx")
    cases = locate(cbmzoo.Data("t.xlsx" if in_workbook else frame, **FLAGS)).cases()
    assert cases.numbers["shape"].values[:3].tolist() == [1.234, 2.5, 3]


def test_a_join_tells_slide_1_10_from_slide_1_1(rows):
    write_rows("second.csv", [{"slide": "1.1", "halo": "thin"}, {"slide": "1.10", "halo": "thick"}])
    rules = 'label = "dx"\nconcepts = ["halo"]\njoin = { table = "second.csv", key = "slide" }'
    cases = locate(described(with_cells(rows, slide=["1.1", "1.10"]), rules)).usable_cases()
    assert named(cases, "halo")[:2] == ["thin", "thick"]


@pytest.mark.parametrize("form", ["{0},{1}", "{0}.{1}", "{0} months"])
def test_a_survival_time_is_named_as_such_under_any_title(rows, form):
    times = [form.format(3 + number, number % 9 + 1) for number in range(len(rows))]
    with pytest.raises(CbmzooError, match="Survival analysis and regression are not supported"):
        cases_of(with_cells(rows, dx=times))
