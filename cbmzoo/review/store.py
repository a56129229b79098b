"""`Review`: clinicians' answers, saved as they are given."""

import getpass
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import write_atomically
from cbmzoo.data.image.decoding import read_bytes
from cbmzoo.errors import CbmzooError, find_name, fold_text
from cbmzoo.review.cases import ReviewedCase
from cbmzoo.review.export import Export, answer_rows, write_export
from cbmzoo.review.journal import Journal
from cbmzoo.review.journal_format import (
    CONCEPT,
    DIAGNOSIS,
    Answers,
    CaseInfo,
    Edit,
    Event,
    EventKind,
    JournalLine,
)
from cbmzoo.review.study import Study
from cbmzoo.schema import Schema

UPLOADS = "images"
"""The subfolder in which a review keeps its copies of uploads."""


class Caller(NamedTuple):
    """Who is answering, in which tab, and whether their page is a blind one."""

    reviewer: str
    tab: str = ""
    on_blind_page: bool = False


class StaleTabError(CbmzooError):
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
        self.reviewer = self.canonical_name(getpass.getuser() if reviewer is None else reviewer)
        self._study_id: str | None = None

    def canonical_name(self, reviewer: str) -> str:
        """Returns the name `reviewer` as this review already spells it, if it has that person."""
        if not 0 < len(name := " ".join(reviewer.split())) <= 80:
            raise CbmzooError("Give the reviewer's name or initials, in at most 80 characters.")
        return next(
            (old for old in list(self.journal.reviewers) if fold_text(old) == fold_text(name)), name
        )

    def open(self, image: str | Path) -> ReviewedCase:
        """Returns the case of the file `image`, with the answers that were saved for it."""
        path = Path(image).absolute()
        key = hashlib.sha256(read_bytes(path)).hexdigest()
        self.journal.refresh()
        stored = self.journal.cases.get(key)
        views = [(str(path), None), *(stored.views[1:] if stored else ())]
        info = self._merge_with_stored(CaseInfo(key=key, name=path.name, views=views))
        return self.answered(info, self.reviewer)

    def save(
        self, case: ReviewedCase, states: Mapping[str, str | None], diagnosis: str | None = None
    ) -> ReviewedCase:
        """Records some answers, and returns the case with them.

        Args:
            case: What `open` returned.
            states: Concepts and their true states. None takes an answer back.
            diagnosis: The reviewer's own.
        """
        changes, schema = Answers(), self.schema
        for name, state in states.items():
            concept = schema.concepts[find_name("concept", name, schema.names)]
            saved = concept.states[concept.position(state)] if state else state
            changes[CONCEPT + concept.name] = saved
        if diagnosis is not None:
            changes[DIAGNOSIS] = schema.classes[find_name("class", diagnosis, schema.classes)]
        self.record(case.info, changes, Caller(self.reviewer))
        return self.answered(case.info, self.reviewer)

    def checked(self) -> list[ReviewedCase]:
        """Returns the cases with an answer. Where reviewers differ, the commonest answer counts."""
        cases = (self._with_answers(info, self._consensus(info.key)) for info in self.case_infos())
        return [case for case in cases if case.answers]

    def disputed(self) -> int:
        """Counts the answers that `checked` leaves blank, because the reviewers are tied."""
        return sum(_is_tie(v) for info in self.case_infos() for v in self._votes(info.key).values())

    def export(self) -> Export:
        """Writes a new table to train on with its description, and one of everyone's answers."""
        if not (rows := answer_rows(self.journal, self.case_infos(), self.schema)):
            raise CbmzooError("No case has an answer yet, so there is nothing to export.")
        with self.journal.transaction():
            return write_export(self.checked(), rows, self.schema, self.folder)

    def case_infos(self) -> list[CaseInfo]:
        """Lists the cases that the journal describes."""
        self.journal.refresh()
        return list(self.journal.cases.values())

    def answered(self, info: CaseInfo, reviewer: str, on_blind_page: bool = False) -> ReviewedCase:
        """Returns the case `info` with the answers of one `reviewer`.

        The answers of format 1 are included too, except `on_blind_page`: they may be anyone's.
        """
        unsigned = {} if on_blind_page else self.journal.unsigned.get(info.key, {})
        return self._with_answers(info, unsigned | self.journal.answers_of(info.key, reviewer))

    def record(
        self, info: CaseInfo, changes: Answers, caller: Caller, shown: Answers | None = None
    ) -> None:
        """Saves a `caller`'s `changes` to their answers about the case `info`.

        If `shown` holds the answers that the caller's tab showed, only those may be replaced.
        """
        with self.journal.transaction() as lines:
            before = self.answered(info, caller.reviewer, caller.on_blind_page).answers
            if changes := {key: new for key, new in changes.items() if before.get(key) != new}:
                _refuse_if_stale(changes, before, shown)
                lines += [*self._info_lines(info), self._edit_line(info, caller, changes=changes)]

    def _with_answers(self, info: CaseInfo, answers: Answers) -> ReviewedCase:
        return ReviewedCase.of(info, answers, self.schema, self.folder)

    def _votes(self, key: str) -> dict[str, list[tuple[Any, int]]]:
        """For each question about a case, its answers with their counts, the commonest first."""
        ballots = self.journal.answers_by_reviewer(key).values()
        return {
            question: Counter(filter(None, (b.get(question) for b in ballots))).most_common()
            for question in set[str]().union(*ballots)
        }

    def _consensus(self, key: str) -> Answers:
        return self.journal.unsigned.get(key, {}) | {
            question: votes[0][0] if votes and not _is_tie(votes) else None
            for question, votes in self._votes(key).items()
        }

    def _edit_line(self, info: CaseInfo, caller: Caller, **fields: Any) -> JournalLine:
        edit = Edit(
            case=info.key,
            reviewer=caller.reviewer,
            time=_now(),
            blind=caller.on_blind_page and not self.journal.is_unblinded(info, caller.reviewer),
            after_record=self.journal.was_shown("record shown", info, caller.reviewer),
            tab=caller.tab,
        )
        return JournalLine(entry=edit.model_copy(update=fields))

    def _info_lines(self, info: CaseInfo) -> list[JournalLine]:
        """The line that brings the journal's description of a case up to date, if one is needed."""
        stored = self.journal.cases.get(info.key)
        study = self._study_id or (stored.study if stored else None)
        info = self._copy_upload(self._merge_with_stored(info)).model_copy(update={"study": study})
        return [] if info == stored else [JournalLine(subject=info)]

    def _merge_with_stored(self, info: CaseInfo) -> CaseInfo:
        """A loose image with what the journal knows about it: its table's row, or its copy."""
        stored = self.journal.cases.get(info.key)
        if stored is None or info.recorded:
            return info
        if (stored.recorded or stored.source == "upload") and (self.folder / stored.image).exists():
            return stored
        if stored.recorded:
            return stored.model_copy(update={"views": self._copy_upload(info).views})
        return info.model_copy(update={"pixels": info.pixels or stored.pixels})

    def _copy_upload(self, info: CaseInfo) -> CaseInfo:
        """Copies an upload's temporary file into the review, and points the case at the copy."""
        if info.source != "upload":
            return info
        source = self.folder / info.image
        copy = f"{UPLOADS}/{info.key[:32]}{source.suffix.lower()}"
        if not (self.folder / copy).is_file():
            (self.folder / UPLOADS).mkdir(exist_ok=True)
            write_atomically(self.folder / copy, read_bytes(source))
        return info.model_copy(update={"views": [(copy, None), *info.views[1:]]})


