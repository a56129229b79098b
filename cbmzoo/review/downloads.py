"""What the page's Export button gives a reviewer: a table, and the commands that can use it."""

import shlex
from contextlib import suppress
from typing import Any

from cbmzoo._helpers.text import csv_text
from cbmzoo.data.choice import Data
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.errors import CbmzooError
from cbmzoo.review.export import AnswerRow, Export, answer_rows
from cbmzoo.review.retraining import original_data, original_split
from cbmzoo.review.revision import revise
from cbmzoo.review.store import StudyReview

BLIND_COLUMNS = AnswerRow._fields[: AnswerRow._fields.index("name")]
"""The columns that reveal nothing of a case's record."""


def blind_download(review: StudyReview, reviewer: str) -> dict[str, Any]:
    """The reviewer's own answers, without anything from the cases' records."""
    rows = answer_rows(review.journal, review.case_infos(), review.schema)
    rows = [r._replace(case=r.blind_case or r.case) for r in rows if r.reviewer == reviewer]
    if not rows:
        raise CbmzooError("You have given no answer yet, so there is nothing to export.")
    rows.sort(key=lambda row: row.case)
    return {
        "file": "my-answers.csv",
        "text": csv_text(BLIND_COLUMNS, (row[: len(BLIND_COLUMNS)] for row in rows)),
        "cases": len({row.case for row in rows}),
        "commands": next_commands(review, None),
    }


def training_download(review: StudyReview, reviewer: str) -> dict[str, Any]:
    """The table to train on. It holds the recorded diagnoses, so those count as shown."""
    export = review.export()
    review.note_shown("record shown", export.infos, reviewer)
    return {
        "file": export.table.name,
        "text": export.table.read_text(encoding="utf-8"),
        "cases": export.cases,
        "unlabelled": export.unlabelled,
        "disputed": review.disputed(),
        "answers": export.answers.name,
        "commands": next_commands(review, export),
    }


def next_commands(review: StudyReview, export: Export | None) -> dict[str, str]:
    """Commands to paste in any folder, keyed by their purpose. None of them would be refused."""
    model, arguments, commands = review.model, [], {}
    if model.folder and not model.config.needs_module:
        arguments = [str(model.folder.absolute()), "--review", str(review.folder)]
        with suppress(CbmzooError):
            split = original_split(model, original_data(review.study, None))
            if revise(split, review.checked(), model).used_keys:
                purpose = "Train again, on the original table plus this review"
                commands[purpose] = ["retrain", *arguments]
    if export:
        with suppress(CbmzooError):
            source = locate(Data(export.description, skip_unusable=True))
            cases = source.refuse_unresolved(source.usable_cases())
            train = draw_split(cases, SplitOptions()).train
            if train.annotated.any() and len(cases.schema.classes) > 1:
                words = ["train", model.config.method.name, "--dataset", str(export.description)]
                flags = ["--skip-unusable"] if cases.remarks.unusable else []
                commands["Train on these cases alone"] = words + flags
    if arguments:
        purpose = "Score the answers and the readers' agreement, and write everyone's answers"
        commands[purpose] = ["review", *arguments, "--export"]
    return {purpose: shlex.join(["cbmzoo", *words]) for purpose, words in commands.items()}
