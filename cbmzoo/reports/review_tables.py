"""The tables of `cbmzoo review`."""

from cbmzoo._helpers.text import counted, decimal, difference, percent, with_interval
from cbmzoo.analysis.results.review import DiagnosisScores, PairScores, ReviewScores
from cbmzoo.reports.text_table import TextTable


def review_tables(found: ReviewScores) -> list[TextTable]:
    diagnoses = [
        _own_diagnosis(name, own.diagnosis, found.positive)
        for name, own in found.reviewers.items()
        if own.diagnosis
    ]
    return [_corrections(found), *diagnoses, *(_agreement(p, found.ordinal) for p in found.pairs)]


def _corrections(found: ReviewScores) -> TextTable:
    rows = [
        [
            name,
            *(f"{own[count]:,}" for count in ("cases", "blind", "answers", "scored")),
            *(with_interval("accuracy", share) for share in (own.before, own.after)),
            difference("accuracy", own.change) if own.change else "n/a",
        ]
        for name, own in found.reviewers.items()
    ]
    header = ["Reviewer", "Cases", "Blind", "Concepts", "Scored", "Before", "After", "Change"]
    note = (
        "A case is blind if all its answers were. The model's accuracy is scored on the reviewed "
        "cases that have a recorded diagnosis, and that it did not learn from. Unless it is blind, "
        "the page offers the least certain first, so those are harder than most."
    )
    for name, own in found.reviewers.items():
        if own.after_record:
            cases = counted(own.after_record, "case")
            note += f" {name} changed answers after seeing the record in {cases}."
    return TextTable("Accuracy before and after the review", header, rows, note)


def _own_diagnosis(reviewer: str, scores: DiagnosisScores, positive: str | None) -> TextTable:
    rows = [
        [
            score.capitalize(),
            with_interval(score, scores.reviewer[score]),
            with_interval(score, scores.model[score]),
            "n/a" if gap["mean"] is None else difference(score, gap),
        ]
        for score, gap in scores.difference.items()
    ]
    note = f"{counted(scores.n, 'case')}, {scores.blind:,} of them blind. The model is uncorrected."
    if positive and rows:
        note += f" Sensitivity and specificity are about '{positive}'."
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
