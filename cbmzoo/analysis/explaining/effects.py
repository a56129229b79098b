"""What a model has learnt: each state's effect on each diagnosis, beside the data's association."""

import math
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cbmzoo._helpers.text import OLDER_MODEL
from cbmzoo.analysis.policy import every_state
from cbmzoo.analysis.results.effects import Learnt, StateEffect
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.associations import Associations
from cbmzoo.data.cases import Cases
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.words import neutral_names, words_needing_consent
from cbmzoo.model.effects import Effects
from cbmzoo.model.model import Model
from cbmzoo.nn.features import Features
from cbmzoo.schema import MIN_PATIENTS_TO_SHARE, UNKNOWN, Concept, Schema

FEWEST_CASES, MOST_CASES, MOST_BLOCKS = 16, 128, 32
"""How many cases an effect is averaged over. A head that is slow gets fewer."""


def fit_effects(models: Sequence[Model], cases: Cases, features: Features) -> Effects:
    """Measures the first of `models`, and the range of the others, which are its folds'.

    They all read the same `features`, which are those of the training `cases`.
    """
    first, sizes = models[0], cases.schema.sizes
    block = first.predictor.rows_at_once(first.predictor.hidden(features[:1]))
    count = min(max(MOST_BLOCKS * block // sum(sizes), FEWEST_CASES), MOST_CASES, len(cases))
    # Evenly through the classes.
    rows = np.argsort(cases.labels, kind="stable")[np.linspace(0, len(cases) - 1, count, dtype=int)]
    effects = torch.stack([_effects(model, cases, features[rows]) for model in models])
    ends = effects.aminmax(dim=0) if len(models) > 1 else [effects[0] * torch.nan] * 2
    return Effects(effects[0], *ends, *torch.tensor(associations(cases), dtype=torch.float32))


def _effects(model: Model, cases: Cases, features: Features) -> Tensor:
    """[K, C], from really setting each state in each case, with the other concepts as predicted."""
    (concept_of, position), sizes = every_state(cases.schema), cases.schema.sizes
    known = torch.full((len(concept_of), len(sizes)), UNKNOWN).scatter(
        1, concept_of[:, None], position[:, None]
    )
    total = torch.zeros(len(concept_of), len(cases.schema.classes))
    for hidden in model.predictor.hidden(features).split(math.ceil(2048 / len(concept_of))):
        repeated = hidden[torch.arange(len(hidden)).repeat_interleave(len(concept_of))]
        classes = model.predictor.from_hidden(repeated, known.repeat(len(hidden), 1)).classes
        total += classes.unflatten(0, (len(hidden), -1)).sum(0)
    effects = []
    for means, truth in zip((total / len(features)).split(sizes), cases.concepts.T, strict=True):
        counts = torch.tensor(np.bincount(truth[truth != UNKNOWN], minlength=len(means))) + 0.5
        others = counts * (1 - torch.eye(len(means)))
        effects.append((means - others @ means / others.sum(1, keepdim=True)).nan_to_num(0))
    return torch.cat(effects)


def associations(cases: Cases) -> Array:
    """[3, K, C] each difference in a class's share, with the ends of its interval.

    Rounding to whole points hides a rare state's cases.
    """
    return Associations(cases, MIN_PATIENTS_TO_SHARE).of_every_state().clip(-1, 1).round(2)


def over_folds(folds: Sequence[tuple[Schema, Effects]], schema: Schema) -> Effects:
    """The mean of several folds' models, with their range, in a `schema` with room for all."""

    def padded(fold: Schema, values: Tensor) -> Tensor:
        blocks = zip(values.split(fold.sizes), schema.sizes, strict=True)
        pad = torch.nn.functional.pad
        return torch.cat([pad(b, (0, 0, 0, size - len(b)), value=torch.nan) for b, size in blocks])

    stacked = Effects(
        *torch.stack([torch.stack([padded(s, part) for part in e]) for s, e in folds], dim=1)
    )
    mean = Effects(*(part.nanmean(0) for part in stacked))
    if len(folds) == 1:
        return mean
    ends = stacked.effect.nanquantile(torch.tensor([0.0, 1.0]), dim=0)
    return mean._replace(lowest=ends[0], highest=ends[1])


def state_effects(effects: Effects, schema: Schema) -> list[StateEffect]:
    states = [(concept, state) for concept in schema.concepts for state in concept.states]
    numbers = torch.stack(list(effects), dim=2).double().round(decimals=4).tolist()

    def state_effect(row: int, label: int) -> StateEffect:
        (concept, state), values = states[row], numbers[row][label]
        pairs = zip(Effects._fields, values, strict=True)
        named: dict[str, Any] = {key: None if math.isnan(value) else value for key, value in pairs}
        declared, sign = _declaration(concept, state, schema.classes[label], len(schema.classes))
        return StateEffect(
            concept=concept.name,
            state=state,
            diagnosis=schema.classes[label],
            **named,
            support=effects.support(row, label, values[0]),
            declared=declared,
            against_declaration=sign * values[0] < 0,
        )

    return list(starmap(state_effect, np.ndindex(len(states), len(schema.classes))))


def _declaration(
    concept: Concept, state: str, diagnosis: str, classes: int
) -> tuple[str | None, int]:
    """What is declared of a state and a diagnosis, and the sign that its effect must have, or 0.

    Of two `classes`, what speaks for one speaks against the other.
    """
    words = {1: "for", -1: "against"}
    for suggestion in concept.suggests:
        side = 1 if suggestion.diagnosis == diagnosis else -1
        if side < 0 and classes > 2:
            continue
        sign = side * suggestion.signs(concept)[concept.states.index(state)]
        if not suggestion.states:
            return f"higher is {words[side]}", sign
        if sign or state in suggestion.states:
            return words[sign or side], sign
    return None, 0


def learnt_by(model: Model) -> Learnt:
    if not model.has_concepts:
        raise CbmzooError(
            f"A '{model.config.method.name}' model has no concepts, so it has no effects to show. "
            "Give an image, or train a concept-based method."
        )
    if model.effects is None:
        raise CbmzooError(f"{OLDER_MODEL} To explain one case, give its image.")
    positive, classes = model.config.decision.positive, model.schema.classes
    return Learnt(
        effects=state_effects(model.effects, model.schema),
        classes=list(classes),
        positive=None if positive is None else classes[positive],
        guaranteed=model.config.has_guarantee,
        neutral_names=neutral_names(model.schema, words_needing_consent(model.config)),
    )
