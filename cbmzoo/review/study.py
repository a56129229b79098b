"""Which study a model is part of, so that it is given no other study's review.

Models belong to one study if they were trained on largely the same pictures, for the same label.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cbmzoo.data.inputs import Identity
from cbmzoo.data.sources.checks import identified
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, fold
from cbmzoo.model.model import Model
from cbmzoo.review.journal import Journal
from cbmzoo.review.lines import StudyMark, Subject
from cbmzoo.review.own_cases import OwnCases
from cbmzoo.runs.records import DIGEST_LENGTH, Records

SAMPLE_SIZE = 200


@dataclass(frozen=True)
class Study:
    """Holds what a model's config and run folder know of its data."""

    mark: StudyMark
    records: Records | None
    """None for a model without its run folder, whose pictures are therefore unknown."""
    pictures: frozenset[str]
    """The digests of the files and the pixels in all parts of its split."""
    own_cases: OwnCases

    @classmethod
    def of(cls, model: Model) -> Self:
        data, records = model.config.data, Records.read(model.folder)
        pictures = frozenset(records.used.digests | records.tested.digests if records else ())
        table = records.data.get("dataset") if records and not data.listed else None
        mark = StudyMark(
            id=(data.pixels_digest or data.fingerprint)[:DIGEST_LENGTH],
            name=Path(table).stem if table else data.name,
            label=header_key(data.columns.label) if data.columns and data.columns.label else None,
            classes=sorted(map(fold, model.schema.classes)),
            sample=sorted(pictures)[:SAMPLE_SIZE],
        )
        return cls(mark, records, pictures, OwnCases(model))

    def has_same_pictures(self, other: StudyMark) -> bool:
        """Whether at least half of the smaller data's pictures are in the larger."""
        if other.id == self.mark.id or not (other.sample and self.mark.sample):
            return other.id == self.mark.id
        # Up to this digest, both samples hold every picture of their data.
        last = min(other.sample[-1], self.mark.sample[-1])
        ours, theirs = ({d for d in mark.sample if d <= last} for mark in (self.mark, other))
        return 2 * len(ours & theirs) >= max(1, min(len(ours), len(theirs)))

    def is_same(self, other: StudyMark) -> bool:
        shares_a_class = bool(set(other.classes) & set(self.mark.classes))
        return other.label == self.mark.label and shares_a_class and self.has_same_pictures(other)

    def has_case(self, subject: Subject, folder: Path) -> bool:
        """Whether a case of the review in `folder` is in any part of the model's split."""
        if self.records is None:
            return False
        if subject.key[:DIGEST_LENGTH] in self.pictures:
            return True
        if subject.pixels:
            return subject.pixels[:DIGEST_LENGTH] in self.pictures
        # Reviews of formats 1 and 2 did not keep the pixels' digest.
        found = identified(folder / subject.image)
        if isinstance(found, Identity):
            return found.pixel_digest[:DIGEST_LENGTH] in self.pictures
        return subject.name in self.records.parts

    def share_of(self, journal: Journal, *, may_be_mixed: bool) -> "Share":
        """Finds its cases in a review, and refuses one that is wholly another study's.

        If the review `may_be_mixed`, a table's case that names no study must be one of the model's.
        """
        marks = [mark for mark in journal.studies if self.has_same_pictures(mark)]
        ids, subjects = {mark.id for mark in marks}, list(journal.subjects.values())

        def is_ours(subject: Subject) -> bool:
            is_doubtful = may_be_mixed and subject.recorded and self.records
            if subject.study in ids or (subject.study is None and not is_doubtful):
                return True
            return self.has_case(subject, journal.folder)

        is_taken = journal.studies and not marks
        if is_taken and not any(self.has_case(subject, journal.folder) for subject in subjects):
            raise CbmzooError(
                f"{journal.folder} is the review of another study, '{journal.studies[0].name}', "
                "and this model was trained on other images. Leave --review out, or give another "
                "folder. To train on both, export that review and add it to your table."
            )
        mark = next(filter(self.is_same, marks), self.mark)
        return Share(self, mark, {s.key: s for s in subjects if not is_ours(s)})

    def as_it_is_now(self, subject: Subject) -> Subject:
        """A case as the model's table has it today, whose label or files may have changed."""
        own = self.own_cases.with_key(subject.key) if subject.recorded else None
        return own.subject.model_copy(update={"study": subject.study}) if own else subject

    def has_learnt(self, subject: Subject) -> bool:
        """Whether the model was trained or validated on the image of a case on offer."""
        if self.records is None:
            return subject.source == "training"
        digests = {digest[:DIGEST_LENGTH] for digest in (subject.key, subject.pixels or "")}
        return bool(digests & self.records.used.digests)


@dataclass(frozen=True)
class Share:
    """A study's part of a review."""

    study: Study
    mark: StudyMark
    """How the review names the study."""
    others: dict[str, Subject]
    """The cases of other studies, by their keys. One that this study serves is described anew."""
