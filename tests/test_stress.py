"""`stress`: what each test changes, that its figures are those of real runs, and its report."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.plugins import Entry
from cbmzoo.stressing.interface import Bench, ImageTest
from cbmzoo.training.job import Job
from cbmzoo_plugins.stresses import annotations, images, shortcut
from cohort import QUICK, make_cohort, table
from vectors import cohort, data

FAST = {"finetune": False, "epochs": 3, "options": {"probes": False}, "repeats": 1}


def bench(**parts):
    return Bench(np.random.default_rng(0), **{"features": None, "repainted": None} | parts)


@pytest.fixture(scope="module")
def done(small, tmp_path_factory):
    return cbmzoo.stress(
        ["standard", "cbm"], small, out=tmp_path_factory.mktemp("stress") / "out", **FAST
    )


def test_every_test_starts_from_the_same_scores_and_pairs_the_methods(done):
    tests = json.loads((done.folder / "results.json").read_text())["tests"]
    assert list(tests) == [entry.name for entry in cbmzoo.available("tests")]
    for name in set(tests) - {"random-concepts"}:
        assert tests[name]["cbm"][0]["intervals"] == tests["noise"]["cbm"][0]["intervals"]
        assert tests[name]["standard"][0]["corrected_accuracy"] is None
    assert [point["level"] for point in tests["concepts"]["cbm"]] == [5, 2, 1]
    assert (list(tests["random-concepts"]), tests["noise"]["cbm"][-1]["unfamiliar"]) == (["cbm"], 1)
    own, other = (tests["blur"][name][-1] for name in ("cbm", "standard"))
    assert own["versus"]["standard"]["accuracy"]["mean"] == pytest.approx(
        own["accuracy"] - other["accuracy"]
    )


def test_the_report_names_no_case_and_a_second_call_trains_nothing(
    done, small, command, monkeypatch
):
    page = (done.folder / "report.html").read_text()
    assert (
        "cbm is detectably ahead of standard" in page,
        "synthetic-0" in page,
        str(small.data_dir) in page,
    ) == (True, False, False)
    monkeypatch.setattr(Job, "fit", None)
    words = done.results.command.split()[1:]
    words[words.index("--set") + 1] = "probes=false"
    again = command(*words, "--data-dir", small.data_dir, "--out", done.folder, "--json").json
    assert again["tests"] == done.results.tests
    assert len(done.to_frame().query("test == 'noise' and score == 'accuracy'")) == 8


def test_a_plugins_test_is_scored_on_its_own_images(register, small, quick):
    class Inverted(ImageTest):
        axis = "<b>Inverted</b>"

        def levels(self, cases):
            return [1]

        def changed(self, image, level, rng):
            return 255 - image

    register(stress_tests=[Entry("inverted", "Negatives", Inverted)])
    found, run = (
        cbmzoo.stress("cbm", small, tests="inverted", **FAST),
        quick("cbm", options={"probes": False}),
    )
    test = run.split.test
    said = run.model.predictions([255 - np.asarray(Image.open(path)) for path in test.images])
    assert found.results.tests["inverted"]["cbm"][0].accuracy == pytest.approx(
        np.mean(said.decided == test.labels)
    )
    assert "<b>" not in (found.folder / "report.html").read_text().lower()


def test_a_model_follows_the_shortcut_where_nothing_else_tells():
    rows = make_cohort(60, 1, patient=lambda p: f"P{p}")
    for row in rows:  # The picture's shade is the diagnosis, but faintly.
        shade = 120 + 6 * (row["dx"] == "benign")
        Image.fromarray(np.random.randint(shade - 9, shade + 9, (16, 16, 3), dtype=np.uint8)).save(
            row["file"]
        )
    found = cbmzoo.stress("standard", table(rows), tests="shortcut", epochs=8, **QUICK)
    clean, _, marked = found.results.tests["shortcut"]["standard"]
    assert clean.accuracy > 0.9 > marked.accuracy


def test_marks_follow_the_class_in_training_and_not_in_testing(runs):
    split, seen = runs["coop"].split, {}
    for level in (0.8, 1):
        shortcut.Shortcut().changed(
            split,
            level,
            bench(repainted=lambda _, colours, __, level=level: seen.update({level: colours})),
        )
    follows, tested = seen[1] == split.joined.labels, len(split.test)
    assert (follows[:-tested].all(), follows[-tested:].mean() < 0.6) == (True, True)
    assert 0.75 < (seen[0.8] == split.joined.labels)[:-tested].mean() < 0.95
    assert (seen[0.8][-tested:] == seen[1][-tested:]).all()


def test_fewer_annotations_are_nested_and_leave_the_test_part(runs):
    split, tested = runs["coop"].split, len(runs["coop"].split.test)
    some, few = (annotations.FewerLabels().changed(split, share, bench()) for share in (0.3, 0.1))
    assert (some.annotated[:-tested].sum(), (few.annotated <= some.annotated).all()) == (
        round(0.3 * 96),
        True,
    )
    assert (few.concepts[-tested:] == split.test.concepts).all()
    two, one = (annotations.FewerConcepts().changed(split, count, bench()) for count in (2, 1))
    assert set(one.schema.names) < set(two.schema.names)
    assert (
        one.concepts[:, 0]
        == split.joined.concepts[:, split.joined.schema.names.index(*one.schema.names)]
    ).all()
    control = annotations.RandomConcepts().changed(
        split, 2, bench(features=lambda c: torch.randn(len(c), 9))
    )
    assert control.schema.sizes == two.schema.sizes
    assert np.ptp(np.bincount(control.concepts[: len(split.train), 0])) <= 1


@pytest.mark.parametrize(
    "kind", [images.Noise, images.Blur, images.Compression, images.Brightness, images.Contrast]
)
def test_each_level_changes_an_image_more_than_the_last(kind, pictures):
    image, test = np.asarray(Image.open(pictures[0]).resize((256, 256))), kind()
    changed = [test.changed(image, level, np.random.default_rng(0)) for level in test.worse]
    gaps = [np.abs(one.astype(int) - image).mean() for one in changed]
    assert (gaps == sorted(set(gaps)), gaps[0] > 0) == (True, True)


def test_embeddings_get_the_tests_that_need_no_image_and_start_from_an_ordinary_run():
    chosen = data(*cohort(80, 20))
    tests = cbmzoo.stress("cbm", chosen, epochs=1, repeats=1).results.tests
    assert list(tests) == ["concepts", "random-concepts", "labels"]
    first, plain = tests["labels"]["cbm"][0], cbmzoo.train("cbm", chosen, epochs=1).metrics.test
    assert (first.accuracy, first.corrected_accuracy) == pytest.approx(
        (plain.accuracy, plain.corrected_accuracy)
    )
    with pytest.raises(CbmzooError, match="these tests change: noise"):
        cbmzoo.stress("cbm", chosen, tests="noise")
