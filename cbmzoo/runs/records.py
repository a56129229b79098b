"""A run folder's private records of which cases and patients were in each part of its split."""

import csv
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from cbmzoo._helpers.text import plain_cell
from cbmzoo.data.cases import Cases
from cbmzoo.data.image.paths import without_extension
from cbmzoo.data.inputs import Identity
from cbmzoo.data.split import PARTS, Split
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.patients.grouping import person_key
from cbmzoo.data.table.patients.identifiers import id_rank
from cbmzoo.errors import CbmzooError

RUN_FACTS, SPLIT = "run.json", "split.csv"
DIGEST_LENGTH = 20
"""How much of each image's digest a run folder keeps."""
_RESTORE = "Restore it from a copy, or train again with --overwrite."


@dataclass
class CaseTraces:
    """The digests, ids and thumbnails by which the cases of some split parts are recognised."""

    digests: set[str] = field(default_factory=set)
    """The digests of their files and of their pixels."""
    ids: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """Maps each id's `person_key` to its `id_kind`s, such as patient or lesion."""
    thumbnails: dict[str, str] = field(default_factory=dict)
    """Their thumbnails, keyed by `picture_name`."""
    textures: dict[str, str] = field(default_factory=dict)
    """Their textures, likewise. Runs of formats 1 and 2 have none."""
    in_other_parts: set[str] = field(default_factory=set)
    """The pixel digests of the split's other cases, which were treated as different images."""

    def has(self, image: Identity) -> bool:
        """Whether one of the cases has exactly this image's file or pixels."""
        digests = image.file_digest, image.pixel_digest
        return any(digest[:DIGEST_LENGTH] in self.digests for digest in digests)


@dataclass(frozen=True)
class Records:
    data: dict[str, Any]
    """The arguments of the `Data` that the run was trained on."""
    parts: dict[str, str]
    groups: dict[str, str]
    """The group of each case, keyed by its id."""
    used: CaseTraces
    """The traces of the training and validation parts."""
    tested: CaseTraces
    review: Path | None
    """The folder of the review that it was retrained with."""
    reviewed: list[str] | None
    """The keys of that review's cases that it was trained on. None before format 3."""

    @classmethod
    def read(cls, folder: Path | None) -> Self | None:
        """Reads a run's records. None if the model has none, as one from the Hub does."""
        if folder is None or not ((folder / RUN_FACTS).is_file() or (folder / SPLIT).is_file()):
            return None
        facts = read_json(folder / RUN_FACTS) if (folder / RUN_FACTS).is_file() else {}
        rows = _read_split(folder / SPLIT, sum(map(len, facts.get("images", {}).values())))
        return cls(
            facts.get("data", {}),
            {case: part for case, _, part in rows},
            {case: group for case, group, _ in rows},
            _traces(facts, rows, PARTS[:2]),
            _traces(facts, rows, PARTS[2:]),
            Path(facts["review"]) if facts.get("review") else None,
            facts.get("reviewed"),
        )


def traces_as_json(split: Split) -> dict[str, Any]:
    grouped = len(set(split.joined.groups)) < len(split.joined)
    parts = {name: _as_json(cases, grouped=grouped) for name, cases in split.parts.items()}
    return {key: {name: part[key] for name, part in parts.items()} for key in parts["test"]}


def traces_of(cases: Cases) -> CaseTraces:
    facts = {key: {"all": value} for key, value in _as_json(cases, grouped=True).items()}
    return _traces(facts, [], ["all"])


def _as_json(cases: Cases, *, grouped: bool) -> dict[str, Any]:
    ids: dict[int, set[str]] = defaultdict(set)
    for title in cases.remarks.id_columns:
        cells = cases.columns[title]
        ids[id_kind(title, cells)] |= {person_key(c) for c in cells if not is_no_value(c)}
    # A dataset that is not a table names its patients by its groups.
    if grouped and not cases.patients:
        ids[0] = set(map(person_key, cases.groups))
    names = [picture_name(case) for case in cases.ids]
    images = zip(names, cases.inputs.identities, strict=False)
    return {
        "images": [digest[:DIGEST_LENGTH] for digest in cases.inputs.file_digests],
        "pixels": [image.pixel_digest[:DIGEST_LENGTH] for _, image in cases.inputs.all_identities],
        "ids": {kind: sorted(keys) for kind, keys in ids.items()},
        "thumbnails": dict(zip(names, cases.inputs.thumbnails, strict=False)),
        "textures": {name: image.texture for name, image in images if image.texture},
    }


def id_kind(title: str, cells: Sequence[str]) -> int:
    """What a column's ids identify, since patient 7 is not lesion 7. The default is patients."""
    return id_rank(title, cells) or 0


def picture_name(case: str) -> str:
    """A name for an image that stays the same when it is saved in another format."""
    return without_extension(case).casefold()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, FileNotFoundError) as error:
        raise CbmzooError(f"{path} is damaged ({error}). {_RESTORE}") from None


def _read_split(path: Path, expected: int) -> list[tuple[str, str, str]]:
    if not path.is_file():
        return []
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            lines = list(csv.reader(file))[1:]
        rows = [(plain_cell(case), plain_cell(group), part) for case, group, part in lines]
        if len(rows) < expected or not {part for _, _, part in rows} <= set(PARTS):
            raise ValueError("it lacks cases, or their parts")
    except (ValueError, csv.Error) as error:
        raise CbmzooError(f"{path} is damaged ({error}). {_RESTORE}") from None
    return rows


def _traces(
    facts: Mapping[str, Any], rows: Sequence[tuple[str, str, str]], parts: Sequence[str]
) -> CaseTraces:
    traces = CaseTraces()
    for part, digests in facts.get("pixels", {}).items():
        if part not in parts:
            traces.in_other_parts.update(digests)
    for part in parts:
        for key in ("images", "pixels"):
            traces.digests.update(facts.get(key, {}).get(part, ()))
        traces.thumbnails |= facts.get("thumbnails", {}).get(part, {})
        traces.textures |= facts.get("textures", {}).get(part, {})
        for kind, keys in facts.get("ids", {}).get(part, {}).items():
            for key in keys:
                traces.ids[key].add(int(kind))
    if "ids" not in facts:
        # Format 1 has only `split.csv`, whose groups are patients, or else the cases themselves.
        for _, group, part in rows:
            if part in parts:
                traces.ids[person_key(without_extension(group))].add(0)
    return traces
