"""The cases that the page offers, in the order in which they are worth a clinician's time."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import Tensor

from cbmzoo._helpers.text import counted, printable
from cbmzoo.analysis.overlap import rows_showing
from cbmzoo.analysis.scored_cases import cases_to_score, source_of, training_cases
from cbmzoo.analysis.usefulness import most_useful_first
from cbmzoo.data.cases import Cases, LeftOut, digest
from cbmzoo.data.checks import identified
from cbmzoo.data.choice import Data
from cbmzoo.data.image.picture import Ranges
from cbmzoo.data.image.regions import Box
from cbmzoo.data.inputs import Identity, Images
from cbmzoo.data.model_facts import ModelFacts
from cbmzoo.data.unlabelled import images_in
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.review.journal import Subject
from cbmzoo.runs.records import Records
from cbmzoo.schema import UNKNOWN

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offered:
    subject: Subject
    features: Tensor | None = None
    """None until the case is opened."""
    identity: Identity | None = None
    concepts: dict[str, str] = field(default_factory=dict)
    """The states in its table."""


@dataclass(frozen=True)
class Worklist:
    title: str = "your own images"
    cases: list[Offered] = field(default_factory=list)
    extremes: Ranges = field(default_factory=dict)
    legend: dict[str, str] = field(default_factory=dict)


@dataclass
class OwnCases:
    """The model's own data, if it is on this machine, to know its cases again in loose images."""

    model: Model

    def original_of(self, image: Identity) -> Offered | None:
        if self._cases is None or not (rows := rows_showing(self._cases, image)):
            return None
        is_learnt = self._parts.get(self._cases.ids[rows[0]]) in ("train", "val")
        return _offered(self._cases, rows[0], "training" if is_learnt else "test", None)

    @cached_property
    def _cases(self) -> Cases | None:
        with suppress(CbmzooError):
            return source_of(self.model).usable_cases().in_terms_of(self.model.schema)
        return None

    @cached_property
    def _parts(self) -> dict[str, str]:
        records = Records.read(self.model.folder)
        return records.parts if records else {}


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
    order = model.from_features(features).classes.max(1).argsort(kind="stable").tolist()
    offered = [_offered(cases, row, "test", features[row]) for row in order]
    legend = scored.source.dataset.about.legend
    return Worklist("least certain first", offered, cases.inputs.extremes, legend)


def unannotated(model: Model, data: Data) -> Worklist:
    """The training cases that lack a concept."""
    model.need_concepts()
    cases = training_cases(model, data)
    lacking = (cases.concepts == UNKNOWN).mean(1)
    if not lacking.any():
        raise CbmzooError("Every training case has all its concepts. Leave --annotate out.")
    features = model.encoder.encode(cases.inputs)
    order = most_useful_first(model, features, lacking)
    offered = [_offered(cases, row, "training", features[row]) for row in order]
    return Worklist("most useful first", offered, cases.inputs.extremes)


def in_folder(model: Model, folder: Path) -> Worklist:
    """The images in a folder and its subfolders. Each is the first of a case's images."""
    if not folder.is_dir():
        raise CbmzooError(f"{folder} is not a folder. Give --folder one that holds images.")
    facts = ModelFacts(model.config.data.columns, model.schema, model.config.image)
    paths = [path.absolute() for path in images_in(folder, facts)]
    found = dict(zip(paths, map(identified, paths), strict=True))
    for lost in (one for one in found.values() if isinstance(one, LeftOut)):
        log.info(printable(f"Cannot use {lost.place}: {lost.reason}"))
    usable = {path: one for path, one in found.items() if isinstance(one, Identity)}
    if not usable:
        raise CbmzooError(f"None of the {counted(len(paths), 'image')} in {folder} can be used.")
    rest = [None] * (model.config.image.per_case - 1)
    cases = [[path, *rest] if rest else path for path in usable]
    inputs = model.read(cases).inputs
    features = model.encoder.encode(inputs)
    own_cases = OwnCases(model)
    offered = [
        own_cases.original_of(identity)
        or Offered(loose_subject(model, path, identity, "folder"), own, identity)
        for (path, identity), own in zip(usable.items(), features, strict=True)
    ]
    order = most_useful_first(model, features, np.ones(len(offered)))
    return Worklist("most useful first", [offered[row] for row in order], inputs.extremes)


def loose_subject(
    model: Model, path: Path, identity: Identity, source: Literal["folder", "upload"]
) -> Subject:
    """An image that no table describes."""
    views = [(str(path), None), *[(None, None)] * (model.config.image.per_case - 1)]
    return Subject(key=identity.file_digest, name=path.name, views=views, source=source)


def key_of(identity: Identity) -> str:
    further = [identity.regions, *(one.file_digest for one in identity.others)]
    return digest([identity.file_digest, *further]) if any(further) else identity.file_digest


def _offered(
    cases: Cases, row: int, source: Literal["test", "training"], features: Tensor | None
) -> Offered:
    def saved(file: Any) -> Any:
        return file if file is None or isinstance(file, Box) else str(Path(file).absolute())

    identity, views = cases.inputs.identities[row], Images(cases.images, cases.views).views_of(row)
    subject = Subject(
        key=key_of(identity),
        name=cases.ids[row],
        views=[(saved(image), saved(region)) for image, region in views],
        source=source,
        recorded=cases.schema.classes[cases.labels[row]],
        group=cases.groups[row],
        mask_convention=cases.inputs.mask_convention,
        given={name: cells[row] for name, cells in cases.given.items()},
    )
    return Offered(subject, features, identity, cases.schema.decode(cases.concepts[row].tolist()))
