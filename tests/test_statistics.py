"""Intervals, calibration and leakage, against scikit-learn and against known truths."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import feature_selection, metrics

import cbmzoo
from cbmzoo.analysis.scoring.concept_quality import concept_quality
from cbmzoo.analysis.scoring.leakage import continuous_information, discrete_information, leakage
from cbmzoo.analysis.statistics import bootstrap as module
from cbmzoo.analysis.statistics.bootstrap import Bootstrap
from cbmzoo.finishing.calibration import best_calibration
from cbmzoo.schema import Concept
from test_scores import assessed


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(6))
def test_every_resample_is_scored_as_scikit_learn_would(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 5, (60, 2 + seed % 3))
    probs, truth = weights / weights.sum(1, keepdims=True), rng.integers(-1, weights.shape[1], 60)
    groups = rng.integers(25, size=60)
    bootstrap = Bootstrap(groups)
    draws = bootstrap.classification(probs, probs.argmax(1), truth)
    for draw in range(4):
        rows = np.repeat(np.arange(60), bootstrap.weights[bootstrap.group, draw].astype(int))
        p, y = probs[rows][truth[rows] >= 0], truth[rows][truth[rows] >= 0]
        expected = {
            "accuracy": metrics.accuracy_score(y, p.argmax(1)),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, p.argmax(1)),
            "f1": metrics.f1_score(y, p.argmax(1), average="macro"),
            "auroc": np.mean([metrics.roc_auc_score(y == c, p[:, c]) for c in set(y)]),
        }
        assert {name: draws[name][draw] for name in expected} == pytest.approx(expected)


def test_calibration_error_in_closed_form():
    probs = np.array([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 6, dtype=np.float32)
    truth = np.array([0, 0, 0, 1, 1, 1, 1, 1, 1, 0])
    expected = 0.4 * (0.95 - 3 / 4) + 0.6 * (5 / 6 - 0.65)
    assert assessed(probs, truth).scores().calibration_error == pytest.approx(expected, abs=1e-6)


def test_intervals_cover_the_truth_although_a_patients_cases_are_alike(monkeypatch):
    monkeypatch.setattr(module, "DRAWS", 300)
    rng, patients, covered = np.random.default_rng(0), np.arange(240) // 4, []
    by_patient, by_case = Bootstrap(patients), Bootstrap(range(240))
    # A score is normal around -1 or +1, and most of its variance belongs to the patient.
    truths = {"accuracy": stats.norm.cdf(1 / 1.25), "auroc": stats.norm.cdf(2 / (1.25 * 2**0.5))}
    for _ in range(300):
        labels = rng.integers(2, size=60)[patients]
        score = 2 * labels - 1 + rng.normal(0, 1.2, 60)[patients] + rng.normal(0, 0.35, 240)
        probs = np.column_stack([stats.norm.sf(score), stats.norm.cdf(score)])
        found = [
            one.intervals(one.classification(probs, probs.argmax(1), labels))
            for one in (by_patient, by_case)
        ]
        covered.append(
            [own[s]["low"] <= t <= own[s]["high"] for own in found for s, t in truths.items()]
        )
    coverage = np.mean(covered, axis=0)
    assert coverage[:2] == pytest.approx([0.95, 0.95], abs=0.035)
    assert coverage[2:].max() < 0.85, "a bootstrap over cases must be too narrow here"


def test_rare_classes_do_not_shift_the_interval_of_a_mean_over_classes():
    truth = np.array([0] * 100 + list(range(1, 21)))
    bootstrap = Bootstrap(range(120))
    draws = bootstrap.classification(np.eye(21)[truth * 0], truth * 0, truth)["balanced_accuracy"]
    assert draws.values == pytest.approx(1 / 21)


def test_a_faultless_sample_does_not_claim_certainty():
    bootstrap = Bootstrap(range(30))
    exact = stats.binomtest(30, 30).proportion_ci()
    interval = bootstrap.interval(bootstrap.mean(np.ones(30)))
    assert interval == pytest.approx({"mean": 1, "low": exact.low, "high": 1})


def best_temperature(logits, labels):
    parts, weights = torch.stack([logits, 0 * logits], dim=1), torch.ones(len(labels))
    return best_calibration(parts, labels, weights, len(labels), monotone=True)[0]


def test_the_temperature_undoes_a_known_overconfidence():
    torch.manual_seed(0)
    logits = 2 * torch.randn(6000, 2)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert best_temperature((3 * logits).log_softmax(1), labels) == pytest.approx(3, rel=0.06)
    sure = torch.tensor([[0.0, -8.0]] * 18)
    temperature = best_temperature(sure, torch.zeros(18, dtype=torch.long))
    assert (sure[0] / temperature).softmax(0)[0] == pytest.approx(19 / 20, abs=1e-3)


def test_a_saved_model_is_calibrated_on_its_validation_part(quick):
    run = quick("standard", options={"probes": False})
    model, val = cbmzoo.load(run.folder), run.split.val
    features = model.encoder.encode(val.inputs)

    def loss(temperature):
        probs = model.with_config(temperature=temperature).from_features(features).classes
        # Platt's targets, for whether the likeliest class is right.
        patients, confidence = len(set(val.people)), probs.max(1)
        right = ((probs.argmax(1) == val.labels) * patients + 1) / (patients + 2)
        return -(right * np.log(confidence) + (1 - right) * np.log(1 - confidence)).sum()

    best = model.config.temperature
    assert loss(best) < min(loss(1), loss(best * 1.2), loss(best / 1.2))


def test_a_concept_is_reliable_only_if_it_beats_its_base_rate():
    names = ["right", "common", "barely", "never known"]
    concepts = tuple(Concept(name=n, states=("a", "b")) for n in names)
    truth = (torch.arange(100) < 20).long()
    guesses = [truth, truth * 0, (torch.arange(100) < 2).long(), truth]
    probs = torch.cat([torch.eye(2)[guess] for guess in guesses], dim=1)
    states = torch.stack([truth] * 3 + [truth * 0 - 1], dim=1).numpy()
    validated = assessed(np.ones((100, 1)), [0] * 100, concepts, probs.numpy(), states)
    quality = concept_quality(validated, validated.scores())
    assert [quality[name].reliable for name in names] == [True, False, False, False]
    assert quality["common"].accuracy == quality["common"].majority_accuracy == 0.8


def test_the_information_estimators_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1500)
    points = labels[:, None] + rng.normal(size=(1500, 1))
    theirs = feature_selection.mutual_info_classif(points, labels, random_state=0)[0]
    assert continuous_information(points, labels) == pytest.approx(theirs, abs=1e-3)
    coarse = (points[:, 0] > 1).astype(int)
    bias = (2 - 1) * (3 - 1) / (2 * 1500)
    assert discrete_information(coarse, labels) == pytest.approx(
        metrics.mutual_info_score(coarse, labels) - bias
    )


def test_on_trig_a_soft_bottleneck_leaks_and_a_hard_one_does_not():
    soft, hard = (
        cbmzoo.train(method, "trig", epochs=25, options=options)
        for method, options in [("cbm", {"reveal": 0}), ("ar", {})]
    )
    leaks = [
        leakage(
            r.model,
            r.split.joined,
            r.model.predictor.hidden(r.model.encoder.encode(r.split.joined.inputs)),
        )
        for r in (soft, hard)
    ]
    assert leaks[0] > 0.04
    assert leaks[1] < 0.01
    # The concepts alone allow 81.8% of these 600 test cases, give or take the luck of the sample.
    ceiling = stats.binom.ppf(0.975, 600, 0.818) / 600
    assert soft.metrics["test"]["accuracy"] > 0.9
    assert hard.metrics["test"]["accuracy"] < ceiling
