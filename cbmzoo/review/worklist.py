"""The cases that the page offers, in the order in which they are worth a clinician's time."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from torch import Tensor

from cbmzoo._helpers.text import counted, printable
from cbmzoo.analysis.correcting.usefulness import most_useful_first
from cbmzoo.analysis.evaluating.scored_cases import cases_to_score, training_cases
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.cases import LeftOut
from cbmzoo.data.choice import Data
from cbmzoo.data.inputs import Identity
from cbmzoo.data.sources.checks import identified
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.sources.unlabelled import images_in
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.review.own_cases import Offered, OwnCases, key_of, loose_subject, offered_row
from cbmzoo.review.store import Review
from cbmzoo.runs.records import Records
from cbmzoo.schema import UNKNOWN

log = logging.getLogger(__name__)
LEAST_CERTAIN, MOST_USEFUL = "least certain first", "most useful first"


@dataclass(frozen=True)
class Worklist:
    order: str = "as they were uploaded"
    cases: list[Offered] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    learnt: set[str] = field(default_factory=set)
    """The keys of the cases whose answers the model was retrained on. They come last."""
    fills_a_table: bool = False
    """Whether only the concepts that a case's table lacks are asked for."""

    def for_blind_page(self) -> Self:
        """The same cases, in an order that does not tell how certain the model is."""
        if self.order != LEAST_CERTAIN:
            return self
        shuffled = sorted(self.cases, key=lambda one: one.subject.key)
        return replace(self, order="in random order", cases=shuffled)


def held_out(model: Model, data: Data) -> Worklist:
    """The cases that `evaluate` would score. A model's own data is never downloaded for this."""
    try:
        scored = cases_to_score(model, data, fetch=bool(data.chosen))
    except CbmzooError as error:
        if data.chosen:
            raise
        log.info("There are no cases to step through, only your own images. %s", error)
        return Worklist()
    for note in scored.notes:
        log.info(note)
    cases, features = scored.cases, model.encoder.encode(scored.cases.inputs)
    records = Records.read(model.folder)

    def offered(row: int) -> Offered:
        is_own = records.tested.has(cases.inputs.identities[row]) if records else scored.held_out
        if is_own:
            return offered_row(cases, row, "test", features[row])
        other_people = bool(data.other_people)
        return offered_row(cases, row, "other table", features[row], other_people=other_people)

    order = model.from_features(features).classes.max(1).argsort(kind="stable").tolist()
    return Worklist(LEAST_CERTAIN, list(map(offered, order)), scored.source.dataset.about.legend)


def unannotated(model: Model, data: Data) -> Worklist:
    """The training cases that lack a concept in their table."""
    model.need_concepts()
    cases, learnt = training_cases(model, data), _learnt_from_review(model)
    lacking = (cases.concepts == UNKNOWN).mean(1)
    if not lacking.any():
        raise CbmzooError("Every training case has all its concepts. Leave --annotate out.")
    features = model.encoder.encode(cases.inputs)
    is_learnt = np.array([key_of(one) in learnt for one in cases.inputs.identities])
    order = _new_cases_first(model, features, lacking, is_learnt)
    offered = [offered_row(cases, row, "training", features[row]) for row in order]
    return Worklist(MOST_USEFUL, offered, learnt=learnt, fills_a_table=True)


def in_folder(model: Model, folder: Path) -> Worklist:
    """The images in a folder and its subfolders. Each is the first of a case's images."""
    if not folder.is_dir():
        raise CbmzooError(f"{folder} is not a folder. Give --folder one that holds images.")
    facts = ModelFacts(model.config.data.columns, model.schema, model.config.image)
    paths = [path.absolute() for path in images_in(folder, facts)]
    distinct: dict[str, tuple[Path, Identity]] = {}
    for path in paths:
        if isinstance(found := identified(path), LeftOut):
            log.info(printable(f"Cannot use {found.place}: {found.reason}"))
        else:
            distinct.setdefault(found.pixel_digest, (path, found))
    if not distinct:
        raise CbmzooError(f"None of the {counted(len(paths), 'image')} in {folder} can be used.")
    rest = [None] * (model.config.image.per_case - 1)
    inputs = model.read([[path, *rest] if rest else path for path, _ in distinct.values()]).inputs
    features, own_cases = model.encoder.encode(inputs), OwnCases(model)
    offered = [
        own_cases.with_pixels(identity.pixel_digest)
        or Offered(loose_subject(model, path, identity, "folder"), own, extremes=inputs.extremes)
        for (path, identity), own in zip(distinct.values(), features, strict=True)
    ]
    learnt = _learnt_from_review(model)
    is_learnt = np.array([one.subject.key in learnt for one in offered])
    order = _new_cases_first(model, features, np.ones(len(offered)), is_learnt)
    return Worklist(MOST_USEFUL, [offered[row] for row in order], learnt=learnt)


def _new_cases_first(model: Model, features: Tensor, lacking: Array, is_learnt: Array) -> list[int]:
    """The rows that lack some share [N] of their concepts, with those that were learnt last."""
    useful = most_useful_first(model, features, np.where(is_learnt, 0, lacking))
    return [*useful, *np.flatnonzero(is_learnt & (lacking > 0)).tolist()]


def _learnt_from_review(model: Model) -> set[str]:
    """The keys of the cases whose answers a model was retrained on."""
    records = Records.read(model.folder)
    if records is None or records.review is None:
        return set()
    if records.reviewed is None:  # A run of format 2 names only the review.
        return {case.subject.key for case in Review(records.review, model.schema).checked()}
    return set(records.reviewed)
