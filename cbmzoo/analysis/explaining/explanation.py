"""One case explained. Every number comes from a real intervention, so it suits any method."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.frames import DataFrame, frame, notebook_html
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
from cbmzoo.nn.features import Features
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
    """The probability of `state_before`, the likeliest state without any correction."""
    effect: float
    """The probability of the explanation's `effects_on` with this concept set to `state`, less that
    with it set to the other states, each weighted by its probability."""
    expected_change: float
    """How far checking it is expected to move the diagnosis, in nats. 0 once it is corrected."""
    reliable: bool
    """False if neither the concept's accuracy nor its AUROC was clearly good in validation."""
    supported: bool | None
    """False if `effect` is at least one percentage point, and the training data shows no clear
    association in the same direction. None in a model of format 1."""


@dataclass(frozen=True)
class GivenExplanation:
    name: str
    value: str | None
    """None if it was not known."""
    effect: float
    """The probability of `effects_on` with this input, less that with it unknown."""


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
        given: Each clinical input, such as age, with its effect.
        region: "given" or "found", in a model that was trained with masks.
        familiar: False if the image is unlike the training data. None if the model cannot tell.
        candidates: A short list of diagnoses, likeliest first. None in format 1.
        threshold: The positive class and the lowest probability at which it is diagnosed, if any.
        notes: Sentences about that threshold, and about what the model cannot do.
        positive: The model's positive class, if it has one.
        effects_on: The class that every effect is about: the positive one, or else `label`.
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
    positive: str | None = None
    effects_on: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "effects_on", self.positive or self.label)

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each concept."""
        keys = [key.name for key in fields(ConceptExplanation) if key.name != "probabilities"]
        rows = ([getattr(concept, key) for key in keys] for concept in self.concepts)
        return frame(["concept", *keys[1:]], rows)

    def __repr__(self) -> str:
        subject = "" if self.effects_on == self.label else f"{self.effects_on}: "
        diagnosis = f"{self.label} ({subject}{self.probabilities[self.effects_on]:.1%})"
        diagnosis = f"an unfamiliar image; {diagnosis}" if self.familiar is False else diagnosis
        return f"<Explanation: {diagnosis}, from {counted(len(self.concepts), 'concept')}>"

    def _repr_html_(self) -> str:
        ranked = sorted(self.probabilities.items(), key=lambda pair: -pair[1])[:5]
        shown = ["concept", "state", "probability", "corrected", "effect", "reliable", "supported"]
        tables = frame(["diagnosis", "probability"], ranked), self.to_frame()[shown]
        advice = [f"Effects are on the probability of {self.effects_on}."]
        if self.check_next:
            advice.append(f"Most worth checking next: {self.check_next}.")
        for given in self.given:
            value = given.value or "not known"
            advice.append(f"Given {given.name}: {value}, effect {given.effect:+.3f}.")
        if self.candidates:
            advice.append(f"Candidates: {', '.join(self.candidates)}.")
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
        given: The case's clinical inputs, such as {"age": 54}.
    """
    model = as_model(model)
    if image is None:
        if correct or mask is not None or given:
            raise CbmzooError("Corrections, masks and given inputs need a case. Give its image.")
        return learnt_by(model)
    case = model.read(image, mask, given)
    explanation = explain_encoded(model, model.encode(case), correct, case.names[0])
    region = "given" if case.inputs.marked[0] else "found"
    return replace(explanation, region=region) if model.config.image.regions else explanation


def explain_encoded(
    model: Model, features: Features, correct: Corrections | None = None, name: str | None = None
) -> Explanation:
    """Explains a case from its `features`, so that a new correction needs no backbone."""
    known, hidden = torch.tensor(model.known(correct)), model.predictor.hidden(features)
    plain, plain_states = model.predictor.from_hidden(hidden, torch.full_like(known, UNKNOWN))
    predictions = model.from_features(features, known.numpy())
    classes, states = torch.tensor(predictions.classes), torch.tensor(predictions.states)
    prediction, names = predictions[0], model.schema.classes
    assert isinstance(prediction, Prediction)
    (label_before,) = model.config.decision.of(plain, model.cuts(features)).tolist()
    situation = Situation(model, hidden, known, classes, states, torch.zeros(known.shape))
    positive = model.config.decision.positive
    label = names.index(prediction.label) if positive is None else positive
    concepts = list(_concepts(situation, label, plain_states[0])) if model.has_concepts else []
    changes = {c.name: c.expected_change for c in concepts if not c.corrected}
    return Explanation(
        name,
        prediction.label,
        prediction.probabilities,
        Diagnosis(names[label_before], dict(zip(names, plain[0].tolist(), strict=True))),
        prediction.corrections,
        concepts,
        check_next=max(changes, key=changes.__getitem__, default=None),
        given=list(_given_inputs(situation, label)),
        familiar=prediction.familiar,
        candidates=prediction.candidates,
        threshold=prediction.threshold,
        notes=[*model.notes, *ignored_inputs(prediction.ignored)],
        positive=None if positive is None else names[positive],
    )


def _concepts(case: Situation, label: int, uncorrected: Tensor) -> Iterator[ConceptExplanation]:
    """Each concept's effect on `label`. `uncorrected` [K] has the states before any correction."""
    model, (concept_of, position) = case.model, every_state(case.model.schema)
    outcomes = case.what_if(torch.zeros_like(concept_of), concept_of, position)
    ends = pairwise(accumulate(model.schema.sizes, initial=0))
    for g, (concept, (start, end)) in enumerate(zip(model.schema.concepts, ends, strict=True)):
        probs, before = case.states[0, start:end], uncorrected[start:end]
        corrected, state = int(case.known[0, g]) != UNKNOWN, int(probs.argmax())
        # A correction leaves the other states no probability, so the model's own guess weighs them.
        others = (before if corrected else probs).double() + 1e-30
        others[state] = 0
        risks = outcomes[start:end, label].double()
        effect = float(risks[state] - others @ risks / others.sum()) if len(others) > 1 else 0.0
        quality = model.config.concept_quality.get(concept.name)
        yield ConceptExplanation(
            concept.name,
            concept.states[state],
            float(probs[state]),
            dict(zip(concept.states, probs.tolist(), strict=True)),
            corrected,
            concept.states[int(before.argmax())],
            float(before.max()),
            effect,
            0.0 if corrected else float(probs @ divergence(outcomes[start:end], case.classes)),
            quality is not None and quality.reliable,
            model.effects.supports(start + state, label, effect) if model.effects else None,
        )


def _given_inputs(case: Situation, label: int) -> Iterator[GivenExplanation]:
    """Each clinical input's effect on `label`."""
    model, values = case.model, case.hidden.given
    for column, given in enumerate(model.schema.given):
        without = replace(case.hidden, given=values.clone())
        without.given[0, column] = torch.nan
        probability = float(model.predictor.from_hidden(without, case.known).classes[0, label])
        value = given.name_of(float(values[0, column])) or None
        yield GivenExplanation(given.name, value, float(case.classes[0, label]) - probability)
