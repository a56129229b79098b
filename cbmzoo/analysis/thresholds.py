"""Fits a model's `Decision` on held-out cases: its threshold, and which classes are candidates."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from cbmzoo._helpers.text import counted
from cbmzoo.analysis.bootstrap import Array
from cbmzoo.analysis.calibration import Trial
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.errors import CbmzooError
from cbmzoo.model.decision import COVERAGE, Aim, Decision
from cbmzoo.model.model import Model

STEP = 0.02
"""A cut is rounded to this step in log-odds, on its safe side, to be no case's own score."""


def asked_aim(sensitivity: float | None, specificity: float | None) -> Aim | None:
    asked = {"sensitivity": sensitivity, "specificity": specificity}
    given = [(score, value) for score, value in asked.items() if value is not None]
    if len(given) > 1:
        raise CbmzooError("A threshold can aim at --sensitivity or at --specificity. Give one.")
    for score, value in given:
        if not 0 < value < 1:
            raise CbmzooError(
                f"--{score} must lie between 0 and 1, not at {value:g}. For 90%, write 0.9."
            )
        return Aim.model_validate({"score": score, "value": value})
    return None


def check_enough(decision: Decision, held_out: Cases, *, cross_fitted: bool) -> None:
    """Refuses, before any training, an aim that the `held_out` cases are too few to reach."""
    if decision.aim is None or decision.positive is None:
        return
    score, value = decision.aim.score, decision.aim.value
    count = int(_concerned(held_out.labels, decision.positive, score).sum())
    if count < (needed := math.ceil(round(value / (1 - value), 6))):
        kind = "are" if score == "sensitivity" else "are not"
        raise CbmzooError(
            f"A {score} of {100 * value:g}% needs {counted(needed, 'case')} that {kind} "
            f"'{held_out.schema.classes[decision.positive]}' to choose the threshold on, and only "
            f"{count:,} can be held out. Ask for less, or add cases."
            + " With a frozen backbone, --set probes=true lets all training cases count."
            * (not cross_fitted)
        )


def decide(model: Model, trials: Sequence[Trial]) -> None:
    """Completes the decision of a calibrated model. The trials' models get it too."""
    probs = np.concatenate([one.model.from_features(one.features).classes for one in trials])
    labels = np.concatenate([one.cases.labels for one in trials])
    decision = fitted_decision(model.config.decision, probs, labels)
    for one in [model, *(trial.model for trial in trials)]:
        one.revise(decision=decision)


def fitted_decision(asked: Decision, probs: Array, labels: Indices) -> Decision:
    threshold = None
    if asked.aim and asked.positive is not None:
        own = probs[_concerned(labels, asked.positive, asked.aim.score), asked.positive]
        catches = asked.aim.score == "sensitivity"
        # A new case falls below the k-th of n others with a chance of k / (n + 1), as here.
        level = 1 - asked.aim.value if catches else asked.aim.value
        threshold = _rounded(np.quantile(own, level, method="weibull"), down=catches)
    # Split conformal prediction, with 1 - p(true class) as the score.
    of_truth = np.sort(probs[np.arange(len(labels)), labels])
    rank = math.floor(round((len(labels) + 1) * (1 - COVERAGE), 6))
    least = _rounded(of_truth[rank - 1], down=True) if rank else 0.0
    return asked.model_copy(update={"threshold": threshold, "least_candidate": least})


def _concerned(labels: Indices, positive: int, score: str) -> Array:
    return np.asarray((labels == positive) == (score == "sensitivity"))


def _rounded(probability: float, *, down: bool) -> float:
    steps = special.logit(min(float(probability), 1 - 1e-7)) / STEP
    return float(special.expit(STEP * (np.ceil(steps) - 1 if down else np.floor(steps) + 1)))
