"""The curves that a medical journal asks for, and that of handing cases to a clinician."""

import numpy as np
from sklearn.metrics import roc_curve

from cbmzoo.analysis.results.evaluation import ClinicalCurves, Line
from cbmzoo.analysis.results.scores import Scenario
from cbmzoo.analysis.scoring.diagnoses import Diagnoses
from cbmzoo.analysis.statistics.bootstrap import Array, numbered, risk_and_outcome
from cbmzoo.analysis.statistics.patient_shares import patient_weights
from cbmzoo.schema import UNKNOWN

GRID = np.linspace(0, 1, 101)
FEWEST_PATIENTS = 20
"""Each point of the calibration and deferral curves rests on this many, if the data has them."""


def clinical_curves(diagnoses: Diagnoses) -> dict[str, ClinicalCurves]:
    """The curves without corrections and with all. They are about the risk, if there is one."""
    return {
        scenario.value: _curves(diagnoses.take(np.flatnonzero(truth != UNKNOWN).tolist()), scenario)
        for scenario, truth in diagnoses.truths.items()
        if scenario in (Scenario.UNCORRECTED, Scenario.ANNOTATED, Scenario.CORRECTED)
    }


def _curves(diagnoses: Diagnoses, scenario: Scenario) -> ClinicalCurves:
    table, labels, positive = diagnoses.predictions[scenario], diagnoses.labels, diagnoses.risk_of
    probs, by_fold = table.classes.astype(float), []
    for fold in np.unique(diagnoses.folds):
        rows = diagnoses.folds == fold
        present = np.unique(labels[rows]).tolist()
        classes = [c for c in present if positive in (None, c)]
        if classes and len(present) > 1:
            by_class = [_ranking_curves(probs[rows, c], labels[rows] == c) for c in classes]
            by_fold.append(np.mean(by_class, axis=0))
    mean = np.mean(by_fold, axis=0) if by_fold else None
    claimed, true = risk_and_outcome(probs, labels, positive)
    confidence = probs[np.arange(len(labels)), table.decided]
    return ClinicalCurves(
        n=int(diagnoses.cases.max()) + 1,
        about=None if positive is None else table.schema.classes[positive],
        roc=_line([], []) if mean is None else _line([0, *GRID], [0, *mean[: len(GRID)]]),
        precision_recall=_line([], []) if mean is None else _line(GRID, mean[len(GRID) : -1]),
        average_precision=None if mean is None else float(mean[-1]),
        calibration=_calibration(claimed, true, diagnoses.patients),
        net_benefit=None if positive is None else _net_benefit(claimed, true),
        prevalence=None if positive is None else float(true.mean()),
        deferral=_deferral(confidence, table.decided == labels, diagnoses.patients),
    )


def _ranking_curves(score: Array, positive: Array) -> Array:
    """The sensitivities on the grid, the precisions on it, and lastly the average precision."""
    fpr, tpr, _ = roc_curve(positive, score, drop_intermediate=False)
    hits = tpr[1:] * positive.mean()
    precision = hits / (hits + fpr[1:] * (1 - positive.mean()))
    at_recall = precision[np.searchsorted(tpr[1:], GRID.clip(min=1e-6) - 1e-9)]
    return np.concatenate([np.interp(GRID, fpr, tpr), at_recall, [np.diff(tpr) @ precision]])


def _net_benefit(probability: Array, positive: Array) -> Line:
    """True positives less false ones weighted by the threshold's odds (Vickers and Elkin, 2006)."""
    cuts = GRID[1:-1]
    gains = (np.where(positive, 1, -cut / (1 - cut)) * (probability >= cut) for cut in cuts)
    return _line(cuts, [gain.mean() for gain in gains])


def _calibration(claimed: Array, true: Array, patients: Array) -> Line:
    """The observed frequency against the mean probability, in as many bins as patients allow.

    A patient whose images fall into several bins counts in each.
    """
    weights = patient_weights(patients)
    for count in range(10, 0, -1):
        levels = np.arange(1, count) / count
        edges = np.quantile(claimed, levels, weights=weights, method="inverted_cdf")
        bins = numbered(np.searchsorted(edges, claimed))
        if np.bincount(np.unique([bins, patients], axis=1)[0]).min() >= FEWEST_PATIENTS:
            break
    return _line(*(np.bincount(bins, values) / np.bincount(bins) for values in (claimed, true)))


def _deferral(confidence: Array, right: Array, patients: Array) -> Line:
    order = np.argsort(confidence, kind="stable")
    kept = {share: order[round(share * len(order)) :] for share in GRID[:-1:5]}
    shares = [s for s in kept if not s or len(np.unique(patients[kept[s]])) >= FEWEST_PATIENTS]
    return _line(shares, [right[kept[share]].mean() for share in shares])


def _line(x: object, y: object) -> Line:
    return Line(x=np.asarray(x, float).round(4).tolist(), y=np.asarray(y, float).round(4).tolist())
