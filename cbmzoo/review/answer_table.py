"""Every reviewer's answers as one table, with a row for each answer."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cbmzoo.data.image.regions import Box
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.journal import Journal
from cbmzoo.review.lines import BOX, CONCEPT, DIAGNOSIS, Entry, Subject
from cbmzoo.schema import Schema

UNSIGNED = "(not recorded)"
"""The reviewer of an answer of format 1."""


class AnswerRow(NamedTuple):
    """An answer as it stands. The fields are the table's columns."""

    case: int
    reviewer: str
    kind: str
    question: str
    answer: str
    time: str
    blind: str
    after_record: str
    answer_while_blind: str
    """The last answer that was given blind, which an aided one may have replaced."""
    name: str
    patient: str
    recorded_diagnosis: str
    blind_case: int | None
    """The case's number on blind pages."""


BLIND_COLUMNS = AnswerRow._fields[: AnswerRow._fields.index("name")]
"""The columns that tell nothing of a case's record."""


def answer_rows(journal: Journal, subjects: Iterable[Subject], schema: Schema) -> list[AnswerRow]:
    """The answers that `schema` knows, by the case's number and then by the reviewer."""
    rows = []
    for subject in sorted(subjects, key=lambda subject: journal.numbers[subject.key]):
        for reviewer, case in by_reviewer(journal, subject, schema):
            for about, answer in case.answers.items():
                history = journal.history(subject.key, reviewer, about)
                last = history[-1].entry if history else Entry(case=subject.key)
                while_blind = [step.answer for step in history if step.entry.blind]
                rows.append(
                    AnswerRow(
                        journal.numbers[subject.key],
                        reviewer,
                        *_kind_and_question(about),
                        _as_text(answer),
                        last.time or "",
                        "yes" if last.blind else "no",
                        "yes" if last.after_record else "no",
                        _as_text(while_blind[-1]) if while_blind else "",
                        subject.name,
                        subject.group or "",
                        subject.recorded or "",
                        journal.blind_numbers.get(subject.key),
                    )
                )
    return rows


def by_reviewer(
    journal: Journal, subject: Subject, schema: Schema
) -> Iterator[tuple[str, ReviewedCase]]:
    """The case as each reviewer who answered it left it."""
    signed = {UNSIGNED: journal.unsigned.get(subject.key, {})} | journal.answers(subject.key)
    for reviewer, answers in signed.items():
        if (case := ReviewedCase.of(subject, answers, schema, journal.folder)).is_answered:
            yield reviewer, case


def _kind_and_question(about: str) -> tuple[str, str]:
    if about == DIAGNOSIS:
        return "diagnosis", "own diagnosis"
    if about.startswith(CONCEPT):
        return "concept", about.removeprefix(CONCEPT)
    return "box", f"box on image {int(about.removeprefix(BOX)) + 1}"


def _as_text(answer: str | Box | None) -> str:
    return " ".join(f"{side:g}" for side in answer) if isinstance(answer, Box) else answer or ""
