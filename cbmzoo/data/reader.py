"""Turns a table into cases, following a description of its columns."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbmzoo.data.cases import Cases, LeftOut
from cbmzoo.data.concepts import (
    ReadConcept,
    categories,
    read_concepts,
    refuse_free_text,
    respell,
    spelling_key,
)
from cbmzoo.data.description import Columns, Description
from cbmzoo.data.image_paths import find_images, without_extension
from cbmzoo.data.split import link
from cbmzoo.data.table_files import read_table
from cbmzoo.data.tables import Column, Table, header_key, stack
from cbmzoo.errors import CbmzooError, fold, quoted
from cbmzoo.schema import Schema

MAX_CLASSES = 1000
_PARTS = {
    "train": ["training"],
    "val": ["valid", "validation", "dev"],
    "test": ["testing"],
}
_PART_COLUMN = "official split"
# A bare "pT" is a tumour stage.
_PATIENT = re.compile(
    r"(patient|subject|participant|pat|pt)\.?(id|no\.?|nr\.?|number|code|name)"
    r"|patient|subject|participant|mrn"
)


def names_patients(column: str) -> bool:
    return bool(_PATIENT.fullmatch(header_key(column)))


def read_described(description: Description, folder: Path) -> Table:
    """The description's tables, which lie in `folder`, as one."""
    join = description.join
    wanted = [*description.named, *description.drop, *([join.to or join.key] if join else [])]
    if isinstance(description.table, str):
        table = read_table(folder / description.table, wanted, description.sheet)
    else:
        parts = []
        for part, name in description.table.items():
            one = read_table(folder / name, wanted, description.sheet)
            parts.append(one.with_column(_PART_COLUMN, [part] * len(one)))
        table = stack(parts, wanted)
    if join:
        second = read_table(folder / join.table, [join.key, *wanted], join.sheet)
        table = table.join(second, join.to or join.key, join.key, _join_key)
    return table


def _join_key(cell: str) -> str:
    return spelling_key(without_extension(cell))


def read_cases(
    description: Description, table: Table, images: Path, elsewhere: Sequence[Path] = ()
) -> Cases:
    """Each fact comes from the case's own row, so the order of the rows cannot matter.

    Paths are looked up below `images`, or from `elsewhere` if none of them is there.
    """
    if table.has(_PART_COLUMN):
        description = description.model_copy(update={"split": _PART_COLUMN})
    _check_roles(description, table)
    table, notes = _without_unwanted_rows(description, table)
    table, paths, unusable = _usable_rows(description, table, images, elsewhere)

    label = table.column(description.label)
    classes, labels = categories(_labels(description, table))
    refuse_free_text(label, len(classes), MAX_CLASSES, "classes", "Choose another label.")
    read = _read_concepts(description, table)
    ids = _unique(table.column(description.id)) if description.id else _image_ids(paths, table)
    groups, group_notes = _groups(description, table, ids)
    return Cases(
        Schema(concepts=tuple(one.concept for one in read), classes=classes),
        ids,
        paths,
        labels,
        np.array([one.indices for one in read], dtype=np.int64).reshape(len(read), len(ids)).T,
        groups,
        columns={column.name: column.cells for column in table.columns if column.name},
        parts=_parts(table.column(description.split)) if description.split else (),
        numbers={one.concept.name: one.numbers for one in read if one.numbers},
        unusable=unusable,
        notes=[*notes, *group_notes, *(one.note for one in read if one.note)],
    ).sorted()


def _check_roles(description: Description, table: Table) -> None:
    for name in [*description.named, *description.drop]:
        table.column(name)
    roles = {"the label": description.label, "the image": description.image}
    others = {"the id": description.id, "the group": description.group}
    taken = {id(table.column(name)): role for role, name in (others | roles).items() if name}
    if names_patients(description.label):
        raise CbmzooError(f"'{description.label}' names patients. Choose another label.")
    for name in description.concepts:
        column = table.column(name)
        role = "the patient" if names_patients(name) else taken.get(id(column))
        if role:
            raise CbmzooError(f"{column.place} is {role} already. Leave it out of the concepts.")
        taken[id(column)] = "a concept"


def _labels(description: Columns, table: Table) -> list[str]:
    cells = table.column(description.label).cells
    return respell(cells, description.classes, description.unknown)


