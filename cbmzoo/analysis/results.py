"""The results of scoring, as typed records. Each is also the dictionary that `--json` prints.

An undefined score is None. Nothing here imports torch, for the command line's sake.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypedDict

from cbmzoo._helpers.frames import frame, notebook_html
from cbmzoo._helpers.record import Record
from cbmzoo._helpers.text import SCORE_TITLES, by_cases, counted

if TYPE_CHECKING:
    from pandas import DataFrame

    from cbmzoo.model.predictions import Predictions


class Interval(TypedDict):
    """A score with its 95% interval. The ends are None if too few patients support them."""

    mean: float | None
    low: float | None
    high: float | None


class Difference(Interval):
    verdict: str
    """One of "better", "worse" and "no detectable difference"."""


class DiagnosisScores[Value](Record):
    """Holds the scores of the diagnosis, as plain numbers or with their intervals.

    Those that begin with `corrected_` have every known concept set to its truth, in the cases that
    have any. If other cases have none, `annotated_` scores those same cases without corrections.
    Under `maskless_`, a model that was trained with masks finds each region itself.
    """

    accuracy: Value
    balanced_accuracy: Value
    f1: Value
    auroc: Value
    """Over several folds, it is the mean of their own AUROCs."""
    pooled_auroc: Value | None
    """The AUROC of several folds' cases together, which their calibrations can distort."""
    sensitivity: Value | None
    """This and the next three need a positive class."""
    specificity: Value | None
    ppv: Value | None
    npv: Value | None
    calibration_error: Value
    """That of the risk, with a positive class or two classes. Otherwise the likeliest class's."""
    calibration_error_by_chance: Value
    """What a perfectly calibrated model would show, with the same patients and probabilities."""
    calibration_slope: Value | None
    """Of the risk. It is 1 if that is true, and less if its values are too extreme."""
    calibration_intercept: Value | None
    """Of the risk. It is 0 if that is true, and more if it is too low on the whole."""
    coverage: Value | None
    """The share of cases whose true diagnosis is among their candidates."""
    set_size: Value | None
    """How many candidates a case has, on average."""
    unfamiliar: Value | None
    """The share of cases that are flagged as unlike the training data."""
    annotated_accuracy: Value | None
    annotated_auroc: Value | None
    annotated_sensitivity: Value | None
    annotated_specificity: Value | None
    annotated_ppv: Value | None
    annotated_npv: Value | None
    annotated_calibration_error: Value | None
    annotated_calibration_error_by_chance: Value | None
    annotated_calibration_slope: Value | None
    annotated_calibration_intercept: Value | None
    annotated_coverage: Value | None
    annotated_set_size: Value | None
    half_corrected_calibration_error: Value | None
    half_corrected_calibration_error_by_chance: Value | None
    half_corrected_calibration_slope: Value | None
    half_corrected_calibration_intercept: Value | None
    corrected_accuracy: Value | None
    corrected_auroc: Value | None
    corrected_sensitivity: Value | None
    corrected_specificity: Value | None
    corrected_ppv: Value | None
    corrected_npv: Value | None
    corrected_calibration_error: Value | None
    corrected_calibration_error_by_chance: Value | None
    corrected_calibration_slope: Value | None
    corrected_calibration_intercept: Value | None
    corrected_coverage: Value | None
    corrected_set_size: Value | None
    maskless_accuracy: Value | None
    maskless_auroc: Value | None
    maskless_sensitivity: Value | None
    maskless_specificity: Value | None
    maskless_ppv: Value | None
    maskless_npv: Value | None
    maskless_calibration_error: Value | None
    maskless_calibration_error_by_chance: Value | None
    maskless_calibration_slope: Value | None
    maskless_calibration_intercept: Value | None
    maskless_coverage: Value | None
    maskless_set_size: Value | None


DIAGNOSIS_SCORES = tuple(DiagnosisScores.__annotations__)


def picked(intervals: Mapping[str, Interval], names: Iterable[str]) -> dict[str, Any]:
    """The fields `names` of a record, with None for each score that was not taken."""
    return {name: intervals.get(name) for name in names}


class ClassScores(Record):
    """Holds the scores of the `n` cases of one true class."""

    n: int
    recall: float | None
    coverage: float | None
    set_size: float | None


