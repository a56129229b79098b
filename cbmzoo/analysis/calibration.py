"""What the validation part tells about a model: how sure it should be, and of which concepts."""

import numpy as np
import torch
from scipy import optimize, special, stats
from torch import Tensor

from cbmzoo.analysis.results import Scores
from cbmzoo.analysis.scores import Assessment
from cbmzoo.data.cases import Cases
from cbmzoo.model.config import ConceptQuality
from cbmzoo.model.model import Model

TEMPERATURES = (0.2, 20.0)


def fit_temperature(model: Model, cases: Cases, features: Tensor) -> float:
    """The temperature that calibrates the model's diagnosis of `cases`, without corrections."""
    hidden, unknown = model.predictor.hidden(features), torch.tensor(model.known(None, len(cases)))
    return best_temperature(
        model.predictor.uncalibrated(hidden, unknown), torch.tensor(cases.labels)
    )


def best_temperature(log_probs: Tensor, labels: Tensor) -> float:
    """The T that makes softmax(log_probs / T) fit `labels` best (Guo et al., ICML 2017).

    The targets are softened as Platt's are, so that a validation part without a single error does
    not claim certainty.
    """
    logits, (count, width) = log_probs.double().numpy(), log_probs.shape
    doubt = 1 / (count + 2)
    targets = np.full((count, width), doubt / max(width - 1, 1))
    targets[np.arange(count), labels.numpy()] = 1 - doubt

    def loss(log_temperature: float) -> float:
        return float(-(targets * special.log_softmax(logits / np.exp(log_temperature), 1)).sum())

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(TEMPERATURES)).x))


def concept_quality(validated: Assessment, scores: Scores) -> dict[str, ConceptQuality]:
    """Rates each concept. It is `reliable` if it beats its commonest state in a sign test."""
    quality = {}
    for position, (concept, probs) in enumerate(validated.predictions.concepts):
        known = validated.cases.concepts[:, position] >= 0
        truth = validated.cases.concepts[known, position]
        right, common = (
            probs.argmax(1)[known] == truth,
            truth == np.bincount(truth, minlength=1).argmax(),
        )
        wins, losses = int((right & ~common).sum()), int((common & ~right).sum())
        own = scores.concepts[concept.name]
        quality[concept.name] = ConceptQuality(
            n=own.n,
            accuracy=own.accuracy,
            majority_accuracy=own.majority_accuracy,
            auroc=own.auroc,
            reliable=bool(stats.binom.sf(wins - 1, wins + losses, 0.5) < 0.05),
        )
    return quality
