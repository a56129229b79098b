"""The scores of the diagnosis and of the concepts, with and without intervals."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from cbmzoo._helpers.frames import DataFrame, frame, notebook_html
from cbmzoo._helpers.record import Record
from cbmzoo._helpers.text import SCORE_TITLES, group_scores_by_cases, single_corrections_in_words


class Scenario(StrEnum):
    """What a model was given when it made the diagnoses that a score is about."""

    UNCORRECTED = "uncorrected"
    ANNOTATED = "annotated"
    """Also uncorrected, but scored only on the cases with concepts, as the next two are."""
    HALF_CORRECTED = "half_corrected"
    """With a random half of each case's known concepts corrected."""
    CORRECTED = "corrected"
    """With every known concept corrected."""
    MASKLESS = "maskless"
    """Without the cases' masks, in a model that uses them."""

    @property
    def needs_concepts(self) -> bool:
        return self not in (Scenario.UNCORRECTED, Scenario.MASKLESS)

    def key(self, score: str) -> str:
        """The name of a `score` under this scenario in the JSON, such as "corrected_auroc"."""
        return score if self is Scenario.UNCORRECTED else f"{self}_{score}"


class Interval(Record):
    """A score with its 95% interval. The ends are None if too few patients support them."""

    mean: float | None
    low: float | None
    high: float | None


class Difference(Interval):
    verdict: str
    """One of "better", "worse" and "no detectable difference"."""


class DiagnosisScores[Value](Record):
    """Holds the scores of the diagnosis, as plain numbers or with their intervals.

    Most also come with a `Scenario` as their prefix, as in `corrected_auroc`.
    `corrected_` scores cover the cases that have concepts. If some cases have none, `annotated_`
    scores cover the same cases without corrections.
    """

    accuracy: Value
    balanced_accuracy: Value
    f1: Value
    auroc: Value
    """Over several folds, it is the mean of their own AUROCs."""
    pooled_auroc: Value | None
    """The AUROC of all folds' cases together. Differences in calibration can distort it."""
    sensitivity: Value | None
    """This and the next three need a positive class."""
    specificity: Value | None
    ppv: Value | None
    npv: Value | None
    calibration_error: Value
    """Measured on the risk, given a positive class or two classes; else on the likeliest class."""
    calibration_error_by_chance: Value
    """What a perfectly calibrated model would show, with the same patients and probabilities."""
    calibration_slope: Value | None
    """1 if the predicted risks are calibrated, and less if they are too extreme."""
    calibration_intercept: Value | None
    """0 if the predicted risks are calibrated, and more if they are too low on average."""
    coverage: Value | None
    """The share of cases whose true diagnosis is among their candidates."""
    set_size: Value | None
    """How many candidates a case has, on average."""
    unfamiliar: Value | None
    """The share of cases that are flagged as unlike the training data."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Value | None: ...


_CALIBRATION = [f"calibration_{s}" for s in ("error", "error_by_chance", "slope", "intercept")]
_DECISIONS = ["accuracy", "auroc", "sensitivity", "specificity", "ppv", "npv"]
_BY_SCENARIO = [*_DECISIONS, *_CALIBRATION, "coverage", "set_size"]
DIAGNOSIS_SCORES = DiagnosisScores._keys = DiagnosisScores._keys + tuple(
    scenario.key(score)
    for scenario in Scenario
    if scenario is not Scenario.UNCORRECTED
    for score in (_CALIBRATION if scenario is Scenario.HALF_CORRECTED else _BY_SCENARIO)
)


def pick_fields(scores: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The fields `names` of a record, with None for each score that was not computed."""
    return {name: scores.get(name) for name in names}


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


