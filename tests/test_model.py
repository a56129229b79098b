"""Predicting with, saving, loading and evaluating a model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from conftest import METHODS, bare, edit_table, read_rows

every_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture
def copied(runs, tmp_path):
    return Path(shutil.copytree(runs["coop"].folder, tmp_path / "model"))


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


@every_method
def test_a_reloaded_model_predicts_the_same(runs, pictures, no_network, method):
    run = runs[method]
    correct = {"colour": "red"} if method != "standard" else None
    loaded = cbmzoo.load(run.folder, device="cpu")
    assert loaded.predict(pictures[:3], correct) == run.model.predict(pictures[:3], correct)


@every_method
def test_a_prediction_does_not_depend_on_its_batch(runs, pictures, method):
    run = runs[method]
    assert run.model.predict(pictures[:9])[4] == run.model.predict(pictures[4])[0]
    # Scoring takes many rows through the heads at once, and must agree with predicting one.
    rows = {row["id"]: row for row in read_rows(run.folder / "predictions.csv")}
    for case, alone in zip(
        run.split.test.ids, run.model.predict(run.split.test.images), strict=True
    ):
        scored = {name: float(rows[case][f"p({name})"]) for name in alone.probabilities}
        assert scored == pytest.approx(alone.probabilities, abs=1e-5)


def test_paths_images_and_arrays_give_one_prediction(runs, pictures):
    model, path = runs["coop"].model, pictures[0]
    with Image.open(path) as image:
        array = np.asarray(image)
        forms = [str(path), image, array, array / 255, array.astype(np.uint16) * 257, array[None]]
        predictions = [model.predict(form) for form in forms]
    for (prediction,) in predictions:
        assert prediction.probabilities == pytest.approx(predictions[0][0].probabilities, abs=1e-5)
    assert [prediction.image for (prediction,) in predictions[:2]] == [str(path), None]


def test_corrections_forgive_case_and_spacing(runs, pictures):
    (prediction,) = runs["coop"].model.predict(pictures[0], {"Colour ": "RED"})
    assert prediction.corrections == {"colour": "red"}
    assert prediction.concepts["colour"] == {"black": 0, "brown": 0, "red": 1}


def test_a_model_without_concepts_refuses_corrections(runs, pictures):
    assert runs["standard"].model.predict(pictures[0])[0].concepts == {}
    with pytest.raises(CbmzooError, match="no concepts to correct"):
        runs["standard"].model.predict(pictures[0], {"colour": "red"})


@pytest.mark.parametrize("folder", sorted((Path(__file__).parent / "saved").glob("*/*")), ids=str)
def test_models_of_every_released_format_open_and_predict_as_they_did(folder):
    expected = json.loads((folder / "expected.json").read_text())
    image = np.random.RandomState(0).randint(0, 256, (50, 70, 3), dtype=np.uint8)
    (prediction,) = cbmzoo.load(folder, device="cpu").predict(image, expected["corrections"])
    assert prediction.probabilities == pytest.approx(expected["probabilities"], abs=1e-4)
    for name, states in expected["concepts"].items():
        assert prediction.concepts[name] == pytest.approx(states, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format_version=99), "format 99.*Upgrade cbmzoo"),
        (lambda c: c.pop("format_version"), "does not describe a cbmzoo model"),
        (lambda c: c.pop("classes"), "'classes' is missing"),
        (lambda c: c["classes"].append("extra"), "do not fit its config.json"),
        (lambda c: c["method"].update(name="new", distribution="cbm-new"), "package 'cbm-new'"),
        (lambda c: c["method"]["options"].update(code="os:system"), "Unknown option 'code'"),
        (lambda c: c["backbone"].update(name="hf-hub:owner/name"), "Unknown backbone"),
    ],
)
def test_a_config_that_cannot_be_used_says_why(copied, no_network, change, message):
    edit_config(copied, change)
    with pytest.raises(CbmzooError, match=message):
        cbmzoo.load(copied)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_named(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:-40])
    with pytest.raises(CbmzooError, match=f"{name} is damaged"):
        cbmzoo.load(copied)
    (copied / name).unlink()
    with pytest.raises(CbmzooError, match=f"has no {name}"):
        cbmzoo.load(copied)


@every_method
def test_evaluate_repeats_the_test_scores(runs, method):
    result = cbmzoo.evaluate(cbmzoo.load(runs[method].folder, device="cpu"))
    assert result["held_out"]
    assert result["test"] == runs[method].metrics["test"]


def test_a_bare_model_finds_its_own_test_part_in_a_moved_copy_of_the_data(quick, editable):
    run = quick(fold=3, split_seed=7, limit=60)
    for private in ["split.csv", "run.json", "predictions.csv", "metrics.json"]:
        (run.folder / private).unlink()
    edit_table(editable, lambda rows: rows[::-1])
    assert cbmzoo.evaluate(run.model, editable)["test"] == run.metrics["test"]


def test_revised_concepts_do_not_bring_training_cases_into_the_scores(runs, editable):
    edit_table(editable, lambda rows: [row | {"dots": ""} if row["size"] else row for row in rows])
    result = cbmzoo.evaluate(runs["coop"].model, editable)
    assert result["held_out"]
    assert result["test"]["n"] == len(runs["coop"].split.test)


def test_other_data_is_scored_whole_and_matched_by_name(runs, editable):
    # Without black lesions and atypical cases, the remaining names take other positions.
    edit_table(
        editable,
        lambda rows: [r for r in rows if r["colour"] != "black" and r["diagnosis"] != "atypical"],
    )
    rows = read_rows(editable.data_dir / "synthetic-cases.csv")
    model = cbmzoo.load(bare(runs["coop"]))
    predictions = model.predict([editable.data_dir / row["image"] for row in rows])
    result = cbmzoo.evaluate(model, editable)
    assert not result["held_out"]
    assert "overlap with the training data is unknown" in result["notes"][-1]
    right = sum(p.label == row["diagnosis"] for p, row in zip(predictions, rows, strict=True))
    assert result["test"]["accuracy"] == right / len(rows)
    colours = [row["colour"] for row in rows]
    expected = {name: colours.count(name) for name in ["black", "brown", "red"]}
    assert result["test"]["concepts"]["colour"]["counts"] == expected


def test_a_test_part_that_cannot_be_drawn_again_is_refused(runs, small):
    folder = bare(runs["coop"])
    edit_config(folder, lambda config: config["data"]["split"].update(fold=1))
    with pytest.raises(CbmzooError, match="cannot be drawn again"):
        cbmzoo.evaluate(folder, small)


def test_taking_and_joining_predictions_keeps_all_that_each_case_has(runs, pictures):
    Path("broken.png").write_bytes(b"no picture")
    images = pd.Series([pictures[0], "broken.png", pictures[1]], index=["a", "b", "c"])
    whole = cbmzoo.predict(runs["coop"].model, images)
    taken = whole.take([-2, 2])
    assert list(taken) == [whole[1], whole[2]]
    assert isinstance(taken[0], cbmzoo.Unusable)
    joined = type(whole).joined([whole.take([0]), taken], whole.schema)
    assert list(joined) == list(whole)
    assert joined.to_frame().equals(whole.to_frame())
