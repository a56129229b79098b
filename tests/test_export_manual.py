"""The manual's own code reads a file and a cell for an export as `predict` does."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

import cbmzoo
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.exporting.metadata import metadata
from cohort import make_cohort, train, with_cells
from conftest import write_rows

MANUAL = (Path(__file__).parent.parent / "docs/export.md").read_text()
EXAMPLES = "\n".join(re.findall("```python\n(.*?)```", MANUAL, re.S))


def swapped_profile():
    """sRGB with its red and blue exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    end = 132 + 12 * struct.unpack_from(">I", profile, 128)[0]
    tags = profile[:end].replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ")
    return tags.replace(b"....", b"bXYZ") + profile[end:]


def write_awkward_files():
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(256, size=(4, 5, 4), dtype="u1")).resize((53, 37))
    rgb, grey, turned = smooth.convert("RGB"), np.asarray(smooth.convert("L"), "u2"), Image.Exif()
    turned[274] = 6
    drawing = np.zeros((37, 53, 4), "u1")
    drawing[10:14, :, 3] = 255
    files = {
        "turned.jpg": (rgb, {"exif": turned}),
        "turned.tif": (rgb, {"exif": turned}),
        "profile.png": (rgb, {"icc_profile": swapped_profile()}),
        "transparent.png": (smooth, {"icc_profile": swapped_profile(), "exif": turned}),
        "drawing.png": (Image.fromarray(drawing), {}),
        "palette.gif": (rgb.quantize(8), {"transparency": 2}),
        "print.jpg": (rgb.convert("CMYK"), {}),
        "tiny.png": (rgb.resize((5, 7)), {}),
        "10-bit.png": (Image.fromarray(grey * 4), {"exif": turned}),
        "16-bit.tif": (Image.fromarray(grey * 250), {}),
    }
    for name, (image, options) in files.items():
        image.save(name, **options)
    return list(files)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A model with given inputs, and the names that the manual's code defines for its export."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("manual"))
        rows = make_cohort(60, 1, age=lambda p: f"{20 + 7 * p % 41},5" if p % 9 else "999")
        write_rows("t.csv", with_cells(rows, sex=["female", "F", "male", "9", "-1"]))
        Path("t.toml").write_text(
            'table = "t.csv"\nimage = "file"\nlabel = "dx"\nconcepts = ["shape"]\ngroup = "none"\n'
            'unknown = [-1]\ndecimal = ","\ngiven.age.unknown = [999]\n'
            'given.sex = { unknown = [9], merge.female = ["F"] }'
        )
        model = train("t.toml").model
        cbmzoo.export(model, "model.onnx")
        Image.open(rows[0]["file"]).save("map.png")
        exec(EXAMPLES, names := {})
    return model, names


def test_files_and_cells_get_the_answers_of_predict(exported):
    model, manual = exported
    rows = with_cells(
        [{"file": name} for name in write_awkward_files()],
        age=["999", "41,5", "999.0", "-1", "", "n/a", "30"],
        sex=["f", "MALE", "9", " Female", "-1", "unknown"],
    )
    write_rows("new.csv", rows[:-1])
    # One call refuses files of two depths, so the last file goes alone.
    write_rows("last.csv", rows[-1:])
    parts = [cbmzoo.predict(model, cbmzoo.Data(name)) for name in ("new.csv", "last.csv")]
    expected = type(parts[0]).joined(parts)
    for row, classes, states in zip(rows, expected.classes, expected.states, strict=True):
        inputs = {
            "pixels": manual["fit"](manual["decode"](row["file"])),
            "known": manual["known"],
            "given": manual["given_inputs"](row),
        }
        found = manual["session"].run(None, inputs)
        np.testing.assert_allclose(found[0][0], classes, atol=5e-3, err_msg=str(row))
        np.testing.assert_allclose(found[1][0], states, atol=5e-3, err_msg=str(row))
    values = np.concatenate([manual["given_inputs"](row) for row in rows[:5]])
    np.testing.assert_equal(values.T, [[np.nan, 41.5, *[np.nan] * 3], [0, 1, np.nan, 0, np.nan]])
    assert all(step in manual["rule"]["steps"] for step in ["EXIF", "ICC", "transparent", "`bits`"])


@pytest.mark.parametrize(
    "options",
    [
        {"size": 24, "trim": 3, "mean": (0.2, 0.4, 0.6), "ranges": {"unsigned": (0, 4095)}},
        {"size": 64, "bits": 12},
        {"fit": "crop", "size": 40, "pad": 45, "window": (400, 600)},
        {"fit": "crop", "size": 20, "decoder": 1},
    ],
)
def test_every_rule_gives_the_pixels_of_predict(exported, options, monkeypatch):
    (model, manual), rule = exported, Preprocessing(**options)
    written = metadata(model.config.model_copy(update={"image": rule}), [])["preprocessing"]
    monkeypatch.setitem(manual, "rule", json.loads(json.dumps(written)))
    for name in write_awkward_files():
        found = manual["fit"](manual["decode"](name))[0]
        expected = rule.fit_only(decode(name, rule))
        np.testing.assert_allclose(found, expected, atol=1.5 / 255, err_msg=name)


def test_the_example_refuses_a_file_that_it_would_misread(exported):
    Image.fromarray(np.full((8, 8), 900, "u2")).save("deep.tif", tiffinfo={281: 4095})
    with pytest.raises(ValueError, match="cannot read"):
        exported[1]["decode"]("deep.tif")
