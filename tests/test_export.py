"""An exported model agrees with its original, and runs on ONNX Runtime alone."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo._helpers import graphs
from cbmzoo_plugins.methods.cbm import LinearHead
from cohort import QUICK, make_cohort, table
from conftest import bare
from vectors import cohort, data

EXAMPLES = re.findall(
    "```python\n(.*?)```", (Path(__file__).parent.parent / "docs/export.md").read_text(), re.S
)


def opened(model, **more):
    return graphs.onnx_session(cbmzoo.export(model, "model.onnx", **more).file.read_bytes())


def as_pixels(image):
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255


def flat(prediction):
    return [p for states in prediction.concepts.values() for p in states.values()]


@pytest.mark.parametrize(
    "method", [m.name for m in cbmzoo.available("methods") if m.name != "scbm"]
)
def test_each_method_agrees_with_and_without_corrections(runs, quick, pictures, method):
    model = (runs.get(method) or quick(method)).model
    session = opened(model, familiar=True)
    corrections = [{}, {"dots": "present", "colour": "red"}] if model.has_concepts else [{}]
    for image in [Image.open(pictures[1]), Image.new("RGB", (64, 64))]:
        for correct in corrections:
            (expected,) = model.predict(image, correct)
            found = session.run(None, {"pixels": as_pixels(image), "known": model.known(correct)})
            assert found[0][0] == pytest.approx(list(expected.probabilities.values()), abs=2e-3)
            assert found[1][0] == pytest.approx(flat(expected), abs=2e-3)
            assert found[2].tolist() == [expected.familiar]
    assert str(Path(cbmzoo.__file__).parent).encode() not in Path("model.onnx").read_bytes()


@pytest.fixture(scope="module")
def native(quick):
    options = {"pretrained": False, "arithmetic": "int8", "views": 2, "correlations": 8}
    return quick(recipe="til", backbone="resnet18", options=options, limit=60)


@pytest.mark.parametrize("shape", [(20, 31), (97, 160), (201, 99)])
def test_an_int8_model_of_native_size_takes_any_size_even_from_the_hub(native, pictures, shape):
    image = Image.open(pictures[0]).resize(shape)
    found = opened(bare(native)).run(
        None, {"pixels": as_pixels(image), "known": native.model.known(None)}
    )
    assert found[1][0] == pytest.approx(flat(native.model.predict(image)[0]), abs=0.02)
    assert b"QuantizeLinear" in Path("model.onnx").read_bytes()


def test_the_manuals_example_runs_without_cbmzoo(native, pictures):
    cbmzoo.export(native.model, "model.onnx")
    Image.open(pictures[0]).save("map.png")
    source = f"import sys; sys.modules.update(cbmzoo=None, torch=None)\n{EXAMPLES[0]}"
    printed = subprocess.check_output([sys.executable, "-c", source], text=True)
    expected = native.model.predict("map.png")[0].probabilities
    assert json.loads(printed.replace("'", '"')) == pytest.approx(expected, abs=0.02)


def test_the_metadata_holds_the_decision_rule(quick, pictures):
    model = quick(positive="malignant", sensitivity=0.8).model
    decision = json.loads(opened(model).get_modelmeta().custom_metadata_map["decision"])
    (expected,) = model.predict(pictures[0])
    assert {decision["positive"]: decision["threshold"]} == expected.threshold


def test_several_images_regions_and_given_inputs():
    rows = make_cohort(30, 1, age=lambda p: 20 + 7 * p % 23)
    for row, other in zip(rows, make_cohort(30, 1, 1, lambda p, _: f"other/{p}.png"), strict=True):
        row["second"] = other["file"] if row["age"] % 5 else ""
    Image.fromarray(np.pad(np.ones((8, 8), bool), 4)).save("mask.png")
    rows = [row | {"m1": "mask.png", "m2": "mask.png" * bool(row["second"])} for row in rows]
    chosen = table(rows, image="file,second", mask="m1,m2", given="age", group="none")
    model = cbmzoo.train("cbm", chosen, epochs=1, **QUICK).model
    pixels = np.concatenate(
        [as_pixels(Image.open(rows[1]["file"])), np.full((1, 3, 16, 16), np.nan, "f4")]
    )
    fed = {"pixels": pixels, "known": model.known(None), "given": np.float32([[44]])}
    (expected,) = model.predict([rows[1]["file"], None], given={"age": 44})
    assert opened(model).run(None, fed)[0][0] == pytest.approx(
        list(expected.probabilities.values()), abs=1e-3
    )


def test_a_model_of_embeddings_takes_a_vector():
    frame, vectors = cohort(60)
    model = cbmzoo.train("cbm", data(frame, vectors), epochs=1).model
    found = opened(model).run(None, {"vector": vectors[:1], "known": model.known(None)})
    assert found[1][0] == pytest.approx(flat(model.predict(vectors[0])[0]), abs=1e-4)


def test_what_cannot_be_expressed_or_disagrees_is_refused(runs, quick, command, monkeypatch):
    Path("model.onnx").write_text("the earlier one")
    done = command("export", quick("scbm").folder, "--out", "model.onnx", "--overwrite")
    assert (done.code, "scbm model cannot be exported" in done.err) == (1, True)
    plain = LinearHead.bottleneck

    def branching(self, scores, known):
        return plain(self, scores if (known >= 0).any() else -scores, known)

    monkeypatch.setattr(LinearHead, "bottleneck", branching)
    with pytest.raises(CbmzooError, match="its graph differs from it"):
        cbmzoo.export(runs["cbm"].model, "model.onnx", overwrite=True)
    assert Path("model.onnx").read_text() == "the earlier one"
