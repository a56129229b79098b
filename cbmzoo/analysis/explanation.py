"""One case explained. Every figure comes from really intervening, so it holds for any method."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from cbmzoo.analysis.policy import Situation, divergence, every_state
from cbmzoo.data.images import ImageSource
from cbmzoo.loading import as_model
from cbmzoo.model import Corrections, Model
from cbmzoo.schema import UNKNOWN


@dataclass(frozen=True)
class Diagnosis:
    label: str
    probabilities: dict[str, float]


@dataclass(frozen=True)
class ConceptExplanation:
    name: str
    state: str
    probability: float
    probabilities: dict[str, float]
    corrected: bool
    state_before: str
    probability_before: float
    """These two are without any correction."""
    effect: float
    """The diagnosis's probability with this concept set to `state`, less that with it set to the
    other states, each weighted by its probability. Above 0, the state speaks for the diagnosis."""
    expected_change: float
    """How far checking it is expected to move the diagnosis, in nats. 0 once it is corrected."""
    reliable: bool
    """False if, on validation data, the model did no better than the concept's base rate."""


@dataclass(frozen=True)
class Explanation:
    image: str | None
    label: str
    probabilities: dict[str, float]
    before: Diagnosis
    """Without any correction."""
    corrections: dict[str, str] = field(default_factory=dict)
    concepts: list[ConceptExplanation] = field(default_factory=list)
    """In the model's order. Empty if it has no concepts."""
    check_next: str | None = None
    """The uncorrected concept with the largest expected change."""


def explain(
    model: Model | str | Path, image: ImageSource, correct: Corrections | None = None
) -> Explanation:
    model = as_model(model)
    name = str(image) if isinstance(image, str | PathLike) else None
    return explain_encoded(model, model.encode(image), correct, name)


def explain_encoded(
    model: Model, features: Tensor, correct: Corrections | None = None, name: str | None = None
) -> Explanation:
    """`features` [D] come from `model.encode`, once, however often the corrections change."""
    known, hidden = torch.tensor([model.known(correct)]), model.neck(features[None])
    plain, plain_states = model.infer_from_neck(hidden, torch.full_like(known, UNKNOWN))
    classes, states = model.infer_from_neck(hidden, known)
    before, after = _diagnosis(model, plain[0]), _diagnosis(model, classes[0])
    if states is None or plain_states is None:
        return Explanation(name, after.label, after.probabilities, before)

    sizes, (owner, position) = model.schema.sizes, every_state(model.schema)
    situation = Situation(model, hidden, known, classes, states, torch.zeros(known.shape))
    outcomes = situation.what_if(torch.zeros_like(owner), owner, position).split(sizes)
    concepts = []
    for concept, given, probs, plain_probs, outcome in zip(
        model.schema.concepts,
        known[0].tolist(),
        states[0].split(sizes),
        plain_states[0].split(sizes),
        outcomes,
        strict=True,
    ):
        corrected, state, first = given != UNKNOWN, int(probs.argmax()), int(plain_probs.argmax())
        # A correction leaves the other states no probability, so the model's own guess weighs them.
        others = (plain_probs if corrected else probs).double() + 1e-30
        others[state] = 0
        support = outcome[:, classes[0].argmax()].double()
        effect = support[state] - others @ support / others.sum() if len(others) > 1 else 0
        quality = model.config.concept_quality.get(concept.name)
        concepts.append(
            ConceptExplanation(
                concept.name,
                concept.states[state],
                float(probs[state]),
                dict(zip(concept.states, probs.tolist(), strict=True)),
                corrected,
                concept.states[first],
                float(plain_probs[first]),
                float(effect),
                0.0 if corrected else float(probs @ divergence(outcome, classes)),
                quality is not None and quality.reliable,
            )
        )
    unchecked = [concept for concept in concepts if not concept.corrected]
    return Explanation(
        name,
        after.label,
        after.probabilities,
        before,
        {concept.name: concept.state for concept in concepts if concept.corrected},
        concepts,
        max(unchecked, key=lambda concept: concept.expected_change).name if unchecked else None,
    )


def _diagnosis(model: Model, probs: Tensor) -> Diagnosis:
    classes = model.schema.classes
    return Diagnosis(classes[int(probs.argmax())], dict(zip(classes, probs.tolist(), strict=True)))
