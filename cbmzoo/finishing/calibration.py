"""Fits how sure a model should be, of the diagnosis and of each concept, on held-out cases."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, special
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cbmzoo.analysis.scoring.assessment import common_schema, some_corrections
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.model.calibration import BENDS, Calibration, sharpened, top_log_odds
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.schema import UNKNOWN

TEMPERATURES = (0.2, 20.0)
_POOLS = ThreadpoolController()
SHARES = (0.25, 0.5, 0.75, 1.0)
"""The shares of each case's concepts that are corrected to calibrate, besides none."""
_SAME_CASES = 2 / (1 + len(SHARES))
"""The weight of a case at each share. At all of them together, it tells as much as about two."""


class Trial(NamedTuple):
    """A model like the one being fitted, with cases that it did not learn from."""

    model: Model
    cases: Cases
    features: Tensor
    reduced: Callable[[tuple[int, ...]], Tensor]
    """The features if each image had a lower status: without its mask, or missing."""

    def with_images(self, statuses: tuple[int, ...]) -> "Trial":
        """The same trial with these `statuses`. It is meaningless for a case that has lower."""
        return self._replace(features=self.reduced(statuses)) if statuses else self


class _Rows(NamedTuple):
    log_probs: Tensor
    known: Tensor
    context: Tensor
    labels: Tensor


def calibrate(model: Model, trials: Sequence[Trial]) -> None:
    """Fits the diagnosis's temperature and curve, and the weights of the given inputs.

    The trials' models get them too. The concepts' temperatures are left to the conditions.
    """
    rows = _Rows(*map(torch.cat, zip(*(r for one in trials for r in _rows(one)), strict=True)))
    plain, given = (rows.known == UNKNOWN).all(1), model.network.given
    if given:
        code = given.code(model.predictor.context(rows.context)[1]).cpu()
        temperature, weight = _with_given(rows.log_probs[plain], code[plain], rows.labels[plain])
        given.weight.copy_(weight)
    else:
        temperature = best_temperature(rows.log_probs[plain], rows.labels[plain])
    people, count = [person for trial in trials for person in trial.cases.people], len(BENDS)
    logits, patients_per_case = rows.log_probs / temperature, len(set(people)) / len(people)
    terms = best_terms(logits, rows.known, rows.labels, patients_per_case)
    calibration = Calibration(
        uncorrected=tuple(terms[:count]),
        corrected=tuple(terms[count : 2 * count]),
        halfway=terms[2 * count],
        by_concept=tuple(terms[2 * count + 1 :]),
    )
    for one in [model, *(trial.model for trial in trials)]:
        one.network.given = given
        one.revise(temperature=temperature, calibration=calibration, conditions=None)


def one_blas_thread() -> AbstractContextManager[object]:
    """Between an optimiser's steps, idle threads of BLAS would spin on the cores torch needs."""
    limited: AbstractContextManager[object] = _POOLS.limit(limits=1, user_api="blas")
    return limited


def _rows(trial: Trial) -> list[_Rows]:
    """The trial's uncalibrated diagnoses, without corrections and with each share of them."""
    predictor, truth = trial.model.predictor, trial.cases.concepts
    hidden, found = predictor.hidden(trial.features), []
    for share in (0, *SHARES) if trial.model.has_concepts else (0,):
        known = torch.tensor(some_corrections(truth, share))
        rows = (known != UNKNOWN).any(1) | (not share)
        if rows.any():
            log_probs = predictor.uncalibrated(hidden[rows], known[rows])
            context, labels = predictor.apart(hidden[rows])[1], torch.tensor(trial.cases.labels)
            found.append(_Rows(log_probs, known[rows], context, labels[rows]))
    return found


@torch.enable_grad()
def best_terms(
    logits: Tensor, known: Tensor, labels: Tensor, patients_per_case: float = 1
) -> list[float]:
    """The terms of `sharpened` under which the likeliest class is right as often as it claims.

    Normal priors keep the curve straight, and the same after corrections, unless the cases object.
    """
    count, concepts = len(BENDS), known.shape[1]
    # Two levels that all slopes share, and then the terms' own departures from them.
    precisions = torch.tensor([1.0, 1.0, *[2.0] * (2 * count), 10.0, *[10.0] * concepts])
    levels = torch.zeros(len(precisions) - 2, 2, dtype=torch.float64)
    levels[: 2 * count, 0] = levels[count : 2 * count, 1] = 1
    right = _rightness(logits, labels, patients_per_case * int((known == UNKNOWN).all(1).sum()))

    def terms_of(values: Tensor) -> Tensor:
        return levels @ values[:2] + values[2:]

    def loss(point: Array) -> tuple[float, Array]:
        values = torch.tensor(point, requires_grad=True)
        odds = top_log_odds(sharpened(logits.double(), known, terms_of(values)))
        misfit = binary_cross_entropy_with_logits(odds, right, reduction="sum")
        total = patients_per_case * _SAME_CASES * misfit + (precisions * values**2).sum() / 2
        return total.item(), torch.autograd.grad(total, values)[0].numpy()

    bounds = [(-3, 3)] * len(precisions)
    with one_blas_thread():
        found = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6).x
    return [round(term, 4) for term in terms_of(torch.tensor(found)).tolist()]


