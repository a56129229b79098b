"""Turns a table into cases, following a description of its columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cbmzoo._helpers.spellings import categories
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.choice import single_label
from cbmzoo.data.description import Description
from cbmzoo.data.image.paths import without_extension
from cbmzoo.data.table import remarks
from cbmzoo.data.table.cells.lists import with_list_separator
from cbmzoo.data.table.cells.missing_codes import codes_question
from cbmzoo.data.table.cells.redcap import unanswered_question
from cbmzoo.data.table.columns import Column, Table, stack
from cbmzoo.data.table.concepts import read_concepts
from cbmzoo.data.table.formats.files import read_table
from cbmzoo.data.table.given import given_note, read_given
from cbmzoo.data.table.inputs.embedding_ids import id_key
from cbmzoo.data.table.inputs.input_columns import InputColumn
from cbmzoo.data.table.labels import check_label
from cbmzoo.data.table.parts import PART_COLUMN, find_split, read_parts
from cbmzoo.data.table.patients.grouping import (
    NONE,
    Grouping,
    find_grouping,
    hidden_relation,
    is_word,
    linked,
)
from cbmzoo.data.table.patients.identifiers import names_patients
from cbmzoo.data.table.patients.path_ids import FILENAME, FOLDER, ids_in_paths
from cbmzoo.data.table.rows import Rows, labels_of
from cbmzoo.errors import CbmzooError, fold
from cbmzoo.schema import LABELLED_BY, Concept, Given, Schema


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
            parts.append(one.with_column(PART_COLUMN, [part] * len(one)))
        table = stack(parts, wanted)
    if join:
        second = read_table(folder / join.table, [join.key, *wanted], join.sheet)
        table.need_results([join.to or join.key])
        second.need_results([join.key])
        table = table.join(second, join.to or join.key, join.key, _join_key, wanted)
    return table


def _join_key(cell: str) -> str:
    return id_key(without_extension(cell))


def read_cases(
    description: Description,
    table: Table,
    inputs: InputColumn[Any],
    known_given: Sequence[Given] = (),
) -> Cases:
    """Makes the cases. Each fact comes from its own row, so the rows' order cannot matter.

    `known_given` are the given inputs of the saved model that the cases are read for, if any.
    """
    taken = [*description.inputs, description.label, *description.concepts, *description.given]
    split = find_split(table, description.split, taken)
    description = description.model_copy(update={"split": split})
    _check_roles(description, table)
    description = _with_lists(description, table)

    def grouping_of(some: Table) -> Grouping:
        return find_grouping(some, description.group, taken)

    rows = Rows(description, table, inputs)
    rows.drop_unwanted()
    rows.drop_unusable(grouping_of(rows.table))
    rows.merge_repeats(grouping_of(rows.table).columns)
    cases = _cases(rows, taken, known_given)
    rare = remarks.rare_spellings(description, table, grouping_of(table))
    cases = cases.with_remarks(unusable=rows.unusable, rare_spellings=rare)
    return cases.noting(*rows.handling, set_aside=rows.set_aside, excluded=rows.excluded).sorted()


def _cases(rows: Rows, taken: list[str], known_given: Sequence[Given]) -> Cases:
    """Makes a case of each row that is left. `taken` are the columns that cannot be ids."""
    description, table = rows.description, rows.table
    label_cells, names = labels_of(description, table), rows.inputs.names(table, rows.found)
    classes, labels = categories(label_cells)
    ids = _unique(table.column(description.id)) if description.id else _numbered(names, table)
    table = _with_patients_from_paths(table, description.group, names, labels)
    grouping = find_grouping(table, description.group, taken)
    patients = linked(grouping.people, names)

    label = replace(table.column(description.label), cells=label_cells)
    check_label(description, label, patients)
    questions = [
        codes_question(description, table, label, patients),
        unanswered_question(description, table),
    ]
    columns = read_concepts(description, description.concepts, table, patients)
    given, given_cells = read_given(description, table, patients, known_given)
    read = [concept for column in columns for concept in column.concepts]
    cases = Cases(
        schema=Schema(
            concepts=tuple(_marked(one.concept, table) for one in read),
            classes=classes,
            given=given,
        ),
        ids=ids,
        inputs=replace(rows.inputs.inputs(rows.found), given=given_cells),
        labels=labels,
        concepts=np.array([one.indices for one in read], dtype=np.int64)
        .reshape(len(read), len(ids))
        .T,
        groups=linked(grouping.columns, rows.inputs.steady_names(ids, rows.found)),
        columns={column.name: column.cells for column in table.columns},
        parts=read_parts(table.column(description.split)) if description.split else (),
        numbers={one.concept.name: one.numbers for one in read if one.numbers},
        patients=patients,
        places=[f"{file}, row {number}" for file, number in table.origins],
    ).with_remarks(
        feature_names=rows.inputs.feature_names,
        notes=[
            *remarks.decisions(description, grouping, names),
            *(column.note for column in columns if column.note),
            *(given_note(one, given_cells[one.name]) for one in given),
            *(
                f"'{one.concept.name}' is read as a scale: {' < '.join(one.concept.states)}."
                for one in read
                if one.concept.ordered
            ),
        ],
        unclear_cells="\n".join(filter(None, questions)) or None,
        grouped_by=[column.name for column in grouping.recurring or grouping.columns[:1]],
        id_columns=[
            *(column.name for column in grouping.people),
            *([table.column(description.id).name] if description.id else []),
        ],
        handling=remarks.changed_cells(description, table, columns),
    )
    if is_word(description.group, NONE, table):
        return cases.with_remarks(cautions=remarks.ignored_ids(table, taken))
    if description.group or grouping.knows_patients:
        return cases
    others = [*description.inputs, description.label, *filter(None, [description.split])]
    question = hidden_relation(
        table, others, [*description.concepts, *description.given], names, labels
    )
    return cases.with_remarks(question=question)


def _with_lists(description: Description, table: Table) -> Description:
    """Gives each concept whose cells are bracketed lists a separator. A given input has none."""
    for name, rules in description.given.items():
        column = table.column(name)
        if with_list_separator(column.cells, rules, description.keep).separator:
            raise CbmzooError(
                f"{column.place} holds lists, but a given input is one number or one state. Make "
                "a yes-or-no column for each item, or name this column among the concepts."
            )
    concepts = {
        name: with_list_separator(table.column(name).cells, rules, description.keep)
        for name, rules in description.concepts.items()
    }
    return description.model_copy(update={"concepts": concepts})


def _marked(concept: Concept, table: Table) -> Concept:
    return concept.model_copy(
        update={"model_labelled": table.has(LABELLED_BY.format(concept.name))}
    )


def _check_roles(description: Description, table: Table) -> None:
    is_column = not any(is_word(description.group, w, table) for w in (NONE, FOLDER, FILENAME))
    description = description if is_column else description.model_copy(update={"group": None})
    labels = [name.strip() for name in description.label.split(",")]
    if not table.has(description.label) and all(map(table.has, labels)):
        single_label(labels)
    for name in [*description.named, *description.drop]:
        table.column(name)
    table.need_results([*description.named, *description.drop])
    roles = {"the label": description.label, "the image": description.image}
    others = {"the id": description.id, "the group": description.group}
    taken = {id(table.column(name)): role for role, name in (others | roles).items() if name}
    if names_patients(description.label):
        raise CbmzooError(f"'{description.label}' names patients. Choose another label.")
    files = [id(table.column(name)) for name in (*description.image_columns, *description.mask)]
    if len(set(files)) < len(files):
        raise CbmzooError("--image and --mask name one column twice. Name each once.")
    taken = dict.fromkeys(files, "an image or a mask") | taken
    for name in [*description.concepts, *description.given]:
        column = table.column(name)
        role = "the patient" if names_patients(name) else taken.get(id(column))
        if role:
            among = "concepts" if name in description.concepts else "given inputs"
            raise CbmzooError(f"{column.place} is {role} already. Leave it out of the {among}.")
        taken[id(column)] = "a concept"


def _with_patients_from_paths(
    table: Table, group: str | None, paths: Sequence[str], labels: Indices
) -> Table:
    for word in (FOLDER, FILENAME):
        if is_word(group, word, table):
            return table.with_column(word, ids_in_paths(word, paths, labels))
    return table


def _unique(column: Column) -> Sequence[str]:
    first: dict[str, int] = {}
    for row, cell in enumerate(column.cells):
        if first.setdefault(cell, row) != row:
            raise CbmzooError(
                f"{column.at(row)}: '{cell}' is in row {column.origins[first[cell]][1]} too. "
                "Keep one row for each case."
            )
    return column.cells


def _numbered(names: Sequence[str], table: Table) -> list[str]:
    """The images' names, with a number where several rows have one image."""
    ids = list(names)
    counts, seen = Counter(ids), Counter[str]()
    repeated = [row for row, name in enumerate(ids) if counts[name] > 1]
    for row in sorted(repeated, key=lambda row: [fold(c.cells[row]) for c in table.columns]):
        seen[ids[row]] += 1
        ids[row] = f"{ids[row]} ({seen[ids[row]]})"
    return ids
