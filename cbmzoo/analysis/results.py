"""The results of scoring, as typed records. Each is also the dictionary that `--json` prints.

An undefined score is None. Nothing here imports torch, for the command line's sake.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from cbmzoo._helpers.frames import frame, notebook_html
from cbmzoo._helpers.record import Record
from cbmzoo._helpers.text import SCORE_TITLES, counted

if TYPE_CHECKING:
    from pandas import DataFrame

    from cbmzoo.model.predictions import Predictions


class Interval(TypedDict):
    """A score with its 95% interval."""

    mean: float | None
    low: float | None
    high: float | None


class ClassScores(Record):
    n: int
    recall: float | None


class ConceptScores(Record):
    """Holds one concept's scores, over the `n` cases whose state is known."""

    n: int
    accuracy: float | None
    balanced_accuracy: float | None
    f1: float | None
    auroc: float | None
    majority_accuracy: float | None
    mean_error: float | None
    """How many steps the likeliest state is off, on average. None unless the concept is ordinal."""
    within_one: float | None
    """How often it is at most one step off."""
    counts: dict[str, int]


class Scores(Record):
    """Holds a model's scores on `n` cases. The `concept_` scores are means over the concepts."""

    n: int
    accuracy: float | None
    balanced_accuracy: float | None
    f1: float | None
    auroc: float | None
    calibration_error: float | None
    only_answer: str | None
    """The class that the model named for every case, if it did."""
    majority_class: str
    majority_accuracy: float
    classes: dict[str, ClassScores]
    n_with_concepts: int
    corrected_accuracy: float | None
    """The accuracy on those cases, with every known concept set to its true state."""
    corrected_auroc: float | None
    maskless_accuracy: float | None
    """The accuracy when a model that was trained with masks has to find each region itself."""
    maskless_auroc: float | None
    maskless_concept_auroc: float | None
    concept_accuracy: float | None
    concept_auroc: float | None
    concept_f1: float | None
    concepts: dict[str, ConceptScores]


class ReportedScores(Scores):
    """Scores with their intervals, and with the sentences that must stay beside them."""

    intervals: dict[str, Interval]
    bootstrap_over: str
    cautions: list[str]
    handling: list[str]

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each score, and the ends of its 95% interval."""
        return frame(["score", "value", "low", "high"], self._rows())

    def _rows(self) -> Iterator[list[Any]]:
        for name in [*SCORE_TITLES, "majority_accuracy"]:
            ends: Mapping[str, Any] = self.intervals.get(name, {})
            if self[name] is not None:
                yield [name, self[name], ends.get("low"), ends.get("high")]

    def as_html(self, title: str) -> str:
        """Returns what a notebook shows under `title`."""
        keys = ["n", "accuracy", "majority_accuracy", "auroc", "f1"]
        ordinal = any(own.mean_error is not None for own in self.concepts.values())
        keys += ["mean_error", "within_one"] * ordinal
        rows = ([name, *(own[key] for key in keys)] for name, own in self.concepts.items())
        notes = [
            f"The intervals are from a bootstrap over {self.bootstrap_over}.",
            *(f"Caution: {text}" for text in self.cautions),
            *self.handling,
        ]
        return notebook_html(title, self.to_frame(), frame(["concept", *keys], rows), notes=notes)


class Metrics(Record):
    """Holds a run's scores, as `metrics.json` does."""

    val: Scores
    test: ReportedScores
    out_of_fold: bool
    """Whether `val` scores every case that taught, each by heads that did not learn from it."""
    cross_validated: bool
    """Whether `test` scores five folds' models, because this one learnt from every case."""


class SubgroupScores(Record):
    """Holds the scores of the `n` cases, in so many `groups`, with one value of a column."""

    n: int
    groups: int
    accuracy: Interval
    balanced_accuracy: Interval
    f1: Interval
    auroc: Interval
    calibration_error: Interval


class Evaluation(Record):
    """Holds what `evaluate` found.

    Attributes:
        test: The scores. They are test scores in the strict sense only if `held_out`.
        subgroups: For each column that was asked for, the scores of each of its values.
        dataset: The data's name.
        held_out: Whether all scored cases are of the model's own test part, or of its patients.
        left_out: How many cases were not scored, because the model learnt from them.
        notes: What was decided about the data.
    """

    test: ReportedScores
    subgroups: dict[str, dict[str, SubgroupScores]]
    dataset: str
    held_out: bool
    left_out: int
    notes: list[str]

    @property
    def predictions(self) -> Predictions:
        """Returns each scored case's prediction with its truth. It is not part of the JSON."""
        return self._predictions

    def with_predictions(self, predictions: Predictions) -> Evaluation:
        """Attaches the `predictions` that the scores came from, and returns itself."""
        self._predictions = predictions
        return self

    @property
    def title(self) -> str:
        """Says how many cases were scored, and calls them test cases only if they are."""
        return f"{self.dataset}: {counted(self.test.n, 'test case' if self.held_out else 'case')}"

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each score, and the ends of its 95% interval."""
        return self.test.to_frame()

    def _repr_html_(self) -> str:
        return self.test.as_html(self.title)


class Curve(Record):
    """The accuracy after 0, 1, 2, ... corrections, with the ends of each point's interval."""

    accuracy: list[float]
    low: list[float | None]
    high: list[float | None]
    correctable: int
    """How many concepts are not withheld. The curve is level after this many corrections."""
    area: Interval
    """The mean height of the curve, up to `correctable`."""
    benefit: Interval
    """The `area`, less the accuracy without corrections."""


class Band(TypedDict):
    low: list[float | None]
    high: list[float | None]


class Interventions(Record):
    """Holds the curves of `intervene`. The first three fields are keyed by the policy.

    Attributes:
        curves: The accuracy after 0, 1, 2, ... corrections.
        bands: The ends of each point's 95% interval.
        areas: Each curve's mean height.
        oracles: The policies that see the truth.
        n: How many cases were scored, which are those that have concepts.
        withheld: The concepts that were never corrected.
        error_rate: The share of corrections that were wrong.

    The other fields are those of an `Evaluation` and of its scores.
    """

    curves: dict[str, list[float]]
    bands: dict[str, Band]
    areas: dict[str, Interval]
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
            [
                policy,
                step,
                accuracy,
                self.bands[policy]["low"][step],
                self.bands[policy]["high"][step],
            ]
            for policy, curve in self.curves.items()
            for step, accuracy in enumerate(curve)
        )
        return frame(["policy", "corrected", "accuracy", "low", "high"], rows)

    def _repr_html_(self) -> str:
        title = f"Accuracy on {counted(self.n, 'case')} of {self.dataset}"
        notes = [f"Caution: {text}" for text in self.cautions]
        return notebook_html(title, self.to_frame(), notes=notes)
