"""One case explained. Every figure comes from really intervening, so it holds for any method."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.frames import frame, notebook_html
from cbmzoo._helpers.text import RESEARCH_ONLY, UNFAMILIAR, counted
from cbmzoo.analysis.explaining.effects import learnt_by
from cbmzoo.analysis.policy import Situation, divergence, every_state
from cbmzoo.analysis.results.effects import Learnt
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.cautions import ignored_inputs
from cbmzoo.model.corrections import Corrections
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Prediction
from cbmzoo.schema import UNKNOWN

if TYPE_CHECKING:
    from pandas import DataFrame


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
    """The diagnosis's probability without any correction."""
    effect: float
    """The diagnosis's probability with this concept set to `state`, less that with it set to the
    other states, each weighted by its probability. Above 0, the state speaks for the diagnosis."""
    expected_change: float
    """How far checking it is expected to move the diagnosis, in nats. 0 once it is corrected."""
    reliable: bool
    """False if neither the concept's accuracy nor its AUROC was clearly good in validation."""
    supported: bool | None
    """False if the training data does not clearly show the state to go with the diagnosis the way
    that its `effect` does, unless that is under one point. None in a model of format 1."""


@dataclass(frozen=True)
class GivenExplanation:
    name: str
    value: str | None
    """None if it was not known."""
    effect: float
    """The diagnosis's probability with this input, less that with it unknown."""


@dataclass(frozen=True, repr=False)
class Explanation:
    """Says what each concept does to one case's diagnosis.

    Attributes:
        image: The path as it was given, or None for an image in memory.
        label: The diagnosis, given the corrections.
        probabilities: Each class's probability, given the corrections.
        before: The diagnosis without any correction.
        corrections: The concepts that were set, with their states.
        concepts: Each concept's state and effect, in the model's order. Empty if it has none.
        check_next: The uncorrected concept that is expected to move the diagnosis most.
        given: Each input that the model is told, with its effect.
        region: "given" or "found", in a model that was trained with masks.
        familiar: False if the image is unlike the training data. None if the model cannot tell.
        candidates: A short list of diagnoses, likeliest first. None in format 1.
        threshold: The positive class with the probability from which it is named, if it has one.
        notes: Sentences about that threshold, and about what the model cannot do.
    """

    image: str | None
    label: str
    probabilities: dict[str, float]
    before: Diagnosis
    corrections: dict[str, str] = field(default_factory=dict)
    concepts: list[ConceptExplanation] = field(default_factory=list)
    check_next: str | None = None
    given: list[GivenExplanation] = field(default_factory=list)
    region: str | None = None
    familiar: bool | None = None
    candidates: list[str] | None = None
    threshold: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def to_frame(self) -> "DataFrame":
        """Returns a DataFrame with a row for each concept."""
        keys = [one.name for one in fields(ConceptExplanation) if one.name != "probabilities"]
        rows = ([getattr(concept, key) for key in keys] for concept in self.concepts)
        return frame(["concept", *keys[1:]], rows)

    def __repr__(self) -> str:
        diagnosis = f"{self.label} ({self.probabilities[self.label]:.1%})"
        diagnosis = f"an unfamiliar image; {diagnosis}" if self.familiar is False else diagnosis
        return f"<Explanation: {diagnosis}, from {counted(len(self.concepts), 'concept')}>"

    def _repr_html_(self) -> str:
        ranked = sorted(self.probabilities.items(), key=lambda pair: -pair[1])[:5]
        shown = ["concept", "state", "probability", "corrected", "effect", "reliable", "supported"]
        advice = [f"Most worth checking next: {self.check_next}."] if self.check_next else []
        tables = frame(["diagnosis", "probability"], ranked), self.to_frame()[shown]
        advice += [
            f"Given {one.name}: {one.value or 'not known'}, effect {one.effect:+.3f}."
            for one in self.given
        ]
        advice += [f"Candidates: {', '.join(self.candidates)}."] if self.candidates else []
        title = UNFAMILIAR if self.familiar is False else f"Diagnosis: {self.label}"
        return notebook_html(title, *tables, notes=[*advice, *self.notes, RESEARCH_ONLY])


