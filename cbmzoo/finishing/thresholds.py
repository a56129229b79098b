"""Fits a model's `Decision` on held-out cases: its threshold, and which classes are candidates."""

import math

import numpy as np
from scipy import special

from cbmzoo._helpers.text import counted
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.analysis.statistics.patient_shares import patient_weights
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.errors import CbmzooError
from cbmzoo.model.decision import COVERAGE, Aim, Decision
from cbmzoo.model.encoder import image_statuses
from cbmzoo.nn.features import MISSING

STEP = 0.02
"""A cut is rounded to this step in log-odds, on its safe side, to reveal no case's score.
The step is finer for a model whose log-odds vary by less than 1."""


def asked_aim(sensitivity: float | None, specificity: float | None) -> Aim | None:
    if sensitivity is not None and specificity is not None:
        raise CbmzooError("A threshold can aim at --sensitivity or at --specificity. Give one.")
    for score, value in {"sensitivity": sensitivity, "specificity": specificity}.items():
        if value is None:
            continue
        if not 0 < value < 1:
            raise CbmzooError(
                f"--{score} must lie between 0 and 1, not at {value:g}. For 90%, write 0.9."
            )
        return Aim.model_validate({"score": score, "value": value})
    return None


def check_enough(decision: Decision, held_out: Cases, *, cross_fitted: bool) -> None:
    """Refuses, before any training, an aim that the `held_out` patients are too few to reach."""
    if decision.aim is None or decision.positive is None:
        return
    score, value = decision.aim.score, decision.aim.value
    concerned, people = _concerned(decision, held_out.labels), np.asarray(held_out.people)
    # With several images to a case, at least one of them must have enough patients.
    present = image_statuses(held_out.inputs, regions=False).numpy() != MISSING
    count = max(len(set(people[concerned & has_image])) for has_image in present.T)
    if count < (needed := _patients_needed(value)):
        kind = "are" if score == "sensitivity" else "are not"
        hint = " With a frozen backbone, --set probes=true lets all training patients count."
        raise CbmzooError(
            f"A {score} of {100 * value:g}% needs {counted(needed, 'case')} that {kind} "
            f"'{held_out.schema.classes[decision.positive]}', each of another patient, to choose "
            f"the threshold on. Only {counted(count, 'patient')} with such a case can be held out. "
            "Ask for less, or add patients." + ("" if cross_fitted else hint)
        )


def enough_patients(decision: Decision, labels: Indices, people: Array) -> bool:
    """Whether some held-out cases can fit the threshold, or without an aim the candidates."""
    if decision.aim is None:
        return len(set(people)) >= _patients_needed(COVERAGE)
    return len(set(people[_concerned(decision, labels)])) >= _patients_needed(decision.aim.value)


def fitted_decision(
    decision: Decision,
    probs: Array,
    labels: Indices,
    people: Array | None = None,
    weights: Array | None = None,
    final: Array | None = None,
) -> Decision:
    """Chooses the threshold and the candidates' limit from held-out probabilities [N, C].

    Args:
        decision: The positive class and the aim.
        probs: The cases' probabilities.
        labels: Their true classes.
        people: Their patients. By default, each case is its own.
        weights: Their weights for the candidates. By default, each patient counts once.
        final: Their probabilities under the heads that the threshold is for, if others gave
            `probs`. Those heads get the threshold under which they call as many cases positive.
    """
    people, threshold = np.arange(len(labels)) if people is None else people, None
    if decision.aim and decision.positive is not None:
        rows = _concerned(decision, labels)
        sign = 1 if decision.aim.score == "sensitivity" else -1
        scores, ranks, total = _ranked(
            sign * probs[rows, decision.positive], patient_weights(people[rows])
        )
        cut = np.interp((1 - decision.aim.value) * (total + 1), ranks, scores)
        risks = probs[:, decision.positive]
        if final is not None:
            held_out, risks = risks, final[:, decision.positive]
            cut = np.interp(cut, np.sort(sign * held_out), np.sort(sign * risks))
        deviation = np.std(special.logit(risks.astype(float).clip(1e-7, 1 - 1e-7)))
        threshold = _rounded(sign * cut, STEP * np.clip(deviation, 1e-3, 1), down=sign > 0)
    # Split conformal prediction, with 1 - p(true class) as the score.
    weights = patient_weights(people) if weights is None else weights
    scores, ranks, total = _ranked(probs[np.arange(len(labels)), labels], weights)
    allowed = scores[ranks <= (1 - COVERAGE) * (total + 1) + 1e-6]
    least = _rounded(allowed[-1], STEP, down=True) if len(allowed) else 0.0
    return decision.model_copy(update={"threshold": threshold, "least_candidate": least})


def _ranked(scores: Array, weights: Array) -> tuple[Array, Array, float]:
    """The sorted scores, their ranks in patients, and the number of patients.

    A new patient's case falls below the score of rank k among n with a chance of at most
    k / (n + 1), however alike each patient's own cases are.
    """
    order = np.argsort(scores, kind="stable")
    return scores[order], 1 + np.cumsum(weights[order]) - weights[order], float(weights.sum())


def _patients_needed(share: float) -> int:
    return math.ceil(round(share / (1 - share), 6))


def _concerned(decision: Decision, labels: Indices) -> Array:
    """Marks the cases that the aim is about."""
    assert decision.aim is not None
    return np.asarray((labels == decision.positive) == (decision.aim.score == "sensitivity"))


def _rounded(probability: float, step: float, *, down: bool) -> float:
    steps = special.logit(min(float(probability), 1 - 1e-7)) / step
    return float(special.expit(step * (np.ceil(steps) - 1 if down else np.floor(steps) + 1)))