def _without_unwanted_rows(description: Description, table: Table) -> tuple[Table, list[str]]:
    label = table.column(description.label).cells
    rules = [
        (f"by their '{name}'", table.column(name).cells, marks)
        for name, marks in description.drop.items()
    ]
    for cells in (label, _labels(description, table)):
        rules.append((f"as {quoted(description.exclude)}", cells, description.exclude))
    unwanted, notes = np.zeros(len(table), dtype=bool), []
    for why, cells, marks in rules:
        keys = set(map(spelling_key, marks))
        marked = {cell for cell in set(cells) if keys and spelling_key(cell) in keys}
        new = np.array([cell in marked for cell in cells]) & ~unwanted
        if new.any():
            notes.append(f"{new.sum():,} rows are left out {why}.")
        unwanted |= new
    if unwanted.all():
        raise CbmzooError(f"`exclude` and `drop` leave no row of {table.name}. Loosen them.")
    return table.take(np.flatnonzero(~unwanted).tolist()), notes


def _usable_rows(
    description: Description, table: Table, images: Path, elsewhere: Sequence[Path]
) -> tuple[Table, list[Path], list[LeftOut]]:
    image, label = table.column(description.image), table.column(description.label)
    needed = [image, replace(label, cells=_labels(description, table))]
    needed += [table.column(n) for n in (description.id, description.group, description.split) if n]
    found = find_images(image, images, elsewhere)
    rows, paths, unusable = [], [], []
    for row, path in enumerate(found):
        blank = next((column for column in needed if not column.cells[row]), None)
        if blank:
            unusable.append(LeftOut(blank.at(row), "the cell is blank or unknown."))
        elif path is None:
            unusable.append(LeftOut(image.at(row), f"there is no image '{image.cells[row]}'."))
        else:
            rows.append(row)
            paths.append(path)
    if not rows:
        raise CbmzooError(f"No row of {table.name} can be used. {': '.join(unusable[0])}")
    return table.take(rows), paths, unusable


def _read_concepts(description: Columns, table: Table) -> list[ReadConcept]:
    return [
        one
        for name, rules in description.concepts.items()
        for one in read_concepts(
            name,
            table.column(name),
            rules.model_copy(update={"unknown": (*rules.unknown, *description.unknown)}),
            description.decimal,
        )
    ]


def _unique(column: Column) -> Sequence[str]:
    first: dict[str, int] = {}
    for row, cell in enumerate(column.cells):
        if first.setdefault(cell, row) != row:
            raise CbmzooError(
                f"{column.at(row)}: '{cell}' is in row {column.origins[first[cell]][1]} too. "
                "Keep one row for each case."
            )
    return column.cells


def _image_ids(paths: Sequence[Path], table: Table) -> list[str]:
    """Each image's path below the folder that holds them all, however the table spelt it."""
    common = len(os.path.commonpath({os.path.dirname(path) for path in paths}))  # noqa: PTH120
    ids = [str(path)[common:].replace(os.sep, "/").lstrip("/") for path in paths]
    counts, seen = Counter(ids), Counter[str]()
    repeated = [row for row, name in enumerate(ids) if counts[name] > 1]
    for row in sorted(repeated, key=lambda row: [fold(c.cells[row]) for c in table.columns]):
        seen[ids[row]] += 1
        ids[row] = f"{ids[row]} ({seen[ids[row]]})"
    return ids


def _groups(description: Columns, table: Table, ids: Sequence[str]) -> tuple[list[str], list[str]]:
    """A column that names patients keeps them together even if nobody asked: else they leak."""
    asked = [table.column(description.group)] if description.group else []
    patients = [c for c in table.columns if names_patients(c.name) and c not in asked]
    links = []
    for column in [*asked, *patients]:
        names, positions = categories(column.cells)
        links.append([names[i] if i >= 0 else own for i, own in zip(positions, ids, strict=True)])
    notes = [f"Cases with the same '{c.name}' are kept together as one patient." for c in patients]
    return link(links) if links else list(ids), notes


def names_parts(column: Column) -> bool:
    return set(respell(column.cells, _PARTS)) <= {"", *_PARTS}


def _parts(column: Column) -> list[str]:
    parts = respell(column.cells, _PARTS)
    for row, part in enumerate(parts):
        if part not in _PARTS:
            raise CbmzooError(
                f"{column.at(row)}: '{part}' is not a part. Write train, val or test."
            )
    return parts
