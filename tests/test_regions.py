"""Masks, boxes, and several images for a case."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import cbmzoo
from cbmzoo import Box, CbmzooError
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.image.regions import region_marks
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.nn.regions import Regions
from conftest import read_rows, write_rows
from reviewing import ME, act, session_of

MARKS = np.zeros((40, 60), bool)
MARKS[8:30, 20:50] = True
FLAGS = {"image": "file", "label": "diagnosis", "concepts": "hue", "group": "patient"}
QUICK = {"backbone": "convnet", "finetune": False, "epochs": 6, "options": {"size": 64}}


def coloured(inside, outside):
    return Image.fromarray(np.where(MARKS[..., None], inside, outside).astype("u1").squeeze())


SAVED = {
    "bits.png": Image.fromarray(MARKS),
    "ones.png": coloured([1], [0]),
    "full.bmp": coloured([255], [0]),
    "inverted.png": coloured([0], [255]),
    "deep.tif": Image.fromarray(MARKS.astype("u2") * 4095),
    "floats.tif": Image.fromarray(MARKS.astype("f4")),
    "blue.png": coloured([0, 0, 128], [0, 0, 0]),
    "red on white.png": coloured([255, 0, 0], [255, 255, 255]),
    "viridis.png": coloured([253, 231, 36, 255], [68, 1, 84, 255]),
    "alpha.png": coloured([0, 0, 0, 90], [0, 0, 0, 0]),
    "palette.gif": coloured([0, 200, 0], [0, 0, 0]).quantize(2),
    "compressed.jpg": coloured([255], [0]),
    "labels.png": Image.fromarray((MARKS * np.where(np.arange(60) < 35, 80, 255)).astype("u1")),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_mask_means_the_same_however_it_is_saved(name):
    SAVED[name].save(name)
    np.testing.assert_array_equal(region_marks(name, MARKS.shape), MARKS)


def test_a_contour_is_filled_and_an_inverted_mask_may_touch_the_rim():
    contour, touching = MARKS.copy(), np.roll(MARKS, -8, 0)
    contour[9:29, 21:49] = False
    np.testing.assert_array_equal(region_marks(contour, MARKS.shape), MARKS)
    np.testing.assert_array_equal(region_marks(~touching, MARKS.shape), touching)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        (np.zeros((40, 60)), "is empty"),
        (np.zeros((40, 60, 4), "u1"), "is empty"),
        (MARKS.T, "has 40x60 pixels, and the image 60x40"),
        (np.random.default_rng(0).integers(256, size=(40, 60)), "many shades"),
        (Box(30, 8, 20, 30), "is empty"),
        (Box(0.1, 0.1, 0.5, 0.5), "fractions"),
        (Box(20, 8, 90, 30), "not inside"),
    ],
)
def test_a_bad_region_is_refused_with_its_cause(region, message):
    with pytest.raises(CbmzooError, match=message):
        region_marks(region, MARKS.shape)


@pytest.mark.parametrize("fit", ["resize", "crop", "native"])
def test_a_mask_moves_with_its_image(fit):
    steps = Preprocessing(fit=fit, size=32, trim=3, augment="dihedral", mean=(0,) * 3, std=(1,) * 3)
    pixels = np.array(coloured([255] * 3, [0] * 3))
    for seed in range(6):
        image = steps.apply(pixels, np.random.default_rng(seed))
        torch.testing.assert_close(
            steps.place(MARKS, np.random.default_rng(seed)), image[:1], atol=0.01, rtol=0
        )


def test_the_zones_are_the_lesion_and_a_ring_of_one_cell():
    values, inside = torch.rand(1, 1, 8, 8), torch.zeros(1, 8, 8)
    inside[:, 3:5, 2:5] = 1
    ring = torch.zeros(8, 8, dtype=torch.bool)
    ring[2:6, 1:6] = True
    zones = values[0, 0][inside[0] > 0], values[0, 0][ring & (inside[0] == 0)]
    expected = torch.tensor([v for zone in zones for v in (zone.mean(), zone.std(correction=0))])
    torch.testing.assert_close(
        Regions([1])([values], inside)[0], expected.sqrt(), atol=1e-3, rtol=0
    )


def test_the_finder_learns_which_channel_shows_the_lesion():
    generator = torch.Generator().manual_seed(0)

    def example(n):
        inside = torch.zeros(1, 8, 8)
        inside[:, n % 6 : n % 6 + 2, n % 5 : n % 5 + 2] = 1
        noise = torch.randn(1, 3, 8, 8, generator=generator)
        return [noise + torch.stack([0 * inside, 9 * inside, 0 * inside], dim=1)], inside

    regions = Regions([3])
    regions.fit(regions.moments(*example(n)) for n in range(20))
    maps, inside = example(23)
    found = torch.nn.functional.avg_pool2d(regions.find(maps), 4)
    assert torch.equal(found > 0.3, inside > 0)


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """Each image has a red and a green spot. Only the mask tells which is the case."""
    folder, rng, rows = tmp_path_factory.mktemp("lesions"), np.random.default_rng(0), []
    for n in range(40):
        image = Image.fromarray(rng.integers(60, size=(48, 64, 3), dtype="u1"))
        for hue, side in zip(["red", "green"], rng.permutation(2), strict=True):
            x, y, mask = 4 + 32 * int(side), int(rng.integers(30)), Image.new("L", image.size)
            ImageDraw.Draw(image).rectangle((x, y, x + 15, y + 15), hue)
            ImageDraw.Draw(mask).rectangle((x, y, x + 15, y + 15), 255)
            mask.save(folder / f"{n}-{hue}.png")
            label = "ill" if hue == "red" else "well"
            rows.append(
                {"file": f"{n}.png", "mask": f"{n}-{hue}.png", "diagnosis": label, "hue": hue}
                | {"x": x, "y": y, "w": 16, "h": 16, "patient": f"P{n:03}"}
            )
        image.save(folder / f"{n}.png")
    write_rows(folder / "cases.csv", rows)
    return folder


@pytest.fixture(scope="module")
def masked(lesions, tmp_path_factory):
    chosen = cbmzoo.Data(lesions / "cases.csv", mask="mask", **FLAGS)
    return cbmzoo.train("coop", chosen, out=tmp_path_factory.mktemp("masked") / "run", **QUICK)


def test_the_model_reads_the_lesion_and_reports_both_ways(masked, command):
    test = masked.metrics.test
    assert (test.auroc, test.maskless_auroc) == (1, 0.5)
    again = command("evaluate", masked.folder, "--json").json["test"]
    assert (again["auroc"], again["maskless_auroc"]) == (1, 0.5)
    assert (
        command("evaluate", masked.folder, "--mask", "none", "--json").json["test"]["auroc"] == 0.5
    )
    assert "AUROC without the masks" in (masked.folder / "README.md").read_text()


def test_a_comparison_reports_both_ways_too(lesions):
    chosen = cbmzoo.Data(lesions / "cases.csv", mask="mask", **FLAGS)
    done = cbmzoo.compare("standard", chosen, repeats=2, **QUICK)
    scores = done.results.methods["standard"]
    assert (scores.auroc["mean"], scores.maskless_auroc["mean"]) == (1, 0.5)
    assert "Without the masks" in (done.folder / "report.html").read_text()
    assert "--mask mask" in done.results.command


def test_two_lesions_of_one_image_are_two_cases_that_stay_together(lesions):
    chosen = cbmzoo.Data(lesions / "cases.csv", mask="mask", **FLAGS | {"group": "none"})
    split = draw_split(locate(chosen).cases(), SplitOptions())
    assert len(split.joined) == 80
    assert sum(len(set(part.images)) for part in split.parts.values()) == 40
    assert not [one for one in cbmzoo.check_data(chosen).findings if "copies" in one["kind"]]


def test_files_arrays_boxes_and_tables_give_one_prediction(masked, lesions, command):
    row, model = read_rows(lesions / "cases.csv")[0], cbmzoo.load(masked.folder)
    image, mask, x, y = lesions / row["file"], lesions / row["mask"], int(row["x"]), int(row["y"])
    regions = [mask, np.array(Image.open(mask)), Box(x, y, x + 16, y + 16), None]
    *given, found = model.predict([image] * 4, mask=regions)
    listed = cbmzoo.predict(model, lesions / "cases.csv")[0]
    (shown,) = command("predict", masked.folder, image, "--mask", mask, "--json").json
    explained = command("explain", masked.folder, image, "--mask", mask, "--json").json
    for one in [*map(vars, [*given, listed]), shown, explained]:
        assert one["probabilities"] == pytest.approx(shown["probabilities"], abs=1e-6)
        assert (one["label"], one["region"]) == ("ill", "given")
    assert found.region == "found"
    assert cbmzoo.predict(model, lesions / "cases.csv").to_frame()["mask"].is_unique
    assert "found the region itself" in command("predict", masked.folder, image).out
    assert (
        "1 mask for 2 images" in command("predict", masked.folder, image, image, "--mask", mask).err
    )


def test_boxes_in_a_description_train_as_their_masks_do(masked, lesions):
    box = 'box = { left = "x", top = "y", width = "w", height = "h" }'
    keys = "".join(f"{k} = {json.dumps([v] if k == 'concepts' else v)}\n" for k, v in FLAGS.items())
    Path("boxes.toml").write_text(
        f'table = "{lesions}/cases.csv"\nimages = "{lesions}"\n{keys}{box}'
    )
    run = cbmzoo.train("coop", "boxes.toml", **QUICK)
    np.testing.assert_allclose(run.predictions.classes, masked.predictions.classes, atol=0.02)


def test_bad_masks_are_named_by_their_rows_and_a_blank_one_is_found(lesions, command):
    folder = shutil.copytree(lesions, Path("copy"))
    Image.new("L", (64, 48)).save(folder / "0-red.png")
    Image.fromarray(MARKS).save(folder / "1-red.png")
    rows = read_rows(folder / "cases.csv")
    rows[4]["mask"], rows[6]["mask"] = "gone.png", ""
    write_rows(folder / "cases.csv", rows)
    chosen = cbmzoo.Data(folder / "cases.csv", mask="mask", **FLAGS)
    with pytest.raises(CbmzooError) as refusal:
        cbmzoo.train("coop", chosen, **QUICK)
    lines = str(refusal.value).splitlines()
    for row, cause in [(2, "is empty"), (4, "has 60x40 pixels"), (6, "gone.png")]:
        assert any(f"row {row}" in line and cause in line for line in lines)
    report = cbmzoo.check_data(chosen)
    assert (report.n, report.with_regions) == (77, 76)


def test_masks_beside_the_images_folder_are_found_and_never_taken_for_the_images(lesions):
    rows = read_rows(lesions / "cases.csv")[::2]
    for folder, column in [("scans", "file"), ("masks", "mask")]:
        Path(folder).mkdir()
        for row in rows:
            shutil.copy(lesions / row[column], Path(folder, row["file"]))
    write_rows("cases.csv", [row | {"mask": f"masks/{row['file']}"} for row in rows])
    assert (
        cbmzoo.check_data(cbmzoo.Data("cases.csv", "scans", mask="mask", **FLAGS)).with_regions
        == 40
    )
    with pytest.raises(CbmzooError, match="the image and its mask are one file"):
        cbmzoo.check_data(cbmzoo.Data("cases.csv", "masks", mask="mask", **FLAGS))


def test_a_changed_mask_is_noticed_by_the_cache_and_by_resume(lesions):
    folder = shutil.copytree(lesions, Path("copy"))
    chosen = cbmzoo.Data(folder / "cases.csv", mask="mask", **FLAGS)
    run = cbmzoo.train("standard", chosen, out="run", **QUICK)
    for n in range(40):
        red, green = (folder / f"{n}-{hue}.png" for hue in ("red", "green"))
        content = red.read_bytes()
        red.write_bytes(green.read_bytes())
        green.write_bytes(content)
    assert (run.metrics.test.auroc, cbmzoo.evaluate("run").test.auroc) == (1, 0)
    with pytest.raises(CbmzooError, match="the masks"):
        cbmzoo.train("standard", chosen, out="run", resume=True, **QUICK)


def test_fine_tuning_uses_the_masks(lesions):
    chosen = cbmzoo.Data(lesions / "cases.csv", mask="mask", **FLAGS)
    run = cbmzoo.train("coop", chosen, **QUICK | {"finetune": True, "epochs": 12})
    assert run.metrics.test.auroc == 1
    assert run.model.network.regions.finder.any()


def test_a_backbone_without_maps_says_so(lesions):
    chosen = cbmzoo.Data(lesions / "cases.csv", mask="mask", **FLAGS)
    with pytest.raises(CbmzooError, match=r"no feature maps.*--mask none"):
        cbmzoo.train("coop", chosen, **QUICK | {"backbone": torch.nn.Flatten()})


def test_the_page_keeps_two_lesions_of_one_image_apart(masked):
    session = session_of(masked.model)
    by_image = sorted(session.offered, key=lambda key: session.case(key, ME).image)
    first, second = by_image[:2]
    assert session.case(first, ME).image == session.case(second, ME).image
    concept = masked.model.schema.concepts[0]
    act(session, first, concepts={concept.name: concept.states[0]})
    assert session.view(second, ME)["corrections"] == {}


def test_a_drawn_box_is_read_saved_and_exported(masked):
    session = session_of(masked.model)
    key, box = next(iter(session.offered)), Box(2, 3, 30, 31)
    before, after = session.view(key, ME), act(session, key, boxes={0: box})
    (expected,) = masked.model.predict(session.case(key, ME).image, mask=box)
    assert after["explanation"]["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)
    assert after["explanation"]["probabilities"] != before["explanation"]["probabilities"]
    with pytest.raises(CbmzooError, match="not inside the image"):
        act(session, key, boxes={0: Box(0, 0, 900, 900)})
    (row,) = read_rows(session.review.export().table)
    marks = np.asarray(Image.open(session.review.folder / row["mask"]))
    assert (marks.sum(), marks[3:31, 2:30].all()) == (28 * 28, True)
    assert act(session, key, undo=True) == before


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Each of a case's two images shows one concept. One image in eight is missing."""
    folder, rng, rows = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0), []
    for n in range(96):
        row = {"patient": f"P{n:03}", "diagnosis": f"d{n % 4}", "a": n % 2, "b": n // 2 % 2}
        for number, (view, shown) in enumerate([("cc", row["a"]), ("mlo", row["b"])]):
            pixels = rng.integers(80, size=(32, 32, 3), dtype="u1") + np.uint8(150 * shown)
            Image.fromarray(pixels).save(folder / f"{view}{n}.png")
            row[view] = "" if n // 4 % 8 == number else f"{view}{n}.png"
        rows.append(row)
    write_rows(folder / "cases.csv", rows)
    return cbmzoo.Data(folder / "cases.csv", image="cc,mlo", label="diagnosis", concepts="a,b")


@pytest.mark.parametrize("finetune", [False, True])
def test_both_images_are_read_and_one_may_be_missing(pairs, finetune, command):
    run = cbmzoo.train("coop", pairs, **QUICK | {"finetune": finetune, "epochs": 8})
    cc, mlo = (pairs.dataset.parent / f"{view}11.png" for view in ("cc", "mlo"))
    both, first, second = run.model.predict([[cc, mlo], [cc, None], [None, mlo]])
    assert (both.label, both.missing_images, first.missing_images) == ("d3", 0, 1)
    assert first.concepts["a"]["1"] > 0.8 > first.concepts["b"]["1"]
    assert second.concepts["b"]["1"] > 0.8 > second.concepts["a"]["1"]
    (shown,) = command("predict", run.folder, "-", mlo, "--json").json
    assert shown["probabilities"] == pytest.approx(second.probabilities, abs=1e-6)
    assert cbmzoo.predict(run.folder, pairs.dataset)[11].probabilities == both.probabilities
    assert command("explain", run.folder, cc, mlo).code == 0
    assert "reads 2 images of each case" in command("predict", run.folder, cc).err


def test_cases_that_share_any_image_stay_together(pairs):
    rows = read_rows(pairs.dataset)
    for row, other in zip(rows[8:20], rows[20:32], strict=True):
        row["mlo"] = other["cc"]
    write_rows("cases.csv", rows)
    chosen = cbmzoo.Data(
        **pairs.chosen | {"dataset": "cases.csv", "data_dir": pairs.dataset.parent}
    )
    assert cbmzoo.check_data(chosen).groups == 96 - 12
