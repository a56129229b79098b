"""Predicting on folders and tables, and the table of results."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

import cbmzoo
from cbmzoo import CbmzooError, Data
from cbmzoo.model import encoder
from cbmzoo.nn.features import Features
from cohort import make_cohort, table, train, with_cells
from conftest import METHODS, read_rows, write_rows
from test_images import GREY, dicom


@pytest.fixture
def folder(pictures):
    """Ten pictures, a DICOM file without a suffix, a broken image, and things to pass over."""
    Path("new/ward 2/.hidden").mkdir(parents=True)
    for number, path in enumerate(pictures[:10]):
        shutil.copy(path, f"new/{'ward 2/' * (number % 2)}{number}.PNG")
    dicom("new/IM0001", GREY)
    Path("new/broken.jpg").write_bytes(pictures[0].read_bytes()[:99])
    for name in ["notes.txt", "Thumbs.db", "._0.PNG", "ward 2/.hidden/a.png"]:
        Path("new", name).write_text("not a case")
    return "new"


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv", pd.read_csv), ("a.xlsx", partial(pd.read_excel, engine="openpyxl"))],
)
def test_a_folder_gives_a_row_for_each_image(runs, folder, command, name, read):
    model = runs["coop"].model
    outcome = command("predict", model.folder, folder, "--out", name)
    assert (outcome.code, "Cannot use new/broken.jpg: it is damaged" in outcome.err) == (0, True)
    rows = read(name).set_index("image")
    bad = rows.loc["new/broken.jpg"]
    assert (len(rows), bad.dropna().index.tolist()) == (12, ["error"])
    for path, row in rows.drop("new/broken.jpg").iterrows():
        (alone,) = model.predict(path)
        colours = alone.concepts["colour"]
        assert [row["predicted"], row["colour"]] == [alone.label, max(colours, key=colours.get)]
        assert [row["p(benign)"], row["colour probability"]] == pytest.approx(
            [alone.probabilities["benign"], max(colours.values())]
        )
    assert "--overwrite" in command("predict", model.folder, folder, "--out", name).err


def test_in_json_an_unusable_image_has_its_error_alone(runs, folder, command):
    rows = command("predict", runs["standard"].folder, folder, "gone.png", "--json").json
    assert [list(row) for row in rows if "error" in row] == [["image", "error"]] * 2
    assert command("predict", runs["standard"].folder, "gone.png").code == 1
    with pytest.raises(CbmzooError, match=r"broken\.jpg"):
        runs["standard"].model.predict(folder)


def test_a_second_pass_reads_the_cache_and_an_unwritable_one_stops_nothing(
    runs, folder, monkeypatch
):
    model, calls = cbmzoo.load(runs["cbm"].folder), []
    model.network.backbone.register_forward_hook(lambda *_: calls.append(1))
    monkeypatch.setenv("CBMZOO_CACHE", "cache")
    first, second = (cbmzoo.predict(model, folder) for _ in range(2))
    assert (len(calls), list(first)) == (11, list(second))
    monkeypatch.setenv("CBMZOO_CACHE", "new/notes.txt/cache")
    assert list(cbmzoo.predict(model, folder)) == list(first)


def test_blocks_keep_their_rows_and_their_corrections(runs, folder, monkeypatch):
    corrections = [{"colour": ["red", "black", None][n % 3]} for n in range(12)]
    unblocked = cbmzoo.predict(runs["cem"].model, folder, corrections)
    monkeypatch.setattr(encoder, "BLOCK", 5)
    assert list(cbmzoo.predict(runs["cem"].model, folder, pd.DataFrame(corrections))) == list(
        unblocked
    )
    assert unblocked[1] == runs["cem"].model.predict(unblocked.names[1], {"colour": "black"})[0]
    assert unblocked.to_frame()["corrected"].notna().tolist() == [True, True, False] * 4
    with pytest.raises(CbmzooError, match="corrections for 2 cases, and 12 images"):
        cbmzoo.predict(runs["cem"].model, folder, corrections[:2])


def test_a_table_without_labels_keeps_its_order_and_its_ids(runs, folder, command):
    cells = ["2.png", "gone.png", "", "ward 2\\1.PNG", "2.png"]
    write_rows("t.csv", [{"MRN": f"00{n}", "age": n, "scan": c} for n, c in enumerate(cells)])
    flags = ["--dataset", "t.csv", "--data-dir", folder, "--out", "a.csv"]
    assert command("predict", runs["ar"].folder, *flags).code == 0
    rows = read_rows("a.csv")
    assert [(row["image"], row["MRN"]) for row in rows] == [
        (c, f"00{n}") for n, c in enumerate(cells)
    ]
    assert [row["error"][:17] for row in rows] == [
        "",
        "there is no image",
        "the cell is blank",
        "",
        "",
    ]
    frame = cbmzoo.predict(runs["ar"].model, Data(pd.read_csv("t.csv"), folder)).to_frame()
    assert frame["p(benign)"][3] == float(rows[3]["p(benign)"])
    Path("list.csv").write_text("new/0.PNG\nnew/2.PNG\n")
    with pytest.raises(CbmzooError, match="Put a header row"):
        cbmzoo.predict(runs["ar"].model, "list.csv")


def test_training_and_evaluate_write_the_same_table_with_the_truth(runs, command):
    run = runs["coop"]
    assert command("evaluate", run.folder, "--out", "scored.csv").code == 0
    kept = [row for row in read_rows(run.folder / "predictions.csv") if row.pop("split") == "test"]
    assert read_rows("scored.csv") == kept
    frame = run.predictions.to_frame()
    assert (frame["label"] == frame["predicted"]).mean() == run.metrics.test.accuracy
    known = frame.dropna(subset="true size")
    assert (known["size"] == known["true size"]).mean() == run.metrics.test.concepts[
        "size"
    ].accuracy


def test_awkward_names_stay_text_and_keep_their_own_columns():
    rows = with_cells(make_cohort(40, 1), dx=["=1+1", "{=A1}"], predicted=["http://a", "@b", "c"])
    run = train(table(rows, concepts=["predicted"]))
    predictions = cbmzoo.predict(run.model, "im", out="a.xlsx")
    header, *cells = openpyxl.load_workbook("a.xlsx").active.iter_rows()
    assert [cell.value for cell in (header[0], header[2], header[6])] == [
        "image",
        "predicted",
        "predicted (2)",
    ]
    assert {(row[n].data_type, row[n].hyperlink) for row in cells for n in (2, 3, 6)} == {
        ("s", None)
    }
    assert [row[2].value for row in cells] == [prediction.label for prediction in predictions]


torch.export.register_dataclass(Features)


@pytest.mark.parametrize("method", METHODS)
def test_the_predictor_is_one_graph_that_holds_for_any_corrections(runs, method):
    model, tested = runs[method].model, runs[method].tested
    truth = torch.tensor(tested.cases.concepts)
    graph = torch.export.export(model.predictor, (tested.features, truth * 0 - 1)).module()
    expected = model.from_features(tested.features, tested.cases.concepts)
    np.testing.assert_allclose(graph(tested.features, truth).classes, expected.classes, atol=1e-5)


def test_linked_folders_and_names_in_other_encodings_get_their_rows(runs, pictures):
    Path("real").mkdir()
    Path("new").mkdir()
    for name in ["real/a", os.fsdecode(b"new/caf\xe9.png")]:
        shutil.copy(pictures[0], name)
    Path("new/site").symlink_to("../real")
    Path("real/back").symlink_to("../new")
    cbmzoo.predict(runs["coop"].model, "new", out="a.xlsx")
    assert pd.read_excel("a.xlsx", engine="openpyxl")["image"].tolist() == [
        "new/caf\\udce9.png",
        "new/site/a",
    ]


def test_a_dataframes_index_is_kept_and_never_silently_ignored(runs, pictures):
    model = runs["coop"].model
    cases = pd.DataFrame({"file": [*pictures[:2], None], "colour": ["red", None, None]}, [5, 2, 9])
    for images in (cases, cases["file"]):
        results = cbmzoo.predict(model, images, cases[["colour"]]).to_frame()
        assert (results["corrected"][5], results["error"].dropna().index.tolist()) == (
            "colour",
            [9],
        )
        with pytest.raises(CbmzooError, match="in another order"):
            cbmzoo.predict(model, images, cases[["colour"]].sort_index())
    with pytest.raises(CbmzooError, match="row 1 of `correct`"):
        cbmzoo.predict(model, pictures[:2], [{}, {"colour": 9}])


def test_a_correction_takes_any_spelling_of_yes_and_no():
    rows = with_cells(make_cohort(), shape=["FALSE", "TRUE"])
    model = train(table(rows)).model
    answers = [{"shape": state} for state in ("yes", True, 0, "N")]
    results = model.predict([rows[0]["file"]] * 4, answers)
    assert [row.corrections["shape"] for row in results] == ["TRUE", "TRUE", "FALSE", "FALSE"]


def test_results_never_replace_the_table_that_they_came_from(runs, pictures, command):
    write_rows("t.csv", [{"file": pictures[0]}])
    for name in ("predict", "evaluate"):
        flags = ["--dataset", "t.csv", "--out", "./t.csv", "--overwrite"]
        assert "is being read" in command(name, runs["coop"].folder, *flags).err
    assert list(read_rows("t.csv")[0]) == ["file"]
