"""Ridge regression that cross-validates itself: each group of cases is left out in closed form."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cbmzoo.data.cases import Indices

PENALTIES = torch.logspace(-2.5, 2, 10, dtype=torch.float64)
"""The penalties to choose from, as multiples of the features' mean eigenvalue."""


class RidgeFit(NamedTuple):
    weight: Tensor
    """[D, T]. A new case's scores are `features @ weight + bias`, and average 0."""
    bias: Tensor
    left_out: Tensor
    """[1 + V, N, T] each case's scores from the fit without its own group: first for the
    features, and then for each of their variants."""
    penalty: float


class _Groups(NamedTuple):
    """Groups of equal size, which are left out in one batch."""

    fitted: Indices
    """[G, m] the positions, among the fitted rows, of each group's cases."""
    cases: Indices
    """[G, M] all of each group's cases, fitted or not."""
    gram: Tensor | None
    """[G, K, K] their share of the basis's Gram matrix, if they have more than K fitted rows."""


class Ridge:
    """Fits any number of targets that are known for the same rows.

    Args:
        features: [N, D].
        groups: [N] each case's group. At least two must occur among the rows.
        rows: The cases to fit. The others are only scored.
        weights: [N] how much each case counts.
        variants: Other features [N, D] of the same cases, which are only scored.
    """

    def __init__(
        self,
        features: Tensor,
        groups: Indices,
        rows: Indices,
        weights: Tensor,
        variants: Sequence[Tensor] = (),
    ) -> None:
        self.rows, self.weights = rows, weights[rows].double() / weights[rows].double().sum()
        self.centre = self.weights.float() @ features[rows]
        root = self.weights.sqrt()[:, None]
        centred = (features[rows] - self.centre).mul_(root.float())
        wide = len(rows) <= features.shape[1]
        gram = centred @ centred.T if wide else centred.T @ centred
        values, vectors = torch.linalg.eigh(gram.double())
        kept = values > 1e-6 * values[-1].clamp(min=1e-30)
        self.values, vectors = values[kept], vectors[:, kept]
        # The singular vectors: centred = left @ diag(sqrt(values)) @ right.T.
        other = (centred.T if wide else centred) @ (vectors / self.values.sqrt()).float()
        left, self.right = (vectors, other) if wide else (other.double(), vectors.float())
        # [rows, K]. The last column is the intercept, which is not penalised.
        self.basis = torch.cat([left, root], dim=1)

        unfitted = np.setdiff1d(np.arange(len(features)), rows).tolist()
        coordinates = self.basis.new_empty(len(features), self.basis.shape[1])
        coordinates[rows] = self.basis / root
        coordinates[unfitted] = self._coordinates(features[unfitted])
        self.coordinates = [coordinates, *map(self._coordinates, variants)]
        self.batches = self._batches(groups)

    def fit(self, targets: Tensor) -> RidgeFit:
        """Fits `targets` [rows, T] with the penalty that predicts left-out groups best."""
        scaled = self.basis[:, -1:] * (targets.double() - self.weights @ targets.double())
        along = self.basis.T @ scaled
        penalties = (PENALTIES * self.values.sum() / min(len(self.rows), len(self.centre))).tolist()
        tried = ((self._errors(scaled, along, penalty), penalty) for penalty in penalties)
        errors, penalty = min(tried, key=lambda pair: float(pair[0].square().sum()))
        shrink = self._shrink(penalty)[:, None]
        weight = self.right @ ((shrink * along)[:-1] / self.values.sqrt()[:, None]).float()

        scores = torch.stack([points @ (shrink * along) for points in self.coordinates])
        for fitted, cases, gram in self.batches:
            basis = self.basis[fitted] * shrink.T
            for variant, points in enumerate(self.coordinates):
                if gram is None:
                    scores[variant, cases] -= (points[cases] @ basis.mT) @ errors[fitted]
                else:
                    scores[variant, cases] -= points[cases] @ (basis.mT @ errors[fitted])
            # Leaving a group out also moves the mean, which would betray its targets. Undo that.
            others = 1 - self.weights[fitted].sum(1)[:, None, None]
            scores[:, cases] += basis[..., -1:].mT @ scaled[fitted] / others
        return RidgeFit(weight, -self.centre @ weight, scores.float(), penalty)

    def _coordinates(self, features: Tensor) -> Tensor:
        """[n, K] the rows that cases of weight 1 with these features would have in the basis."""
        along = ((features - self.centre) @ self.right).double() / self.values.sqrt()
        return torch.cat([along, along.new_ones(len(along), 1)], dim=1)

    def _batches(self, groups: Indices) -> list[_Groups]:
        cases, by_size = positions_by_value(groups), defaultdict(list)
        for group, fitted in positions_by_value(groups[self.rows]).items():
            by_size[len(fitted), len(cases[group])].append((fitted, cases[group]))
        batches = []
        for (size, _), pairs in by_size.items():
            fitted, members = map(np.stack, zip(*pairs, strict=True))
            large = size > self.basis.shape[1]
            gram = self.basis[fitted].mT @ self.basis[fitted] if large else None
            batches.append(_Groups(fitted, members, gram))
        return batches

    def _shrink(self, penalty: float) -> Tensor:
        return torch.cat([self.values / (self.values + penalty), self.values.new_ones(1)])

    def _errors(self, scaled: Tensor, along: Tensor, penalty: float) -> Tensor:
        """[rows, T] each row's error when its group is left out, times the root of its weight."""
        shrink = self._shrink(penalty)
        errors: Tensor = scaled - self.basis @ (shrink[:, None] * along)
        for fitted, _, gram in self.batches:
            basis = self.basis[fitted]
            if gram is None:
                system = torch.eye(fitted.shape[1]) - (basis * shrink) @ basis.mT
                errors[fitted] = torch.linalg.solve(system, errors[fitted])
            else:  # Woodbury's identity, so that no system is larger than the basis.
                system = torch.diag(1 / shrink) - gram
                errors[fitted] += basis @ torch.linalg.solve(system, basis.mT @ errors[fitted])
        return errors


def positions_by_value(values: Indices) -> dict[int, Indices]:
    """Lists where each value occurs."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))
