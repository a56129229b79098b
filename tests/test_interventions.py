"""Curves, policies and explanations."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.correcting.interventions import Clinician, correctness, find_policies
from cbmzoo.analysis.policy import Policy
from cbmzoo.plugins import Entry
from conftest import METHODS

POLICIES = ["random", "uncertainty", "expected-change", "oracle"]


def spy_on(name, seen):
    class Spy(type(find_policies([name])[name])):
        def priorities(self, situation):
            seen.append((situation, ranks := super().priorities(situation)))
            return ranks

    return Spy()


def curve(run, policy, **clinician):
    hidden = run.model.predictor.hidden(run.tested.features)
    return correctness(run.model, run.tested, hidden, policy, Clinician(**clinician))


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_curve_runs_from_the_plain_accuracy_to_the_corrected_one(command, runs, method):
    flags = [f"--policy={policy}" for policy in POLICIES]
    result, test = (
        command("intervene", runs[method].folder, *flags, "--json").json,
        runs[method].metrics["test"],
    )
    assert (list(result["curves"]), result["oracles"]) == (POLICIES, ["oracle"])
    for name, points in result["curves"].items():
        assert (len(points), points[0]) == (6, test["accuracy"])
        assert points[-1] == pytest.approx(test["corrected_accuracy"])
        assert result["areas"][name]["mean"] == pytest.approx(np.trapezoid(points) / 5)
        band = result["bands"][name]
        assert all(
            low <= p <= high for low, p, high in zip(band["low"], points, band["high"], strict=True)
        )


def test_the_random_curve_is_the_mean_over_all_orders(runs):
    run = runs["coop"]
    test, exact = run.split.test, []
    features, truth = run.model.encoder.encode(test.inputs), torch.tensor(test.concepts)
    for pair in itertools.combinations(range(5), 2):
        known = torch.full_like(truth, -1)
        known[:, pair] = truth[:, pair]
        exact.append(run.model.from_features(features, known.numpy()).decided == test.labels)
    whole = (test.concepts >= 0).all(1)
    sampled = curve(run, find_policies(["random"])["random"], orders=300)[:, 2]
    np.testing.assert_allclose(sampled[whole], np.mean(exact, axis=0)[whole], atol=0.1)


def test_methods_share_their_orders_and_skip_what_is_unknown_or_withheld(runs):
    seen = {"cbm": [], "cem": []}
    for method, own in seen.items():
        curve(runs[method], spy_on("random", own), orders=2, withhold=("Size",))
    assert len(seen["cbm"]) == 2 * 4
    for (first, _), (second, _) in zip(*seen.values(), strict=True):
        assert torch.equal(first.known, second.known)
        assert (first.known[:, 3] == -1).all()
    counts = [set((situation.known >= 0).sum(1).tolist()) for situation, _ in seen["cbm"]]
    assert counts == [{0}, {1}, {2}, {3}] * 2


@pytest.mark.parametrize("name", POLICIES)
def test_what_each_policy_sees_and_ranks_first(runs, name):
    run, seen = runs["ar"], []
    curve(run, spy_on(name, seen), orders=1)
    situation, ranks = seen[0]
    assert (situation.truth is not None) == (name == "oracle")
    image, label = run.split.test.images[0], run.split.test.schema.classes[run.split.test.labels[0]]
    (before,) = run.model.predict(image)
    for g, (concept, states) in enumerate(before.concepts.items()):
        after = {s: run.model.predict(image, {concept: s})[0].probabilities for s in states}
        divergence = {
            s: sum(p * np.log(p / before.probabilities[c]) for c, p in after[s].items())
            for s in states
        }
        expected = {
            "random": float(situation.noise[0, g]),
            "uncertainty": -sum(p * np.log(p) for p in states.values()),
            "expected-change": sum(p * divergence[s] for s, p in states.items() if p >= 0.005),
            "oracle": after[list(states)[run.split.test.concepts[0, g]]][label],
        }
        assert ranks[0, g] == pytest.approx(expected[name], abs=1e-4)


def test_a_clinician_errs_at_the_given_rate_and_never_invents_an_answer(runs):
    cases = runs["coop"].split.joined.take(range(120))
    rng, known = np.random.default_rng(0), cases.concepts >= 0
    answers = np.array([Clinician(error_rate=0.3).answers(cases, rng) for _ in range(40)])
    assert (answers != cases.concepts)[:, known].mean() == pytest.approx(0.3, abs=0.01)
    assert (answers[:, ~known] == -1).all()
    assert set(answers[:, cases.concepts[:, 2] == 0, 2].ravel()) == {0, 1, 2}


def test_a_policy_is_a_plugin(runs, register, command):
    class InOrder(Policy):
        def priorities(self, situation):
            return -torch.arange(5.0).expand(len(situation.known), -1)

    register(policies=[Entry("in-order", "", InOrder)])
    outcome = command(
        "intervene", runs["coop"].folder, "--policy", "in-order,oracle", "--out", "c.png"
    )
    assert "in-order" in outcome.out
    assert "oracle (sees the truth)" in outcome.out
    assert Image.open("c.png").width > 500


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("standard", {}, "no concepts to correct"),
        ("coop", {"policies": ["randon"]}, "Did you mean 'random'"),
        ("coop", {"policies": ["learned"]}, "does not work with coop"),
        ("coop", {"withhold": ["color"]}, "Did you mean 'colour'"),
        ("coop", {"error_rate": 5}, "Bad value 5.0 for 'error_rate'"),
    ],
)
def test_a_mistake_is_named(runs, method, arguments, message):
    with pytest.raises(CbmzooError, match=message):
        cbmzoo.intervene(runs[method].model, **arguments)


@pytest.mark.parametrize("method", METHODS[1:])
def test_an_effect_is_what_really_intervening_does(runs, pictures, method):
    model, image, given = runs[method].model, pictures[0], {"shape": "round"}
    explanation = cbmzoo.explain(model, image, given)
    (after,), (before,) = model.predict(image, given), model.predict(image)
    assert (explanation.probabilities, explanation.before.probabilities) == (
        after.probabilities,
        before.probabilities,
    )
    for concept in explanation.concepts:
        weights = (before if concept.corrected else after).concepts[concept.name]
        support = {
            state: model.predict(image, given | {concept.name: state})[0].probabilities[after.label]
            for state in weights
        }
        others = [state for state in weights if state != concept.state]
        otherwise = np.average([support[s] for s in others], weights=[weights[s] for s in others])
        assert concept.effect == pytest.approx(support[concept.state] - otherwise, abs=1e-5)
        assert concept.reliable == model.config.concept_quality[concept.name].reliable
    changes = {concept.name: concept.expected_change for concept in explanation.concepts}
    assert changes["shape"] == 0 < changes[explanation.check_next] == max(changes.values())


def test_explain_draws_a_picture_and_replaces_nothing(command, runs, pictures):
    Path("explanation.png").write_text("mine")
    for method, name in [("coop", "explanation-2.png"), ("standard", "explanation-3.png")]:
        result = command("explain", runs[method].folder, pictures[0], "--json").json
        assert (result["picture"], len(result["concepts"])) == (name, 5 * (method == "coop"))
        assert Image.open(name).height > 500
    assert Path("explanation.png").read_text() == "mine"
    printed = command("explain", runs["coop"].folder, pictures[0], "--correct", "size=small").out
    assert all(word in printed for word in ["Before", "corrected", "Most worth checking next"])
    assert (
        "would replace the image"
        in command("explain", runs["coop"].folder, name, "--out", name).err
    )
