"""A review as a table with its description, which any method trains on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import tomli_w

from cbmzoo._helpers.folders import replacing, write_whole
from cbmzoo._helpers.text import write_csv
from cbmzoo.data.image.decoding import upright_frame
from cbmzoo.data.image.regions import Box, MaskFile, plain_mask
from cbmzoo.data.inputs import View
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError
from cbmzoo.review.answer_table import AnswerRow
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.lines import Subject
from cbmzoo.schema import Concept, Schema


@dataclass(frozen=True)
class Export:
    """Names the `table` of so many `cases`, some `unlabelled`, and its `description`.

    `answers` is the table of every reviewer's answers, and `subjects` describe the cases.
    """

    table: Path
    description: Path
    cases: int
    unlabelled: int
    answers: Path
    subjects: list[Subject] = field(repr=False)


def write_export(
    cases: Sequence[ReviewedCase], rows: Sequence[AnswerRow], schema: Schema, folder: Path
) -> Export:
    cases = [_without_changed_images(case) for case in cases]
    given = [one.name for one in schema.given]
    taken = set(map(header_key, [*schema.names, *given]))

    def title(role: str) -> str:
        return next(t for t in ("case " * n + role for n in count()) if header_key(t) not in taken)

    columns: dict[str, list[str]] = {}
    per_case = max((len(case.views) for case in cases), default=1)
    has_regions = any(view.region is not None for case in cases for view in case.views)
    roles: dict[str, list[str]] = {"image": [], "mask": []}
    for number in range(per_case):
        views = [case.views[number] if case.views[number:] else View(None) for case in cases]
        files: dict[str, list[object]] = {"image": [view.image for view in views]}
        files |= {"mask": [_mask_file(view, folder) for view in views]} if has_regions else {}
        for role, paths in files.items():
            roles[role].append(title(f"{role} {number + 1}" if number else role))
            columns[roles[role][-1]] = [_cell(path, folder) for path in paths]
    columns[title("name")] = [case.subject.name for case in cases]
    columns[title("label")] = labels = [case.label or "" for case in cases]
    columns[title("group")] = [case.subject.group or case.subject.key[:16] for case in cases]
    states = {name: [case.corrections.get(name, "") for case in cases] for name in schema.names}
    columns |= states | {n: [case.subject.given.get(n, "") for case in cases] for n in given}

    # An earlier export may have been filled in by hand since.
    pairs = ((folder / f"export-{n}.csv", folder / f"answers-{n}.csv") for n in count(1))
    table, answers = next(pair for pair in pairs if not any(map(Path.exists, pair)))
    keys = {
        "table": table.name,
        **{role: titles if titles[1:] else titles[0] for role, titles in roles.items() if titles},
        "label": title("label"),
        "group": title("group"),
        "blank": "unknown",
        # The model's own names are real, even one such as "NA".
        "keep": sorted({word for cells in [labels, *states.values()] for word in cells if word}),
        "given": [name for name in given if any(columns[name])],
        "concepts": {one.name: _rules(one, states[one.name]) for one in schema.concepts},
    }
    with replacing(table) as partial:
        write_csv(partial, list(columns), zip(*columns.values(), strict=True))
    write_whole(table.with_suffix(".toml"), tomli_w.dumps(keys).encode())
    with replacing(answers) as partial:
        write_csv(partial, AnswerRow._fields, rows)
    subjects = [case.subject for case in cases]
    description = table.with_suffix(".toml")
    return Export(table, description, len(cases), labels.count(""), answers, subjects)


def _without_changed_images(case: ReviewedCase) -> ReviewedCase:
    """Answers must not be trained on with another picture that has taken their image's name."""
    if case.image_state != "changed":
        return case
    return replace(case, views=(View(None),) * len(case.views))


def _rules(concept: Concept, cells: Sequence[str]) -> dict[str, list[str]]:
    return {"order": list(concept.states)} if concept.ordinal and any(cells) else {}


def _cell(file: object, folder: Path) -> str:
    if not isinstance(file, Path):
        return ""
    return str(file.relative_to(folder) if file.is_relative_to(folder) else file)


def _mask_file(view: View, folder: Path) -> object:
    """Saves a box as a mask, and likewise a mask that only its own table's convention explains."""
    region = view.region
    if isinstance(region, MaskFile) and (region.convention is None or region.convention.is_plain):
        return Path(region)
    if not isinstance(region, Box | MaskFile) or view.image is None:
        return region
    if (frame := upright_frame(view.image)) is None:
        raise CbmzooError(f"Cannot read the image {view.image}. Put it back, and export again.")
    content = plain_mask(region, frame)
    path = folder / "masks" / f"{hashlib.sha256(content).hexdigest()[:32]}.png"
    path.parent.mkdir(exist_ok=True)
    write_whole(path, content)
    return path