@checks_types
def explain(
    model: ModelLike,
    image: Any = None,
    correct: Mapping[str, Any] | None = None,
    *,
    mask: Any = None,
    given: Mapping[str, Any] | None = None,
) -> Explanation | Learnt:
    """Finds what each concept does to one case's diagnosis, by setting it to each of its states.

    Without an image, it returns what the model has learnt: each state's effect on each diagnosis.

    Args:
        model: A `Model`, or whatever `load` takes.
        image: A path, a PIL image or an array. For a model of several images, a list of them.
        correct: Concepts and their true states.
        mask: The lesion's mask or `Box`, or a list with one for each image.
        given: The inputs that the model is told, such as {"age": 54}.
    """
    model = as_model(model)
    if image is None:
        if correct or mask is not None or given:
            raise CbmzooError("Corrections, masks and given inputs are a case's. Give its image.")
        return learnt_by(model)
    asked = model.read(image, mask, given)
    done = explain_encoded(model, model.encode(asked), correct, asked.names[0])
    region = "given" if asked.inputs.marked[0] else "found"
    return replace(done, region=region) if model.config.image.regions else done


def explain_encoded(
    model: Model, features: Tensor, correct: Corrections | None = None, name: str | None = None
) -> Explanation:
    """Explains a case from its `features` [D], so that a new correction needs no backbone."""
    known, hidden = torch.tensor(model.known(correct)), model.predictor.hidden(features[None])
    plain, plain_states = model.predictor.given(hidden, torch.full_like(known, UNKNOWN))
    answers = model.from_features(features[None], known.numpy())
    classes, states, answer = (
        torch.tensor(answers.classes),
        torch.tensor(answers.states),
        answers[0],
    )
    assert isinstance(answer, Prediction)
    after = Diagnosis(answer.label, answer.probabilities)
    whole = Explanation(
        name,
        after.label,
        after.probabilities,
        _diagnosis(model, plain, features[None]),
        answer.corrections,
        given=_given(model, hidden, known, after),
        familiar=answer.familiar,
        candidates=answer.candidates,
        threshold=answer.threshold,
        notes=[*model.notes, *ignored_inputs(answer.ignored)],
    )
    if not model.has_concepts:
        return whole

    sizes, (owner, position) = model.schema.sizes, every_state(model.schema)
    situation = Situation(model, hidden, known, classes, states, torch.zeros(known.shape))
    outcomes = situation.what_if(torch.zeros_like(owner), owner, position).split(sizes)
    concepts, label = [], model.schema.classes.index(after.label)
    for concept, start, given, probs, plain_probs, outcome in zip(
        model.schema.concepts,
        accumulate(sizes[:-1], initial=0),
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
        support = outcome[:, label].double()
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
                model.effects.supports(start + state, label, float(effect))
                if model.effects
                else None,
            )
        )
    unchecked = [concept for concept in concepts if not concept.corrected]
    first_to_check = max(unchecked, key=lambda one: one.expected_change).name if unchecked else None
    return replace(whole, concepts=concepts, check_next=first_to_check)


def _given(model: Model, hidden: Tensor, known: Tensor, found: Diagnosis) -> list[GivenExplanation]:
    inputs, label, explained = model.schema.given, model.schema.classes.index(found.label), []
    for column, one in enumerate(inputs, hidden.shape[1] - len(inputs)):
        without = hidden.clone()
        without[0, column] = torch.nan
        chance = float(model.predictor.given(without, known).classes[0, label])
        value = one.name_of(float(hidden[0, column])) or None
        explained.append(
            GivenExplanation(one.name, value, found.probabilities[found.label] - chance)
        )
    return explained


def _diagnosis(model: Model, probs: Tensor, features: Tensor) -> Diagnosis:
    classes = model.schema.classes
    (decided,) = model.config.decision.of(probs, model.cuts(features)).tolist()
    return Diagnosis(classes[decided], dict(zip(classes, probs[0].tolist(), strict=True)))