class StudyReview(Review):
    """Shows one model's `study` its own part of a review, and has what only the page needs."""

    def __init__(self, folder: str | Path, study: Study, reviewer: str | None) -> None:
        super().__init__(folder, study.model.schema, reviewer)
        self.study, self.model = study, study.model
        self._hidden: dict[str, CaseInfo] = {}

    def hide_other_studies(self, *, may_be_mixed: bool) -> None:
        """Hides other studies' cases, and refuses a review that is wholly another study's.

        If the review `may_be_mixed`, a table's case that names no study must be one of the model's.
        """
        study, studies, infos = self.study, self.journal.studies, list(self.journal.cases.values())
        related = list(filter(study.has_same_images, studies))
        if studies and not related and not any(study.has_case(i, self.folder) for i in infos):
            raise CbmzooError(
                f"{self.folder} is the review of another study, '{studies[0].name}', and this "
                "model was trained on other images. Leave --review out, or give another folder. "
                "To train on both, export that review and add it to your table."
            )
        self._signature = next(filter(study.is_same, related), study.signature)
        self._study_id = self._signature.id
        ids = {signature.id for signature in related}
        for info in infos:
            is_doubtful = may_be_mixed and info.recorded and study.records
            is_ours = info.study in ids or (info.study is None and not is_doubtful)
            if not (is_ours or study.has_case(info, self.folder)):
                self._hidden[info.key] = info

    def visible_case(self, key: str) -> CaseInfo | None:
        """Returns the case with this `key`, unless it is hidden. Serving a case unhides it."""
        info = self.journal.cases.get(key)
        return None if self._hidden.get(key) == info else info

    def visible_cases(self) -> list[CaseInfo]:
        """Lists the study's cases as the journal describes them."""
        return list(filter(None, map(self.visible_case, list(self.journal.cases))))

    def case_infos(self) -> list[CaseInfo]:
        """Lists the study's cases as the model's table has them today."""
        self.journal.refresh()
        return list(map(self.study.up_to_date, self.visible_cases()))

    def enrol(self, infos: Sequence[CaseInfo], *, ranked: bool, on_blind_page: bool) -> None:
        """Numbers the new cases among `infos`, and notes where the others' files are now.

        If they are `ranked` by the model's confidence, they get other numbers `on_blind_page`.
        """
        with self.journal.transaction() as lines:
            if self._signature not in self.journal.studies:
                lines.append(JournalLine(study=self._signature))
            numbers = self.journal.blind_numbers if on_blind_page else self.journal.numbers
            if new := [info.key for info in infos if info.key not in numbers]:
                lines.append(JournalLine(ranked=new) if ranked else JournalLine(numbered=new))
            for info in infos:
                if info.key in self.journal.cases:
                    lines += self._info_lines(info)

    def undo(self, info: CaseInfo, caller: Caller, shown: Answers | None) -> None:
        """Undoes the `caller`'s last edit of the case `info`. `shown` is as in `record`."""
        with self.journal.transaction() as lines:
            if (position := self.undoable(info.key, caller)) is not None:
                before = self.answered(info, caller.reviewer, caller.on_blind_page).answers
                _refuse_if_stale(self.journal.edits[info.key][position].changes, before, shown)
                lines += [*self._info_lines(info), self._edit_line(info, caller, undoes=position)]

    def undoable(self, key: str, caller: Caller) -> int | None:
        """Returns the position of the edit of the case `key` that a `caller` may undo.

        That is the tab's own last. One that only took answers back may be undone from any tab.
        """
        edits = self.journal.active_edits(key, caller.reviewer)
        for position, edit in reversed(edits.items()):
            only_takes_back = not any(edit.changes.values())
            if edit.tab == caller.tab or (only_takes_back and position == max(edits)):
                return position
        return None

    def note_shown(self, kind: EventKind, infos: Iterable[CaseInfo], reviewer: str) -> None:
        """Records an event of this `kind` for each of `infos` that is new to the `reviewer`."""
        if new := [info for info in infos if not self.journal.was_shown(kind, info, reviewer)]:
            with self.journal.transaction() as lines:
                lines += [_event_line(kind, info, reviewer) for info in new]

    def add_upload(self, info: CaseInfo, reviewer: str) -> None:
        """Lists the case `info` as a `reviewer`'s upload. A new image is kept once answered."""
        with self.journal.transaction() as lines:
            lines.append(_event_line("uploaded", info, reviewer))
            if info.source != "upload":
                lines += self._info_lines(info)

    def remove_upload(self, info: CaseInfo, caller: Caller) -> None:
        """Unlists the upload `info`, takes back the `caller`'s answers, and deletes its copy."""
        with self.journal.transaction() as lines:
            for reviewer, answers in self.journal.answers_by_reviewer(info.key).items():
                if reviewer != caller.reviewer and any(answers.values()):
                    raise CbmzooError(
                        "Another reviewer has answered this upload, so it stays. It can be removed "
                        "once they have reset it."
                    )
            if answers := self.answered(info, caller.reviewer).answers:
                lines.append(self._edit_line(info, caller, changes=dict.fromkeys(answers)))
            lines.append(_event_line("removed", info, caller.reviewer))
        if stored := self.journal.cases.get(info.key):
            image = self.folder / stored.image
            # Only the review's own copy is ever deleted, and never a user's file.
            if image.resolve().parent == (self.folder / UPLOADS).resolve():
                image.unlink(missing_ok=True)


def _is_tie(votes: Sequence[tuple[Any, int]]) -> bool:
    # No two people draw the same box, so boxes never tie: the first one counts.
    return len(votes) > 1 and votes[0][1] == votes[1][1] and isinstance(votes[0][0], str)


def _refuse_if_stale(changes: Answers, before: Answers, shown: Answers | None) -> None:
    if shown is not None and any(before.get(key) != shown.get(key) for key in changes):
        raise StaleTabError("Another tab has changed this answer since it was shown.")


def _event_line(kind: EventKind, info: CaseInfo, reviewer: str) -> JournalLine:
    event = Event(what=kind, case=info.key, pixels=info.pixels, reviewer=reviewer, time=_now())
    return JournalLine(event=event)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
