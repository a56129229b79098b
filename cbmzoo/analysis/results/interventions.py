"""What `intervene` finds."""

from cbmzoo._helpers.frames import DataFrame, frame, notebook_html
from cbmzoo._helpers.record import Record
from cbmzoo._helpers.text import counted
from cbmzoo.analysis.results.scores import Interval


class Curve(Record):
    """The accuracy after 0, 1, 2, ... corrections, with the ends of each point's interval."""

    accuracy: list[float]
    low: list[float | None]
    high: list[float | None]
    correctable: int
    """How many concepts are not withheld. The curve is flat after this many corrections."""
    area: Interval
    """The mean height of the curve, up to `correctable`."""
    benefit: Interval
    """The `area`, minus the accuracy without corrections."""


class Band(Record):
    low: list[float | None]
    high: list[float | None]


class Interventions(Record):
    """Holds the curves of `intervene`. The first three fields are keyed by the policy.

    Attributes:
        curves: The accuracy after 0, 1, 2, ... corrections.
        bands: The ends of each point's 95% interval.
        areas: Each curve's mean height.
        measured: The numbers of corrections that were tried. Between them, curves are straight.
        oracles: The policies that see the truth.
        n: How many cases were scored, which are those that have concepts.
        withheld: The concepts that were never corrected.
        error_rate: The share of corrections that were wrong.

    The other fields are those of an `Evaluation` and of its scores.
    """

    curves: dict[str, list[float]]
    bands: dict[str, Band]
    areas: dict[str, Interval]
    measured: list[int]
    oracles: list[str]
    n: int
    withheld: list[str]
    error_rate: float
    dataset: str
    held_out: bool
    left_out: int
    bootstrap_over: str
    cautions: list[str]
    handling: list[str]
    notes: list[str]

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each policy and number of corrections."""
        rows = (
            [policy, step, *point]
            for policy, band in self.bands.items()
            for step, point in enumerate(zip(self.curves[policy], band.low, band.high, strict=True))
        )
        return frame(["policy", "corrected", "accuracy", "low", "high"], rows)

    def _repr_html_(self) -> str:
        title = f"Accuracy on {counted(self.n, 'case')} of {self.dataset}"
        return notebook_html(title, self.to_frame(), cautions=self.cautions)
