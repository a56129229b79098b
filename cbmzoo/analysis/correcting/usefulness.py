"""Orders cases by how much a model would learn from their concepts.

It models the concepts as a linear function of the features and of the predicted diagnosis. Each
next case is the one that most lowers that function's uncertainty over all cases. So it is typical
of many, and unlike those before it. The least certain cases would be similar outliers.
"""

import math

import numpy as np
import torch
from torch import Tensor

from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.model.model import Model
from cbmzoo.nn.features import Features

MOST_CANDIDATES, MOST_RANKED = 2000, 200
NOISE = 0.5
"""A concept's noise variance, where the variance that the features explain is 1."""


def most_useful_first(model: Model, features: Features, lacking: Array) -> list[int]:
    """Ranks the rows of `features` whose share of `lacking` concepts [N] is above 0."""
    rows = np.arange(len(features))[:: math.ceil(len(features) / MOST_CANDIDATES)]
    candidates = features[rows.tolist()]
    scaled = model.predictor.scaled(candidates)
    scaled /= scaled.square().sum(1).mean().sqrt().clamp(min=1e-6)
    points = torch.cat([scaled, torch.tensor(model.from_features(candidates).classes)], dim=1)
    ranked = rows[greedy_design(points, torch.tensor(lacking[rows]).float())].tolist()
    return list(dict.fromkeys([*ranked, *np.flatnonzero(lacking).tolist()]))


def greedy_design(points: Tensor, lacking: Tensor) -> list[int]:
    """A-optimal design for Bayesian linear regression on `points` [N, D], a row at a time."""
    covariance, known = points @ points.T, lacking < 0.5
    seen = covariance[known]
    covariance -= seen.T @ torch.linalg.solve(seen[:, known] + NOISE * torch.eye(len(seen)), seen)
    chosen, wanted = list[int](), lacking.clone()
    for _ in range(min(MOST_RANKED, int(lacking.count_nonzero()))):
        gains = covariance.norm(dim=1).square() / (covariance.diagonal() + NOISE)
        chosen.append(row := int(torch.where(wanted > 0, gains * wanted, -1).argmax()))
        wanted[row], column = 0, covariance[row].clone()
        covariance.addr_(column, column, alpha=-1 / float(column[row] + NOISE))
    return chosen
