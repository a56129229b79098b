"""Fits a model's conditions, by taking images, masks and given inputs from held-out cases."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.analysis.statistics.patient_shares import patient_weights
from cbmzoo.data.cases import Indices
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.finishing.calibration import (
    concept_temperatures,
    logit_parts,
    one_blas_thread,
    softened,
)
from cbmzoo.finishing.held_out import HeldOut
from cbmzoo.finishing.thresholds import enough_patients, fitted_decision
from cbmzoo.model.calibration import SHARP_SHARE, log_probabilities
from cbmzoo.model.conditions import (
    STATUSES,
    Condition,
    Conditions,
    Scaling,
    known_inputs,
    statuses_vary,
)
from cbmzoo.model.decision import CUTS
from cbmzoo.model.model import Model
from cbmzoo.nn.features import MASKED, MISSING, PLAIN, Statuses

MOST_CONDITIONS = 256
"""Past this, weak given inputs are pooled, and masks are for all of a case's images or none."""
_MOST_ENTRIES = 100_000
"""How many numbers and names all conditions may hold, so that the config stays small."""


class Sample(NamedTuple):
    """The N held-out cases that can be put into one condition, as the heads saw them in it."""

    statuses: Statuses
    uses: Tensor
    """[J] marks the given inputs of the condition."""
    given: Tensor
    """[N, J] their values, and NaN for the others."""
    logits: Array
    """[N, C] the images' part of the log-odds, without corrections."""
    final_logits: Array
    """The same from the model's own heads, which were trained on these cases."""
    labels: Indices
    people: Array
    concept_temperatures: tuple[float, ...]

    def take(self, rows: Array) -> "Sample":
        by_case = ("given", "logits", "final_logits", "labels", "people")
        return self._replace(**{name: getattr(self, name)[rows] for name in by_case})


def fit_conditions(model: Model, held_out: Sequence[HeldOut]) -> tuple[Conditions, Conditions]:
    """Returns the conditions of a calibrated model, and those of its cross-fitting folds' heads."""
    fitter = _ConditionFitter(model, held_out)
    of_model, of_folds = zip(*map(fitter.fit, fitter.samples()), strict=True)
    pooled = fitter.named(fitter.pooled)
    return (
        Conditions(fitted=of_model, pooled_given=pooled),
        Conditions(fitted=of_folds, pooled_given=pooled),
    )


