"""The tables of `cbmzoo review`."""

from cbmzoo._helpers.text import counted, decimal, format_difference, percent, with_interval
from cbmzoo.analysis.results.review import PairScores, ReviewerDiagnoses, ReviewScores
from cbmzoo.reports.text_table import TextTable


def review_tables(review: ReviewScores) -> list[TextTable]:
    tables = [_corrections(review)]
    for name, reviewer in review.reviewers.items():
        if reviewer.diagnosis:
            tables.append(_own_diagnosis(name, reviewer.diagnosis, review.positive))
    return [*tables, *(_agreement(pair, review.ordinal) for pair in review.pairs)]


def _corrections(review: ReviewScores) -> TextTable:
    header = ["Reviewer", "Cases", "Blind", "Concepts", "Scored", "Before", "After", "Change"]
    note = (
        "A case counts as blind if every answer was given blind. The model's accuracy is scored on "
        "the reviewed cases that have a recorded diagnosis and were not used for training. Unless "
        "the review is blind, the least certain cases come first, so these are harder than most."
    )
    rows = []
    for name, scores in review.reviewers.items():
        counts = [f"{n:,}" for n in (scores.cases, scores.blind, scores.answers, scores.scored)]
        accuracies = [with_interval("accuracy", share) for share in (scores.before, scores.after)]
        change = format_difference("accuracy", scores.change) if scores.change else "n/a"
        rows.append([name, *counts, *accuracies, change])
        if scores.after_record:
            cases = counted(scores.after_record, "case")
            note += f" {name} changed answers after seeing the record in {cases}."
    return TextTable("Accuracy before and after the review", header, rows, note)


def _own_diagnosis(reviewer: str, scores: ReviewerDiagnoses, positive: str | None) -> TextTable:
    rows = []
    for score, gap in scores.difference.items():
        both = [with_interval(score, side[score]) for side in (scores.reviewer, scores.model)]
        change = "n/a" if gap.mean is None else format_difference(score, gap)
        rows.append([score.capitalize(), *both, change])
    note = f"{counted(scores.n, 'case')}, {scores.blind:,} of them blind. The model is uncorrected."
    if positive and rows:
        note += f" The positive class is '{positive}'."
    if scores.after_record:
        left_out = counted(scores.after_record, "case")
        note += f" Left out, because the record was shown first: {left_out}."
    header = ["Score", "Reviewer", "Model", "Difference"]
    return TextTable(f"Own diagnosis of {reviewer}, beside the model's", header, rows, note)


def _agreement(pair: PairScores, ordinal: list[str]) -> TextTable:
    rows = [
        [f"{name} *" if name in ordinal else name, f"{a.n:,}", percent(a.share), decimal(a.kappa)]
        for name, a in pair.concepts.items()
    ]
    note = "Cohen's kappa is 0 for agreement by chance, and 1 for perfect agreement."
    if set(ordinal) & set(pair.concepts):
        note += " * marks an ordinal concept, whose kappa has quadratic weights."
    title = f"Agreement of {' and '.join(pair.reviewers)}"
    return TextTable(title, ["Concept", "Cases", "Agree", "Kappa"], rows, note)
