"""The results of a comparison, as typed records. They name no case and no path."""

from typing import Any

from cbmzoo._helpers.record import Record
from cbmzoo.analysis.results.cohort import Cohort
from cbmzoo.analysis.results.effects import Learnt
from cbmzoo.analysis.results.evaluation import ClinicalCurves, ReaderScores
from cbmzoo.analysis.results.interventions import Curve
from cbmzoo.analysis.results.scores import (
    Difference,
    Interval,
    ModelScores,
    SingleCorrections,
    SubgroupScores,
)


class MeanAndRange(Record):
    """Summarises a value that each repeat has."""

    mean: float
    min: float
    max: float


class ConceptResults(Record):
    n: int
    majority_accuracy: float | None
    reliable: bool
    """Whether its held-out accuracy or AUROC showed that the model learnt it, in most repeats."""
    accuracy: Interval
    auroc: Interval
    f1: Interval
    calibration_error: Interval
    mean_error: Interval | None
    """How many steps an ordinal concept's likeliest state is off."""
    within_one: Interval | None


class MethodResults(ModelScores[Interval]):
    """One method's scores over the test cases of all repeats together."""

    versus: dict[str, Difference]
    """Its paired differences from the reference method, by score."""
    ahead_of: list[str]
    """The methods that it is detectably more accurate than."""
    repeats: list[float]
    """The accuracy of each repeat."""
    concepts: dict[str, ConceptResults]
    gains: dict[str, Difference]
    """What correcting every concept adds to the accuracy and the AUROC, in the annotated cases."""
    single_corrections: SingleCorrections | None
    """What one true correction does, added up over the repeats."""
    threshold: MeanAndRange | None
    """The probability at or above which a case is called positive, if one was chosen."""
    clinical: dict[str, ClinicalCurves]
    """Its ROC curve and the others, as in an `Evaluation`."""
    curves: dict[str, dict[str, Curve]]
    """Its intervention curves, keyed by the simulated clinician and then by the policy."""
    leakage: MeanAndRange | None
    side_channel: bool
    """Whether some of what the label head reads belongs to no concept."""
    confusion: list[list[float]]
    """The confusion matrix, whose rows are the true classes."""
    subgroups: dict[str, dict[str, SubgroupScores]]
    settings: dict[str, Any]


class ReportResults(Record):
    """What the results of `compare` and of `stress` both have."""

    reference: str
    """The method that the others are compared with."""
    dataset: str
    n: int
    """How many cases were tested."""
    repeats: int
    bootstrap_over: str
    cautions: list[str]
    command: str
    cbmzoo_version: str


class ComparisonResults(ReportResults):
    """All that `results.json` holds."""

    methods: dict[str, MethodResults]
    summaries: dict[str, str]
    """A line about each method."""
    featured: str
    """The method that the report's summary is about."""
    learnt: Learnt | None
    """Its concept effects over the repeats, without the states that few patients have."""
    positive: str | None
    risk_of: str | None
    """The class whose probability the calibration scores are about. None for the likeliest."""
    aim: dict[str, Any] | None
    """The `score` and the `value` that the thresholds were chosen for."""
    reader: ReaderScores | None
    failed: list[str]
    baselines: dict[str, Interval]
    published: dict[str, Any] | None
    about: dict[str, Any]
    classes: list[str]
    cohort: Cohort
    cases: int
    """How many cases were used."""
    left_out: int
    """How many cases were unusable."""
    n_with_concepts: int
    """How many tested cases have concepts. The curves and the corrected scores are theirs."""
    n_with_masks: int
    """In how many of the tested cases the featured method was given a mask or a box."""
    given: list[str]
    """The clinical inputs, such as age, that the models get beside the images."""
    groups: int
    official_split: bool
    grouped_by: str | None
    """The column of `--group`."""
    handling: list[str]
    recipe: str
    audit: list[dict[str, Any]]
    clinicians: dict[str, dict[str, Any]]
    oracles: list[str]


class StressPoint(Record):
    """Holds one method's scores at one `level` of a stress test."""

    level: float
    accuracy: float
    corrected_accuracy: float | None
    unfamiliar: float | None
    leakage: float | None
    intervals: dict[str, Interval]
    versus: dict[str, dict[str, Difference]]
    """Its paired differences from each other method, in accuracy and in corrected accuracy."""


class StressResults(ReportResults):
    """Holds all that is in a stress report's `results.json`. It names no case and no path."""

    tests: dict[str, dict[str, list[StressPoint]]]
    """By the test and then the method, from the mildest level on."""
    about: dict[str, dict[str, str]]
    """Each test's `summary`, and the `axis` that says what its levels are."""
    methods: list[str]
