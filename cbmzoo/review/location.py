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
from cbmzoo.review.journal import Journal, holds_a_review
from cbmzoo.review.store import Review
from cbmzoo.review.study import Study

log = logging.getLogger(__name__)


@checks_types
def open_review(
    model: ModelLike, review: str | Path | None = None, reviewer: str | None = None
) -> Review:
    """Opens the review that `serve` keeps for a model. It refuses that of another study.

    Args:
        model: A `Model`, or whatever `load` takes.
        review: The review's folder. The default is the one that `serve` uses.
        reviewer: As in `Review`.
    """
    model = as_model(model)
    study = Study.of(model)
    store = Review(review or _default_folder(model, study), model.schema, reviewer)
    # Format 2 gave all of a user's own tables one default review, if their concepts were alike.
    was_shared = store.folder.name == _unmarked_name(model) and not model.config.data.listed
    is_claimed = was_shared and (store.journal.studies or _has_unmarked_case(store.journal, study))
    store.restrict_to(study, may_be_mixed=bool(is_claimed))
    if others := sum(store.subject(key) is None for key in store.journal.subjects):
        log.info(
            "Passed over %s in %s that may be another study's. If they are this study's, serve "
            "them once more.",
            counted(others, "case"),
            store.folder,
        )
    return store


def existing_review(model: Model, asked: str | Path | None) -> Review:
    review = open_review(model, asked)
    if not (review.journal.entries or review.journal.unsigned):
        raise CbmzooError(
            f"There is no review with an answer in {review.folder}. Give its folder with --review."
        )
    return review


def review_folder(model: Model, asked: str | Path | None) -> Path:
    return open_review(model, asked).folder


def _default_folder(model: Model, study: Study) -> Path:
    learnt_from = study.records and study.records.review
    if learnt_from and holds_a_review(learnt_from):
        return learnt_from
    reviews, unmarked_name = _home(model) / "reviews", _unmarked_name(model)
    alike = sorted(reviews.glob(f"*-{_concepts_digest(model)}*"))
    for folder in filter(holds_a_review, [*alike, Path("reviews", unmarked_name)]):
        journal = Journal(folder)
        if any(map(study.is_same, journal.studies)):
            return folder
        if folder.name == unmarked_name and _has_unmarked_case(journal, study):
            return folder
        if folder.name == unmarked_name and not journal.studies:
            has_table_cases = any(subject.recorded for subject in journal.subjects.values())
            if model.config.data.listed or not (has_table_cases and study.records):
                return folder
            log.info("%s has no case of this model's. To use it, give it as --review.", folder)
    name = _folder_name(study.mark.name, model)
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(reviews / one for one in names if not holds_a_review(reviews / one))


def _has_unmarked_case(journal: Journal, study: Study) -> bool:
    """Whether a case of this study's was reviewed before reviews named their study."""
    unmarked = (s for s in journal.subjects.values() if s.recorded and s.study is None)
    return any(study.has_case(subject, journal.folder) for subject in unmarked)


def _home(model: Model) -> Path:
    """The folder beside the model's runs, if it can be written to, or else the user's own."""
    if model.folder:
        parent = model.folder.resolve().parent
        beside = parent.parent if parent.name == "runs" else parent
        if os.access(beside, os.W_OK):
            return beside
    return platformdirs.user_data_path("cbmzoo")


def _unmarked_name(model: Model) -> str:
    """The default name of a review of format 1 or 2."""
    return _folder_name(model.config.data.name, model)


def _folder_name(data: str, model: Model) -> str:
    return f"{re.sub(r'\W+', '-', data)[:40]}-{_concepts_digest(model)}"


def _concepts_digest(model: Model) -> str:
    return digest(model.schema.names)[:6]