class _ConditionFitter:
    def __init__(self, model: Model, held_out: Sequence[HeldOut]) -> None:
        self.model, self.held_out = model, held_out
        self.is_cross_fitted = any(part.final_heads for part in held_out)
        self.names = [given.name for given in model.schema.given]
        self.labels = np.concatenate([part.cases.labels for part in held_out])
        self.people = np.concatenate([part.cases.people for part in held_out])
        self.statuses = torch.cat([part.features.statuses for part in held_out])
        self.given = torch.cat([part.features.given for part in held_out])
        self.choices = _status_choices(model.config.image, self.statuses)
        entries = len(model.schema.concepts) + 2 * len(model.schema.classes) + 4 * len(self.names)
        budget = min(MOST_CONDITIONS, _MOST_ENTRIES // entries)
        switches = max(1, (budget // len(self.choices)).bit_length() - 1)
        self.subsets, self.pooled = _given_subsets(self._strengths(), switches)

    def samples(self) -> Iterator[Sample]:
        """A sample for each condition that enough patients can be put into, the fullest first."""
        decision = self.model.config.decision
        for statuses in self.choices:
            has_images = (self.statuses >= torch.tensor(statuses)).all(1).numpy()
            labels, people = self.labels[has_images], self.people[has_images]
            if decision.aim and not enough_patients(decision, labels, people):
                continue
            sample = self._with_images(statuses, has_images)
            known = known_inputs(sample.given, self.pooled)
            for uses in self.subsets:
                rows = (known | ~uses).all(1).numpy()
                if rows.all() or enough_patients(decision, labels[rows], people[rows]):
                    given = torch.where(uses, sample.given, torch.nan)
                    yield sample._replace(uses=uses, given=given).take(rows)

    def fit(self, sample: Sample) -> tuple[Condition, Condition]:
        """The sample's condition for the model's own heads, and for those of its folds."""
        config, labels, people = self.model.config, sample.labels, sample.people
        of_given = self._of_given(sample.given).numpy()
        sharpening = self.model.predictor.calibration.sharpening
        of_folds = of_model = Scaling(intercepts=(0.0,) * len(config.classes))
        # Many classes' intercepts are too noisy to fit where no missing input calls for them.
        if config.optional_inputs or len(config.classes) == 2:
            by_case = np.full(len(labels), len(set(people)) / max(len(labels), 1))
            by_case = _with_overall_class_mix(
                by_case, labels, self.labels, np.ones(len(self.labels))
            )
            of_folds = best_scaling(sample.logits, of_given, labels, by_case, sharpening)
            of_model = _for_final_heads(of_folds, sample) if self.is_cross_fitted else of_folds
        images = tuple(STATUSES[status] for status in sample.statuses)
        usual = patient_weights(self.people)
        weights = _with_overall_class_mix(patient_weights(people), labels, self.labels, usual)

        def probabilities(scaling: Scaling, logits: Array) -> Array:
            scaled = scaling.images * logits + scaling.given * of_given + scaling.intercepts
            return log_probabilities(torch.tensor(scaled), torch.tensor(sharpening)).exp().numpy()

        def condition(scaling: Scaling, logits: Array) -> Condition:
            held_out, final = probabilities(of_folds, sample.logits), probabilities(scaling, logits)
            decision = fitted_decision(config.decision, held_out, labels, people, weights, final)
            return Condition(
                images=images if statuses_vary(config.image) else (),
                given=self.named(sample.uses),
                scaling=scaling,
                concept_temperatures=sample.concept_temperatures,
                **decision.model_dump(include=CUTS),
            )

        return condition(of_model, sample.final_logits), condition(of_folds, sample.logits)

    def named(self, marks: Tensor) -> tuple[str, ...]:
        return tuple(name for name, marked in zip(self.names, marks, strict=True) if marked)

    def _strengths(self) -> Tensor:
        """[J] how far each given input moves the log-odds, as a mean square."""
        alone = torch.eye(len(self.names), dtype=torch.bool)
        terms = (self._of_given(torch.where(row, self.given, torch.nan)) for row in alone)
        return torch.tensor([term.var(1).mean() for term in terms])

    def _of_given(self, given: Tensor) -> Tensor:
        layer = self.model.network.given
        if layer is None:
            return torch.zeros(len(given), len(self.model.schema.classes))
        terms: Tensor = layer(given.to(layer.weight.device))
        return terms.cpu()

    def _with_images(self, statuses: Statuses, has_images: Array) -> Sample:
        """The cases that have these images and masks, as they are predicted without any others."""
        parts = [part.with_statuses(statuses) for part in self.held_out]
        temperatures = concept_temperatures(parts, has_images)

        def logits(heads: Model, part: HeldOut) -> Array:
            hidden = heads.predictor.hidden(part.features)
            unknown = torch.tensor(heads.known(None, len(hidden)))
            both = logit_parts(heads, hidden, unknown, temperatures).transpose(0, 1)
            return heads.predictor.of_images(both).double().numpy()

        of_folds = final = np.concatenate([logits(part.model, part) for part in parts])
        if self.is_cross_fitted:
            final = np.concatenate([logits(p.final_heads or p.model, p) for p in parts])
        uses = torch.ones(len(self.names), dtype=torch.bool)
        by_case = self.given, of_folds, final, self.labels, self.people
        return Sample(statuses, uses, *by_case, temperatures).take(has_images)


def best_scaling(
    of_images: Array, of_given: Array, labels: Indices, weights: Array, sharpening: float = 1
) -> Scaling:
    """A multinomial logistic regression, with a standard normal prior around no change.

    Args:
        of_images: [N, C] the images' part of the log-odds.
        of_given: [N, C] the given inputs' part.
        labels: [N] the true classes.
        weights: [N] how much each case counts. They add up to the number of patients.
        sharpening: The calibration's, which follows the scaling.
    """
    classes = of_given.shape[1]
    factors, mix = np.reshape([[1, sharpening], [1 - SHARP_SHARE, SHARP_SHARE]], (2, 2, 1, 1))
    targets = weights[:, None] * softened(labels, classes, weights.sum())
    unchanged = np.r_[1.0, 1.0, np.zeros(classes)]

    def loss(values: Array) -> tuple[float, Array]:
        logits = values[0] * of_images + values[1] * of_given + values[2:]
        both = special.log_softmax(factors * logits, 2)
        fitted = np.logaddexp(*(both + np.log(mix)))
        shares = targets * mix * np.exp(both - fitted)
        gaps = (factors * (np.exp(both) * shares.sum(2, keepdims=True) - shares)).sum(0)
        slopes = np.r_[(gaps * of_images).sum(), (gaps * of_given).sum(), gaps.sum(0)]
        change = values - unchanged
        return float(change @ change / 2 - (targets * fitted).sum()), slopes + change

    # The images keep some weight, so that a correction never turns round or stops counting.
    bounds = [(0.05, 20), (0, 20), *[(-20, 20)] * classes]
    with one_blas_thread():
        best = optimize.minimize(loss, unchanged, jac=True, bounds=bounds).x
    images, given, *intercepts = best.round(4).tolist()
    return Scaling(images=images, given=given, intercepts=tuple(intercepts))


def _for_final_heads(scaling: Scaling, sample: Sample) -> Scaling:
    """A scaling under which the final heads' log-odds have the folds' mean and deviation.

    Those heads have had more cases and steps, so their scale differs. No label is used, because
    they were trained on these cases.
    """
    if not len(sample.labels):
        return scaling
    folds, final = (z - z.mean(1, keepdims=True) for z in (sample.logits, sample.final_logits))
    ratio = np.sqrt((folds.var(0).sum() + 1e-9) / (final.var(0).sum() + 1e-9))
    images = scaling.images * ratio.clip(0.25, 4)
    intercepts = scaling.intercepts + scaling.images * folds.mean(0) - images * final.mean(0)
    changes = {"images": round(float(images), 4), "intercepts": tuple(intercepts.round(4).tolist())}
    return scaling.model_copy(update=changes)


def _with_overall_class_mix(
    weights: Array, labels: Indices, all_labels: Indices, all_weights: Array
) -> Array:
    """Reweights some cases to the mix of classes in all, and keeps their total.

    If mostly one class has masks, having a mask must not come to speak for that class.
    """
    usual = np.bincount(all_labels, all_weights)
    mixed = weights * usual[labels] / np.bincount(labels, weights, len(usual))[labels]
    return np.asarray(mixed * weights.sum() / max(mixed.sum(), 1e-12))


def _status_choices(image: Preprocessing, held_out: Tensor) -> list[Statuses]:
    """Every way in which a case can have its images and masks, the fullest first."""
    possible = [MASKED, PLAIN, MISSING] if image.regions else [PLAIN, MISSING]
    choices = set(product(possible, repeat=image.per_case))
    if len(choices) > MOST_CONDITIONS:
        choices = {statuses for statuses in choices if not {MASKED, PLAIN} <= set(statuses)}
        choices |= set(map(tuple, held_out.tolist()))
    choices = {statuses for statuses in choices if set(statuses) != {MISSING}}
    return sorted(choices, key=lambda statuses: (sum(statuses), statuses), reverse=True)


def _given_subsets(strengths: Tensor, switches: int) -> tuple[list[Tensor], Tensor]:
    """Every choice [J] of given inputs, the strongest first, and marks for those that are pooled.

    Each input is switched on and off alone, unless there are more than so many `switches`.
    """
    ranks = strengths.argsort(descending=True, stable=True).argsort()
    switch = ranks.clamp(max=switches - 1)
    settings = product([True, False], repeat=min(switches, len(strengths)))
    subsets = [torch.tensor(setting, dtype=torch.bool)[switch] for setting in settings]
    subsets.sort(key=lambda uses: (-float(strengths[uses].sum()), -int(uses.sum())))
    return subsets, (switch == switches - 1) & (len(strengths) > switches)
