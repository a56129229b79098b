"""Calibration, candidates and thresholds: against MAPIE, closed forms and simulations."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mapie.classification import SplitConformalClassifier
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.scoring.assessment import random_corrections
from cbmzoo.analysis.statistics.bootstrap import Bootstrap, error_by_chance
from cbmzoo.finishing import thresholds
from cbmzoo.finishing.calibration import best_calibration, concept_temperature
from cbmzoo.finishing.thresholds import fitted_decision
from cbmzoo.model.calibration import log_probabilities
from cbmzoo.model.decision import Aim, Decision
from cbmzoo.model.format_2_curve import through_curve
from conftest import read_rows
from vectors import cohort, data

RELEASED = Path(__file__).parent / "released" / "0.1.0" / "run"


def drawn(rng, count, classes=4, spread=2):
    """Calibrated probabilities, and labels that are drawn from them."""
    probs = special.softmax(spread * rng.normal(size=(count, classes)), 1)
    return probs, (rng.random((count, 1)) > probs.cumsum(1)).sum(1).clip(max=classes - 1)


def calibration_error(probs, labels):
    return Bootstrap.without_resamples(len(labels)).calibration_error(np.asarray(probs), labels)[0]


@pytest.fixture(scope="module")
def aimed(tmp_path_factory):
    frame, vectors = cohort(400, noise=3)
    out = tmp_path_factory.mktemp("aimed") / "run"
    asked = {"positive": "ILL", "sensitivity": 0.95, "epochs": 8, "out": out}
    return cbmzoo.train("coop", data(frame, vectors), **asked), frame, vectors


@pytest.mark.parametrize("count", [49, 200, 999])
def test_candidates_are_mapies_sets(monkeypatch, count):
    monkeypatch.setattr(thresholds, "STEP", 1e-9)
    rng = np.random.default_rng(count)
    labels = rng.integers(6, size=2000 + count)
    inputs = np.eye(6)[labels] + rng.normal(0, 0.7, (len(labels), 6))
    fitted = LogisticRegression().fit(inputs[:1000], labels[:1000])
    theirs = SplitConformalClassifier(fitted, 0.9).conformalize(inputs[2000:], labels[2000:])
    expected = theirs.predict_set(inputs[1000:2000])[1][..., 0]
    decision = fitted_decision(Decision(), fitted.predict_proba(inputs[2000:]), labels[2000:])
    found = decision.candidates(fitted.predict_proba(inputs[1000:2000]))
    # MAPIE interpolates between two neighbouring scores, of which the guarantee takes one.
    assert (found != expected).mean() <= 0.5 / count
    assert 1.5 < found.sum(1).mean() < 4


@pytest.mark.parametrize("count", [5, 19, 60])
def test_candidates_keep_their_promise_even_for_an_overconfident_model(count):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        probs, labels = drawn(rng, count + 100, classes=8, spread=1)
        probs = special.softmax(3 * np.log(probs), 1)
        marks = fitted_decision(Decision(), probs[:count], labels[:count]).candidates(probs[count:])
        covered.append(marks[np.arange(100), labels[count:]].mean())
    exact = min(1, np.ceil(0.9 * (count + 1)) / (count + 1))
    assert np.mean(covered) == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("score", ["sensitivity", "specificity"])
@pytest.mark.parametrize("count", [12, 80])
def test_a_threshold_keeps_its_promise_on_average(score, count):
    rng, reached = np.random.default_rng(0), []
    asked, labels = Decision(positive=1, aim=Aim(score=score, value=0.9)), np.arange(2 * count) % 2
    for _ in range(500):
        chance = special.expit(2 * labels - 1 + rng.normal(size=2 * count))
        cut = special.logit(fitted_decision(asked, np.c_[1 - chance, chance], labels).threshold)
        reached.append(
            stats.norm.sf(cut - 1) if score == "sensitivity" else stats.norm.cdf(cut + 1)
        )
    assert 0.893 < np.mean(reached) < 0.92


def test_a_threshold_among_three_classes_and_the_candidates_that_go_with_it():
    aim = Aim(score="sensitivity", value=0.9)
    decision = Decision(positive=2, aim=aim, threshold=0.2, least_candidate=0.8)
    probs = np.array([[0.7, 0.1, 0.2], [0.3, 0.55, 0.15]], np.float32)
    assert decision.of(probs).tolist() == [2, 1]
    assert decision.candidates(probs).tolist() == [[True, False, True], [False, True, False]]
    strict = Decision(positive=2, aim=aim, threshold=0.9)
    assert strict.of(np.array([[0.05, 0.15, 0.8]])).tolist() == [1]


def test_no_saved_cut_is_a_cases_own_score():
    probs, labels = drawn(np.random.default_rng(0), 99, classes=2)
    asked = Decision(positive=1, aim=Aim(score="sensitivity", value=0.9))
    found = fitted_decision(asked, probs, labels)
    for cut in (found.threshold, found.least_candidate):
        assert special.logit(cut) / 0.02 == pytest.approx(round(special.logit(cut) / 0.02))
        assert not np.isclose(probs, cut, rtol=1e-6, atol=0).any()


def test_calibration_holds_at_every_number_of_corrections_where_one_temperature_fails():
    def simulated(seed, share):
        probs, labels = drawn(np.random.default_rng(seed), 3000)
        # Too sure by half without corrections, and far too timid with all.
        logits = torch.tensor(np.log(probs) * 1.5 / (1 + 3 * share))
        return torch.stack([logits, share * logits], dim=1), torch.tensor(labels)

    parts, labels = map(torch.cat, zip(*(simulated(n, n / 4) for n in range(5)), strict=True))
    fitted = best_calibration(parts, labels, torch.ones(len(labels)), 3000, monotone=False)
    temperature, gain, sharpening = fitted
    assert gain == pytest.approx(4, rel=0.1)
    for share in (0, 0.125, 0.5, 1):
        parts, labels = simulated(10, share)
        logits = (parts[:, 0] + (gain - 1) * parts[:, 1]) / temperature
        after = log_probabilities(logits, sharpening).exp()
        assert calibration_error(after, labels.numpy()) < 0.035
        assert (after.argmax(1) == parts[:, 0].argmax(1)).all()
    assert calibration_error((parts[:, 0] / 1.5).softmax(1), labels.numpy()) > 0.2


@pytest.mark.parametrize("seed", range(5))
def test_any_curve_of_format_2_keeps_the_order_of_two_classes_cases(seed):
    torch.manual_seed(seed)
    logits = torch.stack([torch.zeros(201), torch.linspace(-9, 9, 201)], dim=1).double()
    known = torch.randint(-1, 1, (1, 3)).expand(201, -1)
    after = through_curve(logits, known, torch.randn(14).double())
    assert ((after[:, 1] - after[:, 0]).diff() > 0).all()


def test_a_concepts_temperature_undoes_a_known_overconfidence():
    probs, states = drawn(np.random.default_rng(0), 6000, classes=3, spread=1)
    sure = torch.tensor(special.softmax(2.5 * np.log(probs), 1))
    assert concept_temperature(sure, torch.tensor(states)) == pytest.approx(2.5, rel=0.08)
    assert concept_temperature(sure[:0], torch.tensor(states[:0])) == 1


def test_the_error_by_chance_in_closed_form_and_with_repeats():
    expected = stats.binom(400, 0.75).expect(lambda right: abs(right / 400 - 0.75))
    once = error_by_chance(np.full(400, 0.75), np.arange(400))
    assert once["mean"] == pytest.approx(expected, rel=0.15)
    assert error_by_chance(np.full(1200, 0.75), np.arange(1200) % 400) == pytest.approx(once)


def test_some_corrections_are_nested_true_and_of_the_right_share():
    truth = np.random.default_rng(0).integers(-1, 3, (2000, 5))
    none, quarter, half, every = (random_corrections(truth, s) for s in (0, 0.25, 0.5, 1))
    assert ((none == -1) & (every == truth) & ((half == truth) | (half == -1))).all()
    assert (half[quarter >= 0] >= 0).all()
    assert (half >= 0).sum() / (truth >= 0).sum() == pytest.approx(0.5, abs=0.01)


def test_the_headline_auroc_is_blind_to_each_folds_calibration():
    probs, labels = drawn(np.random.default_rng(0), 300, classes=2)
    folds, bootstrap = np.arange(300) % 5, Bootstrap(range(300), draws=3)
    shifted = special.expit(special.logit(probs[:, 1]) + 3 * (folds - 2))
    found = bootstrap.auroc(np.c_[1 - shifted, shifted], labels, folds)
    for draw, weights in enumerate(bootstrap.weights.T):
        each = (
            metrics.roc_auc_score(labels[own], probs[own, 1], sample_weight=weights[own])
            for own in folds == np.arange(5)[:, None]
        )
        assert found[draw] == pytest.approx(np.mean(list(each)))
    assert metrics.roc_auc_score(labels, shifted) < found[0] - 0.1


def test_a_runs_scores_follow_from_its_table_by_scikit_learn(aimed):
    run, test = aimed[0], aimed[0].metrics.test
    rows = [row for row in read_rows(run.folder / "predictions.csv") if row["split"] == "test"]
    cut = run.model.config.decision.threshold
    truth, called = ([row[key] == "ill" for row in rows] for key in ("label", "predicted"))
    assert called == [float(row["p(ill)"]) >= cut for row in rows]
    assert cut < 0.4
    assert {float(row["threshold(ill)"]) for row in rows} == {cut}
    sets = [row["candidates"].split("; ") for row in rows]
    expected = {
        "sensitivity": metrics.recall_score(truth, called),
        "specificity": metrics.recall_score(truth, called, pos_label=False),
        "ppv": metrics.precision_score(truth, called),
        "npv": metrics.precision_score(truth, called, pos_label=False),
        "coverage": np.mean([row["label"] in own for row, own in zip(rows, sets, strict=True)]),
        "set_size": np.mean(list(map(len, sets))),
        "unfamiliar": np.mean([row["familiar"] == "no" for row in rows]),
    }
    assert {name: test[name] for name in expected} == pytest.approx(expected)
    assert {name: test.intervals[name]["mean"] for name in expected} == pytest.approx(expected)
    assert run.metrics.val.sensitivity == pytest.approx(0.95, abs=0.01)
    assert (test.corrected_sensitivity, test.positive) == (1, "ill")


def test_a_saved_model_uses_its_threshold_and_says_so_everywhere(aimed, command):
    run, frame, vectors = aimed
    np.save("all.npy", vectors)
    cut = run.model.config.decision.threshold
    outcome = command("predict", run.folder, "--embeddings", "all.npy", "--json")
    between = [one for one in outcome.json if cut <= one["probabilities"]["ill"] < 0.5]
    assert {one["label"] for one in between} == {"ill"}
    assert (between[0]["threshold"], between[0]["candidates"]) == ({"ill": cut}, ["well", "ill"])
    sentence = f"called 'ill' when its probability is {cut:.1%} or more, which aims at a "
    sentence += "sensitivity of 95%"
    assert sentence in outcome.err
    assert sentence in (run.folder / "README.md").read_text()
    assert sentence in cbmzoo.explain(run.folder, vectors[0]).notes[0]
    assert cbmzoo.evaluate(run.folder, data(frame, vectors)).test == run.metrics.test
    with pytest.raises(CbmzooError, match="the positive class or its aim"):
        cbmzoo.train("coop", data(frame, vectors), epochs=8, out=run.folder, resume=True)


@pytest.mark.parametrize("way", [{}, {"options": {"probes": False}}], ids=["probes", "plain"])
def test_nothing_that_is_saved_depends_on_the_test_part(way):
    frame, vectors = cohort()
    frame["split"] = ["train", "train", "train", "test"] * 50
    asked = {"positive": "ill", "specificity": 0.8, "epochs": 2} | way
    first = cbmzoo.train("cbm", data(frame, vectors), **asked)
    vectors[3::4] *= -3
    frame.loc[3::4, ["diagnosis", "dots"]] = frame.loc[3::4, ["diagnosis", "dots"]].values[::-1]
    second = cbmzoo.train("cbm", data(frame, vectors), **asked)
    saved = [(run.folder / "model.safetensors").read_bytes() for run in (first, second)]
    assert saved[0] == saved[1]
    for key in ("temperature", "calibration", "decision"):
        assert getattr(first.model.config, key) == getattr(second.model.config, key)
    assert second.metrics.test.unfamiliar == 1 > first.metrics.test.unfamiliar + 0.8


def test_a_final_model_without_probes_takes_its_cuts_from_the_folds():
    frame, vectors = cohort(400, noise=2)
    asked = {"positive": "ill", "sensitivity": 0.8, "options": {"probes": False}, "epochs": 2}
    run = cbmzoo.train("cbm", data(frame, vectors), final=True, **asked)
    assert run.metrics.val.sensitivity == pytest.approx(0.81, abs=0.012)
    assert run.metrics.test.folds == 5
    assert "Too small" not in str(run.metrics.test.cautions)
    assert all(
        one.lowest <= one.effect <= one.highest for one in cbmzoo.explain(run.folder).effects
    )


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"sensitivity": 0.9}, "needs --positive.*'ill', 'well'"),
        ({"positive": "il"}, "Unknown class 'il'.*Did you mean 'ill'"),
        ({"positive": "ill", "sensitivity": 90}, "For 90%, write 0.9"),
        ({"positive": "ill", "specificity": float("nan")}, "between 0 and 1"),
        ({"positive": "ill", "sensitivity": 0.9, "specificity": 0.5}, "Give one"),
        ({"positive": "ill", "sensitivity": 0.999}, "needs 999 cases that are 'ill'"),
    ],
)
def test_an_aim_that_cannot_be_met_is_refused_before_anything_is_saved(asked, message):
    with pytest.raises(CbmzooError, match=message):
        cbmzoo.train("cbm", data(*cohort()), **asked)
    assert not list(Path().rglob("*.*"))


def test_a_model_of_format_1_says_what_it_lacks(command, pictures):
    outcome = command("predict", RELEASED, pictures[0], "--json", "--out", "a.csv")
    assert (outcome.json[0]["familiar"], outcome.json[0]["candidates"]) == (None, None)
    assert read_rows("a.csv")[0]["familiar"] == "not checked"
    assert "from an older cbmzoo" in outcome.err
    assert "from an older cbmzoo" in command("explain", RELEASED).err
    explained = command("explain", RELEASED, pictures[0], "--json").json
    assert (explained["concepts"][0]["supported"], len(explained["notes"])) == (None, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config["decision"].update(positive=7),
        lambda config: config["calibration"].update(usual_states=[[0.5, 0.5]]),
        lambda config: config["calibration"].update(gain=0.5),
    ],
)
def test_a_config_with_cuts_that_do_not_fit_is_refused(aimed, change):
    folder = Path(shutil.copytree(aimed[0].folder, "model"))
    change(config := json.loads((folder / "config.json").read_text()))
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CbmzooError, match=r"config\.json"):
        cbmzoo.load(folder)
