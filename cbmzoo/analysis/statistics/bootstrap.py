"""95% intervals from a bootstrap over patients.

A resample draws whole groups with replacement, so it is a weight for each group. Scores that come
from one `Bootstrap` share its resamples, so their differences are paired.

A resample holds only patients who were seen, so with few patients, or few errors, its percentiles
are too narrow. Each therefore gets one more patient, of a random weight: one with the worst
possible result for the lower end, and one with the best for the upper end. A share's interval
also spans Clopper and Pearson's exact one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.sparse import csr_array

from cbmzoo.analysis.results.scores import Difference, Interval
from cbmzoo.data.associations import effective_patients

DRAWS = 1000
CALIBRATION_BINS, CHANCE_DRAWS = 10, 200
Array = NDArray[Any]
_CLASSIFIER_SCORES = ("accuracy", "balanced_accuracy", "f1", "auroc")


@dataclass(frozen=True, eq=False)
class Draws:
    """A score on the cases as they are, and then on each resample. Each array is [1 + DRAWS]."""

    values: Array
    """NaN where the score is undefined, and in every resample if it rests on a single patient."""
    down: Array
    """How much lower each value could be, for the lower end of the interval."""
    up: Array
    """How much higher each value could be, for the upper end."""
    paired_share: float = 1.0
    """The share of `down` and `up` that applies to the difference from another such score."""
    exact: tuple[float, ...] = ()
    """The ends of an exact interval, if there is one. The final interval must contain it."""

    def __getitem__(self, draw: int) -> float:
        return float(self.values[draw])

    def __sub__(self, other: "Draws") -> "Draws":
        down, up = self.down + other.up, self.up + other.down
        return Draws(self.values - other.values, self.paired_share * down, self.paired_share * up)


class Bootstrap:
    """Resamples N rows by their groups. A case has a row for each repeat that tested it."""

    def __init__(self, groups: Sequence[str] | Array, draws: int | None = None) -> None:
        names, self.group = np.unique(np.asarray(groups), return_inverse=True)
        self.groups, rng = len(names), np.random.default_rng(0)
        draws = DRAWS if draws is None else draws
        self.weights = np.ones((self.groups, 1 + draws), np.float32)
        for draw in range(1, 1 + draws):
            drawn = rng.integers(self.groups, size=self.groups)
            self.weights[:, draw] = np.bincount(drawn, minlength=self.groups)
        self._uniform = np.append(1, rng.permutation(np.linspace(0, 1, draws)))

    @classmethod
    def without_resamples(cls, rows: int) -> "Bootstrap":
        """A bootstrap that scores only the cases as they are, by the same arithmetic."""
        return cls(np.arange(rows), draws=0)

    def totals(self, values: Array, bins: Array | None = None, size: int = 1) -> Array:
        """[size, 1 + DRAWS]: the weighted sum of `values` [N] in each of the rows' `bins` [N]."""
        bins = np.zeros_like(self.group) if bins is None else bins
        rows = np.flatnonzero(values)
        entries = values[rows].astype(np.float32), (bins[rows], self.group[rows])
        by_group = csr_array(entries, shape=(size, self.groups))
        return np.asarray(by_group @ self.weights, np.float64)

    def _patients(self, rows: Array) -> float:
        return effective_patients(self.group[rows])

    def _undefined(self) -> Draws:
        return self._bounded(np.full(self.weights.shape[1], np.nan), patients=0)

    def _added_share(self, patients: float) -> Array:
        """[1 + DRAWS] the share of the weight that one more patient gets: Beta(1, `patients`)."""
        return np.asarray(1 - self._uniform ** (1 / max(patients, 1)))

    def _bounded(
        self, values: Array, patients: float, lowest: float = 0, highest: float = 1
    ) -> Draws:
        """Adds the unseen patient, with a result between the limits, to a score of `patients`."""
        if patients <= 1:
            values[1:] = np.nan
        filled, added = np.where(np.isnan(values), values[0], values), self._added_share(patients)
        return Draws(values, added * (filled - lowest), added * (highest - filled))

    def mean(self, values: Array) -> Draws:
        """The mean of those `values` [N] that are not NaN.

        An unseen value is taken to lie between 0 and 1, or as far out as those that were seen.
        """
        known = ~np.isnan(values)
        means = _ratio(self.totals(np.where(known, values, 0)), self.totals(known))[0]
        means[0] = np.mean(values[known], dtype=np.float64) if known.any() else np.nan
        limits = float(values[known].min(initial=0)), float(values[known].max(initial=1))
        draws = self._bounded(means, self._patients(known), *limits)
        if limits == (0, 1) and 0 < means[0] < 1:
            return replace(draws, exact=_clopper_pearson(values[known], self.group[known]))
        if limits == (0, 1) and known.any():
            bound = 0.025 ** (1 / self._patients(known))
            return replace(draws, exact=(bound, 1.0) if means[0] else (0.0, 1 - bound))
        return draws

    def classification(
        self, probs: Array, guess: Array, truth: Array, folds: Array | None = None
    ) -> dict[str, Draws]:
        """Scores probabilities [N, C] and their guesses [N] against `truth` [N], -1 if unknown."""
        known, width = truth >= 0, probs.shape[1]
        if width < 2 or not known.any():
            return dict.fromkeys(_CLASSIFIER_SCORES, self._undefined())
        hits, support = self.totals(guess == truth, guess, width), self.totals(known, truth, width)
        recall, present = _ratio(hits, support), np.unique(truth[known])
        f1 = _ratio(2 * hits, support + self.totals(known, guess, width))
        recalls = [self._bounded(recall[c], self._patients(truth == c)) for c in present]
        f1s = [
            self._bounded(f1[c], self._patients(known & ((truth == c) | (guess == c))))
            for c in np.union1d(present, guess[known])
        ]
        return {
            "accuracy": self.mean(np.where(known, guess == truth, np.nan)),
            "balanced_accuracy": mean_of(recalls),
            "f1": mean_of(f1s),
            "auroc": self.auroc(probs, truth, folds),
        }

    def calibration_error(self, probs: Array, truth: Array, risk_of: int | None = None) -> Draws:
        """The mean gap between a class's probability and how often that class is the truth.

        The class is `risk_of`, or else each case's likeliest.
        """
        known, (claimed, is_true) = truth >= 0, risk_and_outcome(probs, truth, risk_of)
        surplus = self.totals(known * (is_true - claimed), _bins(claimed), CALIBRATION_BINS)
        gaps = _ratio(surplus, np.broadcast_to(self.totals(known), surplus.shape))
        error, noise = np.abs(gaps[:, 0]).sum(), gaps - gaps[:, :1]
        values = (np.sign(gaps[:, :1]) * gaps).sum(0).clip(min=0)
        # Noise in the bins inflates the error, but by no more than the sum of its own sizes.
        patients = self._patients(known)
        lowest = (error - np.abs(noise).sum(0) - self._added_share(patients)).clip(min=0)
        return replace(self._bounded(values, patients), down=values - lowest)

    def auroc(self, probs: Array, truth: Array, folds: Array | None = None) -> Draws:
        """The mean over the classes, each against the rest. With `folds` [N], the folds' mean.

        No case is then ranked against one of another fold, whose model has another calibration.
        """
        known, classes = truth >= 0, np.unique(truth[truth >= 0])
        if len(classes) < 2:
            return self._undefined()
        parts = [known] if folds is None else [known & (folds == f) for f in np.unique(folds)]
        by_class = [self._class_auroc(probs[:, c], truth == c, parts) for c in classes]
        # Of two classes, each one's AUROC rests on the same patients as the other's.
        mean = mean_of(by_class, same_patients=len(classes) == 2)
        # If one of two methods ranks the unseen patient at random, it loses half, on average.
        return replace(mean, paired_share=0.5)

    def _class_auroc(self, score: Array, positive: Array, parts: Sequence[Array]) -> Draws:
        """One class's AUROC, as the mean over those `parts` of the rows that have both sides."""
        parts = [rows for rows in parts if 0 < positive[rows].sum() < rows.sum()]
        if not parts:
            return self._undefined()
        aurocs = np.array([self._auroc(score, positive & rows, ~positive & rows) for rows in parts])
        patients = []
        for side in (positive, ~positive):
            # Each part has the same weight in the mean, however many rows it has.
            weights = np.sum([(side & rows) / (side & rows).sum() for rows in parts], axis=0)
            patients.append(effective_patients(self.group, weights))
        return self._bounded(_mean_of_defined(aurocs), min(patients))

    def _auroc(self, score: Array, positive: Array, negative: Array) -> Array:
        """The chance that a positive outranks a negative, with half for a tie."""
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

    def interval(self, draws: Draws) -> Interval:
        """A score with its 95% interval. Its ends are None if it rests on a single patient."""
        value, resampled = value_of(draws), 1 + np.flatnonzero(~np.isnan(draws.values[1:]))
        if value is None or not len(resampled):
            return Interval(mean=value, low=None, high=None)
        low = float(np.quantile((draws.values - draws.down)[resampled], 0.025))
        high = float(np.quantile((draws.values + draws.up)[resampled], 0.975))
        # Where every resample is alike, the exact interval has nothing to gain from them.
        alike = bool(draws.exact) and np.ptp(draws.values[resampled]) == 0
        ends = [value, *draws.exact, *([] if alike else [low, high])]
        return Interval(mean=value, low=min(ends), high=max(ends))

    def mean_interval(self, values: Array) -> Interval:
        """The mean of those `values` [N] that are not NaN, with its interval."""
        return self.interval(self.mean(values))

    def intervals(self, scores: dict[str, Draws]) -> dict[str, Interval]:
        return {name: self.interval(draws) for name, draws in scores.items()}

    def difference(self, draws: Draws, *, lower_is_better: bool = False) -> Difference:
        """The interval of one score minus another, with a verdict on the first."""
        interval = self.interval(draws)
        higher, lower = (interval.low or 0) > 0, (interval.high or 0) < 0
        better = lower if lower_is_better else higher
        verdict = "better" if better else "worse" if higher or lower else "no detectable difference"
        return Difference(**interval, verdict=verdict)


