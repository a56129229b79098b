"""What `evaluate` finds: scores, clinical curves, a reader's scores and checks of heat maps."""

from typing import TYPE_CHECKING, Self

from cbmzoo._helpers.frames import DataFrame
from cbmzoo._helpers.record import Record
from cbmzoo._helpers.text import counted
from cbmzoo.analysis.results.scores import Difference, Interval, ReportedScores, SubgroupScores

if TYPE_CHECKING:
    from cbmzoo.model.predictions import Predictions


class Line(Record):
    x: list[float]
    y: list[float]


class ClinicalCurves(Record):
    """Holds a model's curves. Each point rests on many patients, so it reveals no single one."""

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
    """The observed frequency of that class, or else of the likeliest, against its probability."""
    net_benefit: Line | None
    """The decision curve: the net benefit at each threshold probability."""
    prevalence: float | None
    deferral: Line
    """The accuracy on the rest, against the share of least confident cases that are deferred."""


class ReaderCut(Record):
    """Holds a reader's scores if the answer `at_least` and all above it count as positive."""

    at_least: str
    sensitivity: Interval
    specificity: Interval
    versus: dict[str, dict[str, Difference]]
    """Each method's sensitivity and specificity minus the reader's, on the same cases."""


class ReaderScores(Record):
    """Holds the scores of a reader's own answers in `column`, in the `n` cases that have one."""

    column: str
    n: int
    unanswered: int
    """How many cases were left out because they have no answer."""
    scores: dict[str, Interval]
    """For answers on a scale, the AUROC. For diagnoses, the accuracy, sensitivity and so on."""
    cuts: list[ReaderCut]
    versus: dict[str, dict[str, Difference]]
    """Each method's scores minus the reader's, on those cases."""
    methods: dict[str, dict[str, Interval]]
    """Each method's own scores on those cases."""
    clinical: dict[str, ClinicalCurves]
    """Each method's curves on those cases."""


class PeakScores(Record):
    """Holds how often a map's peak lies `inside` the lesion, and how often `with_rim` added."""

    inside: Interval
    with_rim: Interval


class MapScores(Record):
    """Holds one map's checks. `moved` and `at_random` are means over the cases' `MapCheck`s."""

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
        held_out: Whether every scored case, or its patient, is in the model's own test part.
        left_out: How many cases were not scored, because the model was trained on them.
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
    def predictions(self) -> "Predictions":
        """Returns each scored case's prediction with its truth. It is not part of the JSON."""
        return self._predictions

    def with_predictions(self, predictions: "Predictions") -> Self:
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
