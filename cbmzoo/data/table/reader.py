"""Turns a table into cases, following a description of its columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cbmzoo._helpers.spellings import categories, respell, spelling_key
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import single_label
from cbmzoo.data.description import ConceptColumn, Description
from cbmzoo.data.image.paths import without_extension
from cbmzoo.data.table.cells.lists import items_by_cell, with_list_separator
from cbmzoo.data.table.cells.missing_codes import codes_question, is_code
from cbmzoo.data.table.cells.redcap import unanswered_question
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Table, repeated_rows, stack
from cbmzoo.data.table.concepts import ParsedColumn, read_concepts
from cbmzoo.data.table.formats.files import read_table
from cbmzoo.data.table.given import given_note, read_given
from cbmzoo.data.table.inputs.embedding_ids import id_key
from cbmzoo.data.table.inputs.input_columns import InputColumn
from cbmzoo.data.table.labels import check_label, read_label
from cbmzoo.data.table.parts import PART_COLUMN, find_split, read_parts
from cbmzoo.data.table.patients.grouping import (
    NONE,
    find_grouping,
    independence_cautions,
    is_word,
    linked,
    relation_question,
)
from cbmzoo.data.table.patients.identifiers import FEWEST_PATIENTS, names_patients
from cbmzoo.data.table.patients.path_ids import FILENAME, FOLDER, ids_in_paths
from cbmzoo.data.table.rows import RowFilter
from cbmzoo.errors import CbmzooError, fold_text, quoted
from cbmzoo.schema import LABELLED_BY, Given, Schema


def read_described_table(description: Description, folder: Path) -> Table:
    """Reads the description's files in `folder`, and stacks and joins them into one table."""
    join = description.join
    keys = [join.to or join.key] if join else []
    wanted = [*description.all_columns, *description.drop, *keys]
    if isinstance(description.table, str):
        table = read_table(folder / description.table, wanted, description.sheet)
    else:
        parts = []
        for part, name in description.table.items():
            table = read_table(folder / name, wanted, description.sheet)
            parts.append(table.with_column(PART_COLUMN, [part] * len(table)))
        table = stack(parts, wanted)
    if join:
        second = read_table(folder / join.table, [join.key, *wanted], join.sheet)
        table.require_calculated(keys)
        second.require_calculated([join.key])
        return table.join(second, keys[0], join.key, lambda c: id_key(without_extension(c)), wanted)
    return table


def read_cases(
    description: Description, table: Table, inputs: InputColumn[Any], known: Sequence[Given] = ()
) -> Cases:
    """Makes the cases. Each fact comes from its own row, so the rows' order cannot matter.

    If the cases are read for a saved model, `known` holds that model's given inputs.
    """
    description = description.model_copy(update={"split": find_split(description, table)})
    _check_roles(description, table)
    description = _with_lists(description, table)
    rows = RowFilter(description, table, inputs)
    rows.drop_unwanted()
    rows.drop_unusable()
    rows.merge_repeats()
    cases = _cases(rows, known).with_remarks(rare_spellings=_rare_spellings(description, table))
    return cases.with_handling(
        *rows.handling, set_aside=rows.set_aside, excluded=rows.excluded
    ).sorted()


def _cases(rows: RowFilter, known: Sequence[Given]) -> Cases:
    """Makes a case of each row that is left."""
    description, table = rows.description, rows.table
    label, names = read_label(description, table), rows.inputs.names(table, rows.sources)
    classes, labels = categories(label.cells)
    ids = _case_ids(description, table, names)
    for word in (FOLDER, FILENAME):
        if is_word(description.group, word, table):
            table = table.with_column(word, ids_in_paths(word, names, labels))
    grouping = find_grouping(description, table)
    patients = linked(grouping.people, names)

    check_label(description, label, patients)
    questions = [
        codes_question(description, table, label, patients),
        unanswered_question(description, table),
    ]
    columns = read_concepts(description, description.concepts, table, patients)
    given, given_cells = read_given(description, table, patients, known)
    parsed = [concept for column in columns for concept in column.concepts]
    concepts = tuple(
        concept.model_copy(update={"model_labelled": table.has(LABELLED_BY.format(concept.name))})
        for concept in (item.concept for item in parsed)
    )
    indices = np.array([item.indices for item in parsed], dtype=np.int64)

    notes = grouping.notes(names[0])
    if description.split not in (None, PART_COLUMN):
        notes.append(f"The split is the one in the column '{description.split}'.")
    notes += [column.note for column in columns if column.note]
    notes += [given_note(item, given_cells[item.name]) for item in given]
    scales = [concept for concept in concepts if concept.ordered]
    notes += [f"'{scale.name}' is read as a scale: {' < '.join(scale.states)}." for scale in scales]
    id_columns = [*grouping.people, *map(table.column, filter(None, [description.id]))]
    return Cases(
        schema=Schema(concepts=concepts, classes=classes, given=given),
        ids=ids,
        inputs=replace(rows.inputs.inputs(rows.sources), given=given_cells),
        labels=labels,
        concepts=indices.reshape(len(parsed), len(ids)).T,
        groups=linked(grouping.columns, rows.inputs.stable_names(ids, rows.sources)),
        columns={column.name: column.cells for column in table.columns},
        parts=read_parts(table.column(description.split)) if description.split else (),
        numbers={item.concept.name: item.numbers for item in parsed if item.numbers},
        patients=patients,
        places=[table.at(row) for row in range(len(table))],
    ).with_remarks(
        unusable=rows.unusable,
        feature_names=rows.inputs.feature_names,
        notes=notes,
        unclear_cells="\n".join(filter(None, questions)) or None,
        grouped_by=[column.name for column in grouping.recurring or grouping.columns[:1]],
        id_columns=[column.name for column in id_columns],
        handling=_changed_cells(description, table, columns),
        cautions=independence_cautions(description, table),
        question=relation_question(description, table, grouping, names, labels),
    )