def numbered(values: Sequence[object] | Array) -> Array:
    """Replaces each value by its position among the sorted distinct values."""
    return np.unique(np.asarray(values), return_inverse=True)[1]


def _clopper_pearson(values: Array, patients: Array) -> tuple[float, ...]:
    """The exact interval of a share, for as many independent cases as have its variance.

    That number is Korn and Graubard's effective sample size, and is at most the number of rows.
    """
    share = np.mean(values, dtype=np.float64)
    variance = (np.bincount(patients, values - share) ** 2).sum() / len(values) ** 2
    count = share * (1 - share) / max(variance, share * (1 - share) / len(values))
    hits, misses = count * share, count * (1 - share)
    low, high = special.betaincinv([hits, hits + 1], [misses + 1, misses], [0.025, 0.975]).tolist()
    return low, high


def risk_and_outcome(probs: Array, truth: Array, risk_of: int | None) -> tuple[Array, Array]:
    """The probability [N] of the class `risk_of`, or of the likeliest, and whether it is true."""
    if risk_of is None:
        return probs.max(1), probs.argmax(1) == truth
    return probs[:, risk_of], truth == risk_of


def error_by_chance(claimed: Array, patients: Array) -> Interval:
    """The calibration error of a model whose `claimed` probabilities [N] are exactly true.

    It is the mean of simulations, with the range that holds 95% of them. `patients` [N] numbers
    the patients, and all of a patient's rows share one random number.
    """
    rng, bins = np.random.default_rng(0), _bins(claimed)
    uniforms = (rng.random(patients.max() + 1)[patients] for _ in range(CHANCE_DRAWS))
    gaps = np.array([np.bincount(bins, (u < claimed) - claimed) for u in uniforms])
    errors = np.abs(gaps).sum(1) / len(patients)
    low, high = np.quantile(errors, [0.025, 0.975]).tolist()
    return Interval(mean=float(errors.mean()), low=low, high=high)


