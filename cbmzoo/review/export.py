"""Exports a review: a table that any method trains on, and a table of every reviewer's answers."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, zip_longest
from pathlib import Path
from typing import NamedTuple

import tomli_w

from cbmzoo._helpers.folders import replacing, write_atomically
from cbmzoo._helpers.text import write_csv
from cbmzoo.data.image.decoding import upright_geometry
from cbmzoo.data.image.regions import Box, MaskFile, region_png
from cbmzoo.data.inputs import View
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError
from cbmzoo.review.cases import ReviewedCase
from cbmzoo.review.journal import Journal
from cbmzoo.review.journal_format import BOX, CONCEPT, DIAGNOSIS, CaseInfo, Edit
from cbmzoo.schema import Schema

UNSIGNED = "(not recorded)"
"""The reviewer of an answer of format 1."""


@dataclass(frozen=True)
class Export:
    """Names the exported `table` and its `description`, and counts its `cases` and `unlabelled`.

    `answers` is the table of every reviewer's answers, and `infos` describe the cases.
    """

    table: Path
    description: Path
    cases: int
    unlabelled: int
    answers: Path
    infos: list[CaseInfo] = field(repr=False)


class AnswerRow(NamedTuple):
    """A reviewer's latest answer to one question. The fields are the table's columns."""

    case: int
    reviewer: str
    kind: str
    question: str
    answer: str
    time: str
    blind: str
    after_record: str
    answer_while_blind: str
    """The last answer that was given blind, which a later one may have replaced."""
    name: str
    patient: str
    recorded_diagnosis: str
    blind_case: int | None
    """The case's number on blind pages."""


def answer_rows(journal: Journal, infos: Iterable[CaseInfo], schema: Schema) -> list[AnswerRow]:
    """The answers that `schema` knows, ordered by the case's number and then by the reviewer."""
    rows = []
    for info in sorted(infos, key=lambda info: journal.numbers[info.key]):
        for reviewer, case in by_reviewer(journal, info, schema):
            for question, answer in case.answers.items():
                history = journal.history(info.key, reviewer, question)
                last = history[-1].edit if history else Edit(case=info.key)
                while_blind = [change.answer for change in history if change.edit.blind]
                row = AnswerRow(
                    journal.numbers[info.key],
                    reviewer,
                    *_kind_and_wording(question),
                    _answer_cell(answer),
                    last.time or "",
                    "yes" if last.blind else "no",
                    "yes" if last.after_record else "no",
                    _answer_cell(while_blind[-1]) if while_blind else "",
                    info.name,
                    info.group or "",
                    info.recorded or "",
                    journal.blind_numbers.get(info.key),
                )
                rows.append(row)
    return rows


def by_reviewer(
    journal: Journal, info: CaseInfo, schema: Schema
) -> Iterator[tuple[str, ReviewedCase]]:
    """Yields each reviewer who answered a case, and the case with their answers."""
    unsigned = {UNSIGNED: journal.unsigned.get(info.key, {})}
    for reviewer, answers in (unsigned | journal.answers_by_reviewer(info.key)).items():
        if (case := ReviewedCase.of(info, answers, schema, journal.folder)).answers:
            yield reviewer, case


def _kind_and_wording(question: str) -> tuple[str, str]:
    if question == DIAGNOSIS:
        return "diagnosis", "own diagnosis"
    if question.startswith(CONCEPT):
        return "concept", question.removeprefix(CONCEPT)
    return "box", f"box on image {int(question.removeprefix(BOX)) + 1}"


def _answer_cell(answer: str | Box | None) -> str:
    return " ".join(f"{side:g}" for side in answer) if isinstance(answer, Box) else answer or ""


def write_export(
    cases: Sequence[ReviewedCase], rows: Sequence[AnswerRow], schema: Schema, folder: Path
) -> Export:
    infos, given = [case.info for case in cases], [spec.name for spec in schema.given]
    taken = set(map(header_key, [*schema.names, *given]))

    def title(role: str) -> str:
        """The title for a column, made to differ from those of the concepts and given inputs."""
        return title(f"case {role}") if header_key(role) in taken else role

    # Answers must not be trained on with another picture that has taken their image's name.
    views = [[View(None)] * len(c.views) if c.image_state == "changed" else c.views for c in cases]
    has_regions = any(view.region is not None for row in views for view in row)
    columns: dict[str, list[str]] = {}
    roles: dict[str, list[str]] = {"image": [], "mask": []} if has_regions else {"image": []}
    for number, nth_views in enumerate(list(zip_longest(*views, fillvalue=View(None))) or [()]):
        for role, titles in roles.items():
            titles.append(title(f"{role} {number + 1}" if number else role))
            files = [v.image if role == "image" else _mask_file(v, folder) for v in nth_views]
            columns[titles[-1]] = [_path_cell(file, folder) for file in files]
    columns[title("name")] = [info.name for info in infos]
    columns[title("label")] = labels = [case.label or "" for case in cases]
    columns[title("group")] = [info.group or info.key[:16] for info in infos]
    states = {name: [case.corrections.get(name, "") for case in cases] for name in schema.names}
    columns |= states | {name: [info.given.get(name, "") for info in infos] for name in given}

    # An earlier export may have been filled in by hand since, so none is overwritten.
    pairs = ((folder / f"export-{n}.csv", folder / f"answers-{n}.csv") for n in count(1))
    table, answers = next(pair for pair in pairs if not any(map(Path.exists, pair)))
    description = {
        "table": table.name,
        **{role: titles if len(titles) > 1 else titles[0] for role, titles in roles.items()},
        "label": title("label"),
        "group": title("group"),
        "blank": "unknown",
        # The model's classes and states are real values, even one such as "NA".
        "keep": sorted(set(labels).union(*states.values()) - {""}),
        "given": [name for name in given if any(columns[name])],
        "concepts": {
            c.name: {"order": list(c.states)} if c.ordinal and any(states[c.name]) else {}
            for c in schema.concepts
        },
    }
    with replacing(table) as partial:
        write_csv(partial, list(columns), zip(*columns.values(), strict=True))
    write_atomically(table.with_suffix(".toml"), tomli_w.dumps(description).encode())
    with replacing(answers) as partial:
        write_csv(partial, AnswerRow._fields, rows)
    return Export(table, table.with_suffix(".toml"), len(cases), labels.count(""), answers, infos)


def _path_cell(file: object, folder: Path) -> str:
    if not isinstance(file, Path):
        return ""
    return str(file.relative_to(folder) if file.is_relative_to(folder) else file)


def _mask_file(view: View, folder: Path) -> object:
    """Saves a box as a mask file, and likewise a mask that needs its own table's convention."""
    region = view.region
    if isinstance(region, MaskFile) and (region.convention is None or region.convention.is_plain):
        return Path(region)
    if not isinstance(region, Box | MaskFile) or view.image is None:
        return region
    if (frame := upright_geometry(view.image)) is None:
        raise CbmzooError(f"Cannot read the image {view.image}. Put it back, and export again.")
    content = region_png(region, frame)
    path = folder / "masks" / f"{hashlib.sha256(content).hexdigest()[:32]}.png"
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, content)
    return path
