"""No combination of what a model saves of its training features is one patient's features."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from scipy.linalg import orth
from sklearn.metrics import roc_auc_score

import cbmzoo
from cbmzoo.analysis.statistics.patient_shares import safe_mixing
from cbmzoo.schema import Concept, Schema
from cbmzoo.training.probes import fit_probes

CASES, WIDTH = 160, 3000


def largest_cosine(rows, features, people):
    """Between the space of the `rows`, and any case's features or any patient's mean."""
    points = np.vstack([features, pd.DataFrame(features).groupby(people).mean()])
    rows = rows[rows.any(1)].astype(float)
    space = orth((rows / np.linalg.norm(rows, axis=1, keepdims=True)).T, rcond=1e-12)
    return (np.linalg.norm(points @ space, axis=1) / np.linalg.norm(points, axis=1)).max()


def planted(kind):
    """Features, patients, and the truth of three concepts and the class. Case 7 stands out."""
    rng = np.random.default_rng(0)
    truth, people = rng.integers(2, size=(CASES, 4)), np.arange(CASES)
    first, second, third, label = truth.T
    features = rng.standard_normal((CASES, WIDTH), "f4")
    if kind == "a state of one":
        first[7] = 2
    elif kind == "a state of two":
        first[7:9] = 2
    elif kind == "a state of three":
        first[7:10] = 2
    elif kind == "a class of one":
        label[7] = 2
    elif kind == "twin concepts":
        second[:] = first
        second[7] = 1 - first[7]
    elif kind == "twin concepts and a blank":
        second[:] = first
        second[7] = -1
    elif kind == "a twin of the label":
        first[:] = label
        first[7] = 1 - label[7]
    elif kind == "a twin of the label and a row without concepts":
        first[:] = label
        truth[7, :3] = -1
    elif kind == "twin concepts in different regressions":
        second[:] = first
        first[101:], second[100:] = -1, -1
    elif kind == "a scale that is the sum of two concepts":
        third[:] = first + second
        third[7] = (third[7] + 1) % 3
    elif kind == "a step of one":
        third *= 2
        third[7] = 1
    elif kind in ("a state of one with several images", "two images with swapped states"):
        people[7:13] = 7
        if kind.startswith("a state"):
            first[7:13] = 2
        else:
            first[7:9] = 0, 1
            second[:] = first
            second[7:9] = 1, 0
    elif kind == "many near-copies":
        people[7:47], truth[7:47] = 7, truth[7]
        features[7:47] = features[7] + 0.2 * features[7:47]
    features[:, :20] += 2 * (label[:, None] == 1)
    return features, people, truth


KINDS = [
    *("a state of one", "a state of two", "a state of three", "a class of one", "twin concepts"),
    *("twin concepts and a blank", "a twin of the label", "twin concepts in different regressions"),
    *("a twin of the label and a row without concepts", "a scale that is the sum of two concepts"),
    *("a step of one", "a state of one with several images", "two images with swapped states"),
    "many near-copies",
]


@pytest.mark.parametrize("kind", KINDS)
def test_no_combination_of_the_probes_is_one_patient(kind):
    features, people, truth = planted(kind)
    features -= pd.DataFrame(features).groupby(people).mean().mean().to_numpy()
    concepts = [Concept(name=n, states=("0", "1", "2"), ordered=n == "c") for n in "abc"]
    schema, probes = Schema(concepts=concepts, classes=("x", "y", "z")), torch.nn.Linear(WIDTH, 12)
    (scores,) = fit_probes(probes, *map(torch.tensor, (features, truth)), people, people, schema)
    assert largest_cosine(probes.weight.detach().numpy(), features, people) < 0.6
    assert roc_auc_score(truth[:, 3] == 1, scores[:, 10]) > 0.95


@pytest.mark.parametrize("kind", ["a class of one", "twin concepts", "many near-copies"])
def test_nor_is_any_combination_with_the_saved_means(kind):
    features, people, truth = planted(kind)
    table = pd.DataFrame(np.array(["no", "yes", "odd"])[truth], columns=["a", "b", "c", "dx"])
    table["patient"] = [f"P{number:03}" for number in people]
    table["split"] = np.where(np.arange(CASES) < 140, "train", "test")
    data = cbmzoo.Data(table, embeddings=features, label="dx", concepts="a,b,c", group="patient")
    saved = load_file(cbmzoo.train("pcbm", data, epochs=1).folder / "model.safetensors")
    mean, deviation = saved["neck.scale.mean"], np.sqrt(saved["neck.scale.variance"])
    spread = {name.rpartition(".0.")[2]: saved[name] for name in saved if "familiarity.0." in name}
    centres, axes, shrink = spread["centres"], spread["axes"], spread["shrink"]
    unwhitened = centres + (centres @ axes * shrink / (1 - shrink)) @ axes.T
    rows = [saved["neck.probes.weight"], unwhitened, [mean / deviation, spread["mean"] / deviation]]
    assert largest_cosine(np.vstack(rows), (features - mean) / deviation, people) < 0.6


def test_targets_that_no_patient_dominates_are_left_as_they_are():
    generator = torch.Generator().manual_seed(0)
    targets = torch.randn(400, 8, generator=generator).double()
    features, people = torch.randn(400, 30, generator=generator), np.arange(400) // 2
    np.testing.assert_allclose(safe_mixing(targets, features, people, 2), np.eye(8), atol=1e-9)
