"""Heat maps: that they line up, show what decides, and are checked. Also similar cases."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.image.preprocessing import Preprocessing
from conftest import bare, write_rows

SHAPE = (72, 108)
FLAGS = {"image": "file", "label": "dx", "concepts": "red,blue", "group": "none"}


def spotted(rng, **spots):
    """A grey picture with a square of each colour that has a place."""
    pixels = rng.integers(110, 140, (*SHAPE, 3), dtype=np.uint8)
    for colour, (row, column) in spots.items():
        pixels[row - 5 : row + 5, column - 5 : column + 5] = {
            "red": (255, 0, 0),
            "blue": (0, 0, 255),
        }[colour]
    return pixels


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """The concepts are a red and a blue square, anywhere. The red one is the diagnosis."""
    folder, rng, rows = tmp_path_factory.mktemp("spots"), np.random.default_rng(0), []
    for number in range(120):
        places = {
            c: rng.integers(10, np.subtract(SHAPE, 10))
            for c in ("red", "blue")
            if rng.random() < 0.5
        }
        Image.fromarray(spotted(rng, **places)).save(folder / f"{number}.png")
        mask = np.zeros(SHAPE, bool)
        row, column = places.get("red", (10, 10))
        mask[row - 5 : row + 5, column - 5 : column + 5] = True
        Image.fromarray(mask).save(folder / f"mask{number}.png")
        states = {colour: "yes" if colour in places else "no" for colour in ("red", "blue")}
        marks = f"mask{number}.png" if "red" in places else ""
        rows.append({"file": f"{number}.png", "dx": f"red {states['red']}", "mask": marks} | states)
    write_rows(folder / "t.csv", rows)
    return folder / "t.csv"


def trained(table, method="cbm", mask="none", options=(), **more):
    more = {"backbone": "convnet", "finetune": False, "epochs": 8} | more
    data = cbmzoo.Data(table, mask=mask, **FLAGS)
    return cbmzoo.train(method, data, recipe="demo", options={"size": 96, **dict(options)}, **more)


def peak(heat):
    return np.array(np.unravel_index(heat.argmax(), heat.shape))


@pytest.mark.parametrize("seed", range(24))
def test_a_map_goes_back_to_where_its_pixels_came_from(seed):
    rng = np.random.default_rng(seed)
    shape, fit = tuple(rng.integers(60, 200, 2).tolist()), ["resize", "crop", "native"][seed % 3]
    sizes = {
        "size": rng.integers(50, 150),
        "pad": rng.integers(200),
        "trim": rng.integers(9),
        "views": rng.integers(1, 9),
    }
    rule = Preprocessing(fit=fit, **{name: int(value) for name, value in sizes.items()})
    marks, centre = np.zeros(shape, bool), np.array(shape) // 2 + rng.integers(-12, 12, 2)
    marks[centre[0] - 4 : centre[0] + 5, centre[1] - 6 : centre[1] + 7] = True
    back = rule.unplace(rule.unturned(rule.turned(rule.place(marks)))[0], shape).numpy()
    found = np.average(np.indices(shape).reshape(2, -1), axis=1, weights=back.ravel())
    assert found == pytest.approx(centre, abs=0.2)


@pytest.mark.parametrize("method", [entry.name for entry in cbmzoo.available("methods")])
def test_every_methods_maps_find_each_colour(spots, method):
    places = {"red": (20, 85), "blue": (50, 25)}
    model = trained(spots, method, options={"views": 2}, finetune=True).model
    maps = cbmzoo.heat_maps(model, spotted(np.random.default_rng(1), **places))
    # The features of pcbm were trained for the diagnosis alone, and know nothing of blue.
    for name in set(maps.names) - ({"blue"} if method == "pcbm" else set()):
        assert (maps.of(name).shape, maps.of(name).max()) == (SHAPE, 1)
        assert np.abs(peak(maps.of(name)) - places.get(name, places["red"])).max() <= 12, name
    assert maps.names == ["red", "blue"] * model.has_concepts + ["diagnosis"]


def test_a_padded_trunks_maps_are_not_shifted(spots):
    model, rng = trained(spots, finetune=True).model, np.random.default_rng(2)
    misses = []
    for place in rng.integers(25, np.subtract(SHAPE, 25), (20, 2)):
        heat = cbmzoo.heat_maps(model, spotted(rng, red=place)).of("red") ** 2
        misses.append(np.average(np.indices(SHAPE).reshape(2, -1), 1, heat.ravel()) - place)
    # Half a cell is 4.5 pixels.
    assert np.abs(np.mean(misses, 0)).max() < 2.5


@pytest.mark.parametrize(
    ("backbone", "options"),
    [("test_vit", {}), ("test_resnet", {"fit": "native"}), ("test_resnet", {"pooling": "last"})],
)
def test_timm_trunks_have_maps(spots, backbone, options):
    model = trained(spots, backbone=backbone, options=options | {"pretrained": False}).model
    heat = cbmzoo.heat_maps(model, spotted(np.random.default_rng(1), red=(20, 85))).of("red")
    assert heat[:36, 54:].mean() > 1.5 * heat[36:, :54].mean()


def test_maps_follow_the_heads_and_fail_their_check_when_they_show_nothing(spots, monkeypatch):
    model, image = (
        trained(spots).model,
        spotted(np.random.default_rng(1), red=(20, 85), blue=(50, 25)),
    )
    maps = cbmzoo.heat_maps(model, image)
    red, check = maps.of("red"), maps.check("red")
    assert (check.passes, check.moved > 0.5) == (True, True)
    weights = model.network.concept_head.linear
    for tensor in (weights.weight, weights.bias):
        tensor.copy_(tensor.roll(2, 0))
    swapped = cbmzoo.heat_maps(model, image)
    assert np.corrcoef(red.ravel(), swapped.of("red").ravel())[0, 1] < 0.8
    corner = torch.arange(96.0)[:, None] + torch.arange(96.0)
    monkeypatch.setattr(type(swapped), "_heats", lambda *_: {0: corner})
    assert not swapped.check("red").passes
    explained = cbmzoo.explain(model, image)
    assert (
        "FAILS ITS CHECK"
        in cbmzoo.draw_explanation(explained, image, "a.svg", maps=swapped).read_text()
    )


def test_the_commands_write_the_maps_and_check_them_against_masks(spots, command):
    run = trained(spots, mask="mask")
    Image.fromarray(spotted(np.random.default_rng(1), red=(20, 85))).save("new.png")
    said = command("explain", run.folder, "new.png", "--maps", "maps.npz", "--json").json
    with np.load("maps.npz") as saved:
        assert {name: saved[name].shape for name in saved} == dict.fromkeys(
            ["red", "blue", "diagnosis", "region"], SHAPE
        )
        assert np.abs(peak(saved["region"]) - (20, 85)).max() <= 8
    assert set(said["maps"]) == {"red", "blue", "diagnosis"}
    assert "exists already" in command("explain", run.folder, "new.png", "--maps", "maps.npz").err
    found, test = command("evaluate", run.folder, "--maps", "--json").json["maps"], run.split.test
    inside = [
        np.asarray(Image.open(mask))[tuple(peak(cbmzoo.heat_maps(run.model, image).of("region")))]
        for ((image, mask),) in test.inputs.views
        if mask
    ]
    assert found["maps"]["region"]["peak"]["inside"]["mean"] == pytest.approx(np.mean(inside))
    assert found["usual_place"]["inside"]["mean"] < 0.3 < np.mean(inside)
    assert (found["n"], found["maps"]["red"]["passes"]) == (len(test), True)


def test_a_backbone_without_maps_says_so(spots, command):
    run = trained(spots, backbone="test_vit", options={"pooling": "last", "pretrained": False})
    image = run.split.test.images[0]
    done = command("explain", run.folder, image)
    assert (done.code, "offers no feature maps" in done.err) == (0, True)
    assert command("explain", run.folder, image, "--maps", "m.npz").code == 1


def test_similar_cases_are_training_cases_with_their_true_concepts(runs, small, command):
    run = runs["coop"]
    train, image = run.split.train, run.split.train.images[3]
    first, *others = command("explain", run.folder, image, "--similar", 4, "--json").json["similar"]
    assert (first["id"], first["similarity"]) == (train.ids[3], pytest.approx(1, abs=1e-4))
    assert first["concepts"] == train.schema.decode(train.concepts[3])
    groups = {run.split.groups[one["id"]] for one in [first, *others]}
    assert (len(groups), groups & set(run.split.test.groups)) == (4, set())
    assert cbmzoo.similar_cases(bare(run), image, 1, dataset=small)[0].id == train.ids[3]
    with pytest.raises(CbmzooError, match="none of the cases"):
        cbmzoo.similar_cases(Path("bare"), image)