class ConceptScores(Record):
    """Holds one concept's scores, over the `n` cases whose state is known."""

    n: int
    accuracy: float | None
    balanced_accuracy: float | None
    f1: float | None
    auroc: float | None
    calibration_error: float | None
    majority_accuracy: float | None
    mean_error: float | None
    """How many steps the likeliest state is off, on average. None unless the concept is ordinal."""
    within_one: float | None
    """How often it is at most one step off."""
    counts: dict[str, int]


class Scores(DiagnosisScores[float | None]):
    """Holds a model's scores on `n` cases. The `concept_` scores are means over the concepts."""

    n: int
    positive: str | None
    """The class that sensitivity and specificity are about."""
    risk_of: str | None
    """The class whose probability the calibration scores are about. None for the likeliest."""
    only_answer: str | None
    """The class that the model named for every case, if it did."""
    majority_class: str
    majority_accuracy: float
    classes: dict[str, ClassScores]
    n_with_concepts: int
    maskless_concept_auroc: float | None
    concept_accuracy: float | None
    concept_auroc: float | None
    concept_f1: float | None
    concept_calibration_error: float | None
    concepts: dict[str, ConceptScores]

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Reads saved scores, without a calibration error that was not yet measured on the risk."""
        has_risk = values.get("positive") is not None or len(values.get("classes", ())) == 2
        if has_risk and "risk_of" not in values:
            outdated = {name for name in DIAGNOSIS_SCORES if "calibration_error" in name}
            intervals = {k: v for k, v in values.get("intervals", {}).items() if k not in outdated}
            values = {**values, **dict.fromkeys(outdated), "intervals": intervals}
        return super().from_json(values)


class ReportedScores(Scores):
    """Scores with their intervals, and with the sentences that must stay beside them."""

    folds: int
    """How many folds' models the cases were predicted by."""
    intervals: dict[str, Interval]
    bootstrap_over: str
    cautions: list[str]
    handling: list[str]

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each score, and the ends of its 95% interval."""
        return self._frame(self._taken())

    def _taken(self) -> list[str]:
        return [name for name in [*SCORE_TITLES, "majority_accuracy"] if self[name] is not None]

    def _frame(self, names: Iterable[str], header: str = "score") -> DataFrame:
        def row(name: str) -> list[Any]:
            ends: Mapping[str, Any] = self.intervals.get(name, {})
            return [name, self[name], ends.get("low"), ends.get("high")]

        return frame([header, "value", "low", "high"], map(row, names))

    def as_html(self, title: str) -> str:
        """Returns what a notebook shows under `title`."""
        keys = ["n", "accuracy", "majority_accuracy", "auroc", "f1"]
        ordinal = any(own.mean_error is not None for own in self.concepts.values())
        keys += ["mean_error", "within_one"] * ordinal
        rows = ([name, *(own[key] for key in keys)] for name, own in self.concepts.items())
        notes = [
            f"The intervals are from a bootstrap over {self.bootstrap_over}. A score has none if "
            "it rests on too few patients.",
            *self.handling,
        ]
        groups = by_cases(self._taken(), self.n, self.n_with_concepts)
        scores = (self._frame(names, f"score{ending}") for ending, names in groups.items())
        return notebook_html(
            title, *scores, frame(["concept", *keys], rows), notes=notes, cautions=self.cautions
        )


class Metrics(Record):
    """Holds a run's scores, as `metrics.json` does."""

    val: Scores
    test: ReportedScores
    out_of_fold: bool
    """Whether `val` scores every case that taught, each by heads that did not learn from it."""
    cross_validated: bool
    """Whether `test` scores five folds' models, because this one learnt from every case."""


class SubgroupScores(DiagnosisScores[Interval]):
    """Holds the scores of the `n` cases, in so many `groups`, with one value of a column."""

    n: int
    n_with_concepts: int
    groups: int


class Line(TypedDict):
    x: list[float]
    y: list[float]


class ClinicalCurves(Record):
    """Holds a model's curves. Each point rests on many patients, and none on one."""

    n: int
    """How many cases they were drawn from."""
    about: str | None
    """The class that counts as positive. None for a mean over the classes."""
    roc: Line
    """Sensitivity against 1 - specificity, averaged over the folds."""
    precision_recall: Line
    """PPV against sensitivity, averaged over the folds."""
    average_precision: float | None
    calibration: Line
    """How often that class, or else the likeliest, is the truth, against its probability."""
    net_benefit: Line | None
    """The decision curve: the net benefit of acting from each probability on."""
    prevalence: float | None
    deferral: Line
    """The accuracy on the rest, against the share of least certain cases handed to a clinician."""


