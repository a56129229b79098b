"""A clinician's corrections: saved as they are made, and exported as a table to train on."""

import hashlib
import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

import tomli_w
from filelock import FileLock

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import write_whole
from cbmzoo._helpers.text import write_csv
from cbmzoo.data.image.decoding import read_bytes
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, find_name
from cbmzoo.schema import Schema

FORMAT_VERSION = 1
RECORDS = "review.json"


@dataclass
class ReviewedCase:
    key: str
    """The SHA-256 of the image file, so the same image finds its corrections under any name."""
    name: str
    image: str
    label: str | None = None
    """The recorded diagnosis, or the clinician's. Never the model's."""
    group: str | None = None
    corrections: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Export:
    table: Path
    description: Path
    cases: int
    unlabelled: int

    @property
    def command(self) -> str:
        words = ["cbmzoo", "train", "METHOD", "--dataset", str(self.description)]
        return shlex.join(words + ["--skip-unusable"] * bool(self.unlabelled))


class Review:
    """Keeps a clinician's corrections in a folder, which several tabs or processes may share.

    Args:
        folder: Where they are kept. It is made with the first correction.
        schema: The model's concepts, as in `model.schema`.
    """

    @checks_types
    def __init__(self, folder: str | Path, schema: Schema) -> None:
        self.folder, self.schema = Path(folder).expanduser().absolute(), schema
        self._read()

    def open(self, image: str | Path, name: str | None = None, region: str = "") -> ReviewedCase:
        """Returns the case of the file `image`, called `name`, with what was saved for it.

        `region` is any text that tells this lesion from others in the same image.
        """
        path = Path(image).absolute()
        key = hashlib.sha256(read_bytes(path) + region.encode()).hexdigest()
        case = ReviewedCase(key, name or path.name, str(path))
        if saved := self._read().get(key):
            case.label, case.group = saved.label, saved.group
            case.corrections = self._understood(saved.corrections)
        return case

    def save(
        self, case: ReviewedCase, changes: Mapping[str, str | None], *, keep_copy: bool = False
    ) -> None:
        """Applies `changes` to `case`, and stores them. None takes a correction back.

        Only what changed is stored, so what another tab saved about the same image is not lost.
        `keep_copy` copies the image into the folder, for a file that will not stay where it is.
        """
        named = {
            self.schema.names[find_name("concept", n, self.schema.names)]: s
            for n, s in changes.items()
        }
        for concept in self.schema.concepts:
            if (state := named.get(concept.name)) is not None:
                named[concept.name] = concept.states[concept.position(state)]
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            cases = self._read()
            stored = cases.setdefault(case.key, ReviewedCase(case.key, case.name, case.image))
            stored.image = self._copy(case) if keep_copy else case.image
            stored.label, stored.group = case.label or stored.label, case.group or stored.group
            stored.corrections = _changed(stored.corrections, named)
            content = {"format_version": FORMAT_VERSION, "cases": [*map(asdict, cases.values())]}
            write_whole(self.folder / RECORDS, json.dumps(content, indent=1).encode())
        case.corrections = _changed(case.corrections, named)

    def checked(self) -> list[ReviewedCase]:
        """Returns the cases that have a correction of one of this model's concepts."""
        return [case for case in self._read().values() if self._understood(case.corrections)]

    def export(self) -> Export:
        """Writes a new table to train on, with its description. Unchecked concepts stay blank."""
        cases, names = self.checked(), self.schema.names
        if not cases:
            raise CbmzooError("No concept has been checked yet, so there is nothing to export.")
        taken = set(map(header_key, names))
        image, label, group, name = (
            next(c for c in (f"{'case ' * n}{role}" for n in count()) if header_key(c) not in taken)
            for role in ("image", "label", "group", "name")
        )
        rows = [
            [case.image, case.name, case.label or "", case.group or case.key[:16]]
            + [self._understood(case.corrections).get(concept, "") for concept in names]
            for case in cases
        ]
        with FileLock(self.folder / ".lock"):
            # An earlier export may have been filled in by hand since.
            table = next(p for n in count(1) if not (p := self.folder / f"export-{n}.csv").exists())
            write_csv(table, [image, name, label, group, *names], rows)
        keys = {
            "table": table.name,
            "image": image,
            "label": label,
            "group": group,
            "concepts": names,
            "blank": "unknown",
            # The model's own names are real, even one such as "NA".
            "keep": sorted({word for row in rows for word in [row[2], *row[4:]] if word}),
        }
        write_whole(table.with_suffix(".toml"), tomli_w.dumps(keys).encode())
        return Export(
            table, table.with_suffix(".toml"), len(cases), sum(not c.label for c in cases)
        )

    def _understood(self, corrections: Mapping[str, str]) -> dict[str, str]:
        """The corrections that this model knows. Those of other models stay in the file."""
        states = {concept.name: concept.states for concept in self.schema.concepts}
        return {name: state for name, state in corrections.items() if state in states.get(name, ())}

    def _copy(self, case: ReviewedCase) -> str:
        relative = f"images/{case.key[:32]}{Path(case.image).suffix.lower()}"
        if not (self.folder / relative).is_file():
            (self.folder / "images").mkdir(exist_ok=True)
            write_whole(self.folder / relative, read_bytes(Path(case.image)))
        return relative

    def _read(self) -> dict[str, ReviewedCase]:
        path = self.folder / RECORDS
        if not path.exists():
            return {}
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise CbmzooError(f"{path} is from a newer cbmzoo. Upgrade cbmzoo.")
            return {case["key"]: ReviewedCase(**case) for case in content["cases"]}
        except (ValueError, KeyError, TypeError) as error:
            raise CbmzooError(
                f"{path} cannot be read ({error!r}). Repair it, or choose another --review."
            ) from None


def _changed(corrections: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: state for name, state in {**corrections, **changes}.items() if state is not None}
