"""Which concepts a model has clearly learnt, by its predictions for held-out patients."""

import numpy as np
from scipy import stats
from sklearn.metrics import roc_auc_score

from cbmzoo.analysis.results.scores import Scores, pick_fields
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.analysis.statistics.bootstrap import Array, numbered
from cbmzoo.analysis.statistics.patient_shares import patient_weights
from cbmzoo.model.config import ConceptQuality
from cbmzoo.schema import UNKNOWN

SIGNIFICANCE, USEFUL_AUROC = 0.05, 0.6


def concept_quality(validated: Assessment, scores: Scores) -> dict[str, ConceptQuality]:
    """Rates each concept on held-out cases."""
    quality, patients = {}, np.array(validated.cases.people)
    for position, (concept, probs) in enumerate(validated.predictions.concepts):
        truth, measured = validated.cases.concepts[:, position], scores.concepts[concept.name]
        known = truth != UNKNOWN
        quality[concept.name] = ConceptQuality(
            **pick_fields(measured, ["n", "accuracy", "majority_accuracy", "auroc"]),
            reliable=beats_base_rates(probs[known], truth[known], patients[known]),
        )
    return quality


def beats_base_rates(probs: Array, truth: Array, patients: Array | None = None) -> bool:
    """Whether probabilities [N, states] clearly beat the commonest state, or rank well.

    The AUROC lets a rare finding pass whose probability is informative but seldom over 50%. In
    both tests, each of the `patients` [N] counts once. By default, each row is a patient.
    """
    present = np.unique(truth)
    if len(present) < 2:
        return False
    patient = np.arange(len(truth)) if patients is None else numbered(patients)
    commonest = np.bincount(truth, patient_weights(patient)).argmax()
    lead = np.bincount(patient, (probs.argmax(1) == truth).astype(int) - (truth == commonest))
    if stats.binom.sf((lead > 0).sum() - 1, np.count_nonzero(lead), 0.5) < SIGNIFICANCE:
        return True
    by_state = [_auroc_and_error(probs[:, state], truth == state, patient) for state in present]
    auroc, error = np.mean(by_state, axis=0)
    return bool(auroc > USEFUL_AUROC + stats.norm.isf(SIGNIFICANCE) * error)


def _auroc_and_error(score: Array, has_state: Array, patient: Array) -> tuple[float, float]:
    """The AUROC over patients, and Hanley and McNeil's standard error at `USEFUL_AUROC`."""
    weights = patient_weights(2 * patient + has_state)
    auroc = roc_auc_score(has_state, score, sample_weight=weights)
    count, others = (len(np.unique(patient[rows])) for rows in (has_state, ~has_state))
    least = USEFUL_AUROC
    pairs = (count - 1) * (least / (2 - least) - least**2)
    pairs += (others - 1) * (2 * least**2 / (1 + least) - least**2)
    return auroc, np.sqrt((least * (1 - least) + pairs) / (count * others))
