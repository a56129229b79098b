"""The cases that the page offers, in the order in which they are worth a clinician's time."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cbmzoo._helpers.text import counted, printable
from cbmzoo.analysis.correcting.usefulness import most_useful_first
from cbmzoo.analysis.evaluating.scored_cases import cases_to_score, training_cases
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.cases import LeftOut
from cbmzoo.data.choice import Data
from cbmzoo.data.inputs import Identity
from cbmzoo.data.sources.checks import try_identity_of
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.sources.unlabelled import images_in
from cbmzoo.errors import CbmzooError
from cbmzoo.nn.features import Features
from cbmzoo.review.cases import OfferedCase, case_key, describe_image, offer_row
from cbmzoo.review.store import Review
from cbmzoo.review.study import Study
from cbmzoo.schema import UNKNOWN

log = logging.getLogger(__name__)
LEAST_CERTAIN, MOST_USEFUL = "least certain first", "most useful first"


@dataclass(frozen=True)
class Worklist:
    order: str = "as they were uploaded"
    cases: list[OfferedCase] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    retrained_on: set[str] = field(default_factory=set)
    """The keys of the cases whose answers the model was retrained on. They come last."""
    fills_a_table: bool = False
    """Whether only the concepts that a case's table lacks are asked for."""

    def for_blind_page(self) -> "Worklist":
        """The same cases, in an order that does not reveal the model's confidence."""
        if self.order != LEAST_CERTAIN:
            return self
        shuffled = sorted(self.cases, key=lambda case: case.info.key)
        return replace(self, order="in random order", cases=shuffled)


def held_out(study: Study, data: Data) -> Worklist:
    """The cases that `evaluate` would score. A model's own data is never downloaded for this."""
    model, records = study.model, study.records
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

    def offer(row: int) -> OfferedCase:
        is_test = records.tested.has(cases.inputs.identities[row]) if records else scored.held_out
        if is_test:
            return offer_row(cases, row, "test", features=features[row : row + 1])
        return offer_row(
            cases, row, "other table", bool(data.other_people), features=features[row : row + 1]
        )

    order = model.from_features(features).classes.max(1).argsort(kind="stable").tolist()
    return Worklist(LEAST_CERTAIN, list(map(offer, order)), scored.source.dataset.about.legend)


def unannotated(study: Study, data: Data) -> Worklist:
    """The training cases that lack a concept in their table."""
    study.model.need_concepts()
    cases = training_cases(study.model, data)
    lacking = (cases.concepts == UNKNOWN).mean(1)
    if not lacking.any():
        raise CbmzooError("Every training case has all its concepts. Leave --annotate out.")
    features = study.model.encoder.encode(cases.inputs)
    keys = list(map(case_key, cases.inputs.identities))
    order, retrained_on = _rank(study, keys, features, lacking)
    offered = [offer_row(cases, row, "training", features=features[row : row + 1]) for row in order]
    return Worklist(MOST_USEFUL, offered, retrained_on=retrained_on, fills_a_table=True)


def in_folder(study: Study, folder: Path) -> Worklist:
    """The images in a folder and its subfolders. Each is the first of a case's images."""
    if not folder.is_dir():
        raise CbmzooError(f"{folder} is not a folder. Give --folder one that holds images.")
    model, per_case = study.model, study.model.config.image.per_case
    facts = ModelFacts(model.config.data.columns, model.schema, model.config.image)
    paths = [path.absolute() for path in images_in(folder, facts)]
    distinct: dict[str, tuple[Path, Identity]] = {}
    for path in paths:
        if isinstance(identity := try_identity_of(path), LeftOut):
            log.info(printable(f"Cannot use {identity.place}: {identity.reason}"))
        else:
            distinct.setdefault(identity.pixel_digest, (path, identity))
    if not distinct:
        raise CbmzooError(f"None of the {counted(len(paths), 'image')} in {folder} can be used.")
    rest = [None] * (per_case - 1)
    inputs = model.read([[path, *rest] if rest else path for path, _ in distinct.values()]).inputs
    features, offered = model.encoder.encode(inputs), []
    for row, (path, identity) in enumerate(distinct.values()):
        info = describe_image(path, identity, "folder", per_case)
        loose = OfferedCase(info, features[row : row + 1], extremes=inputs.extremes)
        offered.append(study.find(identity.pixel_digest) or loose)
    keys = [case.info.key for case in offered]
    order, retrained_on = _rank(study, keys, features, np.ones(len(keys)))
    return Worklist(MOST_USEFUL, [offered[row] for row in order], retrained_on=retrained_on)


def _rank(
    study: Study, keys: list[str], features: Features, lacking: Array
) -> tuple[list[int], set[str]]:
    """Orders the rows that lack some share [N] of their concepts, the most useful first.

    Cases whose answers the model was retrained on come last. Their keys are returned too.
    """
    records, retrained_on = study.records, set[str]()
    if records and records.review and records.reviewed is not None:
        retrained_on = set(records.reviewed)
    elif records and records.review:  # A run of format 2 names only the review.
        retrained_on = {c.info.key for c in Review(records.review, study.model.schema).checked()}
    is_old = np.array([key in retrained_on for key in keys])
    useful = most_useful_first(study.model, features, np.where(is_old, 0, lacking))
    return [*useful, *np.flatnonzero(is_old & (lacking > 0)).tolist()], retrained_on
