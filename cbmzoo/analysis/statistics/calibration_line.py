"""The calibration slope and intercept of a risk, with intervals that count patients.

The slope is b in the logistic regression `outcome ~ a + b logit(risk)`, and the intercept is a with
b fixed at 1. A calibrated risk has a slope of 1 and an intercept of 0.
"""

import numpy as np
from scipy import optimize, special, stats

from cbmzoo.analysis.results.scores import Interval
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.associations import effective_patients

SMALLEST_RISK = 1e-6
"""A risk is kept this far from 0 and 1, where its log-odds would be infinite."""
FEWEST_PATIENTS = 3
"""An interval needs this many patients with the outcome, and as many without it."""


def calibration_line(risk: Array, outcome: Array, patients: Array) -> dict[str, Interval]:
    """Fits both to the `risk` [N] of a boolean `outcome` [N]. `patients` [N] are integers.

    Neither exists if all outcomes are alike. The slope does not exist if a threshold separates the
    outcomes, because a steeper line then always fits better.
    """
    log_odds = special.logit(risk.astype(float).clip(SMALLEST_RISK, 1 - SMALLEST_RISK))
    undefined = Interval(mean=None, low=None, high=None)
    slope, intercept, ones = undefined, undefined, np.ones((len(risk), 1))
    if outcome.any() and not outcome.all():
        intercept = _last_coefficient(ones, log_odds, outcome, patients)
        ill, well = log_odds[outcome], log_odds[~outcome]
        if ill.min() < well.max() and well.min() < ill.max():
            design = np.column_stack([ones, (log_odds - log_odds.mean()) / log_odds.std()])
            slope = _last_coefficient(design, 0 * log_odds, outcome, patients, log_odds.std())
    return {"calibration_slope": slope, "calibration_intercept": intercept}


def _last_coefficient(
    design: Array, offset: Array, outcome: Array, patients: Array, scale: float = 1
) -> Interval:
    """Fits a logistic regression on `design` [N, K], whose last column was divided by `scale`."""

    def loss(coefficients: Array) -> tuple[float, Array]:
        logits = design @ coefficients + offset
        misfit = np.logaddexp(0, np.where(outcome, -logits, logits)).sum()
        return float(misfit), design.T @ (special.expit(logits) - outcome)

    def information(coefficients: Array) -> Array:
        fitted = special.expit(design @ coefficients + offset)
        return np.asarray((design.T * fitted * (1 - fitted)) @ design)

    start = np.zeros(design.shape[1])
    best = optimize.minimize(
        loss, start, jac=True, hess=information, method="trust-exact", tol=1e-8
    ).x
    value = float(best[-1] / scale)
    rarer_side = min(effective_patients(patients[side]) for side in (outcome, ~outcome))
    if rarer_side < FEWEST_PATIENTS:
        return Interval(mean=value, low=None, high=None)
    fitted = special.expit(design @ best + offset)
    influence = design @ np.linalg.pinv(information(best))[-1] / scale
    # The sandwich variance is too small if few patients were misjudged. The other one is what the
    # fitted model expects if all of a patient's images have the same outcome.
    residuals = outcome - fitted, np.sqrt(fitted * (1 - fitted))
    error = max(np.linalg.norm(np.bincount(patients, influence * terms)) for terms in residuals)
    margin = float(stats.t.ppf(0.975, rarer_side - 1) * error)
    return Interval(mean=value, low=value - margin, high=value + margin)
