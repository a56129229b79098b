"""What 0.1.0 saved, and the plugin that its tutorial wrote, keep working."""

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

RELEASED = Path(__file__).parent / "released" / "0.1.0"


def test_a_run_folder_predicts_evaluates_and_counts_as_finished():
    data = table(make_cohort(30, 2, lesion_id=lambda p: f"P{p:02}"), group="none")
    # The very files: another Pillow compresses the same pixels to other bytes.
    shutil.copytree(RELEASED / "im", "im", dirs_exist_ok=True)
    folder = shutil.copytree(RELEASED / "run", Path("run"))
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    saved = read_rows(folder / "predictions.csv")
    predictions = cbmzoo.load(folder).predict([f"im/{row['id']}" for row in saved])
    assert [one.probabilities["benign"] for one in predictions] == pytest.approx(
        [float(row["p(benign)"]) for row in saved], abs=1e-5
    )
    scores, keys = json.loads(before["metrics.json"])["test"], ["n", "accuracy", "auroc", "f1"]
    options = {"size": 16, "channels": 2, "width": 4, "probes": False}
    again = train(data, options=options, split_seed=1, out=folder, resume=True)
    for found in (cbmzoo.evaluate(folder, data).test, again.metrics.test):
        assert [found[key] for key in keys] == pytest.approx([scores[key] for key in keys])
        assert found.keys() >= scores.keys()
    assert [row["epoch"] for row in again.history] == [1]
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