def concept_temperatures(trials: Sequence[Trial], rows: Array) -> tuple[float, ...]:
    """Each concept's temperature, from the marked `rows` of trials that have no conditions."""
    first = trials[0].model
    if not first.has_concepts:
        return (1.0,) * len(first.schema.concepts)
    each = [trial.model.from_features(trial.features) for trial in trials]
    schema = common_schema([one.schema for one in each])
    states = np.concatenate([trial.cases.concepts for trial in trials]).T
    truths = torch.tensor(np.where(rows, states, UNKNOWN))
    return tuple(
        concept_temperature(torch.tensor(probs)[truth != UNKNOWN], truth[truth != UNKNOWN])
        for (_, probs), truth in zip(Predictions.joined(each, schema).concepts, truths, strict=True)
    )


def concept_temperature(probs: Tensor, truth: Tensor) -> float:
    """The T under which the likeliest state is right as often as it claims. Its prior is near 1."""
    if not len(truth) or probs.shape[1] < 2:
        return 1.0
    logits = probs.double().clamp(min=1e-12).log()
    right = _rightness(logits, truth, len(truth))

    def loss(log_temperature: float) -> float:
        odds = top_log_odds(logits / math.exp(log_temperature))
        misfit = binary_cross_entropy_with_logits(odds, right, reduction="sum")
        return float(misfit) + log_temperature**2

    found = optimize.minimize_scalar(loss, bounds=np.log(TEMPERATURES), options={"xatol": 1e-3})
    return round(math.exp(found.x), 3)


def _rightness(logits: Tensor, labels: Tensor, patients: float) -> Tensor:
    """Whether each likeliest class is right, softened as `softened` does for so many patients."""
    doubt = 1 / (patients + 2)
    return torch.where(logits.argmax(1) == labels, 1 - doubt, doubt).double()


def best_temperature(log_probs: Tensor, labels: Tensor) -> float:
    """The T that makes softmax(log_probs / T) fit `labels` best (Guo et al., ICML 2017)."""
    logits = log_probs.double().numpy()
    targets = softened(labels.numpy(), logits.shape[1], len(labels))

    def loss(log_temperature: float) -> float:
        return float(-(targets * special.log_softmax(logits / np.exp(log_temperature), 1)).sum())

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(TEMPERATURES)).x))


def _with_given(log_probs: Tensor, code: Tensor, labels: Tensor) -> tuple[float, Tensor]:
    """The T and the W of softmax(log_probs / T + code W + b), under a standard normal prior.

    The intercepts b are dropped, because each condition fits its own.
    """
    logits = log_probs.double().numpy()
    inputs = np.column_stack([code.double().numpy(), np.ones(len(code))])
    shape = inputs.shape[1], logits.shape[1]
    targets = softened(labels.numpy(), logits.shape[1], len(labels))

    def loss(values: Array) -> tuple[float, Array]:
        weight = values[1:].reshape(shape)
        fitted = special.log_softmax(values[0] * logits + inputs @ weight, 1)
        gap = np.exp(fitted) - targets
        slope = np.append((gap * logits).sum(), inputs.T @ gap + weight)
        return float((weight**2).sum() / 2 - (targets * fitted).sum()), slope

    bounds = [(1 / TEMPERATURES[1], 1 / TEMPERATURES[0]), *[(None, None)] * (shape[0] * shape[1])]
    found = optimize.minimize(loss, np.eye(1, len(bounds))[0], jac=True, bounds=bounds).x
    return float(1 / found[0]), torch.tensor(found[1:].reshape(shape)[:-1])


def softened(labels: Indices, classes: int, patients: float) -> Array:
    """Targets [N, C] as Platt's, so that `patients` without a single error claim no certainty."""
    doubt = 1 / (patients + 2)
    targets = np.full((len(labels), classes), doubt / max(classes - 1, 1))
    targets[np.arange(len(labels)), labels] = 1 - doubt
    return targets
