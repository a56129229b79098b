"""Which way each state clearly points in the training cases of two classes."""

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from cbmzoo.data.associations import Associations
from cbmzoo.data.cases import Cases
from cbmzoo.data.split import FOLDS, count_distinct, inner_folds
from cbmzoo.schema import MIN_PATIENTS_TO_SHARE

Array = NDArray[np.float64]
MOST_EXCEPTIONS = 20
"""How many states are cross-validated as possible exceptions, the strongest first."""


def clear_directions(cases: Cases) -> Array:
    """[K] 1 where a state clearly goes with the second class, and -1 where with the first.

    It is 0 without a clear association, with more classes, and for an exception: a state that
    clearly points the other way once the other concepts are known, as in Simpson's paradox.
    """
    if len(cases.schema.classes) != 2:
        return np.zeros(sum(cases.schema.sizes))
    _, low, high = Associations(cases, MIN_PATIENTS_TO_SHARE).of_every_state()[..., 1]
    directions: Array = np.where(low > 0, 1.0, np.where(high < 0, -1.0, 0.0))
    if not directions.any():
        return directions
    annotated = cases.take(np.flatnonzero(cases.annotated))
    if count_distinct(annotated.people, annotated.labels, 2).min() >= FOLDS:
        directions[_TrueConcepts(annotated).exceptions(directions)] = 0
    return directions


class _TrueConcepts:
    """Predicts the diagnosis from the true concepts, by logistic regression."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases
        columns = zip(cases.concepts.T, cases.schema.sizes, strict=True)
        one_hot = [truth[:, None] == np.arange(size) for truth, size in columns]
        self.concept_of = np.repeat(np.arange(len(one_hot)), cases.schema.sizes)
        self.shares = np.concatenate([s.sum(0) / max(s.sum(), 1) for s in one_hot])
        # An unknown concept counts as the usual mix of its states.
        self.code = np.where(
            cases.concepts[:, self.concept_of] < 0, self.shares, np.hstack(one_hot)
        )

    def exceptions(self, directions: Array) -> list[int]:
        """The states whose weight opposes their direction, and clearly helps in held-out cases."""
        weights = LogisticRegression().fit(self.code, self.cases.labels).coef_[0]
        states = np.flatnonzero(directions).tolist()
        effects = np.array([weights[state] - self._others(state) @ weights for state in states])
        # No z-score of a weight exceeds this, so a state under 2 needs no cross-validation.
        variances = len(self.code) * self.shares[states] * (1 - self.shares[states]) / 4
        scores = -directions[states] * effects * np.sqrt(variances)
        suspects = [states[n] for n in np.argsort(-scores)[:MOST_EXCEPTIONS] if scores[n] > 2]
        if not suspects:
            return []
        losses = self._held_out_losses(self.code)
        gains = [self._held_out_losses(self._without(state)) - losses for state in suspects]
        return [
            state
            for state, gain in zip(suspects, gains, strict=True)
            if gain.mean() > 1.96 * gain.std(ddof=1) / np.sqrt(len(gain))
        ]

    def _others(self, state: int) -> Array:
        """[K] the usual mix of the other states of that state's concept."""
        shares = np.where(self.concept_of == self.concept_of[state], self.shares, 0)
        shares[state] = 0
        return np.asarray(shares / shares.sum())

    def _without(self, state: int) -> Array:
        """The code with that state replaced by the mix of the others."""
        code = self.code + np.outer(self.code[:, state], self._others(state))
        code[:, state] = 0
        return np.asarray(code)

    def _held_out_losses(self, code: Array) -> Array:
        """Each patient's mean cross-entropy, under a regression that was fitted without them."""
        labels, losses = self.cases.labels, np.zeros(len(code))
        for kept, held in inner_folds(self.cases, self.cases.people):
            fitted = LogisticRegression().fit(code[kept], labels[kept])
            losses[held] = -fitted.predict_log_proba(code[held])[np.arange(len(held)), labels[held]]
        people = np.unique(self.cases.people, return_inverse=True)[1]
        return np.asarray(np.bincount(people, losses) / np.bincount(people))
