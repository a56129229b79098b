"""The three rules that the weights of the default label head of `cbm` and `coop` obey.

1. A declared state speaks for its class at least as much as an undeclared one, and a higher step at
   least as much as a lower. That holds against every other class, whatever the other concepts are.
2. With two classes, no undeclared state speaks against a clear association in the training
   cases, unless cross-validation clearly supports that.
3. A state's weight is bounded by how many patients have it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.split import count_distinct
from cbmzoo.schema import Concept, Schema
from cbmzoo_plugins.methods.evidence import clear_directions

Array = NDArray[np.float64]
PATIENTS_FOR_ONE_UNIT = 9
"""With two classes, a state of n patients moves the log-odds by at most (n / 9) cubed. More
classes allow more, because a few patients then seldom share a class by chance."""
SMALL_COHORT = (100, 200)
"""With few annotated patients every state is rare. So their counts are scaled up to all training
patients, but to no fewer and no more than these."""
_TOLERANCE = 1e-9


class Inequalities(NamedTuple):
    """What one concept's weights must obey: `matrix @ weights.ravel() >= 0`."""

    states: slice
    matrix: Array
    """[M, C x S] for the concept's S states."""


class WeightLimits:
    """Works out the rules from the training `cases`."""

    def __init__(self, cases: Cases) -> None:
        schema, start = cases.schema, 0
        directions, scale = clear_directions(cases), _count_scale(cases)
        self.inequalities, counts, ordinary = [], [], []
        for concept, truth in zip(schema.concepts, cases.concepts.T, strict=True):
            states = slice(start, start := start + len(concept.states))
            counts.append(patients := count_distinct(cases.people, truth, len(concept.states)))
            ordinary.append(sparse.coo_array(_ordinary(concept, patients)))
            rows = _declared(concept, schema) + _associated(concept, directions[states], patients)
            if rows:
                self.inequalities.append(Inequalities(states, np.reshape(rows, (len(rows), -1))))
        self.patients, self.ordinary = np.concatenate(counts), sparse.block_diag(ordinary, "csr")
        for_two_classes = (scale * self.patients / PATIENTS_FOR_ONE_UNIT) ** 3
        self.bounds = for_two_classes * (len(schema.classes) - 1) ** 2
        self.accepted = np.zeros((len(schema.classes), start))
        """The latest weights that obeyed the inequalities."""

    def nearest(self, weights: Array) -> Array:
        """Brings `weights` [C, K] within the rules. The directions come last, to hold exactly."""
        excess = weights - (self.ordinary @ weights.T).T
        allowed = (self.bounds / np.ptp(excess, axis=0).clip(min=1e-12)).clip(max=1)
        weights = weights - (1 - allowed) * excess
        if not np.isfinite(weights).all():  # The training loop reports that.
            return np.asarray(weights)
        for states, matrix in self.inequalities:
            moved = projected(weights[:, states], matrix, self.patients[states] + 1)
            weights[:, states] = self.accepted[:, states] if moved is None else moved
        self.accepted = weights.copy()
        return np.asarray(weights)


def projected(weights: Array, matrix: Array, patients: Indices) -> Array | None:
    """The weights [C, S] nearest to these for which `matrix @ weights.ravel() >= 0`.

    A state's distance counts once for each of its `patients` [S], so that a rare one gives way.
    By Moreau's decomposition, that is a non-negative least squares problem. Where inequalities
    imply each other, its solver fails about once in 2,000 times, and the result is None.
    """
    if (matrix @ weights.ravel()).min() >= 0:
        return weights
    root = np.sqrt(np.tile(patients, len(weights)))
    normals, before = (matrix / root).T, root * weights.ravel()
    try:
        after = before + normals @ optimize.nnls(normals, -before, maxiter=30 * len(matrix))[0]
    except RuntimeError:
        return None
    # A projection onto a cone is never longer than what was projected.
    error = max(-(after @ normals).min(), np.linalg.norm(after) - np.linalg.norm(before))
    return np.reshape(after / root, weights.shape) if error < _TOLERANCE else None


def _declared(concept: Concept, schema: Schema) -> list[Array]:
    """Rule 1: an inequality [C, S] for each declared pair of states, and each other class."""
    classes, states, rows = np.eye(len(schema.classes)), np.eye(len(concept.states)), []
    for suggestion in concept.suggests:
        label = schema.classes.index(suggestion.diagnosis)
        for higher, lower in suggestion.pairs(concept):
            rivals = classes[label] - np.delete(classes, label, axis=0)
            rows += [np.outer(rival, states[higher] - states[lower]) for rival in rivals]
    return rows


def _associated(concept: Concept, directions: Array, patients: Indices) -> list[Array]:
    """Rule 2: an inequality [2, S] for each state with a direction, against the others' mean.

    A declared state gets none. If the two rules disagreed, they would level all of the states.
    """
    declared, rows = {s for d in concept.suggests for s in d.states or concept.states}, []
    for state in np.flatnonzero(directions * [name not in declared for name in concept.states]):
        contrast = -patients / (patients.sum() - patients[state])
        contrast[state] = 1
        rows.append(np.outer([-1, 1], directions[state] * contrast))
    return rows


def _ordinary(concept: Concept, patients: Indices) -> Array:
    """Rule 3: [S, S] the states whose mean weight each state is held near.

    On a scale, that is its neighbour towards the commonest step. Otherwise it is all of them.
    """
    steps = np.arange(len(patients))
    if concept.ordinal:
        return np.eye(len(steps)).take(steps + np.sign(patients.argmax() - steps), axis=0)
    return np.tile((patients + 1e-9) / (patients + 1e-9).sum(), (len(steps), 1))


def _count_scale(cases: Cases) -> float:
    annotated = len(set(np.compress(cases.annotated, cases.people)))
    cohort = int(np.clip(len(set(cases.people)), *SMALL_COHORT))
    return max(1, cohort / max(annotated, 1))
