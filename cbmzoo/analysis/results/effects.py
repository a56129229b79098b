"""What `explain` finds without an image: each state's effect on each diagnosis."""

from cbmzoo._helpers.frames import DataFrame, frame, notebook_html
from cbmzoo._helpers.record import Record


class StateEffect(Record):
    """Holds what one state does to one diagnosis. The numbers are differences of probabilities."""

    concept: str
    state: str
    diagnosis: str
    effect: float
    """The diagnosis's mean probability with this state, minus that with the other states."""
    lowest: float | None
    """The smallest effect in the folds' models, if there were any."""
    highest: float | None
    association: float | None
    """The diagnosis's frequency in training cases with the state, minus that in the others."""
    low: float | None
    """The lower end of the association's 95% interval."""
    high: float | None
    support: str
    """One of "supported", "contradicted", "no clear association", "too few patients" and
    "negligible"."""
    declared: str | None
    """What was declared of this state and diagnosis: "for", "against", "higher is for" or "higher
    is against". None if nothing was."""
    against_declaration: bool
    """Whether the effect has the sign that a declaration rules out."""


class Learnt(Record):
    """Holds what a model has learnt, as `explain` gives it without an image.

    Attributes:
        effects: Each state's effect on each diagnosis, beside the association in the data.
        classes: The diagnoses.
        positive: The one that counts as positive, if any does.
        guaranteed: Whether directions were declared, and no correction can go against one.
        neutral_names: The figure's placeholder for each name that too few patients share.
    """

    effects: list[StateEffect]
    classes: list[str]
    positive: str | None
    guaranteed: bool
    neutral_names: dict[str, str]

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each state and diagnosis."""
        return frame(list(StateEffect.__annotations__), (list(e.values()) for e in self.effects))

    def _repr_html_(self) -> str:
        return notebook_html("What the model has learnt", self.to_frame())
