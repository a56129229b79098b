"""`Review`: clinicians' answers, saved as they are given."""

import getpass
import hashlib
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import write_whole
from cbmzoo.data.image.decoding import read_bytes
from cbmzoo.errors import CbmzooError, find_name, fold
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.export import Export, write_export
from cbmzoo.review.journal import CONCEPT, DIAGNOSIS, Changes, Entry, Journal, Subject
from cbmzoo.schema import Schema


class Review:
    """Keeps clinicians' answers in a folder, which several tabs or processes may share.

    Args:
        folder: Where they are kept. It is made with the first answer.
        schema: The model's concepts, as in `model.schema`.
        reviewer: Whose answers `open` and `save` are about. The default is the account's name.
    """

    @checks_types
    def __init__(self, folder: str | Path, schema: Schema, reviewer: str | None = None) -> None:
        self.folder, self.schema = Path(folder).expanduser().absolute(), schema
        if self.folder.exists() and not self.folder.is_dir():
            raise CbmzooError(f"{self.folder} is a file. Give a review's folder.")
        self.journal = Journal(self.folder)
        self.reviewer = self.named(getpass.getuser() if reviewer is None else reviewer)

    def named(self, reviewer: str) -> str:
        """Returns the name `reviewer` as this review already spells it, if it has that person."""
        if not 0 < len(name := " ".join(reviewer.split())) <= 80:
            raise CbmzooError("Give the reviewer's name or initials, in at most 80 characters.")
        return next((one for one in self.journal.latest if one and fold(one) == fold(name)), name)

    def open(self, image: str | Path) -> ReviewedCase:
        """Returns the case of the file `image`, with the answers that were saved for it."""
        path = Path(image).absolute()
        key = hashlib.sha256(read_bytes(path)).hexdigest()
        self.journal.refresh()
        new = Subject(key=key, name=path.name, views=[(str(path), None)])
        return self.answered(self.journal.subjects.get(key, new), self.reviewer)

    def save(
        self, case: ReviewedCase, states: Mapping[str, str | None], diagnosis: str | None = None
    ) -> ReviewedCase:
        """Records some answers, and returns the case with them.

        Args:
            case: What `open` returned.
            states: Concepts and their true states. None takes an answer back.
            diagnosis: The reviewer's own.
        """
        changes, schema = Changes(), self.schema
        for name, state in states.items():
            concept = schema.concepts[find_name("concept", name, schema.names)]
            changes[CONCEPT + concept.name] = state and concept.states[concept.position(state)]
        if diagnosis is not None:
            changes[DIAGNOSIS] = schema.classes[find_name("class", diagnosis, schema.classes)]
        self.record(case.subject, Entry(case=case.subject.key, changes=changes), self.reviewer)
        return self.answered(case.subject, self.reviewer)

    def checked(self) -> list[ReviewedCase]:
        """Returns the cases with an answer. Where reviewers differ, only a majority's counts."""
        self.journal.refresh()
        subjects = list(self.journal.subjects.values())
        cases = (
            ReviewedCase.of(s, self._agreed(s.key), self.schema, self.folder) for s in subjects
        )
        return [case for case in cases if case.is_answered]

    def disputed(self) -> int:
        """Counts the answers that `checked` leaves blank, because the reviewers are tied."""
        return sum(
            answer is None and any(own.get(about) for own in self.journal.answers(key).values())
            for key in list(self.journal.subjects)
            for about, answer in self._agreed(key).items()
        )

    def export(self) -> Export:
        """Writes a new table to train on, with its description. Unchecked concepts stay blank."""
        if not (cases := self.checked()):
            raise CbmzooError("No case has an answer yet, so there is nothing to export.")
        with self.journal.writing():
            return write_export(cases, self.schema, self.folder)

    def answered(self, subject: Subject, reviewer: str) -> ReviewedCase:
        """Returns the case `subject` as a `reviewer` left it. Others' answers do not show."""
        answers = self._own(subject.key, reviewer)
        return ReviewedCase.of(subject, answers, self.schema, self.folder)

    def record(self, subject: Subject, entry: Entry, reviewer: str) -> None:
        """Signs and saves what `entry` changes about the case `subject`, for a `reviewer`."""
        with self.journal.writing() as added:
            before = self._own(subject.key, reviewer)
            changes = {key: new for key, new in entry.changes.items() if before.get(key) != new}
            if not changes and entry.undoes is None:
                return
            stored = self.journal.subjects.get(subject.key)
            # A copy of a dataset's case must not take the place of what its table says.
            if not (stored and stored.recorded and not subject.recorded):
                subject = self._with_copy(subject) if subject.source == "upload" else subject
                added += [subject] * (subject != stored)
            time = datetime.now(UTC).isoformat(timespec="seconds")
            signed = {"changes": changes, "reviewer": reviewer, "time": time}
            added.append(entry.model_copy(update=signed))

    def undoable(self, case: str, reviewer: str, tab: str) -> int | None:
        """Returns the position of the entry about a `case` that a `reviewer` may undo in a `tab`.

        That is the tab's own last. One that only took answers back may be undone from any tab.
        """
        standing = self.journal.standing(case, reviewer)
        for place, entry in reversed(standing.items()):
            only_takes_back = not any(entry.changes.values())
            if entry.tab == tab or (only_takes_back and place == max(standing)):
                return place
        return None

    def _own(self, case: str, reviewer: str) -> Changes:
        return self.journal.unsigned.get(case, {}) | self.journal.answers(case).get(reviewer, {})

    def _agreed(self, case: str) -> Changes:
        agreed, each = (
            dict(self.journal.unsigned.get(case, {})),
            self.journal.answers(case).values(),
        )
        for about in {about for own in each for about in own}:
            votes = Counter(own[about] for own in each if own.get(about)).most_common()
            # No two people draw one box alike, so the first stands.
            is_tie = votes[1:] and votes[0][1] == votes[1][1] and isinstance(votes[0][0], str)
            agreed[about] = votes[0][0] if votes and not is_tie else None
        return agreed

    def _with_copy(self, upload: Subject) -> Subject:
        """The upload with its file in the review's folder, because its own will not last."""
        source = self.folder / str(upload.views[0][0])
        relative = f"images/{upload.key[:32]}{source.suffix.lower()}"
        if not (self.folder / relative).is_file():
            (self.folder / "images").mkdir(exist_ok=True)
            write_whole(self.folder / relative, read_bytes(source))
        return upload.model_copy(update={"views": [(relative, None), *upload.views[1:]]})
