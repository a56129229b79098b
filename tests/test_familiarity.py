"""Unfamiliar images: that they are found, that they lead, and that no patient is given away."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.spatial.distance import cdist

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo._helpers.text import UNFAMILIAR
from cbmzoo.data.cases import Cases
from cbmzoo.nn.features import MISSING, PLAIN, Features
from cbmzoo.schema import Schema
from cbmzoo.training.familiarity import cross_validated_distances, fit_distributions, with_limit
from conftest import read_rows
from reviewing import ME, session_of
from vectors import cohort, data


def cases_of(labels, people=None):
    ids = [f"{n:04}" for n in range(len(labels))]
    schema = Schema(concepts=(), classes=tuple(map(str, range(max(labels) + 1))))
    return Cases(schema, ids, ids, np.array(labels), np.zeros((len(ids), 0), int), people or ids)


def world(width=200, classes=3, seed=0):
    """Draws features [N, 1, D] of classes that lie apart, with five main directions of noise."""
    rng = np.random.default_rng(seed)
    means, main = rng.normal(0, 0.6, (classes, width)), rng.normal(size=(5, width))

    def draw(labels):
        count = len(labels)
        noise = rng.normal(size=(count, 5)) @ main + rng.normal(size=(count, width))
        return torch.tensor(means[labels] + noise, dtype=torch.float32)[:, None]

    return draw


def as_features(images):
    """NaN stands for a missing image."""
    statuses = torch.where(images[..., 0].isnan(), MISSING, PLAIN)
    return Features(images.nan_to_num(0), statuses, torch.empty(len(images), 0))


def share_familiar(familiarity, images):
    return familiarity(as_features(images)).float().mean()


def fitted(cases, images):
    held_out = list(cross_validated_distances(cases, as_features(images), cases.groups))
    return with_limit(fit_distributions(cases, as_features(images)), held_out)


@pytest.mark.parametrize("count", [60, 400])
def test_one_in_twenty_new_cases_is_flagged_also_with_fewer_cases_than_features(count):
    alarms, labels = [], np.arange(count) % 3
    for seed in range(12):
        draw = world(seed=seed)
        familiar = fitted(cases_of(labels), draw(labels))
        alarms.append(1 - share_familiar(familiar, draw(np.arange(600) % 3)))
    # The inner folds have fewer cases, so the limit errs on the wide side.
    assert (0.005 if count < 100 else 0.015) < np.mean(alarms) < 0.065


def test_an_unseen_class_a_mixture_and_an_overflow_are_flagged():
    draw, labels = world(classes=4), np.arange(600) % 3
    familiar = fitted(cases_of(labels), draw(labels))
    assert share_familiar(familiar, draw([3] * 200)) < 0.4
    assert share_familiar(familiar, (draw([0] * 200) + draw([1] * 200)) / 2) < 0.4
    assert share_familiar(familiar, torch.full((1, 1, 200), 1e30)) == 0


def test_the_distance_is_that_of_mahalanobis_under_the_reduced_covariance():
    draw, labels = world(width=30), np.arange(300) % 3
    images, new = draw(labels), draw(labels[:20])[:, 0]
    (spread,) = fit_distributions(cases_of(labels), as_features(images))
    own = images[:, 0].double().numpy()
    scale = own.std(0)
    means = np.array([own[labels == c].mean(0) for c in range(3)]) / scale
    rest, axes = own / scale - means[labels], spread.axes.double().numpy()
    along = (rest @ axes).var(0)
    across = (rest.var(0).sum() - along.sum()) / (30 - len(along))
    covariance = axes @ np.diag(along - across) @ axes.T + across * np.eye(30)
    expected = cdist(new.numpy() / scale, means, "mahalanobis", VI=np.linalg.inv(covariance)).min(1)
    assert spread.distances(new)[:, 0].expm1().sqrt().numpy() == pytest.approx(expected, rel=2e-3)


def test_nothing_that_is_saved_points_at_a_patient():
    labels = np.array([0] * 50 + [1] * 60 + [2] * 3)
    people = ["often"] * 25 + [f"P{n}" for n in range(88)]
    images = torch.randn(113, 1, 2000, generator=torch.Generator().manual_seed(0))
    images[:25] = images[0] + 0.1 * images[:25]
    images[60] *= 6
    (spread,) = fit_distributions(cases_of(labels, people), as_features(images))
    assert (len(spread.centres), spread.axes.shape[1] <= 8) == (2, True)
    scaled = (images[:, 0] - spread.mean) / spread.deviation
    caught = (scaled @ spread.axes).square().sum(1) / scaled.square().sum(1)
    assert caught.max() < 0.35


def test_each_of_a_cases_images_is_judged_and_a_missing_one_is_not():
    draw, labels = world(), np.arange(200) % 3
    images = torch.cat([draw(labels), -draw(labels), draw(labels)], dim=1)
    images[::4, 1], images[5:, 2] = torch.nan, torch.nan
    familiar = fitted(cases_of(labels), images)
    assert familiar.distributions[2] is None
    new = torch.cat([draw(labels), -draw(labels), draw(labels) * 9], dim=1)
    assert share_familiar(familiar, new) > 0.85
    new[:100, 1], new[100:, 1] = torch.nan, 3 * new[100:, 1]
    assert share_familiar(familiar, new[:100]) > 0.85
    assert share_familiar(familiar, new[100:]) == 0


def test_a_model_of_a_handful_of_patients_saves_no_statistics_and_says_so():
    frame, vectors = cohort(80)
    frame["patient"] = [f"P{n % 10}" for n in range(80)]
    run = cbmzoo.train("cbm", data(frame, vectors), epochs=1)
    assert not any("familiarity" in name for name in load_file(run.folder / "model.safetensors"))
    assert run.model.predict(vectors[0])[0].familiar is None
    assert "too few patients" in run.model.notes[0]
    assert {one.association for one in cbmzoo.explain(run.model).effects} == {None}


def test_an_unfamiliar_image_leads_with_that_everywhere(runs, pictures, command):
    run = runs["coop"]
    Image.new("RGB", (64, 64), "blue").save("blank.png")
    usual = next(one.image for one in run.model.predict(pictures[:9]) if one.familiar)
    both = [run.folder, "blank.png", usual]
    assert [one["familiar"] for one in command("predict", *both, "--json").json] == [False, True]
    assert command("predict", *both).out.startswith(f"blank.png: UNFAMILIAR\n{UNFAMILIAR}")
    assert "(unfamiliar)" in command("predict", *both, "--out", "a.csv").out
    assert [list(row.items())[1] for row in read_rows("a.csv")] == [
        ("familiar", "no"),
        ("familiar", "yes"),
    ]
    explained = command(
        "explain", run.folder, "blank.png", "--correct", "colour=red", "--out", "a.svg"
    )
    assert explained.out.startswith("blank.png: UNFAMILIAR")
    assert "is unlike those that the model was trained on" in Path("a.svg").read_text()
    session = session_of(run.model)
    views = (
        session.view(session.upload(Path(p).absolute())["key"], ME) for p in ("blank.png", usual)
    )
    assert [view["explanation"]["familiar"] for view in views] == [False, True]


@pytest.mark.parametrize("name", ["familiarity.0.axes", "familiarity.limit", "effects.low"])
def test_saved_statistics_of_another_shape_are_refused(runs, name):
    folder = Path(shutil.copytree(runs["coop"].folder, "model"))
    weights = load_file(folder / "model.safetensors")
    save_file(weights | {name: torch.zeros(3, 7, 2)}, folder / "model.safetensors")
    with pytest.raises(CbmzooError, match="do not fit"):
        cbmzoo.load(folder)