def _with_lists(description: Description, table: Table) -> Description:
    """Gives a separator to each concept of bracketed lists, and refuses such a given input."""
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


def _check_roles(description: Description, table: Table) -> None:
    """Refuses a description whose columns are missing, or have two roles at once."""
    if any(is_word(description.group, word, table) for word in (NONE, FOLDER, FILENAME)):
        description = description.model_copy(update={"group": None})
    labels = [name.strip() for name in description.label.split(",")]
    if not table.has(description.label) and all(map(table.has, labels)):
        single_label(labels)
    columns = [table.column(name) for name in [*description.all_columns, *description.drop]]
    table.require_calculated(column.name for column in columns)
    if names_patients(description.label):
        raise CbmzooError(f"'{description.label}' names patients. Choose another label.")
    files = [id(table.column(name)) for name in (*description.image_columns, *description.mask)]
    if len(set(files)) < len(files):
        raise CbmzooError("--image and --mask name one column twice. Name each once.")
    roles = dict.fromkeys(files, "an image or a mask")
    for key in ("id", "group", "label", "image"):
        if name := getattr(description, key):
            roles[id(table.column(name))] = f"the {key}"
    for name in [*description.concepts, *description.given]:
        column = table.column(name)
        if role := "the patient" if names_patients(name) else roles.get(id(column)):
            among = "concepts" if name in description.concepts else "given inputs"
            raise CbmzooError(f"{column.place} is {role} already. Leave it out of the {among}.")
        roles[id(column)] = "a concept"


def _case_ids(description: Description, table: Table, names: Sequence[str]) -> Sequence[str]:
    """The column of ids, or else the inputs' `names`, numbered where rows share an input."""
    if description.id:
        column = table.column(description.id)
        for row, first in repeated_rows(column.cells).items():
            raise CbmzooError(f"{column.duplicate(row, first)}. Keep one row for each case.")
        return column.cells
    ids, counts, seen = list(names), Counter(names), Counter[str]()
    repeated = [row for row, name in enumerate(ids) if counts[name] > 1]
    for row in sorted(repeated, key=lambda row: [fold_text(c.cells[row]) for c in table.columns]):
        seen[ids[row]] += 1
        ids[row] = f"{ids[row]} ({seen[ids[row]]})"
    return ids


def _changed_cells(description: Description, table: Table, parsed: list[ParsedColumn]) -> list[str]:
    """Notes that count the cells that were merged, or read as unknown."""
    merges = {description.label: description.classes}
    merges |= {name: rules.merge for name, rules in description.concepts.items()}
    merged = {}
    for name in filter(merges.get, merges):
        cells = table.column(name).cells
        pairs = zip(cells, respell(cells, merges[name]), strict=True)
        merged[name] = sum(spelling_key(old) != spelling_key(new) for old, new in pairs)
    unknown = {name: c.unknown_cells for name, c in zip(description.concepts, parsed, strict=True)}
    return [
        f"{change}: {counted(sum(counts.values()), 'cell')} of {quoted(names, 5)}."
        for change, counts in [("Merged or renamed", merged), ("Read as unknown", unknown)]
        if (names := [name for name in counts if counts[name]])
    ]


def _rare_spellings(description: Description, table: Table) -> list[str]:
    """The cells that very few patients have, and that a model's description would publish."""
    people = find_grouping(description, table).people
    columns = description.concepts | description.given
    listed = {*description.label_spellings, *(c for r in columns.values() for c in r.spellings)}
    spellings = {cell for cell in listed if not is_no_value(cell) and not is_code(cell)}
    if not spellings:
        return []
    rows = [f"row {row}" for row in range(len(table))]
    patients = linked(people, table.column(description.image).cells if description.image else rows)
    owners = defaultdict(set)
    for name, rules in (columns | {description.label: ConceptColumn()}).items():
        cells = table.column(name).cells
        items = items_by_cell(cells, rules)
        for cell, patient in set(zip(cells, patients, strict=True)):
            for item in {cell, *items[cell]}:
                owners[spelling_key(item)].add(patient)
    return sorted(c for c in spellings if 0 < len(owners[spelling_key(c)]) < FEWEST_PATIENTS)
