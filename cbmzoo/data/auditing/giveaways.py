"""How well the true concepts predict the label, without any image."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from cbmzoo.data.cases import Cases, Indices, digest
from cbmzoo.data.split import FOLDS, Split
from cbmzoo.schema import UNKNOWN

GIVEAWAY = 0.9
"""The share of the way from the majority baseline to 100% at which concepts give the label away."""
_MOST_CASES_TO_FIT = 5000


@dataclass(frozen=True)
class Giveaway:
    concepts: list[str]
    accuracy: float


def group_folds(groups: Sequence[str]) -> Indices:
    """Gives each case a fold by its group, so that no patient's other cases reveal the label."""
    folds = {name: rank % FOLDS for rank, name in enumerate(sorted(set(groups), key=digest))}
    return np.array([folds[name] for name in groups])


def _annotated(cases: Cases) -> Cases:
    return cases.take(np.flatnonzero(cases.annotated))


def find_giveaways(cases: Cases, folds: Indices) -> list[Giveaway]:
    """Finds the concepts that tell the label alone or in pairs, until the rest no longer do."""
    if len(np.unique(cases.labels[cases.annotated])) < 2:
        return []
    if not cases.annotated.all():
        cases, folds = _annotated(cases), folds[cases.annotated]
    baseline = np.bincount(cases.labels).max() / len(cases)

    def accuracy(*chosen: int) -> float:
        return float(np.mean(_look_up(cases, chosen, folds) == cases.labels))

    alone = {g: accuracy(g) for g in range(len(cases.schema.concepts))}
    giveaways = []
    while alone:
        first = max(alone, key=alone.__getitem__)
        best, chosen = alone.pop(first), [first]
        paired = {g: accuracy(first, g) for g in alone}
        if paired and max(paired.values()) >= best + 0.01:
            chosen.append(max(paired, key=paired.__getitem__))
            best = paired[chosen[1]]
            del alone[chosen[1]]
        if best < baseline + GIVEAWAY * (1 - baseline):
            break
        giveaways.append(Giveaway([cases.schema.names[g] for g in chosen], best))
    return giveaways


def _look_up(cases: Cases, chosen: Sequence[int], folds: Indices) -> Indices:
    """Each case's guess: the commonest label among other folds' cases with the same states.

    A combination that no other fold has falls back on fewer of the concepts.
    """
    classes = len(cases.schema.classes)
    guesses, keys = np.zeros_like(cases.labels), np.zeros_like(cases.labels)
    for g in (None, *chosen):
        if g is not None:
            combined = keys * (cases.schema.sizes[g] + 1) + cases.concepts[:, g] + 1
            keys = np.unique(combined, return_inverse=True)[1]
        counts = np.zeros((FOLDS, keys.max() + 1, classes), dtype=np.int32)
        np.add.at(counts, (folds, keys, cases.labels), 1)
        others = counts.sum(0) - counts
        guesses = np.where(others.any(2)[folds, keys], others.argmax(2)[folds, keys], guesses)
    return guesses


def cross_validated_accuracy(cases: Cases, folds: Indices) -> float | None:
    """The accuracy from the true concepts alone, by the better of a linear model and a tree."""
    annotated = np.flatnonzero(cases.annotated).tolist()
    rows = sorted(annotated, key=lambda row: digest(cases.ids[row]))[:_MOST_CASES_TO_FIT]
    cases, folds = cases.take(rows), folds[rows]
    if len(np.unique(folds)) < 2 or not cases.schema.concepts:
        return None
    correct, inputs, labels = np.zeros(2), _one_hot(cases), cases.labels
    for fold in np.unique(folds):
        test = folds == fold
        classifiers = _fit_classifiers(inputs[~test], labels[~test])
        correct += [np.sum(model.predict(inputs[test]) == labels[test]) for model in classifiers]
    return float(correct.max() / len(cases))


def guess_from_concepts(split: Split) -> Indices:
    """The test part's labels as its true concepts suggest, or -1 for a case that has none.

    The validation part chooses the classifier.
    """
    train, val = _annotated(split.train), _annotated(split.val)
    if not len(train):
        return np.full(len(split.test), UNKNOWN)
    classifiers = _fit_classifiers(_one_hot(train), train.labels)
    best = max(classifiers, key=lambda m: m.score(_one_hot(val), val.labels) if len(val) else 0)
    return np.asarray(np.where(split.test.annotated, best.predict(_one_hot(split.test)), UNKNOWN))


def _fit_classifiers(inputs: Any, labels: Indices) -> list[Any]:
    """A linear model and a tree. The tree stands in for both if there is only one class."""
    tree = DecisionTreeClassifier(min_samples_leaf=2, random_state=0)
    linear = LogisticRegression(alpha=0.1) if np.ptp(labels) else tree
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return [model.fit(inputs, labels) for model in (linear, tree)]


def _one_hot(cases: Cases) -> Any:
    states = [np.arange(size) for size in cases.schema.sizes]
    return OneHotEncoder(categories=states, handle_unknown="ignore").fit_transform(cases.concepts)
