"""A model's vocabulary: its concepts with their states, its classes and its given inputs."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import Field, model_validator

from cbmzoo._helpers.options import Options
from cbmzoo._helpers.spellings import bin_names, number_name, parse_number
from cbmzoo.errors import CbmzooError, find_name

UNKNOWN = -1
"""The state index of a concept whose value is not known. Targets and corrections both use it."""
MIN_PATIENTS_TO_SHARE = 10
"""A statistic of the training data is saved or reported only if it covers this many patients."""
LABELLED_BY, TRUE_STATES = "{} (model-labelled by)", "{} (true)"
"""The titles of the two extra columns that a table has for each model-labelled concept."""
MAX_CONCEPTS, MAX_STATES_IN_ALL = 1000, 10_000


def _number(cell: str) -> float | None:
    """The number in a cell, if any. Where both would do, the decimal mark is a point."""
    values = parse_number(cell)
    return values.get(".", values.get(","))


class Suggestion(Options):
    """Declares which states of a concept speak for a diagnosis."""

    diagnosis: str
    states: tuple[str, ...] = ()
    """Those that speak for it more than the others do. If empty, a higher step does."""

    def ranks(self, concept: "Concept") -> list[int]:
        """Ranks each state of the `concept`. A higher rank speaks more for the diagnosis."""
        if self.states:
            return [int(state in self.states) for state in concept.states]
        return list(range(len(concept.states)))

    def pairs(self, concept: "Concept") -> list[tuple[int, int]]:
        """Lists the positions of each two states whose first is one rank above the second."""
        ranked = list(enumerate(self.ranks(concept)))
        return [(a, b) for a, above in ranked for b, below in ranked if above == below + 1]

    def signs(self, concept: "Concept") -> list[int]:
        """Gives 1 to a state that is above all others, -1 to one below all, and 0 to the rest."""
        ranks = self.ranks(concept)
        alone = [rank for rank in ranks if ranks.count(rank) == 1]
        return [(r in alone) * ((r == max(ranks)) - (r == min(ranks))) for r in ranks]


class Concept(Options):
    """Names a concept and the states that it can be in."""

    name: str
    states: tuple[str, ...] = Field(min_length=1)
    edges: tuple[float, ...] | None = None
    """Where a numeric concept is cut into its states. An edge belongs to the state above it."""
    ordered: bool = False
    """Whether the states are steps on a scale, lowest first. Bins always are."""
    model_labelled: bool = False
    """Whether its states in the training data came from an image-text model."""
    suggests: tuple[Suggestion, ...] = Field((), exclude_if=lambda declared: not declared)
    """Its declared directions."""

    @property
    def ordinal(self) -> bool:
        """Tells whether one wrong state can be nearer to the truth than another."""
        return (self.ordered or self.edges is not None) and len(self.states) > 2

    @classmethod
    def binned(cls, name: str, edges: Sequence[float]) -> Self:
        """Makes the numeric concept `name`, with a state between each two of its `edges`."""
        return cls(name=name, states=bin_names(edges), edges=tuple(edges))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.edges is not None and len(self.edges) + 1 != len(self.states):
            raise ValueError(f"'{self.name}' needs one state more than it has edges")
        if not all(set(suggestion.states) <= set(self.states) for suggestion in self.suggests):
            raise ValueError(f"a direction is declared for a state that '{self.name}' lacks")
        return self

    def position(self, state: str | float) -> int:
        """Returns the position of `state`: a name or, if the concept is numeric, a number."""
        state = str(state)
        if state not in self.states and (value := _number(state)) is not None:
            if self.edges is not None:
                return bisect_right(self.edges, value)
            if "." in state or "," in state:
                state = number_name(value)
        return find_name("state", state, self.states, f"of '{self.name}'")


class Given(Options):
    """Names a clinical input that a model receives beside the image, such as the patient's age."""

    name: str
    states: tuple[str, ...] | None = Field(None, min_length=1)
    """Its states. None for a number."""
    limits: tuple[float, float] | None = None
    """The least and the greatest number that it takes. None in a model of format 1 or 2."""

    def limited_by(self, cells: Sequence[str]) -> Self:
        """Returns the input with limits well outside its training `cells`.

        They catch a wrong unit or a code for unknown, and are rounded to hide any patient's value.
        """
        values = [] if self.states else sorted(self.value(cell) for cell in cells if cell.strip())
        # One or two typing errors must not widen them.
        values = values[2:-2] if len(values) >= 20 else values
        if not values or values[0] == values[-1]:
            return self
        least, median, greatest = values[0], values[len(values) // 2], values[-1]
        margin = (greatest - least) / 2
        low, high = least - margin, greatest + margin
        if least >= 0:
            # An amount is never negative, and one that is skewed, as PSA is, reaches far up.
            low, high = max(low, 0), max(high, greatest**2 / median if median else 10 * greatest)
        digits = -math.floor(math.log10(margin))
        low, high = math.floor(low * 10**digits), math.ceil(high * 10**digits)
        limits = round(low / 10**digits, digits), round(high / 10**digits, digits)
        return self.model_copy(update={"limits": limits})

    def value(self, cell: str) -> float:
        """Returns the number in `cell`, or the position of its state. A blank is NaN."""
        if not cell.strip():
            return math.nan
        if self.states:
            return Concept(name=self.name, states=self.states).position(cell)
        if (number := _number(cell)) is None:
            raise CbmzooError(f"'{self.name}' takes a plain number, not '{cell}'.")
        if self.limits and not self.limits[0] <= number <= self.limits[1]:
            raise CbmzooError(
                f"'{self.name}' is {cell.strip()}, far from any in training: the model takes "
                f"{self.limits[0]:g} to {self.limits[1]:g}. Check its unit. If it is right, or "
                "means unknown, leave it out."
            )
        return number

    def name_of(self, value: float) -> str:
        """Returns the cell that stands for `value`."""
        if math.isnan(value):
            return ""
        return self.states[int(value)] if self.states else f"{value:.7g}"


class Schema(Options):
    """Lists a model's concepts, and the classes of its diagnosis."""

    concepts: tuple[Concept, ...]
    classes: tuple[str, ...] = Field(min_length=1)
    given: tuple[Given, ...] = Field((), max_length=MAX_CONCEPTS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.concepts) > MAX_CONCEPTS or sum(self.sizes) > MAX_STATES_IN_ALL:
            raise CbmzooError(
                f"{len(self.concepts):,} concepts with {sum(self.sizes):,} states are past the "
                f"limit of {MAX_CONCEPTS:,} with {MAX_STATES_IN_ALL:,}. Leave some out."
            )
        for names in (self.names, self.classes, *(concept.states for concept in self.concepts)):
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise CbmzooError(f"The name '{twice}' is used twice. Rename one of the two.")
        if not all(s.diagnosis in self.classes for c in self.concepts for s in c.suggests):
            raise ValueError("a direction is declared for a class that the model lacks")
        return self

    @property
    def names(self) -> list[str]:
        """Lists the names of the concepts."""
        return [concept.name for concept in self.concepts]

    @property
    def model_labelled(self) -> list[str]:
        """Lists the concepts whose training labels came from an image-text model."""
        return [concept.name for concept in self.concepts if concept.model_labelled]

    @property
    def declarations(self) -> list[str]:
        """Lists the declared directions, as `--suggests` takes them."""
        return [
            f"{suggestion.diagnosis}:{concept.name}{state}"
            for concept in self.concepts
            for suggestion in concept.suggests
            for state in [f"={state}" for state in suggestion.states] or [""]
        ]

    @property
    def sizes(self) -> list[int]:
        """Lists how many states each concept has."""
        return [len(concept.states) for concept in self.concepts]

    @property
    def ordinal(self) -> list[bool]:
        """Lists whether each concept is ordinal."""
        return [concept.ordinal for concept in self.concepts]

    def encode(self, corrections: Mapping[str, str | float]) -> list[int]:
        """Returns each concept's state index, or `UNKNOWN` if `corrections` leaves it out."""
        known = [UNKNOWN] * len(self.concepts)
        for name, state in corrections.items():
            position = find_name("concept", name, self.names)
            concept = self.concepts[position]
            if known[position] != UNKNOWN:
                raise CbmzooError(f"'{concept.name}' is corrected twice. Give it one state.")
            known[position] = concept.position(state)
        return known

    def decode(self, known: Sequence[int]) -> dict[str, str]:
        """Undoes `encode`: returns the concepts that have a state in `known`, with that state."""
        pairs = zip(self.concepts, known, strict=True)
        return {concept.name: concept.states[state] for concept, state in pairs if state >= 0}
