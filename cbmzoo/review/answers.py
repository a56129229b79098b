"""A case with the answers about it, in a model's terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from cbmzoo.data.image.regions import Box, MaskFile, Region
from cbmzoo.data.inputs import Identity, View, Views, first_image
from cbmzoo.data.sources.checks import identified
from cbmzoo.review.lines import BOX, CONCEPT, DIAGNOSIS, Changes, Subject
from cbmzoo.schema import Schema


@dataclass(frozen=True)
class ReviewedCase:
    """Holds a case with one reviewer's answers, or with those that the reviewers agree on.

    Attributes:
        subject: What its data says about it.
        views: Its images, each with the box that was drawn, or else with its own region.
        corrections: The concepts that were checked, with their states.
        diagnosis: The reviewer's own.
        boxes: The boxes that were drawn, by the position of the image.
    """

    subject: Subject
    views: Views
    corrections: dict[str, str]
    diagnosis: str | None
    boxes: dict[int, Box]

    @classmethod
    def of(cls, subject: Subject, answers: Changes, schema: Schema, folder: Path) -> Self:
        """Keeps the `answers` that `schema` knows. Those for other models stay in the journal."""
        states = {concept: answers.get(CONCEPT + concept.name) for concept in schema.concepts}
        drawn = {n: answers.get(f"{BOX}{n}") for n in range(len(subject.views))}
        boxes = {number: box for number, box in drawn.items() if isinstance(box, Box)}
        views = tuple(
            View(image and folder / image, boxes.get(number, _region(region, subject, folder)))
            for number, (image, region) in enumerate(subject.views)
        )
        diagnosis = answers.get(DIAGNOSIS)
        return cls(
            subject,
            views,
            {c.name: str(state) for c, state in states.items() if state in c.states},
            str(diagnosis) if diagnosis in schema.classes else None,
            boxes,
        )

    @property
    def image(self) -> Path:
        return Path(first_image(self.views))

    @property
    def label(self) -> str | None:
        """Returns the recorded diagnosis, or else the reviewer's. It is never the model's."""
        return self.subject.recorded or self.diagnosis

    @property
    def is_answered(self) -> bool:
        return bool(self.answers)

    @property
    def answers(self) -> Changes:
        """Returns all its answers, keyed as in the journal."""
        return as_changes(self.corrections, self.boxes) | (
            {DIAGNOSIS: self.diagnosis} if self.diagnosis else {}
        )

    @property
    def image_state(self) -> Literal["there", "gone", "changed"]:
        """Tells whether its files are where they were, and show what was reviewed."""
        files = [file for view in self.views for file in view if isinstance(file, PathLike)]
        if not all(Path(file).is_file() for file in files):
            return "gone"
        found, subject = identified(self.image), self.subject
        if not isinstance(found, Identity):
            return "changed"
        if subject.key == found.file_digest or subject.pixels == found.pixel_digest:
            return "there"
        # The key of a table's case may cover its masks too, so alone it proves no change.
        return "there" if subject.recorded and not subject.pixels else "changed"


def as_changes(concepts: Mapping[str, str | None], boxes: Mapping[int, Box | None]) -> Changes:
    changes: Changes = {CONCEPT + name: state for name, state in concepts.items()}
    return changes | {f"{BOX}{number}": box for number, box in boxes.items()}


def _region(saved: str | Box | None, subject: Subject, folder: Path) -> Region | None:
    if not isinstance(saved, str):
        return saved
    convention = subject.mask_convention
    return MaskFile(folder / saved, convention) if convention else folder / saved
