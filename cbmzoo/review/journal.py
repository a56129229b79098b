"""A review on disk: an append-only journal, so that no answer is ever overwritten.

Format 1 kept only the last answers, in `review.json`. That file is never changed. Its answers name
no reviewer, and count until the journal has a newer answer to the same question.
"""

import hashlib
import json
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from cbmzoo._helpers.folders import write_atomically, writing
from cbmzoo.data.image.regions import Box
from cbmzoo.errors import CbmzooError
from cbmzoo.review.journal_format import (
    CONCEPT,
    DIAGNOSIS,
    Answers,
    CaseInfo,
    Edit,
    EventKind,
    JournalLine,
    StudySignature,
)

log = logging.getLogger(__name__)
FORMAT_VERSION = 3
JOURNAL, FORMAT_1 = "answers.jsonl", "review.json"
UNBLINDING_EVENTS: list[EventKind] = ["guesses shown", "record shown"]


class AnswerChange(NamedTuple):
    """An `edit`, and the `answer` that it left for one question."""

    edit: Edit
    answer: str | Box | None


class Journal:
    """Follows what other tabs and processes add to the file, and parses each line once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / JOURNAL
        self.warnings: list[str] = []
        """A sentence for each time that the file lost lines while it was open."""
        self._lock = threading.RLock()
        self._start_over()
        self.refresh()

    def _start_over(self) -> None:
        self.studies: list[StudySignature] = []
        self.cases: dict[str, CaseInfo] = {}
        self.numbers: dict[str, int] = {}
        """Each case's number in this review, which never changes."""
        self.blind_numbers: dict[str, int] = {}
        """The numbers on blind pages. They differ where the first reveal the model's confidence."""
        self._last_number = 0
        self.uploads: dict[str, bool] = {}
        """The cases that were uploaded, each with whether it is still on the list."""
        self.unsigned: dict[str, Answers] = {}
        """The answers of format 1, which name no reviewer."""
        self.edits: dict[str, list[Edit]] = defaultdict(list)
        self._events: set[tuple[EventKind, str, str]] = set()
        """Each event's kind, the case's key or its pixels' digest, and the reviewer."""
        self.last_edited: dict[str, str] = {}
        """The key of the case that each reviewer edited last."""
        self.reviewers: dict[str, None] = {}
        """Everyone who has answered or been shown anything, in order."""
        self._format = 0
        self._parsed = bytearray()
        self._file_state: tuple[int, ...] = ()
        self._read_format_1()

    def refresh(self) -> None:
        """Reads the lines that were added, or all of them if earlier ones were changed."""
        with self._lock:
            if not self.path.exists() or (state := self._stat_file()) == self._file_state:
                return
            content = self.path.read_bytes()
            if not content.startswith(self._parsed):
                self._back_up_if_lines_were_lost(content)
                self._start_over()
            for text in content[len(self._parsed) :].splitlines(keepends=True):
                try:
                    line = JournalLine.model_validate(json.loads(_trim(text) or "{}"))
                except ValueError:
                    # An incomplete last line is still being written, or was cut off by a crash.
                    if not text.endswith((b"\n", b"\r")):
                        break
                    raise CbmzooError(
                        f"Line {self._parsed.count(b'\n') + 1:,} of {self.path} is damaged. Repair "
                        "or remove that line, or choose another --review."
                    ) from None
                self._apply(line)
                self._parsed += text
            self._file_state = state

    @contextmanager
    def transaction(self) -> Iterator[list[JournalLine]]:
        """Locks out other writers, and yields a list to fill with the lines to append."""
        if self._parsed and not self.path.exists():
            raise CbmzooError(f"{self.path} has gone. Put it back, or start again.")
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock, FileLock(self.folder / ".lock"):
            self.refresh()
            yield (lines := list[JournalLine]())
            if lines:
                self._append(lines)

    def active_edits(self, key: str, reviewer: str, until: int | None = None) -> dict[int, Edit]:
        """A reviewer's edits of a case that have not been undone, keyed by their position.

        With `until`, the edits from that position on are ignored.
        """
        edits = {n: e for n, e in enumerate(self.edits[key][:until]) if e.reviewer == reviewer}
        undone = {edit.undoes for edit in edits.values()}
        return {n: edit for n, edit in edits.items() if edit.changes and n not in undone}

    def answers_of(self, key: str, reviewer: str, until: int | None = None) -> Answers:
        """A reviewer's latest answers about a case, with None for those that they took back."""
        edits = self.active_edits(key, reviewer, until).values()
        return {question: answer for edit in edits for question, answer in edit.changes.items()}

    def answers_by_reviewer(self, key: str) -> dict[str, Answers]:
        reviewers = dict.fromkeys(edit.reviewer for edit in self.edits[key] if edit.reviewer)
        return {reviewer: self.answers_of(key, reviewer) for reviewer in reviewers}

    def history(self, key: str, reviewer: str, question: str) -> list[AnswerChange]:
        """Each change of a reviewer's answer to one question, including those made by an undo."""
        changes, before = list[AnswerChange](), None
        for position, edit in enumerate(self.edits[key]):
            if edit.reviewer == reviewer and (question in edit.changes or edit.undoes is not None):
                answer = self.answers_of(key, reviewer, position + 1).get(question)
                if answer != before:
                    changes.append(AnswerChange(edit, before := answer))
        return changes

    def was_shown(self, kind: EventKind, info: CaseInfo, reviewer: str) -> bool:
        return any((kind, digest, reviewer) in self._events for digest in (info.key, info.pixels))

    def is_unblinded(self, info: CaseInfo, reviewer: str) -> bool:
        """Whether a reviewer was ever shown a case's record, or the model's guesses about it."""
        was_shown = any(self.was_shown(kind, info, reviewer) for kind in UNBLINDING_EVENTS)
        return was_shown or self._has_unblinded_edit(info.key, reviewer)

    def _has_unblinded_edit(self, key: str, reviewer: str | None) -> bool:
        return any(edit.reviewer == reviewer and not edit.blind for edit in self.edits[key])

    def _append(self, lines: list[JournalLine]) -> None:
        if self._format < FORMAT_VERSION:
            lines = [JournalLine(format_version=FORMAT_VERSION), *lines]
        text = "".join(json.dumps(line.model_dump(exclude_defaults=True)) + "\n" for line in lines)
        if self._parsed and not self._parsed.endswith(b"\n"):
            text = "\n" + text
        with writing(self.path), self.path.open("a+b") as file:
            file.seek(len(self._parsed))
            if partial_line := file.read():
                copy = self._save_copy("cut-off", partial_line)
                log.warning("The last line of %s was cut off. It is now in %s.", self.path, copy)
                file.truncate(len(self._parsed))
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        self._parsed += text.encode()
        self._file_state = self._stat_file()
        for line in lines:
            self._apply(line)

    def _apply(self, line: JournalLine) -> None:
        if (line.format_version or 0) > FORMAT_VERSION:
            raise CbmzooError(f"{self.path} is from a newer cbmzoo. Upgrade cbmzoo.")
        self._format = line.format_version or self._format
        if line.study:
            self.studies.append(line.study)
        for key in [line.subject.key] if line.subject else line.ranked:
            if key not in self.numbers:
                self.numbers[key] = self._last_number = self._last_number + 1
        for key in line.numbered:
            if key not in self.blind_numbers:
                self.blind_numbers[key] = self._last_number = self._last_number + 1
                self.numbers.setdefault(key, self._last_number)
        if info := line.subject:
            self.cases[info.key] = info
            if info.source == "upload":
                self.uploads.setdefault(info.key, True)
        if edit := line.entry:
            # Format 2 forgot at each restart what had been shown.
            edit.blind &= not self._has_unblinded_edit(edit.case, edit.reviewer)
            self.edits[edit.case].append(edit)
            if edit.reviewer:
                self.last_edited[edit.reviewer] = edit.case
                self.reviewers[edit.reviewer] = None
        if event := line.event:
            for digest in filter(None, [event.case, event.pixels]):
                self._events.add((event.what, digest, event.reviewer))
            self.reviewers[event.reviewer] = None
            if event.what in ("uploaded", "removed"):
                self.uploads[event.case] = event.what == "uploaded"

    def _back_up_if_lines_were_lost(self, content: bytes) -> None:
        """Saves the journal as it was, if an editor or a synchronised folder took lines out."""
        before = bytes(self._parsed)
        if lost := _distinct_lines(before) - _distinct_lines(content):
            copy = self._save_copy("before-change", before)
            self.warnings.append(
                f"Another program removed or changed {len(lost):,} of the lines in {self.path}. "
                f"Answers in those no longer count. To have them back, see {copy.name} beside it, "
                "which is the file as it was."
            )
            log.warning(self.warnings[-1])

    def _save_copy(self, prefix: str, content: bytes) -> Path:
        path = self.folder / f"{prefix}-{hashlib.sha256(content).hexdigest()[:8]}.jsonl"
        write_atomically(path, content)
        return path

    def _stat_file(self) -> tuple[int, ...]:
        stat = self.path.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns

    def _read_format_1(self) -> None:
        if not (path := self.folder / FORMAT_1).exists():
            return
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > 1:
                raise CbmzooError(f"{path} is from a newer cbmzoo. Upgrade cbmzoo.")
            for case in content["cases"]:
                # Only a dataset's case had a group. An upload's label was the clinician's.
                key, is_upload = case["key"], case["group"] is None
                info = CaseInfo(
                    key=key,
                    name=case["name"],
                    views=[(case["image"], None)],
                    source="upload" if is_upload else "test",
                    recorded=None if is_upload else case["label"],
                    group=case["group"],
                )
                self._apply(JournalLine(subject=info))
                self.unsigned[key] = {CONCEPT + n: s for n, s in case["corrections"].items()}
                self.unsigned[key][DIAGNOSIS] = case["label"] if is_upload else None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CbmzooError(
                f"{path} cannot be read ({error!r}). Repair it, or choose another --review."
            ) from None


def holds_a_review(folder: Path) -> bool:
    return (folder / JOURNAL).is_file() or (folder / FORMAT_1).is_file()


def _distinct_lines(content: bytes) -> set[bytes]:
    return set(filter(None, map(_trim, content.splitlines())))


def _trim(line: bytes) -> bytes:
    """A line without what an editor adds, and without the gaps that 0.2.0 filled with NULs."""
    return line.removeprefix(b"\xef\xbb\xbf").strip(b"\0 \t\r\n")
