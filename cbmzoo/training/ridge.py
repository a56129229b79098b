"""Ridge regression that cross-validates itself: each group of cases is left out in closed form."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cbmzoo.data.cases import Indices

PENALTIES = torch.logspace(-2.5, 2, 10, dtype=torch.float64)
"""The penalties to choose from, as multiples of the features' mean eigenvalue."""


class Fit(NamedTuple):
    weight: Tensor
    """[D, T]. A new case's scores are `features @ weight + bias`, and average 0."""
    bias: Tensor
    left_out: Tensor
    """[N, T] each case's scores from the fit without its own group."""
    penalty: float


class Ridge:
    """Fits any number of targets that are known for the same `rows` of `features` [N, D].

    `groups` [N] names each case's group. At least two must occur among the rows.
    """

    def __init__(self, features: Tensor, groups: Indices, rows: Indices) -> None:
        self.features, self.groups, self.rows = features, groups, rows
        self.centre = features[rows].mean(0)
        centred = features[rows] - self.centre
        wide = len(rows) <= features.shape[1]
        gram = centred @ centred.T if wide else centred.T @ centred
        values, vectors = torch.linalg.eigh(gram.double())
        kept = values > 1e-6 * values[-1].clamp(min=1e-30)
        self.values, vectors = values[kept], vectors[:, kept]
        # The singular vectors: centred = left @ diag(sqrt(values)) @ right.T.
        other = (centred.T if wide else centred) @ (vectors / self.values.sqrt()).float()
        self.left, self.right = (vectors, other) if wide else (other.double(), vectors.float())
        order = np.argsort(groups[rows], kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(groups[rows][order])) + 1)
        self.members = {groups[rows[own[0]]]: own for own in members}
        self.by_size = [
            np.stack([own for own in members if len(own) == size])
            for size in set(map(len, members))
        ]

    def fit(self, targets: Tensor) -> Fit:
        """Fits `targets` [rows, T] with the penalty that predicts left-out groups best."""
        centred = targets.double() - targets.double().mean(0)
        along = self.left.T @ centred
        penalties = (PENALTIES * self.values.sum() / min(len(self.rows), len(self.centre))).tolist()
        tried = ((self._errors(centred, along, penalty), penalty) for penalty in penalties)
        errors, penalty = min(tried, key=lambda pair: float(pair[0].square().sum()))
        gain = self.values.sqrt() / (self.values + penalty)
        weight = self.right @ (gain[:, None] * along).float()
        bias = -self.centre @ weight
        scores = (self.features @ weight + bias).double()
        # Leaving a group out also moves the mean, which would betray its targets. Take that out.
        moved = torch.empty_like(centred)
        for block in self.by_size:
            others = len(self.rows) - block.shape[1]
            moved[block] = (-centred[block].sum(1, True) / others).expand(-1, block.shape[1], -1)
        scores[self.rows] = centred - errors - moved
        outside = np.setdiff1d(np.flatnonzero(np.isin(self.groups, list(self.members))), self.rows)
        for row in outside.tolist():
            own = self.members[self.groups[row]]
            place = ((self.features[row] - self.centre) @ self.right).double()
            influence = self.left[own] @ (place * gain) + 1 / len(self.rows)
            scores[row] -= influence @ errors[own] + moved[own[0]]
        return Fit(weight, bias, scores.float(), penalty)

    def _errors(self, centred: Tensor, along: Tensor, penalty: float) -> Tensor:
        """[rows, T] each row's error when its group is left out."""
        shrink = self.values / (self.values + penalty)
        errors: Tensor = centred - self.left @ (shrink[:, None] * along)
        for block in self.by_size:
            own = self.left[block]
            hat = (own * shrink) @ own.mT + 1 / len(self.rows)
            errors[block] = torch.linalg.solve(torch.eye(block.shape[1]) - hat, errors[block])
        return errors
