"""Which concepts a model predicts better than their base rates, on held-out cases."""

import numpy as np
from scipy import stats
from sklearn.metrics import roc_auc_score

from cbmzoo.analysis.bootstrap import Array
from cbmzoo.analysis.results import Scores
from cbmzoo.analysis.scores import Assessment
from cbmzoo.model.config import ConceptQuality
from cbmzoo.schema import UNKNOWN

SIGNIFICANCE, USEFUL_AUROC = 0.05, 0.6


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
