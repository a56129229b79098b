"""Linear probes: they turn thousands of features into a score for each state and each class.

A few hundred cases are enough to fit such probes, but too few for a trainable layer on all the
features. The heads are then trained on held-out scores, which each case gets with its own patient
left out, so they see errors as large as a new case's. No combination of the probes singles out a
patient.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cbmzoo.analysis.statistics.patient_shares import (
    merge_small_classes,
    regression_weights,
    safe_mixing,
)
from cbmzoo.analysis.statistics.ridge import Ridge
from cbmzoo.data.cases import Indices
from cbmzoo.nn import States
from cbmzoo.schema import Schema

MIN_PATIENTS = 3
"""A state with fewer patients gets no probe, as its weights would be those patients' features."""
MIN_SHARE_ANNOTATED = 0.8
"""Concepts that are annotated in at least this share of the annotated cases share a regression."""
CLASS_WEIGHT, SCORE_STD = 2.0, 2.0
"""How much more the classes' scores count than the states', and the deviation of all scores."""


def fit_probes(
    probes: nn.Linear,
    features: Tensor,
    truth: Tensor,
    groups: Indices,
    people: Indices,
    schema: Schema,
    variants: Sequence[Tensor] = (),
) -> Tensor:
    """Fits `probes`, and returns each case's left-out scores [1 + V, N, P].

    The first are those of `features`, and the others those of the `variants`.

    Args:
        probes: Gives a score for each state, and then for each class, of `schema`.
        features: [N, D] standardised features.
        truth: [N, G + 1] the true states, -1 where unknown, and lastly the class.
        groups: [N] each case's group, which is left out as a whole.
        people: [N] its patient. Patients are left out instead if there are at most two groups.
        schema: Its concepts are left out for a method that has none.
        variants: Other standardised features [N, D] of the same cases, such as those without
            masks. They are scored, but not fitted.
    """
    classes, weights = len(schema.classes), regression_weights(people)
    labels = merge_small_classes(truth[:, -1].numpy(), people, MIN_PATIENTS)
    targets = _targets(torch.column_stack([truth[:, :-1], torch.tensor(labels)]), schema)
    known = ~targets.isnan()
    usable = _is_common(targets > 0, people) & _is_common(targets == 0, people)
    # Halfway to standardised, so that a rare state counts without drowning the others in noise.
    shares = known * weights.double()[:, None]
    shares /= shares.sum(0)
    centred = targets.double() - (shares * targets).nansum(0)
    targets = (centred / (shares * centred.square()).nansum(0) ** 0.25).nan_to_num(0)
    targets[:, -classes:] *= CLASS_WEIGHT

    weight, bias = torch.zeros(probes.weight.shape), torch.zeros(probes.out_features)
    scores, ridge = torch.zeros(1 + len(variants), *targets.shape), None
    for rows, columns in _blocks(known.numpy(), usable.numpy(), classes):
        if ridge is None or not np.array_equal(rows, ridge.rows):
            units = groups if len(set(groups[rows])) > 2 else people
            ridge = Ridge(features, units, rows, weights, variants)
        fit = ridge.fit(targets[rows][:, columns])
        weight[columns], bias[columns], scores[..., columns] = fit.weight.T, fit.bias, fit.left_out

    mixing = safe_mixing(weights[:, None] * targets * usable, features, people, classes)
    mixing *= SCORE_STD / (scores[0].double() @ mixing).square().mean().sqrt().clamp(min=1e-6)
    # In double precision, or the rounding would leave a trace of what the mixing takes out.
    with torch.no_grad():
        probes.weight.copy_(mixing.T @ weight.double())
        probes.bias.copy_(bias.double() @ mixing)
    return scores @ mixing.float()


def _targets(truth: Tensor, schema: Schema) -> Tensor:
    """[N, P], NaN where unknown. An ordinal concept has its level, then "at least this level"."""
    states = States([*schema.sizes, len(schema.classes)])
    targets = states.one_hot(truth)
    for span, ordinal in zip(states.slices, schema.ordinal, strict=False):
        if ordinal:
            at_least = targets[:, span].flip(1).cumsum(1).flip(1)
            at_least[:, 0] = at_least[:, 1:].mean(1)
            targets[:, span] = at_least
    return targets.masked_fill(~states.is_known(truth), torch.nan)


def _is_common(marks: Tensor, people: Indices) -> Tensor:
    """[N, P] -> [P]: whether enough patients have a case that is True in each column."""
    totals = torch.zeros(int(people.max()) + 1, marks.shape[1])
    return (totals.index_add_(0, torch.tensor(people), marks.float()) > 0).sum(0) >= MIN_PATIENTS


def _blocks(
    known: np.ndarray, usable: np.ndarray, classes: int
) -> Iterator[tuple[Indices, Indices]]:
    """The rows and the columns of each regression. Each regression chooses its own penalty."""
    is_class = np.arange(len(usable)) >= len(usable) - classes
    if (usable & is_class).any():
        yield np.arange(len(known)), np.flatnonzero(usable & is_class)
    remaining = usable & ~is_class
    while remaining.any():
        # In a block, the few blanks count as the concept's mean.
        rows = known[:, remaining].any(1)
        together = remaining & (known[rows].mean(0) >= MIN_SHARE_ANNOTATED)
        if not together.any():
            rows = known[:, np.where(remaining, known.sum(0), 0).argmax()]
            together = remaining & (known == rows[:, None]).all(0)
        yield np.flatnonzero(rows), np.flatnonzero(together)
        remaining &= ~together