def _bins(claimed: Array) -> Array:
    return np.asarray(np.minimum(claimed * CALIBRATION_BINS, CALIBRATION_BINS - 1), np.int64)


def value_of(draws: Draws | None) -> float | None:
    """A score on the cases as they are, or None if it is undefined."""
    return None if draws is None or np.isnan(draws[0]) else draws[0]


def mean_of(scores: Sequence[Draws], *, same_patients: bool = False) -> Draws:
    """The mean of those `scores` that are defined, such as each class's recall.

    If they rest on different patients, their allowances for an unseen one add up as independent
    errors do. If they rest on the `same_patients`, they add up in full.
    """
    scores = [score for score in scores if not np.isnan(score[0])] or scores
    allowances = np.nan_to_num([(score.down, score.up) for score in scores])
    total = allowances.sum(0) if same_patients else np.linalg.norm(allowances, axis=0)
    down, up = total / len(scores)
    return Draws(_mean_of_defined(np.array([score.values for score in scores])), down, up)


def _mean_of_defined(values: Array) -> Array:
    """The mean of M scores [M, 1 + DRAWS], or NaN in a resample that has none of them.

    A rare class that a resample misses keeps its own score. Rare classes tend to score low, so
    leaving them out would shift the whole interval upwards.
    """
    missing = np.isnan(values)
    means = np.where(missing, values[:, :1], values).mean(0)
    return np.asarray(np.where(missing.all(0), np.nan, means))


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0))
