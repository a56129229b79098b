"""A case as the page offers it, as it is once reviewed, and as `Cases` to train on or score."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from cbmzoo._helpers.text import counted, printable
from cbmzoo.analysis.evaluating.overlap import Flags, find_matches
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.image.picture import Ranges
from cbmzoo.data.image.regions import Box, MaskFile
from cbmzoo.data.inputs import Identity, Images, View, Views, first_image
from cbmzoo.data.sources.checks import check_images, try_identity_of, unusable_error
from cbmzoo.nn.features import Features
from cbmzoo.review.journal_format import BOX, CONCEPT, DIAGNOSIS, Answers, CaseInfo, Source
from cbmzoo.runs.records import CaseTraces
from cbmzoo.schema import Schema

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OfferedCase:
    """A case on the page."""

    info: CaseInfo
    features: Features | None = None
    """None if they are only computed when the case is opened."""
    concepts: dict[str, str] = field(default_factory=dict)
    """The states in its table."""
    extremes: Ranges = field(default_factory=dict)
    """The range of values in the images that it came with."""
    is_copy: bool = False
    """Whether it stands for a loose image with the same pixels."""


@dataclass(frozen=True)
class ReviewedCase:
    """Holds a case with one reviewer's answers, or with those that the reviewers agree on.

    Attributes:
        info: What its dataset says about it.
        views: Its images, each with the box that was drawn, or else with its own region.
        corrections: The concepts that were checked, with their states.
        diagnosis: The reviewer's own.
        boxes: The boxes that were drawn, keyed by the position of the image.
    """

    info: CaseInfo
    views: Views
    corrections: dict[str, str]
    diagnosis: str | None
    boxes: dict[int, Box]

    @classmethod
    def of(cls, info: CaseInfo, answers: Answers, schema: Schema, folder: Path) -> Self:
        """Keeps the `answers` that `schema` knows. Those for other models stay in the journal."""
        views, boxes = [], {}
        for number, (image, saved) in enumerate(info.views):
            region: Any = saved
            if isinstance(box := answers.get(f"{BOX}{number}"), Box):
                region = boxes[number] = box
            elif isinstance(saved, str):
                convention = info.mask_convention
                region = MaskFile(folder / saved, convention) if convention else folder / saved
            views.append(View(folder / image if image else None, region))
        states = {concept: answers.get(CONCEPT + concept.name) for concept in schema.concepts}
        corrections = {c.name: str(state) for c, state in states.items() if state in c.states}
        diagnosis = str(answers[DIAGNOSIS]) if answers.get(DIAGNOSIS) in schema.classes else None
        return cls(info, tuple(views), corrections, diagnosis, boxes)

    @property
    def image(self) -> Path:
        return Path(first_image(self.views))

    @property
    def label(self) -> str | None:
        """Returns the recorded diagnosis, or else the reviewer's. It is never the model's."""
        return self.info.recorded or self.diagnosis

    @property
    def answers(self) -> Answers:
        """Returns all its answers, keyed as in the journal."""
        answers: Answers = {CONCEPT + name: state for name, state in self.corrections.items()}
        answers |= {f"{BOX}{number}": box for number, box in self.boxes.items()}
        return answers | {DIAGNOSIS: self.diagnosis} if self.diagnosis else answers

    @property
    def image_state(self) -> Literal["intact", "missing", "changed"]:
        """Tells whether its files are where they were, and still show what was reviewed."""
        files = [file for view in self.views for file in view if isinstance(file, PathLike)]
        if not all(Path(file).is_file() for file in files):
            return "missing"
        if not isinstance(identity := try_identity_of(self.image), Identity):
            return "changed"
        if self.info.key == identity.file_digest or self.info.pixels == identity.pixel_digest:
            return "intact"
        # The key of a table's case may cover its masks too, so alone it proves no change.
        return "intact" if self.info.recorded and not self.info.pixels else "changed"


def case_key(identity: Identity) -> str:
    further = [identity.regions, *(other.file_digest for other in identity.others)]
    return digest([identity.file_digest, *further]) if any(further) else identity.file_digest


def describe_image(path: Path, identity: Identity, source: Source, per_case: int) -> CaseInfo:
    """Describes a loose image as the first of a case's `per_case` images."""
    return CaseInfo(
        key=identity.file_digest,
        name=path.name,
        views=[(str(path), None), *[(None, None)] * (per_case - 1)],
        source=source,
        pixels=identity.pixel_digest,
    )


def offer_row(
    cases: Cases, row: int, source: Source, other_people: bool = False, **fields: Any
) -> OfferedCase:
    """Describes a row of a table. Further `fields` go to `OfferedCase`."""

    def storable(file: Any) -> Any:
        return file if file is None or isinstance(file, Box) else str(Path(file).absolute())

    identity, inputs = cases.inputs.identities[row], cases.inputs
    info = CaseInfo(
        key=case_key(identity),
        name=cases.ids[row],
        views=[(storable(image), storable(region)) for image, region in inputs.views[row]],
        source=source,
        recorded=cases.schema.classes[cases.labels[row]],
        group=cases.groups[row],
        mask_convention=inputs.mask_convention,
        given={name: cells[row] for name, cells in inputs.given.items()},
        pixels=identity.pixel_digest,
        ids={title: cases.columns[title][row] for title in cases.remarks.id_columns},
        other_people=other_people,
    )
    concepts = cases.schema.decode(cases.concepts[row].tolist())
    return OfferedCase(info, concepts=concepts, extremes=inputs.extremes, **fields)


def as_cases(reviewed: Sequence[ReviewedCase], schema: Schema) -> Cases:
    """Converts `reviewed` cases, each of which must have a label and intact images."""
    infos = [case.info for case in reviewed]
    ids = [f"review/{info.key[:16]}" for info in infos]
    titles = list(dict.fromkeys(title for info in infos for title in info.ids))
    given = {g.name: [info.given.get(g.name, "") for info in infos] for g in schema.given}
    cases = Cases(
        schema,
        ids,
        inputs=Images([case.views for case in reviewed], given=given),
        labels=np.array([schema.classes.index(str(case.label)) for case in reviewed]),
        concepts=np.array([schema.encode(case.corrections) for case in reviewed], np.int64),
        groups=list(map(_group_of, infos, ids)),
        columns={t: ["" if i.other_people else i.ids.get(t, "") for i in infos] for t in titles},
    )
    return require_usable(cases.with_remarks(id_columns=titles))


def _group_of(info: CaseInfo, case_id: str) -> str:
    if info.group is None:
        return case_id
    return f"other/{info.group}" if info.other_people else info.group


def require_usable(cases: Cases) -> Cases:
    """Opens the cases' images to identify them, and raises an error if any cannot be used."""
    cases = check_images(cases.with_remarks(unusable=()))
    if cases.remarks.unusable:
        raise unusable_error(cases.remarks.unusable, 0)
    return cases


def share_a_patient(cases: Cases, traces: CaseTraces) -> Flags:
    """Marks the cases from `as_cases` whose image or patient is in the `traces`.

    A matching id is the same patient, even if it is a plain counter. Ids of cases that were served
    with `--other-people` never match, because `as_cases` has blanked them.
    """
    return find_matches(cases, traces, [], other_people=False).patient


def warn_of_lost_images(lost: Sequence[ReviewedCase]) -> None:
    if lost:
        message = (
            f"Left out, because the image has moved or changed: {counted(len(lost), 'case')}, such "
            f"as {lost[0].image}. If it has moved, start `cbmzoo serve` once with its new --folder "
            "or --dataset, and the review will know where it is."
        )
        log.warning(printable(message))
