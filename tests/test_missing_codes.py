"""Codes for "not known" stop a run until they are declared. Real numbers do not."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.sources.source import locate
from cbmzoo.data.table import reader
from cbmzoo.data.table.cells.missing_codes import likely_codes
from clinic import named
from cohort import COMMAND_FLAGS, FLAGS, cases_of, make_cohort, table, train, with_cells
from conftest import write_rows

AGES = list(range(30, 86))
SIZES = [round(5 + 0.7 * n, 1) for n in range(30)]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    return make_cohort(40, 1, name=lambda p, n: folder / f"{n:02}.png")


def codes_in(values):
    return likely_codes([str(value) for value in values], [f"p{n}" for n in range(len(values))])


@pytest.mark.parametrize(
    ("real", "codes"),
    [
        *((AGES, [code]) for code in (999, 9999, 998, 999.9, -1, -9, -99, -999)),
        (AGES, [99] * 4),
        (AGES, [888, 999]),
        ([*AGES, *range(86, 99)], [99] * 9),
        (SIZES, [99]),
        ([37 * n for n in range(1, 60)], [999] * 6),
        *(([1, 2, 3, 4, 5] * 6, [code]) for code in (9, 99, -1, -9, "NI", "NASK", "ND", ".a")),
        ([1, 2, 3] * 6, [8, 9]),
        ([1, 2, 3] * 6, [-1, -2]),
        ([0, 1] * 15, [-1] * 4),
        ([0, 1] * 15, [-1, -1, -9]),
        ([-2, -1, 0, 1, 2] * 5, [-9]),
        (["yes", "no"], [99]),
        (["yes", "no"], ["NI"]),
        (["round", "oval"], [-9, "NI"]),
        (["round", "oval"], ["ASKU", "MSK"]),
    ],
)
def test_a_code_is_found(real, codes):
    assert sorted(codes_in(real + codes)) == sorted(set(map(str, codes)))


@pytest.mark.parametrize(
    "values",
    [
        [*range(70, 95), 99, 99, 99],
        [*range(80, 103), 99, 99],
        [*AGES, 88, 97],
        [-2, -1, 0, 1, 2] * 5,
        [-1, 0, 1] * 9,
        [-1, 1] * 9,
        [-1, 0] * 9,
        list(range(-9, 10)),
        [-7, -4, -3, -1, 0, 2, 5, 6],
        [6, 7, 8, 9] * 5,
        [7, 8, 9] * 5,
        list(range(1, 10)) * 3,
        [0, 1, 2, 3, 4, 6, 9] * 5,
        [0] * 30 + [1] * 9 + [2, 2, 3, 9],
        [30, 50, 70, 90, 99] * 5,
        [*range(88, 99), *[96, 97, 98] * 8, *[99] * 20],
        [-1000, -999, -950, -600, -20, 40],
        ["NI", "INV"],
        ["MSK", "chest", "neuro"],
        [*AGES, "NI"],
    ],
)
def test_real_values_are_left_alone(values):
    assert codes_in(values) == []


def test_few_random_measurements_are_taken_for_codes():
    rng, stops = np.random.default_rng(0), 0
    for count in rng.integers(20, 300, 100):
        ages, counts = rng.normal(rng.uniform(45, 88), 9, count).round(), rng.poisson(2, count)
        sizes, changes = rng.lognormal(3, 0.7, count).round(), rng.normal(0, 4, count).round()
        stops += sum(bool(codes_in(values.tolist())) for values in (ages, counts, sizes, changes))
    assert stops <= 4


def test_one_patients_many_images_are_no_spike():
    ages = [*map(str, range(60, 95)), *["99"] * 10]
    assert likely_codes(ages, [*map(str, range(35)), *["one"] * 10]) == []


def test_all_columns_are_named_at_once_and_each_remedy_works(rows, command):
    columns = {"size": [999, *SIZES], "halo": [-9, 0, 1, 1], "shape": ["NI", "NASK", 1, 2, 3]}
    write_rows("t.csv", with_cells(rows, **columns, age=[-1, *AGES[::2]], unused=[999, 1, 2]))
    check = ["data", "check", *COMMAND_FLAGS, "--concepts", "size,halo", "--given", "age"]
    stop = command(*check, "--dataset", "t.csv")
    assert stop.code == 1
    assert re.findall(r"column '(\w+)': (.*)", stop.err) == [
        ("shape", "'NASK', 'NI'"),
        ("size", "'999'"),
        ("halo", "'-9'"),
        ("age", "'-1'"),
    ]
    lines = re.findall(r"^  (.*unknown = .*)", stop.err, re.M)
    Path("t.toml").write_text("\n".join(['table = "t.csv"', *lines]))
    for remedy in (["t.toml"], ["t.csv", re.search(r"--unknown=\S+", stop.err)[0]]):
        report = command(*check, "--json", "--dataset", *remedy).json
        assert report["unknown"] == {"shape": 16, "size": 2, "halo": 10}
        assert report["given"] == {"age": 38}


def test_no_flag_is_offered_for_a_code_that_another_column_measures(rows):
    rows = with_cells(rows, shape=[1, 2, 3, 9], size=[*range(5, 30)])
    with pytest.raises(CbmzooError, match=r'mean that, write in.*\n  concepts."shape".unknown'):
        cases_of(rows, concepts=["shape", "size"])


def test_a_dataframe_can_declare_or_keep_a_code_and_a_label_is_checked_too(rows):
    frame = pd.DataFrame(with_cells(rows, dx=[0, 1, 0, 1, 999.0]))
    with pytest.raises(CbmzooError, match="column 'dx': '999'"):
        cbmzoo.check_data(cbmzoo.Data(frame, **FLAGS))
    for choice, classes in [({"keep": 999}, 3), ({"unknown": [999]}, 2)]:
        assert len(cbmzoo.check_data(cbmzoo.Data(frame, **FLAGS, **choice)).classes) == classes


def test_a_model_that_was_trained_on_codes_scores_its_own_table_but_no_new_one(rows, monkeypatch):
    data = table(with_cells(rows, shape=[999, *SIZES], halo=[-9, 0, 1]), concepts="shape,halo")
    with monkeypatch.context() as patch:
        patch.setattr(reader, "codes_question", lambda *_: None)
        run = train(data)
    assert cbmzoo.evaluate(run.folder)["test"] == run.metrics["test"]
    other = make_cohort(20, 1, seed=1)
    write_rows("new.csv", with_cells(other, shape=SIZES, halo=[-9, 0, 1, 99]))
    assert "no state '99' of 'halo'" in str(cbmzoo.evaluate(run.folder, "new.csv")["notes"])
    write_rows("new.csv", with_cells(other, shape=[-9, *SIZES], halo=[0, 1]))
    with pytest.raises(CbmzooError, match="column 'shape': '-9'"):
        cbmzoo.evaluate(run.folder, "new.csv")


def test_checkboxes_of_a_redcap_form_that_was_never_opened(rows):
    # Complete with and without a tick, begun, never opened, and marked as not asked.
    form = {"sign___1": "10000", "sign___2": "00100", "sign___nask": "00001"}
    data = table(with_cells(rows, **form, signs_complete="22002"), concepts="sign___1")
    with pytest.raises(CbmzooError, match=r"(?s)'sign___1': 16 rows, such as row 5.*--blank"):
        locate(data).cases()
    for blank, last in [("unknown", None), ("absent", "0")]:
        cases = locate(cbmzoo.Data(**data.chosen, blank=blank)).cases()
        assert named(cases, "sign___1")[:5] == ["1", "0", "0", last, last]
    never_marked = with_cells(rows, sign___1="10", signs_complete="0")
    assert named(cases_of(never_marked, concepts="sign___1"), "sign___1")[:2] == ["1", "0"]
