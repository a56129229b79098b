"""Descriptions, unusable cases, limits, and training and evaluating on a table of one's own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cbmzoo
from cbmzoo import CbmzooError, Data
from cbmzoo.data.split import SplitOptions, draw_split
from clinic import COMMAND_FLAGS, FLAGS, describe, make_clinic, named, read
from conftest import read_rows, write_rows

QUICK = ["--recipe", "demo", "--frozen", "--epochs", 1]


@pytest.fixture
def rows():
    return make_clinic()


@pytest.fixture
def train(quick):
    return lambda data, **more: quick("coop", data, recipe="demo", epochs=1, **more)


def with_column(rows, name, cells):
    write_rows("cases.csv", [row | {name: cells[n % len(cells)]} for n, row in enumerate(rows)])


def test_one_command_trains_on_a_table_and_evaluate_finds_it_again(rows, command, monkeypatch):
    flags = ["--dataset", "cases.csv", *COMMAND_FLAGS, "--group", "study"]
    trained = command("train", "coop", *flags, *QUICK, "--json").json
    run = Path(trained["run"]).absolute()
    parts = {(row["group"], row["split"]) for row in read_rows(run / "split.csv")}
    assert len(parts) == 20
    assert command("evaluate", run, *flags, "--json").json["test"] == trained["test"]
    assert command("evaluate", run, *flags[:2], "--json").json["test"] == trained["test"]
    monkeypatch.chdir(run)
    assert command("evaluate", run, "--json").json["test"] == trained["test"]
    assert "cases.csv" not in (run / "config.json").read_text()


def test_missing_flags_are_named_with_the_columns(rows, command):
    outcome = command("data", "check", "--dataset", "cases.csv", "--image", "file")
    assert "--label and --concepts. It has 'file', 'diagnosis'" in outcome.err


def test_bins_are_fitted_on_the_training_part_and_saved(rows, train):
    run = train(Data("cases.csv", **FLAGS))
    sizes = {Path(row["file"]).name: float(row["size"]) for row in rows}
    training = [sizes[case] for case in run.split.train.ids]
    edges = tuple(np.quantile(training, [0.25, 0.5, 0.75], method="higher"))
    model = cbmzoo.load(run.folder)
    assert model.schema.concepts[2].edges == edges
    expected = [sum(sizes[case] >= edge for edge in edges) for case in run.split.test.ids]
    assert run.split.test.concepts[:, 2].tolist() == expected
    (prediction,) = model.predict(rows[0]["file"], {"size": edges[2]})
    assert prediction.corrections == {"size": f"{edges[2]:g} or over"}

    held_out = set(run.split.test.ids)
    with_column(rows, "size", ["500" if name in held_out else size for name, size in sizes.items()])
    assert train(Data("cases.csv", **FLAGS)).model.schema.concepts[2].edges == edges


def test_a_description_merges_bins_and_splits_cells(rows):
    with_column(rows, "signs", ["crust; Scale", "", "none", "scale;?", "scab"])
    rules = """
        unknown = ["?"]
        [concepts]
        shape = { unknown = ["NA"], merge = { other = ["none", "Œil, étoilé"] } }
        size = { bins = [3, 5.5] }
        signs = { separator = ";", merge = { crust = ["scab"] } }
    """
    cases = read(describe(rules, concepts=""))
    assert named(cases, "shape")[:5] == ["round", "other", None, None, "other"]
    assert named(cases, "size")[:4] == [
        "under 3",
        "3 to under 5.5",
        "3 to under 5.5",
        "5.5 or over",
    ]
    assert cases.schema.names[2:] == ["signs: crust", "signs: Scale"]
    assert named(cases, "signs: crust")[:5] == ["present", None, "absent", "absent", "present"]
    assert named(cases, "signs: Scale")[:5] == ["present", None, "absent", "present", "absent"]


def test_a_description_merges_and_excludes_classes_and_drops_rows(rows):
    with_column(rows, "diagnosis", ["nevus", "MEL", "bcc", "other"])
    text = 'exclude = ["Other"]\nclasses.malignant = ["mel", "BCC"]\ndrop.study = ["v00"]'
    cases = read(describe(text))
    assert cases.schema.classes == ("malignant", "nevus")
    assert np.bincount(cases.labels).tolist() == [19, 9]


def test_a_second_table_is_joined_by_key_and_never_by_position(rows):
    second = [{"Study no": f"V{n:02}", "smoker": ["yes", "no"][n % 2]} for n in range(19, 0, -1)]
    write_rows("studies.csv", second)
    join = '[join]\ntable = "studies.csv"\nkey = "Study no"\nto = "study"'
    path = describe(join, 'concepts = ["smoker"]')
    assert named(read(path), "smoker")[:6] == [None, None, "no", "no", "yes", "yes"]
    write_rows("studies.csv", [*second, second[0] | {"smoker": "yes"}])
    with pytest.raises(CbmzooError, match=r"studies.csv, row 21.*'V19' is in row 2 too"):
        read(path)


def test_an_official_split_is_kept_and_gets_a_validation_part(rows):
    with_column(rows, "set", ["Training", "train", "TRAIN", "train", "Test"])
    cases = read(describe('split = "set"\ngroup = "none"'))
    for seed in (0, 1):
        split = draw_split(cases, SplitOptions(seed=seed))
        assert list(split.test.ids) == [f"img{n:03}.png" for n in range(4, 40, 5)]
        assert (len(split.train), len(split.val)) == (28, 4)
    with pytest.raises(CbmzooError, match="official split"):
        draw_split(cases, SplitOptions(fold=1))
    with_column(rows, "set", ["train", "spare"])
    with pytest.raises(CbmzooError, match="row 3, column 'set': 'spare' is not a part"):
        read("cases.toml")


@pytest.mark.parametrize(
    ("text", "concepts", "message"),
    [
        ('grup = "study"', 'concepts = ["shape"]', "Did you mean 'group'"),
        ("", "concepts.size.bin = 3", "Did you mean 'bins'"),
        ("", "concepts.size.bins = [5, 3]", "rising order"),
        ("", 'concepts = ["diagnosis"]', "is the label already"),
        ('group = "study"', 'concepts = ["study"]', "is the group already"),
        ("", "concepts = [", "Cannot read .* as TOML"),
    ],
)
def test_a_mistake_in_a_description_is_named(rows, text, concepts, message):
    with pytest.raises(CbmzooError, match=message):
        read(describe(text, concepts))


@pytest.mark.parametrize("cells", [[f"seen on day {n}" for n in range(40)], list(range(1, 41))])
def test_an_id_or_free_text_is_refused_as_a_concept(rows, cells):
    with_column(rows, "shape", cells)
    with pytest.raises(CbmzooError, match=r"column 'shape' .* looks like an id"):
        read()


def test_every_unusable_case_is_listed_and_can_be_skipped(rows, command):
    Path(rows[3]["file"]).unlink()
    Path(rows[5]["file"]).write_bytes(Path(rows[5]["file"]).read_bytes()[:90])
    Path(rows[6]["file"]).write_text("<html>")
    rows[9]["diagnosis"] = ""
    write_rows("cases.csv", rows)
    train = ["train", "coop", "--dataset", "cases.csv", *COMMAND_FLAGS, *QUICK, "--out", "run"]
    refused = command(*train)
    signs = ["row 5, column 'file'", "img005.png", "img006.png", "row 11, column 'diagnosis'"]
    assert refused.code == 1
    assert all(sign in refused.err for sign in [*signs, "4 of 40", "--skip-unusable"])
    trained = command(*train, "--skip-unusable", "--json").json
    assert len(read_rows("run/split.csv")) == 36
    assert all(sign in Path("run/left_out.csv").read_text() for sign in signs)
    assert cbmzoo.evaluate("run", "cases.csv")["test"] == trained["test"]


def test_another_clinics_table_is_matched_by_name(rows, train):
    model = train(Data("cases.csv", **FLAGS, group="study")).model
    theirs = make_clinic(30, first=100, folder="theirs")
    for row in theirs:
        row["shape"] = {"None": "oval", "NA": ""}.get(row["shape"], row["shape"]).upper()
        row["diagnosis"], row["size"] = "MALIN", "2"
    write_rows(
        "theirs/cases.csv",
        [{k.title(): r[k] for k in ["size", "shape", "diagnosis", "file"]} for r in theirs],
    )
    result = cbmzoo.evaluate(model, "theirs/cases.csv")
    test, notes = result["test"], " ".join(result["notes"])
    predictions = model.predict([f"theirs/{row['file']}" for row in theirs])
    assert test["accuracy"] == sum(p.label == "malin" for p in predictions) / 30
    assert test["concepts"]["shape"]["counts"] == {"None": 0, "round": 6, "œil, étoilé": 6}
    assert list(test["concepts"]["size"]["counts"].values()) == [30, 0, 0, 0]
    assert test["concepts"]["grade"]["n"] == 0
    assert all(note in notes for note in ["no state 'OVAL'", "lacks 'grade'", "overlap"])
    assert (result["held_out"], result["left_out"]) == (False, 0)
    write_rows("theirs/cases.csv", [row | {"diagnosis": "kyste"} for row in theirs])
    with pytest.raises(CbmzooError, match="classes that the model does not: 'kyste'"):
        cbmzoo.evaluate(model, "theirs/cases.csv")


def test_a_table_that_grew_does_not_bring_training_cases_into_the_default_scores(rows, train):
    run = train(Data("cases.csv", **FLAGS))
    make_clinic(50)
    assert cbmzoo.evaluate(run.model)["test"]["accuracy"] == run.metrics["test"]["accuracy"]
    assert cbmzoo.evaluate(run.model)["test"]["n"] == len(run.split.test)
    named_anew = cbmzoo.evaluate(run.model, "cases.csv")
    assert named_anew["test"]["n"] == 10 + len(run.split.test)
    assert named_anew["left_out"] == 40 - len(run.split.test)


def test_a_config_cannot_name_a_file_to_read(rows, train):
    folder = shutil.copytree(train(Data("cases.csv", **FLAGS)).folder, Path("shared"))
    (folder / "run.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    for listed, message in [(True, "Unknown dataset"), (False, "is not here")]:
        config["data"] |= {"name": "cases.csv", "listed": listed}
        (folder / "config.json").write_text(json.dumps(config))
        with pytest.raises(CbmzooError, match=message):
            cbmzoo.evaluate(folder)
