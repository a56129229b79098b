"""`predict`, `explain` and the page read masks and deep images as `evaluate` does."""

import numpy as np
import pytest
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cohort import make_cohort, table, train
from conftest import read_rows
from reviewing import ME, act, session_of
from test_masks import CLOSE_UP, LESION, OTHER, VOID, masked_table, noise, picture, tagged

QUICK = {"backbone": "convnet", "options": {"size": 32, "probes": False}}


def risk(model, image, mask):
    return model.predict(image, mask=mask)[0].probabilities["1"]


def test_a_lone_mask_is_read_by_the_models_convention_and_a_table_by_its_own(command):
    run = train(masked_table([LESION, OTHER] * 10), **QUICK)
    model, image = cbmzoo.load(run.folder), noise("scan.png", 99)
    plain = risk(model, image, LESION)
    assert risk(model, image, (255 * ~LESION).astype("u1")) == plain != risk(model, image, OTHER)
    assert risk(model, image, CLOSE_UP) != risk(model, image, ~CLOSE_UP)
    picture(VOID).save("void.png")
    for name in ("predict", "explain"):
        shown = command(name, run.folder, image, "--mask", "void.png")
        assert shown.code != 0
        assert "0, 1 and 255" in " ".join((shown.out + shown.err).split())
    with pytest.raises(CbmzooError, match="180 degrees"):
        risk(model, noise("turned.jpg", exif=tagged(3)), LESION)

    other = masked_table([VOID] * 4, "other")
    for n in range(4):
        noise(f"other{n}.png", 99 + n)
    predicted = cbmzoo.predict(model, other.dataset)
    assert predicted[0].probabilities["1"] == plain
    evaluated = cbmzoo.evaluate(model, other).predictions
    np.testing.assert_allclose(predicted.classes, evaluated.classes, atol=1e-5)

    ignoring = cbmzoo.load(train(masked_table([VOID, OTHER] * 10, "voids"), **QUICK).folder)
    assert risk(ignoring, image, "void.png") == risk(ignoring, image, LESION)

    session = session_of(ignoring)
    key = next(k for k in session.offered if int(session.case(k, ME).image.stem[5:]) % 2 == 0)
    act(session, key, diagnosis="0")
    (row,) = read_rows(session.review.export().table)
    exported = Image.open(session.review.folder / row["mask"])
    np.testing.assert_array_equal(exported, LESION)


def test_predict_reads_deep_images_as_evaluate_does_or_asks_for_their_depth():
    folder = train(table(make_cohort(20, 1))).folder
    rows = make_cohort(6, 1, seed=1, name=lambda p, n: f"new/{n}.png")
    for n, row in enumerate(rows):  # A scanner of 12 bits, and every second image is dark.
        grey = np.asarray(Image.open(row["file"]).convert("L"), "u2")
        Image.fromarray(grey * (16 if n % 2 else 4)).save(row["file"])
    data = table(rows, "new.csv")
    arrays = [np.asarray(Image.open(row["file"])) for row in rows]
    for images in ("new.csv", "new", arrays):
        with pytest.raises(CbmzooError, match=r"fits 10 bits.*fits 12 bits.*--bits 12"):
            cbmzoo.predict(folder, images)
    evaluated = cbmzoo.evaluate(folder, data).predictions.classes
    told = cbmzoo.predict(cbmzoo.load(folder, bits=12), "new.csv")
    np.testing.assert_allclose(told.classes, evaluated, atol=1e-5)
    bright = cbmzoo.predict(folder, [row["file"] for row in rows[1::2]])
    np.testing.assert_allclose(bright.classes, evaluated[1::2], atol=1e-5)
