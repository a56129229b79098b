"""What the validation part tells about a model: how sure it should be, and of which concepts."""

import numpy as np
import torch
from scipy import optimize, special, stats
from torch import Tensor

from cbmzoo.analysis.scores import concept_scores
from cbmzoo.config import ConceptQuality
from cbmzoo.schema import Schema

TEMPERATURES = (0.2, 20.0)


def fit_temperature(log_probs: Tensor, labels: Tensor) -> float:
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


def concept_quality(
    schema: Schema, probs: Tensor | None, truth: Tensor
) -> dict[str, ConceptQuality]:
    """A concept is `reliable` if it beats always naming its commonest state, by a sign test."""
    if probs is None:
        return {}
    scores, quality = concept_scores(schema, probs, truth)["concepts"], {}
    for name, block, states in zip(
        schema.names, probs.split(schema.sizes, 1), truth.T, strict=True
    ):
        known = states >= 0
        right = block.argmax(1)[known] == states[known]
        common = states[known] == torch.bincount(states[known], minlength=1).argmax()
        wins, losses = int((right & ~common).sum()), int((common & ~right).sum())
        own = {key: scores[name][key] for key in ("n", "accuracy", "majority_accuracy", "auroc")}
        reliable = stats.binom.sf(wins - 1, wins + losses, 0.5) < 0.05
        quality[name] = ConceptQuality(**own, reliable=bool(reliable))
    return quality
