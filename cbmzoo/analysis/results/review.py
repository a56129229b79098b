"""What `score_review` finds."""

from cbmzoo._helpers.record import Record
from cbmzoo.analysis.results.scores import Difference, Interval


class ReviewerDiagnoses(Record):
    """Holds a reviewer's own diagnoses of `n` cases beside the model's, score by score."""

    n: int
    blind: int
    """How many of those were diagnosed blind."""
    after_record: int
    """How many more were left out, because they were only diagnosed after seeing the record."""
    reviewer: dict[str, Interval]
    model: dict[str, Interval]
    """The model's scores on the same cases, without any correction."""
    difference: dict[str, Difference]
    """The reviewer's score minus the model's."""


class ReviewerScores(Record):
    """Holds what one reviewer did. `cases` and `answers` are counts."""

    cases: int
    answers: int
    blind: int
    """How many of the cases were answered entirely blind."""
    after_record: int
    """How many had an answer changed after their record was shown."""
    scored: int
    """How many of the cases have a recorded diagnosis, and are new to the model."""
    before: Interval | None
    """The model's accuracy in those, without the reviewer's answers."""
    after: Interval | None
    change: Difference | None
    diagnosis: ReviewerDiagnoses | None
    """None if the reviewer diagnosed none of the scored cases."""


class Agreement(Record):
    """Holds the `share` of `n` cases in which two reviewers agree, and Cohen's `kappa`."""

    n: int
    share: float
    kappa: float | None


class PairScores(Record):
    """Holds the agreement of two `reviewers` on each of the `concepts` that both answered."""

    reviewers: list[str]
    concepts: dict[str, Agreement]


class ReviewScores(Record):
    """Holds the scores of the `reviewers` in a `folder`, and of all `pairs` that share a case."""

    folder: str
    reviewers: dict[str, ReviewerScores]
    pairs: list[PairScores]
    positive: str | None
    """The class that sensitivity and specificity are about."""
    ordinal: list[str]
    """The concepts whose kappa has quadratic weights."""