class SingleCorrections(Record):
    """Counts what happens when one concept of a case is set to its true state, and no other."""

    n: int
    """How many such corrections were tried."""
    declared: int
    """How many of them are of a concept with a declared direction."""
    wrong_way: int
    """How many of those move the diagnosis against that direction."""
    wrong_way_share: float | None
    right: int
    """How many of the cases were diagnosed rightly without corrections."""
    spoiled: int
    """How many of those at least one single correction makes wrong."""
    wrong: int
    mended: int
    """How many of the wrongly diagnosed cases at least one single correction makes right."""
    guaranteed: bool
    """Whether directions are declared, and the model keeps to them all by construction."""

    @classmethod
    def of(cls, counts: Mapping[str, int], *, guaranteed: bool) -> Self:
        """Adds the share to the `counts`, and whether their model is `guaranteed`."""
        share = counts["wrong_way"] / counts["declared"] if counts["declared"] else None
        return cls(**counts, wrong_way_share=share, guaranteed=guaranteed)


class ModelScores[Value](DiagnosisScores[Value]):
    """Adds the scores of each class, and the means over the concepts."""

    classes: dict[str, ClassScores]
    concept_accuracy: Value | None
    concept_auroc: Value | None
    concept_f1: Value | None
    concept_calibration_error: Value | None
    maskless_concept_auroc: Value | None


MODEL_SCORES = tuple(key for key in ModelScores._keys if key != "classes")


class Scores(ModelScores[float | None]):
    """Holds a model's scores on `n` cases."""

    n: int
    positive: str | None
    """The class that sensitivity and specificity are about."""
    risk_of: str | None
    """The class whose probability the calibration scores are about. None for the likeliest."""
    only_answer: str | None
    """The class that the model predicted for every case, if it did."""
    majority_class: str
    majority_accuracy: float
    n_with_concepts: int
    concepts: dict[str, ConceptScores]


class ReportedScores(Scores):
    """Scores with their intervals, and with the sentences that must stay beside them."""

    folds: int
    """How many folds' models the cases were predicted by."""
    intervals: dict[str, Interval]
    bootstrap_over: str
    cautions: list[str]
    handling: list[str]
    single_corrections: SingleCorrections | None
    """None if the model or the cases have no concepts."""

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each score, and the ends of its 95% interval."""
        return self._frame(self._computed())

    def _computed(self) -> list[str]:
        return [name for name in [*SCORE_TITLES, "majority_accuracy"] if self[name] is not None]

    def _frame(self, names: Iterable[str], header: str = "score") -> DataFrame:
        ends = {name: (interval.low, interval.high) for name, interval in self.intervals.items()}
        rows = ([name, self[name], *ends.get(name, (None, None))] for name in names)
        return frame([header, "value", "low", "high"], rows)

    def as_html(self, title: str) -> str:
        """Returns what a notebook shows under `title`."""
        keys = ["n", "accuracy", "majority_accuracy", "auroc", "f1"]
        if any(scores.mean_error is not None for scores in self.concepts.values()):
            keys += ["mean_error", "within_one"]
        rows = ([name, *(scores[key] for key in keys)] for name, scores in self.concepts.items())
        notes = [
            f"The intervals are from a bootstrap over {self.bootstrap_over}. A score has none if "
            "it rests on too few patients.",
            *self.handling,
            *(single_corrections_in_words(self.single_corrections)),
        ]
        groups = group_scores_by_cases(self._computed(), self.n, self.n_with_concepts)
        scores = (self._frame(names, f"score{ending}") for ending, names in groups.items())
        return notebook_html(
            title, *scores, frame(["concept", *keys], rows), notes=notes, cautions=self.cautions
        )


class Metrics(Record):
    """Holds a run's scores, as `metrics.json` does."""

    val: Scores
    test: ReportedScores
    out_of_fold: bool
    """Whether `val` scores every training case, each with heads that were trained without it."""
    cross_validated: bool
    """Whether `test` scores five folds' models, because this one was trained on every case."""


class SubgroupScores(DiagnosisScores[Interval]):
    """Holds the scores of the `n` cases that share one value of a column."""

    n: int
    n_with_concepts: int
    groups: int
    """How many independent units, usually patients, the intervals rest on."""
