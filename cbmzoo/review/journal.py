"""A review on disk: a journal that only grows, so that no answer is ever overwritten.

Format 1 kept only the last answers, in `review.json`. That file stays as it is, and its answers,
which name no reviewer, lie beneath those of the journal.
"""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, Field

from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.regions import Box
from cbmzoo.errors import CbmzooError

FORMAT_VERSION = 2
JOURNAL, FORMAT_1 = "answers.jsonl", "review.json"
CONCEPT, BOX, DIAGNOSIS = "concept:", "box:", "diagnosis"
"""What an answer can be about. A concept's name, or an image's position, follows the first two."""
Changes = dict[str, str | Box | None]
"""Answers by what they are about. None takes one back."""


class Subject(BaseModel):
    """A case as its data describes it. No reviewer can change any of this."""

    key: str
    """A digest of its images and regions, so that it finds its answers under any name."""
    name: str
    views: list[tuple[str | None, str | Box | None]]
    """Each image's file with its mask or box. A relative path starts at the review's folder."""
    source: Literal["test", "training", "folder", "upload"] = "folder"
    recorded: str | None = None
    """The diagnosis in its table."""
    group: str | None = None
    given: dict[str, str] = Field(default_factory=dict)
    mask_convention: MaskConvention | None = None
    """How its table's masks are read."""


class Entry(BaseModel):
    """One thing that a reviewer did to a case."""

    case: str
    reviewer: str | None = None
    time: str | None = None
    blind: bool = False
    """Whether the model's guesses were hidden."""
    tab: str = ""
    changes: Changes = Field(default_factory=dict)
    undoes: int | None = None
    """The position, among the case's entries in the journal, of one that no longer counts."""


class _Line(BaseModel):
    format_version: int | None = None
    subject: Subject | None = None
    entry: Entry | None = None


class Journal:
    """Reads what other tabs and processes have added, and never the whole file twice."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / JOURNAL
        self.subjects: dict[str, Subject] = {}
        self.unsigned: dict[str, Changes] = {}
        """The answers of format 1."""
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        self.latest: dict[str | None, str] = {}
        """The case of each reviewer's last entry."""
        self._read_bytes, self._read_lines, self._busy = 0, 0, threading.RLock()
        self._read_format_1()
        self.refresh()

    def refresh(self) -> None:
        with self._busy:
            if not self.path.exists():
                return
            with self.path.open("rb") as file:
                file.seek(self._read_bytes)
                # A line without its end is still being written, or was cut off by a crash.
                for line in (line for line in file if line.endswith(b"\n")):
                    self._take(line)
                    self._read_bytes += len(line)
                    self._read_lines += 1

    @contextmanager
    def writing(self) -> Iterator[list[Subject | Entry]]:
        """Yields a list to fill, which is added at once, while nobody else writes."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._busy, FileLock(self.folder / ".lock"):
            self.refresh()
            if self._read_bytes and not self.path.exists():
                raise CbmzooError(f"{self.path} has gone. Put it back, or start again.")
            yield (added := list[Subject | Entry]())
            lines = [_Line(format_version=FORMAT_VERSION)] * (not self._read_bytes)
            lines += [_Line(entry=a) if isinstance(a, Entry) else _Line(subject=a) for a in added]
            texts = (json.dumps(line.model_dump(exclude_defaults=True)) + "\n" for line in lines)
            with self.path.open("ab") as file:
                file.truncate(self._read_bytes)
                file.write("".join(texts).encode())
                file.flush()
                os.fsync(file.fileno())
            self.refresh()

    def standing(self, case: str, reviewer: str) -> dict[int, Entry]:
        """A reviewer's entries for a case that have not been undone, by their position."""
        entries = self.entries.get(case, [])
        undone = {entry.undoes for entry in entries}
        return {
            place: entry
            for place, entry in enumerate(entries)
            if entry.reviewer == reviewer and entry.changes and place not in undone
        }

    def answers(self, case: str) -> dict[str, Changes]:
        """Each named reviewer's last word on a case, with None for what they took back."""
        return {
            reviewer: {
                about: value
                for entry in self.standing(case, reviewer).values()
                for about, value in entry.changes.items()
            }
            for reviewer in dict.fromkeys(entry.reviewer for entry in self.entries.get(case, []))
            if reviewer is not None
        }

    def _take(self, text: bytes) -> None:
        try:
            line = _Line.model_validate(json.loads(text) if text.strip() else {})
        except ValueError:
            raise CbmzooError(
                f"Line {self._read_lines + 1:,} of {self.path} is damaged. Repair or remove that "
                "line, or choose another --review."
            ) from None
        if (line.format_version or 0) > FORMAT_VERSION:
            raise CbmzooError(f"{self.path} is from a newer cbmzoo. Upgrade cbmzoo.")
        if line.subject:
            self.subjects[line.subject.key] = line.subject
        if line.entry:
            self.entries[line.entry.case].append(line.entry)
            self.latest[line.entry.reviewer] = line.entry.case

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
                self.subjects[key] = Subject(
                    key=key,
                    name=case["name"],
                    views=[(case["image"], None)],
                    source="test" if is_listed else "upload",
                    recorded=case["label"] if is_listed else None,
                    group=case["group"],
                )
                self.unsigned[key] = {CONCEPT + n: s for n, s in case["corrections"].items()}
                self.unsigned[key][DIAGNOSIS] = None if is_listed else case["label"]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CbmzooError(
                f"{path} cannot be read ({error!r}). Repair it, or choose another --review."
            ) from None


def holds_a_review(folder: Path) -> bool:
    return (folder / JOURNAL).is_file() or (folder / FORMAT_1).is_file()
