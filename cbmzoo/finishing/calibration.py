"""Fits a model's confidence, in the diagnosis and in each concept, on held-out cases."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, special
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cbmzoo.analysis.scoring.assessment import common_schema, random_corrections
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.cases import Indices
from cbmzoo.finishing.held_out import HeldOut
from cbmzoo.model.calibration import BENDS, Calibration, calibrated, top_log_odds
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.nn.given import GivenInputs
from cbmzoo.schema import UNKNOWN

TEMPERATURES = (0.2, 20.0)
_POOLS = ThreadpoolController()
SHARES = (0.25, 0.5, 0.75, 1.0)
"""The shares of each case's concepts that are corrected to calibrate, besides none."""
_SAME_CASES = 2 / (1 + len(SHARES))
"""The weight of a case at each share. Over all shares, a case counts as about two."""


class _Diagnoses(NamedTuple):
    """Uncalibrated diagnoses of held-out cases, each with some corrections `known`."""

    log_probs: Tensor
    known: Tensor
    given: Tensor
    labels: Tensor


def fit_calibration(
    model: Model, held_out: Sequence[HeldOut]
) -> tuple[float, Calibration, GivenInputs | None]:
    """Returns the diagnosis's temperature and curve, and the given inputs' layer with its weights.

    The concepts' temperatures are left to the conditions.
    """
    blocks = [block for part in held_out for block in _diagnoses(part)]
    log_probs, known, given, labels = map(torch.cat, zip(*blocks, strict=True))
    plain, layer = (known == UNKNOWN).all(1), deepcopy(model.network.given)
    if layer:
        code = layer.code(given.to(layer.weight.device)).cpu()
        temperature, weight = best_given_weights(log_probs[plain], code[plain], labels[plain])
        layer.weight.copy_(weight)
    else:
        temperature = best_temperature(log_probs[plain], labels[plain])
    patients, count = [patient for part in held_out for patient in part.cases.people], len(BENDS)
    terms = best_terms(log_probs / temperature, known, labels, len(set(patients)) / len(patients))
    calibration = Calibration(
        uncorrected=tuple(terms[:count]),
        corrected=tuple(terms[count : 2 * count]),
        halfway=terms[2 * count],
        by_concept=tuple(terms[2 * count + 1 :]),
    )
    return temperature, calibration, layer


def one_blas_thread() -> AbstractContextManager[object]:
    """Between an optimiser's steps, idle threads of BLAS would spin on the cores torch needs."""
    limited: AbstractContextManager[object] = _POOLS.limit(limits=1, user_api="blas")
    return limited


def _diagnoses(part: HeldOut) -> Iterator[_Diagnoses]:
    """The cases' diagnoses without corrections, and then with each share of them."""
    predictor, labels = part.model.predictor, torch.tensor(part.cases.labels)
    hidden = predictor.hidden(part.features)
    for share in (0, *SHARES) if part.model.has_concepts else (0,):
        known = torch.tensor(random_corrections(part.cases.concepts, share))
        rows = (known != UNKNOWN).any(1) | (share == 0)
        if rows.any():
            log_probs = predictor.uncalibrated(hidden[rows], known[rows])
            yield _Diagnoses(log_probs, known[rows], part.features.given[rows], labels[rows])


