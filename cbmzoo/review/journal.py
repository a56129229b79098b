"""A review on disk: a journal that only grows, so that no answer is ever overwritten.

Format 1 kept only the last answers, in `review.json`. That file stays as it is, and its answers,
which name no reviewer, lie beneath those of the journal.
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

from cbmzoo._helpers.folders import write_whole, writing
from cbmzoo.data.image.regions import Box
from cbmzoo.errors import CbmzooError
from cbmzoo.review.lines import (
    CONCEPT,
    DIAGNOSIS,
    Changes,
    Entry,
    Happening,
    Line,
    StudyMark,
    Subject,
)

log = logging.getLogger(__name__)
FORMAT_VERSION = 3
JOURNAL, FORMAT_1 = "answers.jsonl", "review.json"


class Step(NamedTuple):
    """An `entry`, with the `answer` that stood after it."""

    entry: Entry
    answer: str | Box | None


class Journal:
    """Follows what other tabs and processes add to the file, and parses each line once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / JOURNAL
        self.warnings: list[str] = []
        """A sentence for each time that the file lost lines while it was open."""
        self._busy = threading.RLock()
        self._start_over()
        self.refresh()

    def _start_over(self) -> None:
        self.studies: list[StudyMark] = []
        self.subjects: dict[str, Subject] = {}
        self.numbers: dict[str, int] = {}
        """Each case's number in this review, which never changes."""
        self.blind_numbers: dict[str, int] = {}
        """Those for blind pages. They differ where the first number tells the model's certainty."""
        self._last_number = 0
        self.uploads: dict[str, bool] = {}
        """The cases that were uploaded, each with whether it is still on the list."""
        self.unsigned: dict[str, Changes] = {}
        """The answers of format 1."""
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        self.events: set[tuple[Happening, str, str]] = set()
        """What has happened, with the case's key or its pixels' digest, and the reviewer."""
        self.latest: dict[str, str] = {}
        """The case of each reviewer's last entry."""
        self.reviewers: dict[str, None] = {}
        """Everyone who has answered or been shown anything, in order."""
        self._format = 0
        self._parsed = bytearray()
        self._file_state: tuple[int, ...] = ()
        self._read_format_1()

    def refresh(self) -> None:
        """Reads the lines that were added, or all of them if earlier ones were changed."""
        with self._busy:
            if not self.path.exists() or (state := self._state_of_file()) == self._file_state:
                return
            content = self.path.read_bytes()
            if not content.startswith(self._parsed):
                self._keep_lost_lines(content)
                self._start_over()
            for text in content[len(self._parsed) :].splitlines(keepends=True):
                try:
                    line = Line.model_validate(json.loads(_trimmed(text) or "{}"))
                except ValueError:
                    # Half a last line is still being written, or was cut off by a crash.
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
    def writing(self) -> Iterator[list[Line]]:
        """Yields a list to fill, which is added at once, while nobody else writes."""
        if self._parsed and not self.path.exists():
            raise CbmzooError(f"{self.path} has gone. Put it back, or start again.")
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._busy, FileLock(self.folder / ".lock"):
            self.refresh()
            yield (lines := list[Line]())
            if lines:
                self._append(lines)

    def standing(self, case: str, reviewer: str, until: int | None = None) -> dict[int, Entry]:
        """A reviewer's entries for a case that have not been undone, by their position.

        With `until`, the entries from that position on are ignored.
        """
        entries = enumerate(self.entries.get(case, [])[:until])
        own = {place: entry for place, entry in entries if entry.reviewer == reviewer}
        undone = {entry.undoes for entry in own.values()}
        return {place: e for place, e in own.items() if e.changes and place not in undone}

    def answers(self, case: str) -> dict[str, Changes]:
        """Each named reviewer's last word on a case, with None for what they took back."""
        reviewers = dict.fromkeys(entry.reviewer for entry in self.entries.get(case, []))
        return {reviewer: self._answers(case, reviewer) for reviewer in filter(None, reviewers)}

    def history(self, case: str, reviewer: str, about: str) -> list[Step]:
        """Each change to one answer, be it by an undo."""
        steps, before = list[Step](), None
        for place, entry in enumerate(self.entries.get(case, [])):
            if entry.reviewer == reviewer and (about in entry.changes or entry.undoes is not None):
                answer = self._answers(case, reviewer, place + 1).get(about)
                if answer != before:
                    steps.append(Step(entry, before := answer))
        return steps

    def was_shown(self, what: Happening, subject: Subject, reviewer: str) -> bool:
        return any((what, name, reviewer) in self.events for name in (subject.key, subject.pixels))

    def has_seen(self, subject: Subject, reviewer: str) -> bool:
        """Whether a reviewer was ever shown a case's record, or the model's guesses about it."""
        return (
            self.was_shown("guesses shown", subject, reviewer)
            or self.was_shown("record shown", subject, reviewer)
            or self._has_answered_aided(subject.key, reviewer)
        )

    def _has_answered_aided(self, case: str, reviewer: str | None) -> bool:
        return any(e.reviewer == reviewer and not e.blind for e in self.entries.get(case, []))

    def _answers(self, case: str, reviewer: str, until: int | None = None) -> Changes:
        entries = self.standing(case, reviewer, until).values()
        return {about: answer for entry in entries for about, answer in entry.changes.items()}

    def _append(self, lines: list[Line]) -> None:
        if self._format < FORMAT_VERSION:
            lines = [Line(format_version=FORMAT_VERSION), *lines]
        text = "".join(json.dumps(line.model_dump(exclude_defaults=True)) + "\n" for line in lines)
        if self._parsed and not self._parsed.endswith(b"\n"):
            text = "\n" + text
        with writing(self.path), self.path.open("a+b") as file:
            file.seek(len(self._parsed))
            if half_a_line := file.read():
                copy = self._set_aside("cut-off", half_a_line)
                log.warning("The last line of %s was not whole. It is now in %s.", self.path, copy)
                file.truncate(len(self._parsed))
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        self._parsed += text.encode()
        self._file_state = self._state_of_file()
        for line in lines:
            self._apply(line)

    def _apply(self, line: Line) -> None:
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
        if subject := line.subject:
            self.subjects[subject.key] = subject
            if subject.source == "upload":
                self.uploads.setdefault(subject.key, True)
        if entry := line.entry:
            # Format 2 forgot at each restart what had been shown.
            entry.blind &= not self._has_answered_aided(entry.case, entry.reviewer)
            self.entries[entry.case].append(entry)
            if entry.reviewer:
                self.latest[entry.reviewer] = entry.case
                self.reviewers[entry.reviewer] = None
        if event := line.event:
            names = filter(None, [event.case, event.pixels])
            self.events.update((event.what, name, event.reviewer) for name in names)
            self.reviewers[event.reviewer] = None
            if event.what in ("uploaded", "removed"):
                self.uploads[event.case] = event.what == "uploaded"

    def _keep_lost_lines(self, content: bytes) -> None:
        """Saves the journal as it was, if an editor or a synchronised folder took lines out."""
        before = bytes(self._parsed)
        if lost := _lines_of(before) - _lines_of(content):
            copy = self._set_aside("before-change", before)
            self.warnings.append(
                f"Another program removed or changed {len(lost):,} of the lines in {self.path}. "
                f"Answers in those no longer count. To have them back, see {copy.name} beside it, "
                "which is the file as it was."
            )
            log.warning(self.warnings[-1])

    def _set_aside(self, name: str, content: bytes) -> Path:
        path = self.folder / f"{name}-{hashlib.sha256(content).hexdigest()[:8]}.jsonl"
        write_whole(path, content)
        return path

    def _state_of_file(self) -> tuple[int, ...]:
        found = self.path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns

    def _read_format_1(self) -> None:
        if not (path := self.folder / FORMAT_1).exists():
            return
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > 1:
                raise CbmzooError(f"{path} is from a newer cbmzoo. Upgrade cbmzoo.")
            for case in content["cases"]:
                # Only a dataset's case had a group. An upload's label was the clinician's.
                key, is_listed = case["key"], case["group"] is not None
                subject = Subject(
                    key=key,
                    name=case["name"],
                    views=[(case["image"], None)],
                    source="test" if is_listed else "upload",
                    recorded=case["label"] if is_listed else None,
                    group=case["group"],
                )
                self._apply(Line(subject=subject))
                self.unsigned[key] = {CONCEPT + n: s for n, s in case["corrections"].items()}
                self.unsigned[key][DIAGNOSIS] = None if is_listed else case["label"]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CbmzooError(
                f"{path} cannot be read ({error!r}). Repair it, or choose another --review."
            ) from None


def holds_a_review(folder: Path) -> bool:
    return (folder / JOURNAL).is_file() or (folder / FORMAT_1).is_file()


def _lines_of(content: bytes) -> set[bytes]:
    return set(filter(None, map(_trimmed, content.splitlines())))


def _trimmed(line: bytes) -> bytes:
    """A line without what an editor adds, and without the gaps that 0.2.0 filled with NULs."""
    return line.removeprefix(b"\xef\xbb\xbf").strip(b"\0 \t\r\n")
