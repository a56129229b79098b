"""A saved model is never scored on a case that it is known to have learnt from."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError, Data
from cbmzoo.review import worklist
from cbmzoo.review.study import Study
from cohort import make_cohort, table, train
from conftest import bare, read_rows, write_rows

RUN_OF_FORMAT_1 = Path(__file__).parent / "released" / "0.1.0" / "run"


def code(patient):
    return f"P{patient:02}"


def scored(model, rows, **choices):
    write_rows("other.csv", rows)
    result = cbmzoo.evaluate(model, Data("other.csv", **choices))
    return result["test"]["n"], result["left_out"], result["held_out"]


def resaved(rows, save):
    Path("again").mkdir()
    for row in rows:
        with Image.open(row["file"]) as image:
            yield row | {"file": save(image, f"again/{Path(row['file']).stem}")}


def saved_as(suffix, change=lambda image: image, **options):
    def save(image, stem):
        change(image).save(f"{stem}{suffix}", **options)
        return f"{stem}{suffix}"

    return save


def test_a_corrected_label_does_not_move_the_test_part():
    rows = make_cohort(patient=code)
    run = train(table(rows))
    rows[0]["dx"] = "benign" if rows[0]["dx"] == "malignant" else "malignant"
    assert scored(run.folder, rows) == (24, 96, True)
    assert cbmzoo.intervene(run.folder, "other.csv")["n"] == 24
    offered = worklist.held_out(Study(run.model), Data("other.csv")).cases
    assert sorted(one.info.name for one in offered) == run.split.test.ids


@pytest.mark.parametrize(
    "save",
    [
        saved_as("-copy.bmp"),
        saved_as(".jpg", quality=95),
        saved_as("_small.jpg", quality=95),
        saved_as(".png", lambda image: image.resize((32, 32))),
    ],
)
def test_pictures_are_known_again_without_any_patient_column(save):
    rows = make_cohort(120, 1)
    run = train(table(rows))
    assert scored(run.folder, list(resaved(rows, save))) == (24, 96, True)


def test_other_pictures_under_the_same_names_are_scored_but_not_called_test_cases(command):
    run = train(table(make_cohort(120, 1)))
    theirs = make_cohort(120, 1, seed=1, name=lambda p, n: f"theirs/{n:04}.png")
    assert scored(run.folder, theirs) == (120, 0, False)
    printed = command("evaluate", run.folder, "--dataset", "other.csv")
    assert "120 cases" in printed.out
    assert "test cases" not in printed.out
    assert "overlap with the training patients is unknown" in printed.err


@pytest.mark.parametrize(
    ("recorded", "group"),
    [
        ({"patient": code}, None),
        ({"lesion_id": code}, None),
        ({"who": code}, "who"),
        ({"name": lambda p, n: f"im/{code(p)}/{n}.png"}, "folder"),
        ({"name": lambda p, n: f"im/{code(p)}_{n}.png"}, "filename"),
    ],
)
def test_a_later_visit_of_a_training_patient_is_left_out(recorded, group):
    rows = make_cohort(**recorded)
    run = train(table([row for n, row in enumerate(rows) if n % 4], group=group))
    assert scored(run.folder, rows[::4]) == (6, 24, True)
    assert scored(run.folder, rows[::4], other_people=True) == (30, 0, False)
    first = next(n for n, row in enumerate(rows) if row["file"].endswith(run.split.train.ids[0]))
    with pytest.raises(CbmzooError, match=r"No case is left.*--other-people"):
        scored(run.folder, [rows[first // 4 * 4]])


def test_plain_counters_are_asked_about(command):
    rows = make_cohort(patient=lambda p: p + 1)
    run = train(table([row for n, row in enumerate(rows) if n % 4]))
    with pytest.raises(CbmzooError, match=r"plain counters.*--same-people.*--other-people"):
        scored(run.folder, rows[::4])
    for flag, count in [("--same-people", 6), ("--other-people", 30)]:
        result = command("evaluate", run.folder, "--dataset", "other.csv", flag, "--json").json
        assert result["test"]["n"] == count
    # Pictures that come again show that the numbers are the same people's.
    assert scored(run.folder, rows) == (24, 96, True)


def test_new_patients_of_a_training_hospital_are_scored():
    rows = make_cohort(60, 2, patient=code, hospital=lambda p: f"H{p % 10}")
    run = train(table(rows[:80], group="hospital"))
    assert scored(run.folder, rows[80:]) == (40, 0, False)


def test_a_model_without_its_run_folder_finds_its_test_part_or_refuses():
    rows = make_cohort(patient=code)
    folder = bare(train(table(rows)))
    assert scored(folder, list(resaved(rows, saved_as(".png", compress_level=0)))) == (24, 96, True)
    assert scored(folder, rows[:50]) == (50, 0, False)
    with pytest.raises(CbmzooError, match="own images, but its test part cannot be drawn again"):
        scored(folder, [row | {"patient": f"Q{row['patient']}"} for row in rows])


def test_a_run_of_format_1_that_split_lesions_is_no_longer_scored_on_them():
    rows = make_cohort(30, 2, lesion_id=code)
    shutil.copytree(RUN_OF_FORMAT_1.parent / "im", "im", dirs_exist_ok=True)
    folder = shutil.copytree(RUN_OF_FORMAT_1, Path("run"))
    parts = np.array([row["split"] for row in read_rows(folder / "split.csv")]).reshape(30, 2)
    clean = 2 * (parts == "test").all(1).sum()
    assert 0 < clean < (parts == "test").sum()
    assert scored(folder, rows) == (clean, 60 - clean, True)
    for private in ("split.csv", "run.json"):
        (folder / private).unlink()
    assert scored(folder, rows) == (clean, 60 - clean, True)


@pytest.mark.parametrize("name", ["run.json", "split.csv"])
def test_a_truncated_record_is_named(name):
    data = table(make_cohort(patient=code))
    path = train(data, out="run").folder / name
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(CbmzooError, match=f"{name} is damaged.*Restore"):
        cbmzoo.evaluate("run")
    if name == "run.json":
        with pytest.raises(CbmzooError, match=f"{name} is damaged"):
            train(data, out="run", resume=True)
    train(data, out="run", overwrite=True)


def lookalikes(seed, count=140):
    """Different patients whose pictures differ in little but their noise."""
    rng, (down, across), rows = np.random.default_rng(seed), np.mgrid[:64, :96], []
    for n in range(count):
        x, y = rng.integers(14, 30), rng.integers(14, 24)
        disc = (across - x) ** 2 + (down - y) ** 2 <= 121
        pixels = rng.normal(120, 6, disc.shape) + disc * [-70, 70][n % 2]
        Image.fromarray(pixels.astype("u1")).save(name := f"{seed}-{n:03}.png")
        rows.append({"file": name, "dx": n % 2, "shape": n % 3})
    return rows


def test_pictures_that_are_merely_alike_are_not_copies():
    rows = lookalikes(0)
    run = train(table(rows))
    assert scored(run.folder, lookalikes(1, 60)) == (60, 0, False)
    assert scored(run.folder, list(resaved(rows, saved_as("_b.jpg", quality=90))))[0] <= 32
    # A run that recorded no textures still knows its own test cases.
    facts = json.loads((run.folder / "run.json").read_text())
    del facts["textures"]
    (run.folder / "run.json").write_text(json.dumps(facts))
    assert scored(run.folder, rows) == (28, 112, True)
    assert cbmzoo.intervene(run.folder, "other.csv")["n"] == 28
    assert len(worklist.held_out(Study(run.model), Data("other.csv")).cases) == 28
