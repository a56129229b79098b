"""Intervals, tests and limits count patients, and hold with rare classes."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from cbmzoo._helpers.text import format_difference, with_interval
from cbmzoo.analysis.explaining.effects import associations
from cbmzoo.analysis.scoring.assessment import diagnoses_of
from cbmzoo.analysis.scoring.clinical import clinical_curves
from cbmzoo.analysis.scoring.concept_quality import beats_base_rates
from cbmzoo.analysis.scoring.leakage import leakage
from cbmzoo.analysis.scoring.subgroups import subgroup_scores
from cbmzoo.analysis.statistics.bootstrap import Bootstrap
from cbmzoo.schema import Concept
from test_scores import assessed

SIMULATION = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "intervals.py"))


def of_patients(assessment, patients):
    return replace(assessment, cases=replace(assessment.cases, groups=list(map(str, patients))))


def two_classes(risk):
    return np.column_stack([1 - risk, risk])


@pytest.mark.parametrize(
    "cohort",
    [
        "4 positive of 100, 3 images, 5 folds, noise",
        "60 patients, unequal images",
        "One fold of 51",
    ],
)
def test_intervals_cover_the_true_scores(cohort):
    covered = SIMULATION["coverage"](SIMULATION["COHORTS"][cohort], 50, 20_000, draws=200)
    assert len(covered["auroc"]) > 45
    assert np.mean([hit for hits in covered.values() for hit in hits]) > 0.95
    # With 50 samples, an interval that covers 95% misses more than six times once in a hundred.
    assert {name for name, hits in covered.items() if hits.count(False) > 6} == set()


@pytest.mark.parametrize(("right", "patients"), [(19, 20), (3, 3), (0, 8), (40, 51), (200, 252)])
@pytest.mark.parametrize("images", [1, 6])
def test_a_share_gets_clopper_and_pearsons_interval_of_its_patients(right, patients, images):
    patient = np.repeat(np.arange(patients), images)
    interval = Bootstrap(patient).mean_interval((patient < right).astype(float))
    exact = stats.binomtest(right, patients).proportion_ci()
    assert [interval["low"], interval["high"]] == pytest.approx(exact, abs=0.02)
    assert interval["low"] - 1e-5 <= exact.low < exact.high <= interval["high"] + 1e-5


def test_a_faultless_auroc_is_bounded_by_the_rarer_class():
    patient = np.repeat(np.arange(100), 3)
    bootstrap, truth = Bootstrap(patient), (patient < 3).astype(int)
    interval = bootstrap.interval(bootstrap.auroc(two_classes(0.1 + 0.8 * truth), truth))
    exact = stats.binomtest(3, 3).proportion_ci().low
    assert interval == pytest.approx({"mean": 1, "low": exact, "high": 1}, abs=0.02)


def test_a_score_of_one_patient_has_no_interval_and_says_why():
    patient = np.repeat(np.arange(30), 4)
    bootstrap, truth = Bootstrap(patient), (patient == 0).astype(int)
    auroc = bootstrap.auroc(two_classes(np.linspace(0.9, 0.1, 120)), truth)
    reason = "(too few patients for an interval)"
    assert with_interval("auroc", bootstrap.interval(auroc)) == f"1.000 {reason}"
    assert format_difference("auroc", bootstrap.difference(auroc - auroc)) == f"+0.000 {reason}"


@pytest.mark.parametrize(("wins", "verdict"), [(4, "no detectable difference"), (8, "better")])
def test_a_verdict_agrees_with_the_sign_test_of_patients(wins, verdict):
    patient = np.repeat(np.arange(60), 10)
    bootstrap = Bootstrap(patient)
    gain = bootstrap.mean(np.ones(600)) - bootstrap.mean((patient >= wins).astype(float))
    assert (stats.binomtest(wins, wins).pvalue < 0.05) == (verdict == "better")
    assert bootstrap.difference(gain)["verdict"] == verdict


def test_noise_is_seldom_reliable_although_patients_have_many_images():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(40), rng.integers(1, 20, 40))
    samples = [
        (two_classes(rng.random(40)[patient]), rng.integers(2, size=40)[patient])
        for _ in range(100)
    ]
    assert np.mean([beats_base_rates(*sample, patient) for sample in samples]) <= 0.05
    truth = samples[0][1]
    assert beats_base_rates(two_classes(0.2 + 0.6 * truth), truth, patient)


def test_copies_of_a_patients_image_add_no_certainty():
    rng = np.random.default_rng(0)
    risk = rng.random(60)
    labels, state = (rng.random((2, 60)) < risk).astype(int)
    concepts = (Concept(name="dots", states=("no", "yes")),)

    def figures(patient):
        probs = two_classes(risk[patient])
        one = assessed(probs, labels[patient], concepts, probs, state[patient, None])
        one = of_patients(one, [f"{number:02}" for number in patient])
        curves = clinical_curves(diagnoses_of([one]))["uncorrected"]
        # All are of one hospital, so a subgroup has only its patients to resample.
        everyone = dict.fromkeys(one.cases.ids, "all")
        scores = subgroup_scores(everyone, [one], ["hospital"] * len(patient))["all"]
        names = "accuracy", "auroc", "calibration_error_by_chance", "calibration_slope"
        ends = [scores[name][end] for name in names for end in ("low", "high")]
        return [
            *ends,
            *curves.calibration["y"],
            *curves.deferral["x"],
            *associations(one.cases).flat,
        ]

    assert figures(np.repeat(np.arange(60), 8)) == pytest.approx(figures(np.arange(60)), abs=1e-4)


def test_one_patient_with_most_images_does_not_make_an_association_clear():
    patient = np.r_[np.zeros(300, int), np.arange(1, 60)]
    state, labels = (patient % 2 == 0).astype(int), (patient % 4 < 2).astype(int)
    concepts = (Concept(name="dots", states=("no", "yes")),)
    probs = two_classes(np.full(len(patient), 0.5))
    cases = of_patients(assessed(probs, labels, concepts, probs, state[:, None]), patient).cases
    association, low, _ = associations(cases)[:, 1, 1]
    assert low < 0 < 0.4 < association


def test_a_patients_own_images_do_not_pass_for_leakage(runs):
    model, cases = runs["coop"].model, runs["coop"].split.joined
    hidden = model.predictor.hidden(model.encoder.encode(cases.inputs))

    def leak(patient):
        changes = {"labels": cases.labels[patient], "concepts": cases.concepts[patient]}
        groups = list(map(str, patient))
        these = replace(cases.take(range(len(patient))), groups=groups, patients=(), **changes)
        return leakage(model, these, hidden[patient])

    assert leak(np.arange(120) // 4) == pytest.approx(leak(np.arange(30)), abs=0.01)
    assert leak(np.arange(120) // 10) is None
