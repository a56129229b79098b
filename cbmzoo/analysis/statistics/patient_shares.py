"""Keeps any one patient from dominating what a model saves of its training features.

A mean, or the weights of a regression, is a weighted sum of the cases' features. If one patient
makes up most of such a sum, or of any combination of such sums, the model holds their features.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.analysis.statistics.ridge import positions_by_value
from cbmzoo.data.cases import Indices
from cbmzoo.schema import MIN_PATIENTS_TO_SHARE

LARGEST_SHARE = 0.3
"""The most that a patient may make up of a direction's squared length. That is a cosine of 0.55."""


def patient_weights(people: Array) -> Array:
    """Weights [N] under which each patient counts once, however many cases they have."""
    _, patient, counts = np.unique(people, return_inverse=True, return_counts=True)
    return np.asarray(1 / counts[patient])


def case_weights(people: Sequence[str] | Indices) -> Tensor:
    """`patient_weights` as a tensor.

    Every saved mean takes these same weights. Otherwise the difference between two of them would
    be the features of the patients with several cases.
    """
    return torch.tensor(patient_weights(np.asarray(people)), dtype=torch.float32)


def regression_weights(people: Indices) -> Tensor:
    """[N] weights under which a patient counts for no more cases than the tenth largest has.

    If many patients have several lesions, each lesion counts. If few do, these are `case_weights`.
    """
    counts = np.bincount(people)
    most = (
        max(int(np.sort(counts)[-MIN_PATIENTS_TO_SHARE]), 1)
        if len(counts) >= MIN_PATIENTS_TO_SHARE
        else 1
    )
    return torch.tensor(np.minimum(1, most / counts[people]), dtype=torch.float32)


def merge_small_classes(labels: Indices, people: Indices, fewest: float) -> Indices:
    """Gives each class of too few patients the label of the next smallest.

    Leaving it out would not do, since its mean would follow from the others' and the overall mean.
    """
    labels = labels.copy()
    while True:
        sizes = {label: len(set(people[labels == label])) for label in np.unique(labels).tolist()}
        smallest, *others = sorted(sizes, key=sizes.__getitem__)
        if sizes[smallest] >= fewest or not others:
            return labels
        labels[labels == smallest] = others[0]


def safe_mixing(targets: Tensor, features: Tensor, people: Indices, classes: int) -> Tensor:
    """Returns [P, P] a mixing of P regressions, after which no combination singles out a patient.

    It projects the targets onto the directions that no patient dominates, and leaves them as they
    are if there is no other. The classes come first, and so lose nothing for a concept's sake.

    Args:
        targets: [N, P] centred and weighted, and 0 for the cases that a regression did not fit.
        features: [N, D] standardised features.
        people: [N] each case's patient.
        classes: How many of the last targets are classes.
    """
    contributions, owners = _contributions(targets, features, people)
    tolerance = 1e-6 * float(contributions.norm(dim=0).max())
    columns = torch.eye(targets.shape[1], dtype=torch.float64)
    # Throughout, `contributions @ kept` has orthonormal columns.
    kept, mixing = columns[:, :0], torch.zeros_like(columns)
    for stage in (slice(-classes, None), slice(None, -classes)):
        earlier = contributions @ kept
        remainder = columns[:, stage] - kept @ (earlier.T @ contributions[:, stage])
        _, lengths, axes = torch.linalg.svd(contributions @ remainder, full_matrices=False)
        added = remainder @ (axes.T / lengths)[:, lengths > tolerance]
        kept = torch.cat([kept, added @ _safe_part(contributions @ added, earlier, owners)], dim=1)
        mixing[:, stage] = kept @ ((contributions @ kept).T @ contributions[:, stage])
    return mixing


def _contributions(targets: Tensor, features: Tensor, people: Indices) -> tuple[Tensor, Tensor]:
    """Rows [n, P] whose squared length is what their patient adds to a regression's weights.

    A patient's cases add up as far as their features are alike. Also returns each row's patient.
    """
    single = np.bincount(people)[people] == 1
    rows, owners = [targets[torch.tensor(single)]], [people[single]]
    for patient, cases in positions_by_value(people).items():
        if len(cases) > 1:
            directions = torch.nn.functional.normalize(features[cases].double(), dim=1)
            rows.append(torch.linalg.qr(directions.T, mode="r").R @ targets[cases])
            owners.append(np.full(len(rows[-1]), patient))
    return torch.cat(rows), torch.tensor(np.concatenate(owners))


def _safe_part(added: Tensor, earlier: Tensor, owners: Tensor) -> Tensor:
    """[R, S] the combinations of `added` [n, R] that may stand beside `earlier` [n, Q].

    The columns of both together are orthonormal. While a patient has too large a share of some
    direction, the part of that direction which lies in `added` is dropped.
    """
    basis, count = torch.cat([earlier, added], dim=1), earlier.shape[1]
    projection = torch.eye(added.shape[1], dtype=torch.float64)
    while (direction := _dominated_direction(basis, owners)) is not None:
        dropped = direction[count:] / direction[count:].norm()
        basis[:, count:] -= torch.outer(basis[:, count:] @ dropped, dropped)
        projection -= torch.outer(dropped, dropped)
    values, vectors = torch.linalg.eigh(projection)
    kept: Tensor = vectors[:, values > 0.5]
    return kept


def _dominated_direction(basis: Tensor, owners: Tensor) -> Tensor | None:
    """The direction in an orthonormal `basis` that one patient has most of, if that is too much."""
    totals = basis.new_zeros(int(owners.max()) + 1).index_add_(0, owners, basis.square().sum(1))
    largest, direction = LARGEST_SHARE, None
    for patient in totals.argsort(descending=True, stable=True).tolist():
        if totals[patient] <= largest:  # No share of one direction exceeds that of all together.
            break
        _, lengths, axes = torch.linalg.svd(basis[owners == patient], full_matrices=False)
        if lengths[0] ** 2 > largest:
            largest, direction = float(lengths[0] ** 2), axes[0]
    return direction
