"""What a line of a review's journal can hold."""

from typing import Literal

from pydantic import BaseModel, Field

from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.regions import Box

CONCEPT, BOX, DIAGNOSIS = "concept:", "box:", "diagnosis"
"""What an answer can be about. A concept's name, or an image's position, follows the first two."""
Changes = dict[str, str | Box | None]
"""Answers by what they are about. None takes one back."""


class StudyMark(BaseModel):
    """Says which data a review is about."""

    id: str
    """A digest of all the data's pictures."""
    name: str
    label: str | None
    """The column that holds the diagnosis."""
    classes: list[str]
    sample: list[str]
    """The pictures' lowest digests, by which the data is recognised after it has changed."""


class Subject(BaseModel):
    """A case as its data describes it. No reviewer can change any of this."""

    key: str
    """A digest of its images and regions, so that it finds its answers under any name."""
    name: str
    views: list[tuple[str | None, str | Box | None]]
    """Each image's file with its mask or box. A relative path starts at the review's folder."""
    source: Literal["test", "training", "other table", "folder", "upload"] = "folder"
    recorded: str | None = None
    """The diagnosis in its table."""
    group: str | None = None
    given: dict[str, str] = Field(default_factory=dict)
    mask_convention: MaskConvention | None = None
    """How its table's masks are read."""
    pixels: str | None = None
    """The digest of its first image's pixels."""
    ids: dict[str, str] = Field(default_factory=dict)
    """Its cells in the columns that name its patient."""
    other_people: bool = False
    """Whether its ids stand for other people than the same ids in the study's own table."""
    study: str | None = None
    """The id of the study on whose page it was offered."""

    @property
    def image(self) -> str:
        """Its first image's file."""
        return next(image for image, _ in self.views if image)


class Entry(BaseModel):
    """One change that a reviewer made to their answers about a case."""

    case: str
    reviewer: str | None = None
    time: str | None = None
    blind: bool = False
    """Whether the reviewer had been shown neither the model's guesses nor the record."""
    tab: str = ""
    changes: Changes = Field(default_factory=dict)
    undoes: int | None = None
    """The position, among the case's entries in the journal, of one that no longer counts."""
    after_record: bool = False
    """Whether the reviewer had been shown the case's record."""


Happening = Literal["guesses shown", "record shown", "uploaded", "removed"]


class Event(BaseModel):
    """Something that happened between a reviewer and a case, and is not an answer."""

    what: Happening
    case: str
    reviewer: str
    time: str
    pixels: str | None = None
    """The digest of the case's image, which may be another case too, with another mask."""


class Line(BaseModel):
    """A line of the journal. It has one of these."""

    format_version: int | None = None
    study: StudyMark | None = None
    numbered: list[str] = Field(default_factory=list)
    """The keys of the cases that get the next numbers."""
    ranked: list[str] = Field(default_factory=list)
    """The same, in the order of the model's certainty. So a blind page numbers these anew."""
    subject: Subject | None = None
    entry: Entry | None = None
    event: Event | None = None
