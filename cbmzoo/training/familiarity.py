"""Fits a model's `Familiarity`. Every number that it saves rests on at least ten patients."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cbmzoo.analysis.statistics.bootstrap import numbered
from cbmzoo.analysis.statistics.patient_shares import case_weights, merge_small_classes
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.split import inner_folds
from cbmzoo.model.familiarity import Distribution, Familiarity, anomaly_score, distances
from cbmzoo.nn.features import Features
from cbmzoo.schema import MIN_PATIENTS_TO_SHARE
from cbmzoo.training.fitters import Fit

FALSE_ALARMS = 0.05
MOST_AXES, MOST_CASES = 64, 4000
PLENTY = 200
"""With fewer validation patients, a frozen backbone's limit is cross-validated instead."""
LIMIT_STEP = 0.05
"""The limit is rounded up to this step, so that it reveals no case's score."""


class Distances(NamedTuple):
    """The distances [N, images, 2] of cases from distributions that were fitted without them."""

    values: Tensor
    patients: Sequence[str]


def fit_familiarity(fit: Fit, groups: Sequence[str]) -> Familiarity | None:
    """Describes the training images, and sets the limit on held-out ones. None if they are few."""
    model, cases = fit.model, fit.cases
    features = fit.features.with_values(fit.features.values[..., : model.network.backbone.width])
    if not any(distributions := fit_distributions(cases, features)):
        return None
    # A fine-tuned backbone knows its training cases too well for them to stand for new ones.
    finetune, parts = model.settings.backbone.finetune, []
    for part in fit.held_out:
        if part.model is model:
            parts.append(Distances(distances(distributions, part.features), part.cases.people))
        elif finetune and part.model.familiarity:  # A fold of a final model.
            values = distances(part.model.familiarity.distributions, part.features)
            parts.append(Distances(values, part.cases.people))
    patients = len({patient for part in parts for patient in part.patients})
    if patients < (MIN_PATIENTS_TO_SHARE if finetune else PLENTY):
        parts += cross_validated_distances(cases, features, groups)
    return with_limit(distributions, parts)


def fit_distributions(
    cases: Cases, features: Features, fewest: float = MIN_PATIENTS_TO_SHARE
) -> list[Distribution | None]:
    """Fits a distribution for each of the cases' images.

    Each class's mean, and each axis, needs `fewest` patients.
    """
    people, distributions = numbered(cases.people), []
    weights = case_weights(people)
    for values, present in zip(features.values.unbind(1), features.present.T, strict=True):
        rows = np.flatnonzero(present.numpy()).tolist()
        rows = rows[:: max(1, math.ceil(len(rows) / MOST_CASES))]
        distributions.append(
            _distribution(values[rows], cases.labels[rows], people[rows], weights[rows], fewest)
            if len(set(people[rows])) >= fewest
            else None
        )
    return distributions


def cross_validated_distances(
    cases: Cases, features: Features, groups: Sequence[str]
) -> Iterator[Distances]:
    """Measures each inner fold of the training cases against the others."""
    for kept, held in inner_folds(cases, groups):
        # These are not saved, and are to have as many classes and axes as those that are.
        fewest = MIN_PATIENTS_TO_SHARE * len(kept) / len(cases)
        distributions = fit_distributions(cases.take(kept), features[kept], fewest)
        patients = [cases.people[row] for row in held]
        yield Distances(distances(distributions, features[held]), patients)


def with_limit(
    distributions: Sequence[Distribution | None], parts: Sequence[Distances]
) -> Familiarity | None:
    """Sets the limit that few held-out cases pass. None if they are of too few patients."""
    people = np.array([patient for part in parts for patient in part.patients])
    values, kept = torch.cat([part.values for part in parts]), list(distributions)
    values[values.isinf()] = torch.nan
    for image, column in enumerate(values.unbind(1)):
        if (
            len(set(people[~column[:, 0].isnan().numpy()])) < MIN_PATIENTS_TO_SHARE
            or not kept[image]
        ):
            kept[image], values[:, image] = None, torch.nan
    if not any(kept):
        return None
    mean = values.nanmean(0)
    deviation = (values - mean).square().nanmean(0).sqrt()
    usual = torch.stack([mean.nan_to_num(0), deviation.nan_to_num(1).clamp(min=1e-3)], dim=1)
    limit = np.quantile(anomaly_score(values, usual).numpy(), 1 - FALSE_ALARMS, method="weibull")
    return Familiarity(kept, usual, torch.tensor(LIMIT_STEP * (math.floor(limit / LIMIT_STEP) + 1)))


def _distribution(
    features: Tensor, labels: Indices, people: Indices, weights: Tensor, fewest: float
) -> Distribution:
    weights = weights / weights.sum()
    mean = weights @ features
    residuals = features - mean
    variance = residuals.square().mean(0)
    deviation = variance.clamp(min=1e-3 * float(variance.mean()) + 1e-12).sqrt()
    merged = merge_small_classes(labels, people, fewest)
    classes = torch.tensor(numbered(merged))
    centres = _means(residuals.div_(deviation), classes, weights)
    axes = _axes(residuals.sub_(centres[classes]), people, fewest)

    along = (residuals @ axes).square().mean(0)
    across = (residuals.norm().square() / len(residuals) - along.sum()) / (len(axes) - len(along))
    across = across.clamp(min=1e-4)
    shrink = 1 - (across / along.clamp(min=1e-4)).sqrt()

    def whitened(scaled: Tensor) -> Tensor:
        return torch.div(scaled - (scaled @ axes * shrink) @ axes.T, across.sqrt())

    centres = whitened(centres)
    between = torch.linalg.svd(centres - centres.mean(0), full_matrices=False).Vh[
        : len(centres) - 1
    ]
    # Whitening is symmetric, so it may as well be applied to these few directions.
    within = (residuals @ whitened(between).T).double()
    values, vectors = torch.linalg.eigh(within.T @ within / len(within))
    between = between.T @ (vectors / values.clamp(min=1e-4).sqrt()).float()
    return Distribution(mean, deviation * across.sqrt(), axes, shrink, centres, between)


def _means(rows: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
    members = torch.nn.functional.one_hot(classes).T * weights
    return members @ rows / members.sum(1, keepdim=True)


def _axes(residuals: Tensor, people: Indices, fewest: float) -> Tensor:
    """[D, A] the main directions of `residuals` [N, D], without any that a few patients make up."""
    count = min(MOST_AXES, int(len(set(people)) / fewest), residuals.shape[1] - 1)
    # Each patient gets the same total weight, so that no odd or frequent one gets their own axis.
    owners = torch.tensor(people)
    totals = residuals.new_zeros(int(people.max()) + 1).index_add_(
        0, owners, residuals.norm(dim=1).square()
    )
    weighted = residuals / totals[owners, None].sqrt().clamp(min=1e-6)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        loadings, _, axes = torch.svd_lowrank(weighted, min(count + 10, *residuals.shape))
    shares = totals.new_zeros(len(totals), count).index_add_(0, owners, loadings[:, :count] ** 2)
    return axes[:, :count][:, 1 / shares.square().sum(0) >= fewest].contiguous()