@torch.enable_grad()
def best_terms(
    logits: Tensor, known: Tensor, labels: Tensor, patients_per_case: float = 1
) -> list[float]:
    """The terms of `calibrated` under which the likeliest class is right as often as it claims.

    Normal priors keep the curve straight, and the same after corrections, unless the data
    outweighs them.
    """
    count, concepts = len(BENDS), known.shape[1]
    # Two levels that all slopes share, and then the terms' own departures from them.
    precisions = torch.tensor([1.0, 1.0, *[2.0] * (2 * count), 10.0, *[10.0] * concepts])
    levels = torch.zeros(len(precisions) - 2, 2, dtype=torch.float64)
    levels[: 2 * count, 0] = levels[count : 2 * count, 1] = 1
    right = _soft_correctness(
        logits, labels, patients_per_case * int((known == UNKNOWN).all(1).sum())
    )

    def terms_of(values: Tensor) -> Tensor:
        return levels @ values[:2] + values[2:]

    def loss(point: Array) -> tuple[float, Array]:
        values = torch.tensor(point, requires_grad=True)
        odds = top_log_odds(calibrated(logits.double(), known, terms_of(values)))
        misfit = binary_cross_entropy_with_logits(odds, right, reduction="sum")
        total = patients_per_case * _SAME_CASES * misfit + (precisions * values**2).sum() / 2
        return total.item(), torch.autograd.grad(total, values)[0].numpy()

    bounds = [(-3, 3)] * len(precisions)
    with one_blas_thread():
        best = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6).x
    return [round(term, 4) for term in terms_of(torch.tensor(best)).tolist()]


def concept_temperatures(held_out: Sequence[HeldOut], rows: Array) -> tuple[float, ...]:
    """Each concept's temperature, from the marked `rows`. The models have no conditions yet."""
    if not held_out[0].model.has_concepts:
        return (1.0,) * len(held_out[0].model.schema.concepts)
    parts = [replace(p.model, familiarity=None).from_features(p.features) for p in held_out]
    predictions = Predictions.joined(parts, common_schema([part.schema for part in parts]))
    states = np.concatenate([part.cases.concepts for part in held_out]).T
    truths = torch.tensor(np.where(rows, states, UNKNOWN))
    return tuple(
        concept_temperature(torch.tensor(probs)[truth != UNKNOWN], truth[truth != UNKNOWN])
        for (_, probs), truth in zip(predictions.concepts, truths, strict=True)
    )


def concept_temperature(probs: Tensor, truth: Tensor) -> float:
    """The T under which the likeliest state is right as often as it claims. Its prior is near 1."""
    if not len(truth) or probs.shape[1] < 2:
        return 1.0
    logits = probs.double().clamp(min=1e-12).log()
    right = _soft_correctness(logits, truth, len(truth))

    def loss(log_temperature: float) -> float:
        odds = top_log_odds(logits / math.exp(log_temperature))
        misfit = binary_cross_entropy_with_logits(odds, right, reduction="sum")
        return float(misfit) + log_temperature**2

    best = optimize.minimize_scalar(loss, bounds=np.log(TEMPERATURES), options={"xatol": 1e-3})
    return round(math.exp(best.x), 3)


def _soft_correctness(logits: Tensor, labels: Tensor, patients: float) -> Tensor:
    """Whether each likeliest class is right, softened as `softened` does for so many patients."""
    smoothing = 1 / (patients + 2)
    return torch.where(logits.argmax(1) == labels, 1 - smoothing, smoothing).double()


def best_temperature(log_probs: Tensor, labels: Tensor) -> float:
    """The T that makes softmax(log_probs / T) fit `labels` best (Guo et al., ICML 2017)."""
    logits = log_probs.double().numpy()
    targets = softened(labels.numpy(), logits.shape[1], len(labels))

    def loss(log_temperature: float) -> float:
        return float(-(targets * special.log_softmax(logits / np.exp(log_temperature), 1)).sum())

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(TEMPERATURES)).x))


def best_given_weights(log_probs: Tensor, code: Tensor, labels: Tensor) -> tuple[float, Tensor]:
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
    best = optimize.minimize(loss, np.eye(1, len(bounds))[0], jac=True, bounds=bounds).x
    return float(1 / best[0]), torch.tensor(best[1:].reshape(shape)[:-1])


def softened(labels: Indices, classes: int, patients: float) -> Array:
    """Targets [N, C] as Platt's, so that `patients` without a single error claim no certainty."""
    smoothing = 1 / (patients + 2)
    targets = np.full((len(labels), classes), smoothing / max(classes - 1, 1))
    targets[np.arange(len(labels)), labels] = 1 - smoothing
    return targets
