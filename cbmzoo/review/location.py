"""Finds the review of a model's study, whichever folder a command starts from."""

import logging
import os
import re
from itertools import chain, count
from pathlib import Path

import platformdirs

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import digest
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.model import Model
from cbmzoo.review.journal import holds_a_review
from cbmzoo.review.store import StudyReview
from cbmzoo.review.study import Study

log = logging.getLogger(__name__)


@checks_types
def open_review(
    model: ModelLike, review: str | Path | None = None, reviewer: str | None = None
) -> StudyReview:
    """Opens the `Review` that `serve` keeps for a model. It refuses that of another study.

    Args:
        model: A `Model`, or whatever `load` takes.
        review: The review's folder. The default is the one that `serve` uses.
        reviewer: As in `Review`.
    """
    study = Study(as_model(model))
    store = StudyReview(review, study, reviewer) if review else _default_review(study, reviewer)
    # Format 2 gave all of a user's own tables one default review, if their concepts were alike.
    was_shared = _has_old_default_name(store) and not study.model.config.data.listed
    may_be_mixed = was_shared and (bool(store.journal.studies) or _has_old_case(store))
    store.hide_other_studies(may_be_mixed=may_be_mixed)
    if hidden := len(store.journal.cases) - len(store.visible_cases()):
        log.info(
            f"Skipped {counted(hidden, 'case')} in {store.folder} that may be another study's. "
            "If they are this study's, serve them once more."
        )
    return store


def existing_review(model: ModelLike, folder: str | Path | None) -> StudyReview:
    review = open_review(model, folder)
    if not (any(review.journal.edits.values()) or review.journal.unsigned):
        raise CbmzooError(
            f"There is no review with an answer in {review.folder}. Give its folder with --review."
        )
    return review


def _default_review(study: Study, reviewer: str | None) -> StudyReview:
    """The review that the model was retrained with, or else its study's, or else a new one."""
    model, records = study.model, study.records
    if records and records.review and holds_a_review(records.review):
        return StudyReview(records.review, study, reviewer)
    reviews = _reviews_folder(model)
    for folder in filter(holds_a_review, sorted(reviews.glob(f"*{_folder_name('', model)}*"))):
        review = StudyReview(folder, study, reviewer)
        is_old, journal = _has_old_default_name(review), review.journal
        if any(map(study.is_same, journal.studies)) or (is_old and _has_old_case(review)):
            return review
        if is_old and not journal.studies:
            has_table_cases = any(info.recorded for info in journal.cases.values())
            if model.config.data.listed or not (has_table_cases and records):
                return review
            log.info("%s has no case of this model's. To use it, give it as --review.", folder)
    first_name = _folder_name(study.signature.name, model)
    names = chain([first_name], (f"{first_name}-{number}" for number in count(2)))
    unused = next(name for name in names if not holds_a_review(reviews / name))
    return StudyReview(reviews / unused, study, reviewer)


def _has_old_default_name(review: StudyReview) -> bool:
    """Whether the review's folder is named as a default review of format 1 or 2 was."""
    return review.folder.name == _folder_name(review.model.config.data.name, review.model)


def _has_old_case(review: StudyReview) -> bool:
    """Whether a case of this study's was reviewed before reviews named their study."""
    old = (info for info in review.journal.cases.values() if info.recorded and info.study is None)
    return any(review.study.has_case(info, review.folder) for info in old)


def _reviews_folder(model: Model) -> Path:
    """It lies beside the model's runs if that can be written to, or else in the user's data."""
    if model.folder:
        parent = model.folder.resolve().parent
        beside = parent.parent if parent.name == "runs" else parent
        if os.access(beside, os.W_OK):
            return beside / "reviews"
    return platformdirs.user_data_path("cbmzoo") / "reviews"


def _folder_name(dataset: str, model: Model) -> str:
    return f"{re.sub(r'\W+', '-', dataset)[:40]}-{digest(model.schema.names)[:6]}"
