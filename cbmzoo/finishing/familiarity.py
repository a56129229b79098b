"""Fits a model's `Familiarity`. Every number that it saves rests on at least ten patients."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cbmzoo.analysis.statistics.patient_shares import case_weights, merge_small_classes
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.split import inner_folds
from cbmzoo.model.familiarity import Familiarity, Spread, distances, strangeness
from cbmzoo.schema import FEWEST_SHARED

FALSE_ALARMS = 0.05
MOST_AXES, MOST_CASES = 64, 4000
LIMIT_STEP = 0.05
"""The limit is rounded up to this step, so that it is no case's own score."""


class Measured(NamedTuple):
    """The distances [N, images, 2] of cases from spreads that were fitted without them."""

    distances: Tensor
    people: Sequence[str]


def fit_spreads(cases: Cases, images: Tensor, fewest: float = FEWEST_SHARED) -> list[Spread | None]:
    """Fits a spread for each of the cases' images, from their features [N, images, D].

    Each class's mean, and each axis, needs `fewest` patients.
    """
    people, spreads = np.unique(cases.people, return_inverse=True)[1], []
    weights = case_weights(people)
    for features in images.unbind(1):
        rows = np.flatnonzero(~features[:, 0].isnan().numpy()).tolist()
        rows = rows[:: max(1, math.ceil(len(rows) / MOST_CASES))]
        enough = len(set(people[rows])) >= fewest
        spreads.append(
            _spread(features[rows], cases.labels[rows], people[rows], weights[rows], fewest)
            if enough
            else None
        )
    return spreads


def cross_measured(cases: Cases, images: Tensor, groups: Sequence[str]) -> list[Measured]:
    """Measures each inner fold of the training cases against the others."""
    measured = []
    for kept, held in inner_folds(cases, groups):
        # These are not saved, and are to have as many classes and axes as those that are.
        spreads = fit_spreads(
            cases.take(kept), images[kept], FEWEST_SHARED * len(kept) / len(cases)
        )
        measured.append(Measured(distances(spreads, images[held]), [cases.people[r] for r in held]))
    return measured


def with_limit(spreads: Sequence[Spread | None], parts: Sequence[Measured]) -> Familiarity | None:
    """Sets the limit that few held-out cases pass. None if they are of too few patients."""
    people = np.array([person for part in parts for person in part.people])
    found, kept = torch.cat([part.distances for part in parts]), list(spreads)
    found[found.isinf()] = torch.nan
    for image, own in enumerate(found.unbind(1)):
        if len(set(people[~own[:, 0].isnan().numpy()])) < FEWEST_SHARED or not kept[image]:
            kept[image], found[:, image] = None, torch.nan
    if not any(kept):
        return None
    mean = found.nanmean(0)
    deviation = (found - mean).square().nanmean(0).sqrt()
    usual = torch.stack([mean.nan_to_num(0), deviation.nan_to_num(1).clamp(min=1e-3)], dim=1)
    limit = np.quantile(strangeness(found, usual).numpy(), 1 - FALSE_ALARMS, method="weibull")
    return Familiarity(kept, usual, torch.tensor(LIMIT_STEP * (math.floor(limit / LIMIT_STEP) + 1)))


def _spread(
    features: Tensor, labels: Indices, people: Indices, weights: Tensor, fewest: float
) -> Spread:
    weights = weights / weights.sum()
    mean = weights @ features
    rest = features - mean
    variance = rest.square().mean(0)
    deviation = variance.clamp(min=1e-3 * float(variance.mean()) + 1e-12).sqrt()
    merged = merge_small_classes(labels, people, fewest)
    classes = torch.tensor(np.unique(merged, return_inverse=True)[1])
    centres = _means(rest.div_(deviation), classes, weights)
    axes = _axes(rest.sub_(centres[classes]), people, fewest)

    along = (rest @ axes).square().mean(0)
    across = (rest.norm().square() / len(rest) - along.sum()) / (len(axes) - len(along))
    across = across.clamp(min=1e-4)
    shrink = 1 - (across / along.clamp(min=1e-4)).sqrt()

    def whitened(scaled: Tensor) -> Tensor:
        return torch.div(scaled - (scaled @ axes * shrink) @ axes.T, across.sqrt())

    centres = whitened(centres)
    between = torch.linalg.svd(centres - centres.mean(0), full_matrices=False).Vh[
        : len(centres) - 1
    ]
    # Whitening is symmetric, so it may as well be applied to these few directions.
    within = (rest @ whitened(between).T).double()
    values, vectors = torch.linalg.eigh(within.T @ within / len(within))
    between = between.T @ (vectors / values.clamp(min=1e-4).sqrt()).float()
    return Spread(mean, deviation * across.sqrt(), axes, shrink, centres, between)


def _means(rows: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
    members = torch.nn.functional.one_hot(classes).T * weights
    return members @ rows / members.sum(1, keepdim=True)


def _axes(rest: Tensor, people: Indices, fewest: float) -> Tensor:
    """[D, A] the main directions of `rest` [N, D], without any that a few patients make up."""
    count = min(MOST_AXES, int(len(set(people)) / fewest), rest.shape[1] - 1)
    # Each patient gets the same total weight, so that no odd or frequent one gets their own axis.
    owners = torch.tensor(people)
    totals = rest.new_zeros(int(people.max()) + 1).index_add_(0, owners, rest.norm(dim=1).square())
    weighted = rest / totals[owners, None].sqrt().clamp(min=1e-6)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        loadings, _, axes = torch.svd_lowrank(weighted, min(count + 10, *rest.shape))
    shares = totals.new_zeros(len(totals), count).index_add_(0, owners, loadings[:, :count] ** 2)
    return axes[:, :count][:, 1 / shares.square().sum(0) >= fewest].contiguous()
