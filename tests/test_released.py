"""What 0.1.0 and 0.2.0 saved, and the plugin that the first tutorial wrote, keep working."""

import importlib
import json
import shutil
from pathlib import Path

import pytest

import cbmzoo
import cbmzoo.testing
from cbmzoo import plugins
from cohort import make_cohort, table, train
from conftest import read_rows
from lesions import lesion_data, make_lesions

RELEASED = Path(__file__).parent / "released" / "0.1.0"
FORMAT_2 = RELEASED.with_name("0.2.0")


def test_a_run_folder_predicts_and_evaluates_but_is_not_resumed():
    data = table(make_cohort(30, 2, lesion_id=lambda p: f"P{p:02}"), group="none")
    # The very files: another Pillow compresses the same pixels to other bytes.
    shutil.copytree(RELEASED / "im", "im", dirs_exist_ok=True)
    folder = shutil.copytree(RELEASED / "run", Path("run"))
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    saved = read_rows(folder / "predictions.csv")
    predictions = cbmzoo.load(folder).predict([f"im/{row['id']}" for row in saved])
    assert [prediction.probabilities["benign"] for prediction in predictions] == pytest.approx(
        [float(row["p(benign)"]) for row in saved], abs=1e-5
    )
    scores, keys = json.loads(before["metrics.json"])["test"], ["n", "accuracy", "auroc", "f1"]
    options = {"size": 16, "channels": 2, "width": 4, "probes": False}
    evaluated = cbmzoo.evaluate(folder, data).test
    assert [evaluated[key] for key in keys] == pytest.approx([scores[key] for key in keys])
    assert evaluated.keys() >= scores.keys()
    with pytest.raises(cbmzoo.CbmzooError, match=r"another version of cbmzoo.*--overwrite"):
        train(data, options=options, split_seed=1, out=folder, resume=True)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_review_opens_takes_more_and_exports():
    rows = make_cohort(2, 2)
    folder = shutil.copytree(RELEASED / "review", Path("review"))
    review = cbmzoo.Review(folder, cbmzoo.load(RELEASED / "run").schema)
    saved = [review.open(path) for path in sorted((folder / "images").iterdir())]
    assert {(case.label, case.corrections["shape"]) for case in saved} == {
        ("benign", "oval"),
        (None, "round"),
    }
    case = review.open(rows[3]["file"])
    review.save(case, {"shape": "round"}, diagnosis="malignant")
    assert (folder / "review.json").read_bytes() == (RELEASED / "review/review.json").read_bytes()
    report = cbmzoo.check_data(review.export().description)
    assert (report.n, report.concepts) == (2, {"shape": {"oval": 1, "round": 1}})


def test_the_tutorials_plugin_conforms_and_trains(monkeypatch):
    monkeypatch.syspath_prepend(RELEASED)
    plugins.manager().register(importlib.import_module("cbmzoo_deep"), "cbmzoo-deep:deep")
    try:
        assert all(result.passed for result in cbmzoo.testing.run_checks("deep"))
        run = cbmzoo.train("deep", "deep-shapes", epochs=1, finetune=False)
        assert cbmzoo.evaluate(run.folder).test == run.metrics.test
    finally:
        plugins.manager().unregister(name="cbmzoo-deep:deep")


def assert_predicted_as_in_format_2(name, predictions, tolerance=1e-4):
    expected = json.loads((FORMAT_2 / "expected.json").read_text())[name]
    for prediction, saved in zip(predictions, expected, strict=True):
        assert prediction.probabilities == pytest.approx(saved["probabilities"], abs=tolerance)
        assert prediction.concepts["echo"] == pytest.approx(
            saved["concepts"]["echo"], abs=tolerance
        )
        for key in ("label", "candidates", "familiar", "threshold"):
            assert getattr(prediction, key) == saved[key]


def test_a_model_of_format_2_predicts_as_it_did_in_every_condition():
    rows, model = make_lesions(6), cbmzoo.load(FORMAT_2 / "run")
    masks, ages = [row["outline"] for row in rows], [{"age": row["age"]} for row in rows]
    for name, arguments in {
        "whole": {"mask": masks, "given": ages},
        "without the mask": {"given": ages},
        "without the age": {"mask": masks},
        "corrected": {"mask": masks, "given": ages, "correct": {"echo": "bright"}},
        "at 130 years": {"mask": masks, "given": {"age": 130}},
    }.items():
        predictions = model.predict([row["file"] for row in rows], **arguments)
        assert_predicted_as_in_format_2(name, predictions)


def test_an_int8_model_of_format_2_predicts_as_it_did():
    predictions = cbmzoo.load(FORMAT_2 / "int8").predict([row["file"] for row in make_lesions(6)])
    # Processors round the products of 8-bit numbers differently.
    assert_predicted_as_in_format_2("int8", predictions, tolerance=0.01)


def test_a_run_of_format_2_evaluates_but_is_not_resumed():
    make_lesions()
    folder = shutil.copytree(FORMAT_2 / "run", Path("run"))
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    saved = json.loads(before["metrics.json"])
    keys = ["n", "accuracy", "auroc", "sensitivity", "coverage", "maskless_auroc", "concept_auroc"]
    scores = cbmzoo.evaluate(folder).test
    assert [scores[key] for key in keys] == pytest.approx([saved["test"][key] for key in keys])
    assert scores.keys() >= saved["test"].keys()
    with pytest.raises(cbmzoo.CbmzooError, match="another version of cbmzoo"):
        cbmzoo.train("coop", lesion_data(), recipe="demo", out=folder, resume=True)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_journal_of_format_2_opens_whole_and_takes_more():
    rows = make_lesions()
    folder = shutil.copytree(FORMAT_2 / "review", Path("review"))
    journal = folder / "answers.jsonl"
    saved = journal.read_text().replace("/clinic", Path.cwd().as_posix())
    journal.write_text(saved)
    review = cbmzoo.Review(folder, cbmzoo.load(FORMAT_2 / "run").schema, "A")
    assert [(case.corrections, case.diagnosis, case.boxes) for case in review.checked()] == [
        ({"echo": "bright"}, "malignant", {}),
        ({"echo": "dark"}, None, {0: (2, 4, 16, 20)}),
        ({"echo": "dark"}, None, {}),
    ]
    scores = cbmzoo.score_review(FORMAT_2 / "run", folder)
    assert {name: reviewer.cases for name, reviewer in scores.reviewers.items()} == {"A": 2, "B": 2}
    review.save(review.open(rows[0]["file"]), {"echo": "bright"})
    assert journal.read_text().startswith(saved)
    assert len(review.checked()) == 4
