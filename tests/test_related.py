"""Related cases never lie on both sides of a split, however their patient is recorded."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.data.table.patients.grouping import person_key
from cohort import COMMAND_FLAGS, cases_of, make_cohort, table, train, with_cells
from conftest import read_rows, write_rows


def code(patient):
    return f"X{patient:03}"


@pytest.mark.parametrize(
    "title",
    [
        *["patient", "Patient ID", "subject_no", "MRN", "bcr_patient_barcode", "lesion_id", "Case"],
        *["CaseID", "case_submitter_id", "StudyInstanceUID", "slide", "Accession Number"],
    ],
)
def test_a_column_named_like_an_id_groups_unasked(title):
    cases = cases_of(make_cohort(**{title: code}))
    assert (len(set(cases.groups)), list(cases.remarks.grouped_by)) == (30, [title])


LOOKALIKES = {
    "codes": code,
    "hashes": lambda p: hashlib.sha256(bytes(p)).hexdigest()[:12],
    "counters": lambda p: p + 1,
    "record numbers": lambda p: 4_000_000 + 977 * p,
    "names": lambda p: f"Surname{'abcdef'[p % 6]}, Given{'abcdef'[p // 6]}",
}


@pytest.mark.parametrize("kind", LOOKALIKES)
@pytest.mark.parametrize("labels_follow", [True, False])
def test_a_column_that_only_looks_like_an_id_stops_with_the_flag(kind, labels_follow):
    rows = make_cohort(who=LOOKALIKES[kind])
    rows = rows if labels_follow else with_cells(rows, dx=["a", "b", "b"])
    with pytest.raises(CbmzooError, match=r"'who' looks like an id.*--group who.*--group none"):
        cases_of(rows)
    assert cbmzoo.check_data(table(rows))["findings"][0]["kind"] == "related cases"
    assert len(set(cases_of(rows, group="who").groups)) == 30
    assert len(set(cases_of(rows, group="none").groups)) == 120


ORDINARY = {
    "age": lambda p: 30 + p * 7 % 41,
    "Alter": lambda p: 30 + p % 15,
    "site": lambda p: f"H{p % 15:02}",
    "Diagnosis code": lambda p: f"C{p % 14}.9",
    "psa": lambda p: f"{p / 7:.2f}",
    "exam date": lambda p: f"2020-01-{p + 1:02}",
    "lesion": lambda p: "abcdef"[p % 6] + "oma",
    "study_id": lambda p: ["TRIAL1", "TRIAL2"][p % 2],
    "TNM": lambda p: f"T{p % 4}N{p % 3}M0",
    "Subject": lambda p: ["case", "control"][p % 2],
    "Exam no": lambda p: p % 7,
    "pT": lambda p: f"T{p % 4}",
}


@pytest.mark.parametrize("title", ORDINARY)
def test_an_ordinary_column_neither_groups_nor_stops(title):
    assert len(set(cases_of(make_cohort(**{title: ORDINARY[title]})).groups)) == 120


def test_folders_of_classes_are_not_patients():
    rows = make_cohort(name=lambda p, n: f"im/class{p % 12}/{n}.png")
    rows = [row | {"dx": Path(row["file"]).parent.name} for row in rows]
    assert len(set(cases_of(rows).groups)) == 120


def test_a_count_of_each_patients_lesions_does_not_link_the_patients():
    rows = with_cells(make_cohort(10, 12, patient=code), lesion_no=range(1, 13))
    assert len(set(cases_of(rows).groups)) == 10


def test_a_placeholder_is_not_one_patient():
    rows = make_cohort(patient=lambda p: "anonymous", visit=str)
    assert len(set(cases_of(rows, group="visit").groups)) == 30


@pytest.mark.parametrize("title", ["patient", "lesion_id"])
@pytest.mark.parametrize("blank", ["", "NA", "[Not Available]", "-"])
def test_an_id_in_the_first_row_alone_is_refused(title, blank):
    rows = make_cohort(**{title: code})
    rows = [row | {title: blank} if n % 4 else row for n, row in enumerate(rows)]
    with pytest.raises(CbmzooError, match=rf"(?s)row 3, column '{title}'.*90 of 120"):
        cases_of(rows)


def test_a_ditto_mark_is_not_a_patient():
    rows = make_cohort(patient=code)
    with pytest.raises(CbmzooError, match="90 of 120"):
        cases_of([row | {"patient": "same"} if n % 4 else row for n, row in enumerate(rows)])


def test_slides_whose_ids_begin_with_the_patients_stop_the_run():
    rows = make_cohort(sample=lambda p: f"TCGA-AB-{1000 + p}-01Z-00")
    with pytest.raises(CbmzooError, match="'sample' seem to begin with their patient's"):
        cases_of([row | {"sample": f"{row['sample']}-DX{n % 4}"} for n, row in enumerate(rows)])


def test_one_id_typed_in_several_ways_is_one_patient():
    assert {person_key(cell) for cell in ["P-007", "p007", "P 7", "p_07", "P7_OD"]} == {"p7"}
    assert len({person_key(cell) for cell in ["0", "10", "100", "1-11", "11-1", "p10"]}) == 6
    rows = make_cohort(patient=lambda p: f"{p:03}")
    rows = [r | {"patient": int(r["patient"])} if n % 2 else r for n, r in enumerate(rows)]
    assert len(set(cases_of(rows).groups)) == 30


def test_declaring_recurring_patients_independent_is_said_with_the_scores():
    run = train(table(make_cohort(patient=code), group="none"))
    card = (run.folder / "README.md").read_text()
    assert "single cases" in card
    assert "values of 'patient' recur" in card


RECORDED = {
    "a patient column": {"patient": code},
    "a lesion column": {"lesion_id": code},
    "an unnamed code": {"ref": code},
    "a counter": {"k": lambda p: p + 1},
    "a folder": {"name": lambda p, n: f"im/patient{p}/study{n % 4}/view.png"},
    "a part of a folder": {"name": lambda p, n: f"im/Mass_P_{p:05}_V{n % 4}/1.3.{n}/1-1.png"},
    "the end of the file's name": {"name": lambda p, n: f"im/202001{n % 28 + 1:02}_P{p:03}.png"},
    "a clinic's number": {"Clinic no": lambda p: 100 + 11 * p},
    "a folder in a class's": {"name": lambda p, n: f"im/part{p % 2}/{p}/{n}.png"},
    "the file's name": {"name": lambda p, n: f"im/{p:03}_{n % 4}.png"},
}


def right_patients(data):
    """How many test patients get most of their pictures right, and how many there are."""
    run = train(data, "standard", epochs=8)
    rows = [r for r in read_rows(run.folder / "predictions.csv") if r["split"] == "test"]
    return round(sum(row["label"] == row["predicted"] for row in rows) / 4), round(len(rows) / 4)


@pytest.mark.parametrize(("seed", "way"), list(enumerate(RECORDED)))
def test_labels_unrelated_to_pictures_never_score_above_chance(seed, way):
    data = table(make_cohort(80, seed=seed, **RECORDED[way]))
    try:
        locate(data).cases()
    except CbmzooError as stop:
        data = replace(data, group=re.search(r"Add --group (.+?) to", str(stop))[1].strip('"'))
    assert len(set(locate(data).cases().groups)) == 80
    assert binomtest(*right_patients(data), alternative="greater").pvalue > 0.01


def test_that_test_does_detect_a_leak():
    leaking = table(make_cohort(80, patient=code), group="none")
    assert binomtest(*right_patients(leaking), alternative="greater").pvalue < 0.01


def official(rows, title="split"):
    return [row | {title: "test" if n >= 96 else "train"} for n, row in enumerate(rows)]


@pytest.mark.parametrize("title", ["split", "Set"])
def test_the_owners_split_is_honoured_with_flags(title):
    rows = official(make_cohort(patient=code), title)
    split = draw_split(cases_of(rows), SplitOptions())
    assert list(split.test.ids) == [f"{n:04}.png" for n in range(96, 120)]
    assert not cases_of(rows, split="none").parts


def test_several_splits_need_a_choice():
    rows = official(official(make_cohort(patient=code)[::-1], "a")[::-1], "b")
    with pytest.raises(CbmzooError, match=r"several official splits: 'a', 'b'.*--split"):
        cases_of(rows)
    assert cases_of(rows, split="a").parts[0] == "test"
    with pytest.raises(CbmzooError, match=r"'0' is not a part.*--split none"):
        cases_of(with_cells(rows, split=range(5)))


def test_what_repeats_a_test_image_or_patient_leaves_training_and_is_recorded():
    rows = official(make_cohort(patient=code))
    rows[96]["split"], rows[100]["split"] = "train", "val"
    Path(rows[0]["file"]).write_bytes(Path(rows[119]["file"]).read_bytes())
    run = train(table(rows))
    gone = [f"{n:04}.png" for n in (0, 1, 2, 3, 96, 100)]
    assert [row["place"] for row in read_rows(run.folder / "left_out.csv")] == gone
    assert (len(run.split.test), len(run.split.joined)) == (22, 114)
    assert "test part: 6 cases." in (run.folder / "README.md").read_text()
    assert cbmzoo.evaluate(run.folder)["test"] == run.metrics["test"]


def test_validation_cases_of_a_training_patient_leave_validation():
    rows = official(make_cohort(patient=code))
    for n in [3, *range(84, 96)]:
        rows[n]["split"] = "val"
    split = draw_split(cases_of(rows), SplitOptions())
    assert list(split.val.ids) == [f"{n:04}.png" for n in range(84, 96)]


@pytest.mark.parametrize(("moved", "stops"), [(6, False), (7, True)])
def test_an_official_split_may_lose_a_fifth_and_no_more(command, moved, stops):
    rows = official(make_cohort(patient=code))
    for patient in range(moved):
        rows[4 * patient]["split"] = "test"
    write_rows("t.csv", rows)
    flags = ["--dataset", "t.csv", *COMMAND_FLAGS, "--recipe", "demo", "--frozen", "--epochs", 1]
    outcome = command("train", "cbm", *flags)
    assert (outcome.code, "--split none" in outcome.err) == (stops, stops)
    assert command("train", "cbm", *flags, "--split", "none").code == 0


def test_rows_that_repeat_in_every_column_in_use_are_one_case():
    rows = make_cohort(40, 1, patient=code)
    repeated = with_cells([*rows, *(r | {"dx": r["dx"].upper()} for r in rows)], drug="abc")
    cases = cases_of(repeated)
    assert list(cases.ids) == list(cases_of(rows).ids)
    assert (set(cases.columns["drug"]), len(cases.remarks.set_aside)) == ({""}, 40)
    assert len(cases_of([*rows, rows[0] | {"shape": "square"}])) == 41

    write_rows("images.csv", [{key: row[key] for key in ("file", "patient")} for row in rows])
    write_rows("clinic.csv", [{k: v for k, v in row.items() if k != "file"} for row in repeated])
    Path("join.toml").write_text(
        'table = "images.csv"\nimage = "file"\nlabel = "dx"\nconcepts = ["shape"]\n'
        'join = { table = "clinic.csv", key = "patient" }'
    )
    assert np.array_equal(locate("join.toml").cases().labels, cases.labels)
