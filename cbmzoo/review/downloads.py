"""What Export gives a reviewer on the page."""

from typing import Any

from cbmzoo._helpers.text import csv_text
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.review.answer_table import BLIND_COLUMNS, answer_rows
from cbmzoo.review.commands import next_commands
from cbmzoo.review.store import Review


def own_answers(model: Model, review: Review, reviewer: str) -> dict[str, Any]:
    """For a blind page: nobody else's answers, and nothing of the cases' records."""
    every_row = answer_rows(review.journal, review.subjects, review.schema)
    if not (rows := [row for row in every_row if row.reviewer == reviewer]):
        raise CbmzooError("You have given no answer yet, so there is nothing to export.")
    rows = sorted(
        (row._replace(case=row.blind_case or row.case) for row in rows), key=lambda row: row.case
    )
    return {
        "file": "my-answers.csv",
        "text": csv_text(BLIND_COLUMNS, (row[: len(BLIND_COLUMNS)] for row in rows)),
        "cases": len({row.case for row in rows}),
        "commands": next_commands(model, review, None),
    }


def training_table(model: Model, review: Review, reviewer: str) -> dict[str, Any]:
    """The table to train on. It holds the recorded diagnoses, so those count as shown."""
    done = review.export()
    review.note_shown("record shown", done.subjects, reviewer)
    return {
        "file": done.table.name,
        "text": done.table.read_text(encoding="utf-8"),
        "cases": done.cases,
        "unlabelled": done.unlabelled,
        "disputed": review.disputed(),
        "answers": done.answers.name,
        "commands": next_commands(model, review, done),
    }
