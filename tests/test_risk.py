"""The calibration scores are those of the risk."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

from cbmzoo.analysis.results.scores import Scenario
from cbmzoo.analysis.statistics.calibration_line import calibration_line
from cbmzoo.model.card import model_card
from cbmzoo.model.config import Caveats, Config
from test_intervals import two_classes
from test_scores import assessed

OLD_RUN = Path(__file__).parent / "released" / "0.2.0" / "run"


def test_a_risk_that_is_too_low_throughout_does_not_cancel_out():
    risk = np.repeat([0.35, 0.65], 100)
    labels = np.r_[np.arange(100) < 55, np.arange(100) < 85].astype(int)
    scores = assessed(two_classes(risk), labels).scores()
    assert (scores.risk_of, scores.calibration_error) == ("1", pytest.approx(0.2, abs=1e-6))
    assert scores.calibration_intercept > 0.8
    mirrored = assessed(two_classes(risk), labels, majority="1").scores()
    assert mirrored.risk_of == "0"
    assert mirrored.calibration_intercept == pytest.approx(-scores.calibration_intercept, abs=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_slope_and_intercept_agree_with_scikit_learn_and_scipy(classes):
    rng = np.random.default_rng(classes)
    logits = rng.normal(size=(400, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    probs = special.softmax(2 * logits - np.eye(classes)[0], axis=1)
    one = replace(assessed(probs, labels), positive=0)
    one = replace(one, scenarios={Scenario.MASKLESS: one.predictions})
    scores = one.reported(one.cases.ids, Caveats(unit="cases"))
    log_odds, outcome = special.logit(probs[:, 0]), labels == 0
    slope = LogisticRegression(alpha=0, tol=1e-10).fit(log_odds[:, None], outcome).coef_.item()
    intercept = optimize.brentq(lambda a: (outcome - special.expit(a + log_odds)).sum(), -9, 9)
    for way in ("", "maskless_"):
        line = [scores[f"{way}calibration_{name}"] for name in ("slope", "intercept")]
        assert line == pytest.approx([slope, intercept], abs=1e-3)
    assert scores.intervals["calibration_slope"]["high"] < 1
    assert scores.intervals["calibration_intercept"]["low"] > 0


def test_many_classes_without_a_positive_one_have_no_risk():
    scores = assessed(np.full((6, 3), 1 / 3), [0, 1, 2] * 2).scores()
    assert (scores.risk_of, scores.calibration_slope, scores.calibration_intercept) == (None,) * 3


@pytest.mark.parametrize(
    ("risk", "outcome", "defined"),
    [
        ([0.1, 0.2, 0.7, 0.9], [0, 0, 1, 1], [False, True]),
        ([0.9, 0.8, 0.2, 0.1], [0, 0, 1, 1], [False, True]),
        ([0.1, 0.5, 0.5, 0.9], [0, 0, 1, 1], [False, True]),
        ([0.3, 0.3, 0.3, 0.3], [0, 1, 0, 1], [False, True]),
        ([0.1, 0.2, 0.7, 0.9], [0, 0, 0, 0], [False, False]),
        ([0.0, 1.0, 0.0, 1.0], [0, 0, 1, 1], [True, True]),
    ],
)
def test_the_line_is_null_where_it_has_no_best_fit(risk, outcome, defined):
    line = calibration_line(np.array(risk), np.array(outcome, bool), np.arange(4))
    assert [score["mean"] is not None for score in line.values()] == defined
    assert [score["low"] for score in line.values()] == [None, None]
    json.dumps(line, allow_nan=False)


def test_an_old_calibration_error_is_not_shown_as_that_of_the_risk():
    assert "calibration_error" in Config.read(OLD_RUN / "config.json").test.scores
    card = model_card(Config.read(OLD_RUN / "config.json"))
    assert "was not measured" in card
    assert "| Calibration error" not in card
    assert "type: calibration_error" not in card
