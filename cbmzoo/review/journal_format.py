"""What a line of a review's journal can hold. The field names are the stored keys."""

from typing import Literal

from pydantic import BaseModel, Field

from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.regions import Box

CONCEPT, BOX, DIAGNOSIS = "concept:", "box:", "diagnosis"
"""The kinds of question. The first two are followed by a concept's name or an image's position."""
Answers = dict[str, str | Box | None]
"""Answers keyed by their question. None takes an answer back."""
Source = Literal["test", "training", "other table", "folder", "upload"]
EventKind = Literal["guesses shown", "record shown", "uploaded", "removed"]


class StudySignature(BaseModel):
    """Identifies the dataset that a review is about."""

    id: str
    """A digest of all the dataset's images."""
    name: str
    label: str | None
    """The column that holds the diagnosis."""
    classes: list[str]
    sample: list[str]
    """The images' lowest digests, by which the dataset is recognised after it has changed."""


class CaseInfo(BaseModel):
    """A case as its dataset describes it. No reviewer can change any of this."""

    key: str
    """A digest of its images and regions, so that its answers are found under any file name."""
    name: str
    views: list[tuple[str | None, str | Box | None]]
    """Each image's file with its mask or box. A relative path starts at the review's folder."""
    source: Source = "folder"
    recorded: str | None = None
    """The diagnosis in its table. None for a loose image, which is one that no table describes."""
    group: str | None = None
    given: dict[str, str] = Field(default_factory=dict)
    mask_convention: MaskConvention | None = None
    """How its table's masks are read."""
    pixels: str | None = None
    """The digest of its first image's pixels."""
    ids: dict[str, str] = Field(default_factory=dict)
    """Its cells in the columns that identify its patient."""
    other_people: bool = False
    """Whether its ids stand for other people than the same ids in the study's own table."""
    study: str | None = None
    """The id of the study on whose page it was offered."""

    @property
    def image(self) -> str:
        """Its first image's file."""
        return next(image for image, _ in self.views if image)


class Edit(BaseModel):
    """One change that a reviewer made to their answers about a case."""

    case: str
    reviewer: str | None = None
    time: str | None = None
    blind: bool = False
    """Whether the reviewer had been shown neither the model's guesses nor the record."""
    tab: str = ""
    changes: Answers = Field(default_factory=dict)
    undoes: int | None = None
    """The position, among the case's edits in the journal, of the edit that this one undoes."""
    after_record: bool = False
    """Whether the reviewer had been shown the case's record."""


class Event(BaseModel):
    """Notes that a reviewer was shown something of a case, or uploaded or removed it."""

    what: EventKind
    case: str
    reviewer: str
    time: str
    pixels: str | None = None
    """The digest of the case's image, which may be another case too, with another mask."""


class JournalLine(BaseModel):
    """A line of the journal. One of its fields is set."""

    format_version: int | None = None
    study: StudySignature | None = None
    numbered: list[str] = Field(default_factory=list)
    """The keys of the cases that get the next numbers."""
    ranked: list[str] = Field(default_factory=list)
    """The same, but in order of the model's confidence, so a blind page gives them new numbers."""
    subject: CaseInfo | None = None
    entry: Edit | None = None
    event: Event | None = None
