"""95% intervals from a bootstrap over patients.

A resample draws whole groups with replacement, so it is a weight for each group. A score is an
array of 1 + DRAWS values: on the cases as they are, and then on each resample. Scores that come
from one `Bootstrap` share its resamples, so their differences are paired.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.sparse import csr_array

from cbmzoo.analysis.results import Difference, Interval

DRAWS = 1000
CALIBRATION_BINS, CHANCE_DRAWS = 10, 200
Array = NDArray[Any]
Draws = NDArray[np.float64]
"""[1 + DRAWS] a score on the cases, then on each resample. NaN where it is undefined."""


class Bootstrap:
    """Resamples N rows by their groups. A case has a row for each repeat that tested it."""

    def __init__(self, groups: Sequence[str] | Array, draws: int | None = None) -> None:
        names, self.group = np.unique(np.asarray(groups), return_inverse=True)
        self.groups, rng = len(names), np.random.default_rng(0)
        self.weights = np.ones((self.groups, 1 + (DRAWS if draws is None else draws)), np.float32)
        for draw in range(1, self.weights.shape[1]):
            drawn = rng.integers(self.groups, size=self.groups)
            self.weights[:, draw] = np.bincount(drawn, minlength=self.groups)

    @classmethod
    def without_resamples(cls, rows: int) -> "Bootstrap":
        """A bootstrap that scores only the cases as they are, by the same arithmetic."""
        return cls(np.arange(rows), draws=0)

    def among(self, scored: Array) -> "Bootstrap":
        """The same resamples, for the intervals of scores that only the `scored` rows [N] have."""
        some = copy(self)
        some.groups = len(np.unique(self.group[scored]))
        return some

    def _of_rows(self, rows: Array) -> "Bootstrap":
        some = copy(self)
        some.group = self.group[rows]
        return some

    def totals(self, values: Array, bins: Array | None = None, size: int = 1) -> Array:
        """[size, 1 + DRAWS]: the weighted sum of `values` [N] in each of the rows' `bins` [N]."""
        bins = np.zeros_like(self.group) if bins is None else bins
        rows = np.flatnonzero(values)
        entries = values[rows].astype(np.float32), (bins[rows], self.group[rows])
        return np.asarray(
            csr_array(entries, shape=(size, len(self.weights))) @ self.weights, np.float64
        )

    def mean(self, values: Array) -> Draws:
        """The mean of those `values` [N] that are not NaN."""
        known = ~np.isnan(values)
        draws = _ratio(self.totals(np.where(known, values, 0)), self.totals(known))[0]
        draws[0] = np.mean(values[known], dtype=np.float64) if known.any() else np.nan
        return np.asarray(draws)

    def recalls(self, guess: Array, truth: Array, width: int) -> Array:
        """[width, 1 + DRAWS]: the share of each class's cases that are guessed right."""
        hits = self.totals(guess == truth, guess, width)
        return _ratio(hits, self.totals(truth >= 0, truth, width))

    def classification(
        self, probs: Array, guess: Array, truth: Array, folds: Array | None = None
    ) -> dict[str, Draws]:
        """Scores probabilities [N, C] and their guesses [N] against `truth` [N], -1 if unknown."""
        known, width = truth >= 0, probs.shape[1]
        hits, support = self.totals(guess == truth, guess, width), self.totals(known, truth, width)
        scores = {
            "accuracy": _ratio(hits.sum(0), support.sum(0)),
            "balanced_accuracy": mean_of(self.recalls(guess, truth, width)),
            "f1": mean_of(_ratio(2 * hits, support + self.totals(known, guess, width))),
            "auroc": self.auroc(probs, truth, folds),
            "calibration_error": self.calibration_error(probs, truth),
        }
        return scores if width > 1 else {name: draws * np.nan for name, draws in scores.items()}

    def calibration_error(self, probs: Array, truth: Array) -> Draws:
        """The mean gap between the likeliest class's probability and how often it is right."""
        known, confidence = truth >= 0, probs.max(1)
        surplus = known * ((probs.argmax(1) == truth) - confidence)
        gaps = self.totals(surplus, _levels(confidence), CALIBRATION_BINS)
        error = _ratio(np.abs(gaps).sum(0), self.totals(known)[0])
        # Resampling adds noise to every bin's gap, which can only raise the error. Take that out.
        if not np.isnan(error[1:]).all():
            error[1:] = (error[1:] - np.nanmean(error[1:]) + error[0]).clip(min=0)
        return error

    def auroc(self, probs: Array, truth: Array, folds: Array | None = None) -> Draws:
        """The mean over the classes, each against the rest. With `folds` [N], the folds' mean.

        No case is then ranked against one of another fold, whose model has another calibration.
        """
        known, shape = truth >= 0, (-1, self.weights.shape[1])
        parts = [known] if folds is None else [known & (folds == f) for f in np.unique(folds)]

        def of_class(c: int) -> Draws:
            each = [self._of_rows(own)._auroc(probs[own, c], truth[own] == c) for own in parts]
            return mean_of(np.array(each)) if each[1:] else each[0]

        return mean_of(np.array([of_class(c) for c in np.unique(truth[known])]).reshape(shape))

    def _auroc(self, score: Array, positive: Array) -> Draws:
        """The chance that a positive outranks a negative, with half for a tie."""
        negative = ~positive
        if positive.sum() > negative.sum():
            # The work grows with the positives, and swapping the sides changes nothing.
            score, positive, negative = -score, negative, positive
        levels = np.unique(score[positive])
        below, up_to = np.searchsorted(levels, score), np.searchsorted(levels, score, "right")
        positives = self.totals(positive, below, len(levels))
        # Bin 2i holds the negatives just under level i, and bin 2i + 1 those tied with it.
        negatives = self.totals(negative, below + up_to, 2 * len(levels) + 1)
        outranked = negatives.cumsum(0)[1::2] - negatives[1::2] / 2
        return _ratio((positives * outranked).sum(0), positives.sum(0) * negatives.sum(0))

    def interval(self, draws: Draws, *, share: bool = True) -> Interval:
        """A score with its 95% interval. `share` is for scores that lie between 0 and 1."""
        value, resampled = float(draws[0]), draws[1:][~np.isnan(draws[1:])]
        if np.isnan(value) or self.groups < 2 or not len(resampled):
            return {"mean": None if np.isnan(value) else value, "low": None, "high": None}
        # Plain percentiles are too narrow with few groups. This is Hesterberg's expansion.
        spread = np.sqrt(self.groups / (self.groups - 1)) * stats.t.ppf(0.975, self.groups - 1)
        low, high = np.quantile(resampled, stats.norm.cdf([-spread, spread])).tolist()
        if share and low == high and value in (0, 1):
            # No resample of faultless cases holds a fault. The exact binomial bound stands in.
            bound = 0.025 ** (1 / self.groups)
            low, high = (bound, 1.0) if value else (0.0, 1 - bound)
        return {"mean": value, "low": min(low, value), "high": max(high, value)}

    def mean_interval(self, values: Array) -> Interval:
        """The mean of those `values` [N] that are not NaN, with its interval."""
        return self.among(~np.isnan(values)).interval(self.mean(values))

    def intervals(self, scores: dict[str, Draws]) -> dict[str, Interval]:
        return {name: self.interval(draws) for name, draws in scores.items()}

    def difference(self, draws: Draws, *, lower_is_better: bool = False) -> Difference:
        """The interval of one score less another, with a verdict on the first."""
        interval = self.interval(draws, share=False)
        higher, lower = (interval["low"] or 0) > 0, (interval["high"] or 0) < 0
        better = lower if lower_is_better else higher
        verdict = "better" if better else "worse" if higher or lower else "no detectable difference"
        return Difference(**interval, verdict=verdict)


