"""`Review`: clinicians' answers, saved as they are given."""

import getpass
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.data.image.decoding import read_bytes
from cbmzoo.errors import CbmzooError, find_name, fold
from cbmzoo.review.answer_table import answer_rows
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.export import Export, write_export
from cbmzoo.review.journal import Journal
from cbmzoo.review.lines import (
    CONCEPT,
    DIAGNOSIS,
    Changes,
    Entry,
    Event,
    Happening,
    Line,
    Subject,
)
from cbmzoo.review.loose_images import completed, delete_kept_copy, with_kept_copy
from cbmzoo.review.study import Share, Study
from cbmzoo.schema import Schema


class Caller(NamedTuple):
    """Who is answering, in which tab, and whether their page is a blind one."""

    reviewer: str
    tab: str = ""
    on_blind_page: bool = False


class ChangedSinceShownError(CbmzooError):
    """An answer would have replaced one that its tab had not shown."""


class Review:
    """Keeps clinicians' answers in a folder, which several tabs or processes may share.

    Args:
        folder: Where they are kept. It is made when it is first needed.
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
        self.share: Share | None = None

    def named(self, reviewer: str) -> str:
        """Returns the name `reviewer` as this review already spells it, if it has that person."""
        if not 0 < len(name := " ".join(reviewer.split())) <= 80:
            raise CbmzooError("Give the reviewer's name or initials, in at most 80 characters.")
        return next((one for one in list(self.journal.reviewers) if fold(one) == fold(name)), name)

    def open(self, image: str | Path) -> ReviewedCase:
        """Returns the case of the file `image`, with the answers that were saved for it."""
        path = Path(image).absolute()
        key = hashlib.sha256(read_bytes(path)).hexdigest()
        self.journal.refresh()
        stored = self.journal.subjects.get(key)
        views = [(str(path), None), *(stored.views[1:] if stored else ())]
        subject = completed(Subject(key=key, name=path.name, views=views), stored, self.folder)
        return self.answered(subject, self.reviewer)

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
        self.record(case.subject, changes, Caller(self.reviewer))
        return self.answered(case.subject, self.reviewer)

    def checked(self) -> list[ReviewedCase]:
        """Returns the cases with an answer. Where reviewers differ, only a majority's counts."""
        cases = (
            ReviewedCase.of(s, self._agreed(s.key), self.schema, self.folder) for s in self.subjects
        )
        return [case for case in cases if case.is_answered]

    def disputed(self) -> int:
        """Counts the answers that `checked` leaves blank, because the reviewers are tied."""
        return sum(
            answer is None and any(own.get(about) for own in self.journal.answers(s.key).values())
            for s in self.subjects
            for about, answer in self._agreed(s.key).items()
        )

    def export(self) -> Export:
        """Writes a new table to train on with its description, and one of everyone's answers."""
        if not (rows := answer_rows(self.journal, self.subjects, self.schema)):
            raise CbmzooError("No case has an answer yet, so there is nothing to export.")
        with self.journal.writing():
            return write_export(self.checked(), rows, self.schema, self.folder)

    @property
    def subjects(self) -> list[Subject]:
        """Lists the cases that the journal describes, without those of another study."""
        self.journal.refresh()
        subjects = filter(None, map(self.subject, list(self.journal.subjects)))
        return list(map(self.share.study.as_it_is_now, subjects) if self.share else subjects)

    def subject(self, key: str) -> Subject | None:
        """Returns the case with this `key`, unless the journal lacks it or it is hidden."""
        found = self.journal.subjects.get(key)
        is_hidden = self.share and key in self.share.others and self.share.others[key] == found
        return None if is_hidden else found

    def restrict_to(self, study: Study, *, may_be_mixed: bool = False) -> None:
        """Hides the cases of all but this `study`. `may_be_mixed` is as in `Study.share_of`."""
        self.share = study.share_of(self.journal, may_be_mixed=may_be_mixed)

    def enrol(self, subjects: Sequence[Subject], *, ranked: bool, on_blind_page: bool) -> None:
        """Numbers those `subjects` that are new, and notes where the others' files are now.

        They may be `ranked` by the model's certainty, which no number `on_blind_page` may tell.
        """
        with self.journal.writing() as lines:
            if self.share and self.share.mark not in self.journal.studies:
                lines.append(Line(study=self.share.mark))
            numbers = self.journal.blind_numbers if on_blind_page else self.journal.numbers
            if new := [subject.key for subject in subjects if subject.key not in numbers]:
                lines.append(Line(ranked=new) if ranked else Line(numbered=new))
            for subject in subjects:
                if subject.key in self.journal.subjects:
                    lines += self._describing(subject)

    def answered(
        self, subject: Subject, reviewer: str, *, on_blind_page: bool = False
    ) -> ReviewedCase:
        """Returns the case `subject` as a `reviewer` left it. Others' answers do not show.

        Nor do those of format 1 `on_blind_page`, since they may be anyone's.
        """
        answers = {} if on_blind_page else self.journal.unsigned.get(subject.key, {})
        answers = answers | self.journal.answers(subject.key).get(reviewer, {})
        return ReviewedCase.of(subject, answers, self.schema, self.folder)

    def record(
        self, subject: Subject, changes: Changes, caller: Caller, shown: Changes | None = None
    ) -> None:
        """Signs and saves a `caller`'s `changes` to their answers about the case `subject`.

        If the caller's tab has `shown` some answers, it may replace no others.
        """
        with self.journal.writing() as lines:
            before = self._answers_of(subject, caller)
            if changes := {key: new for key, new in changes.items() if before.get(key) != new}:
                _refuse_unless_shown(changes, before, shown)
                entry = self._entry(subject, caller).model_copy(update={"changes": changes})
                lines += [*self._describing(subject), Line(entry=entry)]

    def undo(self, subject: Subject, caller: Caller, shown: Changes | None = None) -> None:
        """Undoes the `caller`'s last change to the case `subject`. `shown` is as in `record`."""
        with self.journal.writing() as lines:
            if (place := self.undoable(subject.key, caller)) is not None:
                undone = self.journal.entries[subject.key][place].changes
                _refuse_unless_shown(undone, self._answers_of(subject, caller), shown)
                entry = self._entry(subject, caller).model_copy(update={"undoes": place})
                lines += [*self._describing(subject), Line(entry=entry)]

    def undoable(self, case: str, caller: Caller) -> int | None:
        """Returns the position of the entry about a `case` that a `caller` may undo.

        That is the tab's own last. One that only took answers back may be undone from any tab.
        """
        standing = self.journal.standing(case, caller.reviewer)
        for place, entry in reversed(standing.items()):
            only_takes_back = not any(entry.changes.values())
            if entry.tab == caller.tab or (only_takes_back and place == max(standing)):
                return place
        return None

    def note_shown(self, what: Happening, subjects: Iterable[Subject], reviewer: str) -> None:
        """Records `what` a `reviewer` was shown of some `subjects`, unless that is known."""
        if new := [s for s in subjects if not self.journal.was_shown(what, s, reviewer)]:
            with self.journal.writing() as lines:
                lines += [_event(what, subject, reviewer) for subject in new]

    def add_upload(self, subject: Subject, reviewer: str) -> None:
        """Lists the case `subject` as a `reviewer`'s upload. A new image waits for an answer."""
        with self.journal.writing() as lines:
            lines.append(_event("uploaded", subject, reviewer))
            if subject.source != "upload":
                lines += self._describing(subject)

    def remove_upload(self, subject: Subject, caller: Caller) -> None:
        """Removes the upload `subject`: from the list, with a `caller`'s answers, and its copy."""
        with self.journal.writing() as lines:
            key = subject.key
            for reviewer, answers in self.journal.answers(key).items():
                if reviewer != caller.reviewer and any(answers.values()):
                    raise CbmzooError(
                        "Another reviewer has answered this upload, so it stays. It can be removed "
                        "once they have reset it."
                    )
            if answers := self.answered(subject, caller.reviewer).answers:
                taken_back = {"changes": dict.fromkeys(answers)}
                lines.append(Line(entry=self._entry(subject, caller).model_copy(update=taken_back)))
            lines.append(_event("removed", subject, caller.reviewer))
        if stored := self.journal.subjects.get(key):
            delete_kept_copy(stored, self.folder)

    def _answers_of(self, subject: Subject, caller: Caller) -> Changes:
        return self.answered(subject, caller.reviewer, on_blind_page=caller.on_blind_page).answers

    def _entry(self, subject: Subject, caller: Caller) -> Entry:
        return Entry(
            case=subject.key,
            reviewer=caller.reviewer,
            time=_now(),
            blind=caller.on_blind_page and not self.journal.has_seen(subject, caller.reviewer),
            after_record=self.journal.was_shown("record shown", subject, caller.reviewer),
            tab=caller.tab,
        )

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

    def _describing(self, subject: Subject) -> list[Line]:
        """The line that brings the journal's description of a case up to date, if one is needed."""
        stored = self.journal.subjects.get(subject.key)
        subject = completed(subject, stored, self.folder)
        study = self.share.mark.id if self.share else stored and stored.study
        subject = with_kept_copy(subject, self.folder).model_copy(update={"study": study})
        return [] if subject == stored else [Line(subject=subject)]


def _refuse_unless_shown(changes: Changes, before: Changes, shown: Changes | None) -> None:
    if shown is not None and any(before.get(about) != shown.get(about) for about in changes):
        raise ChangedSinceShownError("Another tab has changed this answer since it was shown.")


def _event(what: Happening, subject: Subject, reviewer: str) -> Line:
    return Line(
        event=Event(
            what=what, case=subject.key, pixels=subject.pixels, reviewer=reviewer, time=_now()
        )
    )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