class ReaderCut(Record):
    """Holds a reader's scores if the answer `at_least` and all above it count as positive."""

    at_least: str
    sensitivity: Interval
    specificity: Interval
    versus: dict[str, dict[str, Difference]]
    """Each method's sensitivity and specificity less the reader's, on the same cases."""


class ReaderScores(Record):
    """Holds the scores of a reader's own answers in `column`, in the `n` cases that have one."""

    column: str
    n: int
    unanswered: int
    """How many cases were left out for want of an answer."""
    scores: dict[str, Interval]
    """The AUROC of answers on a scale. Of others, their accuracy, sensitivity and the like."""
    cuts: list[ReaderCut]
    versus: dict[str, dict[str, Difference]]
    """Each method's scores less the reader's, on those cases."""
    methods: dict[str, dict[str, Interval]]
    """Each method's own scores on those cases."""
    clinical: dict[str, ClinicalCurves]
    """Each method's curves on those cases."""


class PeakScores(Record):
    """Holds how often a map's peak lies `inside` the lesion, or that or on its rim."""

    inside: Interval
    with_rim: Interval


class MapScores(Record):
    """Holds one map's checks. The first two are means of those of a `MapCheck`."""

    moved: float | None
    at_random: float | None
    peak: PeakScores | None
    passes: bool | None
    """Whether `moved` is clearly the greater. For the region: whether it beats the usual place."""


class MapsChecked(Record):
    """Holds the checks of the heat maps of `n` cases."""

    n: int
    maps: dict[str, MapScores]
    usual_place: PeakScores | None
    """The scores of a map that always points where the other cases' lesions mostly are."""


class Evaluation(Record):
    """Holds what `evaluate` found.

    Attributes:
        test: The scores. They are test scores in the strict sense only if `held_out`.
        subgroups: For each column that was asked for, the scores of each of its values.
        clinical: The ROC curve and the others, "uncorrected" and "corrected". If only some cases
            have concepts, "annotated" has those cases' curves without corrections.
        reader: The scores of a reader's own answers, if a column has them.
        maps: The checks of the heat maps, if they were asked for.
        dataset: The data's name.
        held_out: Whether all scored cases are of the model's own test part, or of its patients.
        left_out: How many cases were not scored, because the model learnt from them.
        notes: What was decided about the data.
    """

    test: ReportedScores
    subgroups: dict[str, dict[str, SubgroupScores]]
    clinical: dict[str, ClinicalCurves]
    reader: ReaderScores | None
    maps: MapsChecked | None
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
        return notebook_html(title, self.to_frame(), cautions=self.cautions)


class StateEffect(Record):
    """Holds what one state does to one diagnosis. The numbers are differences of probabilities."""

    concept: str
    state: str
    diagnosis: str
    effect: float
    """The diagnosis's mean probability with the state set, less that with the concept's others."""
    lowest: float | None
    """The least effect in the folds' models, if there were any."""
    highest: float | None
    association: float | None
    """The diagnosis's share of the training cases with the state, less that of those without."""
    low: float | None
    """The lower end of the association's 95% interval."""
    high: float | None
    support: str
    """One of "supported", "contradicted", "no clear association", "too few patients" and
    "negligible"."""


class Learnt(Record):
    """Holds what a model has learnt, as `explain` gives it without an image.

    Attributes:
        effects: Each state's effect on each diagnosis, beside the association in the data.
        classes: The diagnoses.
        positive: The one that counts as positive, if any does.
        neutral_names: What its picture calls each word that hardly any patients have.
    """

    effects: list[StateEffect]
    classes: list[str]
    positive: str | None
    neutral_names: dict[str, str]

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each state and diagnosis."""
        return frame(list(StateEffect.__annotations__), (list(e.values()) for e in self.effects))

    def _repr_html_(self) -> str:
        return notebook_html("What the model has learnt", self.to_frame())


class CohortRow(Record):
    """Holds how many cases of each of the cohort's columns have one `value` of a fact."""

    name: str
    value: str
    counts: list[int]


class Cohort(Record):
    """Describes the cases that were used, in all and in each further one of `columns`."""

    flow: dict[str, int]
    """How many rows were excluded for each reason."""
    columns: list[str]
    cases: list[int]
    patients: list[int]
    rows: list[CohortRow]
    amounts: dict[str, list[list[float] | None]]
    """The three quartiles of each given input that is a number."""
