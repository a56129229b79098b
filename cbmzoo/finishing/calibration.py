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
from cbmzoo.model.calibration import Calibration, log_probabilities, top_log_odds
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.nn.features import Features
from cbmzoo.nn.given import GivenInputs
from cbmzoo.schema import UNKNOWN

TEMPERATURES = (0.2, 20.0)
_POOLS = ThreadpoolController()
SHARES = (0.25, 0.5, 0.75, 1.0)
"""The shares of each case's concepts that are corrected to calibrate, besides none."""
_CORRECTED_WEIGHT = 0.1
"""How much a case counts at each share. Most predictions have no correction, so those lead."""


class _Diagnoses(NamedTuple):
    """Uncalibrated diagnoses of held-out cases, some of which have corrections."""

    parts: Tensor
    """[N, 2, C] the `logit_parts`."""
    is_corrected: Tensor
    given: Tensor
    labels: Tensor


def fit_calibration(
    model: Model, held_out: Sequence[HeldOut]
) -> tuple[float, Calibration, GivenInputs | None]:
    """Returns the diagnosis's temperature and calibration, and the given inputs' fitted layer.

    The concepts' temperatures serve only this fit. Each condition then gets its own.
    """
    held_out = [replace(part, model=part.model.with_config(conditions=None)) for part in held_out]
    patients = [patient for part in held_out for patient in part.cases.people]
    temperatures = concept_temperatures(held_out, np.ones(len(patients), bool))
    monotone = model.network.monotone
    usual = _usual_states(model, held_out, temperatures) if monotone else None
    untuned = Calibration(usual_states=usual)
    blocks = [block for part in held_out for block in _diagnoses(part, untuned, temperatures)]
    parts, is_corrected, given, labels = map(torch.cat, zip(*blocks, strict=True))
    plain, layer = ~is_corrected, deepcopy(model.network.given)
    if layer:
        code = layer.code(given.to(layer.weight.device)).cpu()
        layer.weight.copy_(best_given_weights(parts[plain, 0], code[plain], labels[plain])[1])
    weights = torch.where(plain, 1, _CORRECTED_WEIGHT) * len(set(patients)) / len(patients)
    temperature, gain, sharpening = best_calibration(
        parts, labels, weights, len(set(patients)), monotone=monotone
    )
    return temperature, Calibration(gain=gain, sharpening=sharpening, usual_states=usual), layer


def one_blas_thread() -> AbstractContextManager[object]:
    """Between an optimiser's steps, idle threads of BLAS would spin on the cores torch needs."""
    limited: AbstractContextManager[object] = _POOLS.limit(limits=1, user_api="blas")
    return limited


def logit_parts(
    heads: Model, hidden: Features, known: Tensor, temperatures: Sequence[float]
) -> Tensor:
    """[N, 2, C] the predictor's `logit_parts`, if the concepts had these `temperatures`."""
    predictor, blocks = heads.predictor, []
    rows = known.to(hidden.values.device).split(predictor.rows_at_once(hidden))
    for bottleneck, block in zip(predictor.bottlenecks(hidden, known), rows, strict=True):
        states = predictor.shown_states(bottleneck, torch.tensor([temperatures]))
        blocks.append(predictor.logit_parts(bottleneck, states, block))
    return torch.cat(blocks, dim=1).transpose(0, 1).cpu()


def _usual_states(
    model: Model, held_out: Sequence[HeldOut], temperatures: Sequence[float]
) -> tuple[tuple[float, ...], ...]:
    """Each state's mean probability. It is rounded, so that it tells nothing about one case."""
    by_part, count = [], sum(len(part.cases) for part in held_out)
    for part in held_out:
        predictor, unknown = part.model.predictor, part.model.known(None, len(part.cases))
        blocks = predictor.bottlenecks(predictor.hidden(part.features), torch.tensor(unknown))
        states = [predictor.shown_states(block, torch.tensor([temperatures])) for block in blocks]
        by_part.append((torch.cat(states).sum(0).cpu() / count).split(part.model.schema.sizes))
    # The folds of a final model may have cut a number into other bins, which are equally full.
    return tuple(
        tuple(torch.stack(sums).sum(0).double().round(decimals=2).tolist())
        if all(len(total) == size for total in sums)
        else ()
        for size, *sums in zip(model.schema.sizes, *by_part, strict=True)
    )


def _diagnoses(
    part: HeldOut, calibration: Calibration, temperatures: Sequence[float]
) -> Iterator[_Diagnoses]:
    """The cases' diagnoses without corrections, and then with each share of them."""
    heads, labels = part.model.with_config(calibration=calibration), torch.tensor(part.cases.labels)
    hidden = heads.predictor.hidden(part.features)
    for share in (0, *SHARES) if heads.has_concepts else (0,):
        known = torch.tensor(random_corrections(part.cases.concepts, share))
        is_corrected = (known != UNKNOWN).any(1)
        if (rows := is_corrected | (share == 0)).any():
            parts = logit_parts(heads, hidden[rows], known[rows], temperatures)
            yield _Diagnoses(parts, is_corrected[rows], part.features.given[rows], labels[rows])


@torch.enable_grad()
def best_calibration(
    parts: Tensor, labels: Tensor, weights: Tensor, patients: int, *, monotone: bool
) -> tuple[float, float, float]:
    """The temperature, gain and sharpening that fit how often the likeliest class is right.

    Normal priors keep the last two near 1. Two classes get no sharpening, so that their
    calibration is a logistic regression.

    Args:
        parts: [N, 2, C] the heads' logits, and the part of those that settled concepts give.
        labels: [N] the true classes.
        weights: [N] how much each row counts.
        patients: How many patients the rows are of.
        monotone: Whether the gain must be at least 1.
    """
    heads, settled = parts.double().unbind(1)
    right, likeliest = _soft_correctness(heads, labels, patients), heads.argmax(1, keepdim=True)

    def loss(point: Array) -> tuple[float, Array]:
        logs = torch.tensor(point, requires_grad=True)
        temperature, gain, sharpening = logs.exp()
        fitted = log_probabilities((heads + (gain - 1) * settled) / temperature, sharpening)
        others = fitted.scatter(1, likeliest, -math.inf).logsumexp(1)
        odds = fitted.gather(1, likeliest)[:, 0] - others
        misfit = binary_cross_entropy_with_logits(odds, right, weights.double(), reduction="sum")
        total = misfit + logs[1].square() / 2 + logs[2].square() / 8
        return total.item(), torch.autograd.grad(total, logs)[0].numpy()

    sharpest = 1 if heads.shape[1] == 2 else 20
    bounds = np.log([TEMPERATURES, (1 if monotone else 0.05, 20), (1, sharpest)])
    # At a sharpening of 1, it and the temperature do the same, so the search starts elsewhere.
    start = np.log([1, 1, min(sharpest, 2)])
    with one_blas_thread():
        best = optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-8).x
    temperature, gain, sharpening = np.exp(best).round(4).tolist()
    return temperature, gain, sharpening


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
