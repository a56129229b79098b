"""The curves that a medical journal asks for, and that of handing cases to a clinician."""

import numpy as np
from sklearn.metrics import roc_curve

from cbmzoo.analysis.results.evaluation import ClinicalCurves, Line
from cbmzoo.analysis.scoring.diagnoses import Answers
from cbmzoo.analysis.statistics.bootstrap import Array, claims
from cbmzoo.analysis.statistics.patient_shares import patient_weights
from cbmzoo.schema import UNKNOWN

GRID = np.linspace(0, 1, 101)
FEWEST_PATIENTS = 20
"""The least that a point of the calibration or deferral curve rests on, if there are so many."""


def clinical_curves(answers: Answers) -> dict[str, ClinicalCurves]:
    """The curves with no correction and with all. They are about the risk, if there is one."""
    ways = {"uncorrected": "", "annotated": "annotated_", "corrected": "corrected_"}
    return {
        title: _curves(answers.take(np.flatnonzero(truth != UNKNOWN).tolist()), way)
        for title, way in ways.items()
        if (truth := answers.truths.get(way)) is not None
    }


def _curves(answers: Answers, way: str) -> ClinicalCurves:
    own, labels, positive = answers.ways[way], answers.labels, answers.risk_of
    probs = own.classes.astype(float)
    each_fold = []
    for fold in np.unique(answers.folds):
        rows = answers.folds == fold
        present = np.unique(labels[rows]).tolist()
        classes = [c for c in present if present[1:] and positive in (None, c)]
        if classes:
            each_fold.append(
                np.mean([_ranked(probs[rows, c], labels[rows] == c) for c in classes], 0)
            )
    ranked = np.mean(each_fold, axis=0) if each_fold else None
    claimed, true = claims(probs, labels, positive)
    return ClinicalCurves(
        n=int(answers.cases.max()) + 1,
        about=None if positive is None else own.schema.classes[positive],
        roc=_line([], []) if ranked is None else _line([0, *GRID], [0, *ranked[: len(GRID)]]),
        precision_recall=_line([], []) if ranked is None else _line(GRID, ranked[len(GRID) : -1]),
        average_precision=None if ranked is None else float(ranked[-1]),
        calibration=_calibration(claimed, true, answers.patients),
        net_benefit=None if positive is None else _net_benefit(claimed, true),
        prevalence=None if positive is None else float(true.mean()),
        deferral=_deferral(
            probs[np.arange(len(labels)), own.decided], own.decided == labels, answers.patients
        ),
    )


def _ranked(score: Array, positive: Array) -> Array:
    """The sensitivities on the grid, the precisions on it, and lastly the average precision."""
    alarms, hits, _ = roc_curve(positive, score, drop_intermediate=False)
    found = hits[1:] * positive.mean()
    precision = found / (found + alarms[1:] * (1 - positive.mean()))
    at_recall = precision[np.searchsorted(hits[1:], GRID.clip(min=1e-6) - 1e-9)]
    return np.concatenate([np.interp(GRID, alarms, hits), at_recall, [np.diff(hits) @ precision]])


def _net_benefit(probability: Array, positive: Array) -> Line:
    """Hits less false alarms, which weigh as the threshold's odds (Vickers and Elkin, 2006)."""
    cuts = GRID[1:-1]
    gains = (np.where(positive, 1, -cut / (1 - cut)) * (probability >= cut) for cut in cuts)
    return _line(cuts, [one.mean() for one in gains])


def _calibration(claimed: Array, true: Array, patients: Array) -> Line:
    """How often a claim is true against its mean probability, in as many bins as patients allow.

    A patient whose images fall into several bins counts in each.
    """
    weights = patient_weights(patients)
    for count in range(10, 0, -1):
        levels = np.arange(1, count) / count
        edges = np.quantile(claimed, levels, weights=weights, method="inverted_cdf")
        bins = np.unique(np.searchsorted(edges, claimed), return_inverse=True)[1]
        if np.bincount(np.unique([bins, patients], axis=1)[0]).min() >= FEWEST_PATIENTS:
            break
    return _line(*(np.bincount(bins, values) / np.bincount(bins) for values in (claimed, true)))


def _deferral(certainty: Array, right: Array, patients: Array) -> Line:
    order = np.argsort(certainty, kind="stable")
    kept = {share: order[round(share * len(order)) :] for share in GRID[:-1:5]}
    shares = [s for s in kept if not s or len(np.unique(patients[kept[s]])) >= FEWEST_PATIENTS]
    return _line(shares, [right[kept[share]].mean() for share in shares])


def _line(x: object, y: object) -> Line:
    across, up = (np.asarray(values, float).round(4).tolist() for values in (x, y))
    return Line(x=across, y=up)
