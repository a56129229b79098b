"""`predict`, `evaluate` and the flags read a description, a cell and a folder alike."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from conftest import write_rows
from lesions import lesion_data, make_lesions

TRAINING = """
table = "lesions.csv"
image = "file"
mask = "outline"
label = "dx"
concepts = ["echo"]
given = ["age"]
unknown = [999]
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("lesions"))
        make_lesions()
        Path("lesions.toml").write_text(TRAINING)
        options = {"size": 32, "channels": 2, "width": 8}
        run = cbmzoo.train(
            "cbm", "lesions.toml", recipe="demo", finetune=False, options=options, epochs=3
        )
        return run.folder.absolute()


@pytest.fixture
def new():
    return pd.DataFrame(make_lesions(6, seed=1, folder="new"))


def box_of(mask):
    return cbmzoo.Box(*Image.open(mask).getbbox())


def test_a_descriptions_boxes_join_and_codes_hold_in_predict_as_in_evaluate(model, new):
    boxes = [box_of(mask) for mask in new.outline]
    new[["patient", "file", "dx"]].join(pd.DataFrame(boxes)).to_csv("images.csv", index=False)
    ages = [-7, 999, *new.age[2:]]
    new[["patient"]].assign(age=ages)[::-1].to_csv("ages.csv", index=False)
    Path("new.toml").write_text(
        'table = "images.csv"\nimage = "file"\nlabel = "dx"\ngiven = ["age"]\nunknown = [-7]\n'
        'box = { left = "left", top = "top", right = "right", bottom = "bottom" }\n'
        '[join]\ntable = "ages.csv"\nkey = "patient"\n'
    )
    given = [None, None, *({"age": age} for age in ages[2:])]
    expected = cbmzoo.predict(model, list(new.file), mask=boxes, given=given)
    for predictions in (
        cbmzoo.predict(model, "new.toml"),
        cbmzoo.evaluate(model, "new.toml").predictions,
    ):
        np.testing.assert_allclose(predictions.classes, expected.classes, atol=1e-5)
        assert all(predictions.marked)


@pytest.mark.parametrize("code", [999, 999.0, "999", " 999.0 "])
def test_a_declared_code_is_unknown_in_a_table_a_flag_and_a_correction(model, new, command, code):
    image = new.file[0]
    (unknown,) = cbmzoo.predict(model, image)
    write_rows("one.csv", [{"file": image, "age": code}])
    (in_table,) = cbmzoo.predict(model, "one.csv")
    (in_python,) = cbmzoo.predict(model, image, correct={"echo": code}, given={"age": code})
    (by_flag,) = command("predict", model, image, "--given", f"age={code}", "--json").json
    assert in_table == in_python == unknown
    assert (by_flag["given"], by_flag["probabilities"]) == ({"age": None}, unknown.probabilities)


@pytest.mark.parametrize("use", [cbmzoo.predict, cbmzoo.evaluate, cbmzoo.intervene])
def test_masks_under_another_name_stop_until_the_user_has_said(model, new, use):
    new.rename(columns={"outline": "drawn"}).to_csv("new.csv", index=False)
    with pytest.raises(CbmzooError, match=r"masks in 'drawn'.*--mask drawn.*--mask none"):
        use(model, cbmzoo.Data("new.csv"))


@pytest.mark.parametrize(("answer", "region"), [("drawn", "given"), ("none", "found")])
def test_either_answer_about_those_masks_is_followed(model, new, command, answer, region):
    new.rename(columns={"outline": "drawn"}).to_csv("new.csv", index=False)
    outcome = command("predict", model, "--dataset", "new.csv", "--mask", answer, "--json")
    assert {case["region"] for case in outcome.json} == {region}


def test_a_folders_masks_are_passed_over_but_no_image_for_its_name(model, new, caplog):
    Path("scans/masks").mkdir(parents=True)
    for source, name in [
        (new.file[0], "1.bmp"),
        (new.outline[0], "1_tumour.bmp"),
        (new.file[1], "patient in a mask.bmp"),
        (new.outline[1], "masks/2.bmp"),
    ]:
        shutil.copy(source, f"scans/{name}")
    with caplog.at_level(logging.INFO, "cbmzoo"):
        names = cbmzoo.predict(model, "scans").names
    assert [Path(name).name for name in names] == ["1.bmp", "patient in a mask.bmp"]
    assert "Passed over what look like masks, 2 files" in caplog.text
    assert "--mask COLUMN" in caplog.text


def test_a_box_in_one_column_gets_the_right_form(new):
    new.assign(bbox="[1,2,10,12]").to_csv("new.csv", index=False)
    Path("new.toml").write_text('table = "new.csv"\nimage = "file"\nlabel = "dx"\nbox = "bbox"')
    with pytest.raises(CbmzooError, match=r'box = \{ left = "') as stop:
        cbmzoo.check_data("new.toml")
    assert "BoxColumns" not in str(stop.value)


def test_a_given_column_that_the_model_does_not_know_is_refused(model, new):
    new.rename(columns={"age": "years"}).to_csv("new.csv", index=False)
    with pytest.raises(CbmzooError, match=r"no given input 'years'\. It takes 'age'"):
        cbmzoo.evaluate(model, cbmzoo.Data("new.csv", given="years"))


def test_each_of_two_masks_stays_with_its_image_and_an_absent_column_is_named():
    table = pd.DataFrame(make_lesions(30))
    table["second outline"] = list(table.outline[::-1])
    table.to_csv("lesions.csv", index=False)
    data = lesion_data(image=["file", "second"], mask=["outline", "second outline"])
    options = {"size": 32, "channels": 2, "width": 8, "probes": False}
    run = cbmzoo.train("cbm", data, recipe="demo", finetune=False, options=options, epochs=1)
    unasked, asked = (
        cbmzoo.predict(run.model, cbmzoo.Data(table, image="second,file", mask=masks)).classes
        for masks in (None, "second outline,outline")
    )
    np.testing.assert_array_equal(unasked, asked)
    for column, kind in [("second", "images"), ("second outline", "masks")]:
        with pytest.raises(CbmzooError, match=f"columns of {kind}.*lacks '{column}'.*blank cells"):
            cbmzoo.predict(run.model, table.drop(columns=column))