def error_by_chance(confidence: Array, cases: Array) -> Interval:
    """The calibration error of a model that is right exactly as often as its `confidence` [N] says.

    It is the mean of simulations, with the range that holds 95% of them. `cases` [N] numbers the
    cases, each of which has the same luck in all its repeats.
    """
    rng, levels = np.random.default_rng(0), _levels(confidence)
    lucks = (rng.random(cases.max() + 1)[cases] for _ in range(CHANCE_DRAWS))
    gaps = np.array([np.bincount(levels, (luck < confidence) - confidence) for luck in lucks])
    errors = np.abs(gaps).sum(1) / len(cases)
    low, high = np.quantile(errors, [0.025, 0.975]).tolist()
    return {"mean": float(errors.mean()), "low": low, "high": high}


def _levels(confidence: Array) -> Array:
    return np.asarray(np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1), np.int64)


def value_of(draws: Draws | None) -> float | None:
    """A score on the cases as they are, or None if it is undefined."""
    return None if draws is None or np.isnan(draws[0]) else float(draws[0])


def mean_of(values: Array) -> Draws:
    """The mean of the scores [M, 1 + DRAWS] that are defined, such as each class's recall.

    A rare class that a resample misses keeps its own score. Rare classes tend to score low, so
    leaving them out would shift the whole interval upwards.
    """
    values = np.where(np.isnan(values), values[:, :1], values)
    return _ratio(np.nansum(values, 0), np.sum(~np.isnan(values), 0))


def _ratio(top: Array, bottom: Array) -> Draws:
    return np.asarray(np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0))
