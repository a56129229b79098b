"""What held-out cases tell about a model: how sure it should be, and of which concepts."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import optimize, special, stats
from sklearn.metrics import roc_auc_score
from torch import Tensor

from cbmzoo.analysis.bootstrap import Array
from cbmzoo.analysis.results import Scores
from cbmzoo.analysis.scores import Assessment
from cbmzoo.data.cases import Cases
from cbmzoo.model.config import ConceptQuality
from cbmzoo.model.model import Model
from cbmzoo.schema import UNKNOWN

TEMPERATURES = (0.2, 20.0)
SIGNIFICANCE, USEFUL_AUROC = 0.05, 0.6


def calibrate(model: Model, held_out: Sequence[tuple[Model, Cases, Tensor]]) -> None:
    """Fits the temperature, and the weights of the given inputs, without any correction.

    `held_out` lists models like it, each with cases that it did not learn from, and their
    features. They get the same temperature.
    """
    log_probs, told = [], []
    for other, cases, features in held_out:
        hidden, unknown = (
            other.predictor.hidden(features),
            torch.tensor(other.known(None, len(cases))),
        )
        log_probs.append(other.predictor.uncalibrated(hidden, unknown))
        told.append(other.predictor.apart(hidden)[1])
    labels = torch.tensor(np.concatenate([cases.labels for _, cases, _ in held_out]))
    if given := model.network.given:
        code = given.code(torch.cat(told)).cpu()
        temperature, weight = _with_given(torch.cat(log_probs), code, labels)
        given.weight.copy_(weight)
    else:
        temperature = best_temperature(torch.cat(log_probs), labels)
    for one in [model, *(other for other, _, _ in held_out)]:
        one.revise(temperature=temperature)


def best_temperature(log_probs: Tensor, labels: Tensor) -> float:
    """The T that makes softmax(log_probs / T) fit `labels` best (Guo et al., ICML 2017)."""
    logits, targets = log_probs.double().numpy(), _softened(labels, log_probs.shape[1])

    def loss(log_temperature: float) -> float:
        return float(-(targets * special.log_softmax(logits / np.exp(log_temperature), 1)).sum())

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(TEMPERATURES)).x))


def _with_given(log_probs: Tensor, code: Tensor, labels: Tensor) -> tuple[float, Tensor]:
    """The T and the W of softmax(log_probs / T + code W), under a standard normal prior on W."""
    logits, inputs = log_probs.double().numpy(), code.double().numpy()
    targets, shape = _softened(labels, logits.shape[1]), (inputs.shape[1], logits.shape[1])

    def loss(values: Array) -> tuple[float, Array]:
        weight = values[1:].reshape(shape)
        fitted = special.log_softmax(values[0] * logits + inputs @ weight, 1)
        gap = np.exp(fitted) - targets
        slope = np.append((gap * logits).sum(), inputs.T @ gap + weight)
        return float((weight**2).sum() / 2 - (targets * fitted).sum()), slope

    bounds = [(1 / TEMPERATURES[1], 1 / TEMPERATURES[0]), *[(None, None)] * (shape[0] * shape[1])]
    found = optimize.minimize(loss, np.eye(1, len(bounds))[0], jac=True, bounds=bounds).x
    return float(1 / found[0]), torch.tensor(found[1:].reshape(shape))


def _softened(labels: Tensor, classes: int) -> Array:
    """Targets as Platt's, so that cases without a single error do not claim certainty."""
    doubt = 1 / (len(labels) + 2)
    targets = np.full((len(labels), classes), doubt / max(classes - 1, 1))
    targets[np.arange(len(labels)), labels.numpy()] = 1 - doubt
    return targets


def concept_quality(validated: Assessment, scores: Scores) -> dict[str, ConceptQuality]:
    """Rates each concept on held-out cases."""
    quality = {}
    for position, (concept, probs) in enumerate(validated.predictions.concepts):
        truth, own = validated.cases.concepts[:, position], scores.concepts[concept.name]
        quality[concept.name] = ConceptQuality(
            n=own.n,
            accuracy=own.accuracy,
            majority_accuracy=own.majority_accuracy,
            auroc=own.auroc,
            reliable=beats_base_rates(probs[truth != UNKNOWN], truth[truth != UNKNOWN]),
        )
    return quality


def beats_base_rates(probs: Array, truth: Array) -> bool:
    """Whether probabilities [N, states] clearly beat the commonest state, or rank well.

    The ranking lets a rare finding pass whose probability is telling but seldom over a half.
    """
    present, counts = np.unique(truth, return_counts=True)
    if len(present) < 2:
        return False
    right, common = probs.argmax(1) == truth, truth == present[counts.argmax()]
    wins, losses = (right & ~common).sum(), (common & ~right).sum()
    if stats.binom.sf(wins - 1, wins + losses, 0.5) < SIGNIFICANCE:
        return True
    auroc = np.mean([roc_auc_score(truth == state, probs[:, state]) for state in present])
    # Hanley and McNeil's variance of an AUROC that is only just useful.
    least, others = USEFUL_AUROC, len(truth) - counts
    pairs = (counts - 1) * (least / (2 - least) - least**2)
    pairs += (others - 1) * (2 * least**2 / (1 + least) - least**2)
    errors = np.sqrt((least * (1 - least) + pairs) / (counts * others))
    return bool(auroc > least + stats.norm.isf(SIGNIFICANCE) * errors.mean())
