"""Finds which rows of a table are related, so that a split keeps them together."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from cbmzoo._helpers.spellings import categories
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import Indices
from cbmzoo.data.description import Columns
from cbmzoo.data.split import link
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Column, Table, header_key
from cbmzoo.data.table.patients.identifiers import (
    has_many_values,
    id_rank,
    label_agreement,
    looks_like_ids,
    names_a_fact,
    names_patients,
)
from cbmzoo.data.table.patients.path_ids import FILENAME, FOLDER, is_shared_id, pieces, suggests_ids
from cbmzoo.errors import fold_text, quoted

NONE = "none"
"""What `--group` takes for cases that are independent, and `--split` to have a split drawn."""


@dataclass(frozen=True)
class Grouping:
    """The columns that relate a table's rows. A cell that names nobody is blank in them."""

    chosen: Sequence[Column]
    """The column that the user named, if any."""
    detected: Sequence[Column]
    required: Sequence[Column]
    """The columns that every row must fill, since a blank could belong to anyone."""

    @property
    def columns(self) -> list[Column]:
        return [*self.chosen, *self.detected]

    @property
    def people(self) -> list[Column]:
        """The columns that name patients, or parts of them, rather than hospitals or years."""
        needs_id_name = _has_patients(self.detected)
        return [*(c for c in self.chosen if _may_be_people(c, needs_id_name)), *self.detected]

    @property
    def recurring(self) -> list[Column]:
        return list(filter(_recurs, self.columns))

    def notes(self, example_path: str) -> list[str]:
        """Tells the user which groups were found automatically."""
        recurring = filter(_recurs, self.detected)
        notes = [f"Cases with the same '{column.name}' are kept together." for column in recurring]
        return notes + [
            f"--group {column.name} finds {counted(len(set(column.cells)), 'group')}. For example, "
            f"{example_path} is in '{column.cells[0]}'."
            for column in self.chosen
            if column.name in (FOLDER, FILENAME)
        ]


def find_grouping(description: Columns, table: Table) -> Grouping:
    """Groups by the description's `group`, and by the unused columns that are named like ids."""
    group = description.group
    if is_word(group, NONE, table):
        return Grouping([], [], [])
    chosen = [_cleaned(table.column(group))] if group and table.has(group) else []
    ranked = [
        (rank, _cleaned(column))
        for column in table.columns_except([*description.model_columns, *(c.name for c in chosen)])
        if (rank := id_rank(column.name, column.cells)) is not None
    ]
    table.require_calculated(column.name for _, column in ranked)
    patients = [c for rank, c in ranked if rank == 0 and _names_several(c)]
    others = [
        (rank, column)
        for rank, column in ranked
        if rank and _has_many_ids(column) and _lies_within(column, [*chosen, *patients])
    ]
    best = min((rank for rank, _ in others), default=0)
    leading = patients or ([] if chosen else [c for rank, c in others if rank == best])
    if _has_patients(chosen):
        leading = []
    fullest = sorted(leading, key=lambda column: column.cells.count(""))[:1]
    return Grouping(chosen, [*patients, *(column for _, column in others)], [*chosen, *fullest])


def independence_cautions(description: Columns, table: Table) -> list[str]:
    """A caution if the cases were declared independent although their ids recur."""
    if not is_word(description.group, NONE, table):
        return []
    grouping = find_grouping(description.model_copy(update={"group": None}), table)
    names = [column.name for column in grouping.recurring]
    caution = (
        f"The cases were declared independent, although values of {quoted(names)} recur. If "
        "such cases are related, they lie on both sides of the split, which inflates the scores."
    )
    return [caution] if names else []


def is_word(value: str | None, word: str, table: Table) -> bool:
    """Whether the `value` of `--group` or `--split` is this keyword, and not a column's name."""
    return value is not None and fold_text(value) == word and not table.has(word)


def linked(columns: Sequence[Column], ids: Sequence[str]) -> list[str]:
    """A name for each row, which rows share if they agree in any of `columns`."""
    links = []
    for column in columns:
        names, positions = categories(column.cells)
        links.append([names[i] if i >= 0 else ids[row] for row, i in enumerate(positions)])
        links.append([person_key(cell) or f"\0{ids[row]}" for row, cell in enumerate(column.cells)])
    return link(links) if links else list(ids)


def person_key(cell: str) -> str:
    """One key however an id is typed: `P-007`, `p007` and `P7_left`, or `007` and `7`."""
    key = re.sub(r"(?<=\d)[ _.-]+(od|os|l|r|left|right)$", "", fold_text(cell))
    key = re.sub(r"(?<=[^\W\d_])[ _.-]+(?=\d)", "", key)
    return re.sub(r"^(\D*?)0*(\d+)(\.0)?$", r"\1\2", key)


def relation_question(
    description: Columns, table: Table, grouping: Grouping, paths: Sequence[str], labels: Indices
) -> str | None:
    """Asks for `--group` if nothing groups the cases, yet something suggests they are related."""
    if description.group or grouping.recurring or _has_patients(grouping.columns):
        return None
    skipped = [*description.inputs, description.label, *filter(None, [description.split])]
    findings = set(map(header_key, [*description.concepts, *description.given]))
    for column in map(_cleaned, table.columns_except(skipped)):
        name, cells = column.name, column.cells
        distinct = set(cells) - {""}
        # A concept's states may be numbers or a few codes without being anybody's id.
        may_be_states = len(distinct) <= 20 or any(map(str.isdecimal, distinct))
        if header_key(name) in findings and may_be_states:
            continue
        rank = id_rank(name, cells) or 0
        few_ids = rank > 0 and 1 < len(distinct) < 10 and _recurs(column)
        few_ids = few_ids and label_agreement(cells, labels) > 0.8
        if few_ids or looks_like_ids(name, cells, labels):
            cause = f"The column '{name}' looks like an id: its {len(distinct):,} values recur"
            return _question(cause, f'"{name}"' if " " in name else name)
        # Ids may share only a part, as the slides TCGA-AB-1000-01Z-00-DX1 and DX2 do.
        if rank > 1 and any(is_shared_id(start, labels) for start in islice(pieces(cells), 1)):
            return _question(
                f"The ids in the column '{name}' seem to begin with their patient's",
                "COLUMN, with a new column that holds the patient alone,",
            )
    if suggests_ids(FOLDER, paths, labels):
        return _question("The images' folders seem to name their patients", FOLDER)
    if suggests_ids(FILENAME, paths, labels):
        return _question("The images' names seem to hold their patient's id", FILENAME)
    return None


def _question(cause: str, flag: str) -> str:
    return (
        f"{cause}. Related cases on both sides of a split would flatter the scores. Add "
        f"--group {flag} to keep them together. Add --group none only if no patient has more "
        "than one case."
    )


def _cleaned(column: Column) -> Column:
    """Blanks the cells that name nobody, such as "NA", or a ditto mark among numbered ids."""
    counts = Counter(column.cells)
    blank = set(filter(is_no_value, counts))
    words = [cell for cell in counts if cell and not any(map(str.isdigit, cell))]
    if names_patients(column.name) and 10 * len(words) <= len(counts):
        blank |= {cell for cell in words if counts[cell] > max(10, len(column.cells) / 10)}
    return replace(column, cells=["" if cell in blank else cell for cell in column.cells])


def _names_several(column: Column) -> bool:
    """Whether a column names several people, unlike one of "inpatient" and "outpatient"."""
    values = set(column.cells) - {""}
    return len(values) > (1 if any(map(str.isdigit, "".join(values))) else 2)


def _has_many_ids(column: Column) -> bool:
    """Whether a column holds ids, rather than a few small numbers that count visits."""
    counts = all(cell.isdecimal() and len(cell) < 3 for cell in set(column.cells) - {""})
    return has_many_values(column.cells, 10 if counts else 5)


def _recurs(column: Column) -> bool:
    filled = list(filter(None, column.cells))
    return len(set(filled)) < len(filled)


def _has_patients(columns: Sequence[Column]) -> bool:
    return any(names_patients(column.name) for column in columns)


def _may_be_people(column: Column, needs_id_name: bool) -> bool:
    rank = id_rank(column.name, column.cells)
    if rank == 0 or (rank and _has_many_ids(column)):
        return True
    return not needs_id_name and not names_a_fact(column.name) and has_many_values(column.cells)


def _lies_within(column: Column, coarser: Sequence[Column]) -> bool:
    """Whether each id belongs to one patient, unlike a count that starts again for each."""
    for other in (c for c in coarser if names_patients(c.name)):
        owners = defaultdict(set)
        for cell, patient in zip(column.cells, other.cells, strict=True):
            owners[cell].add(patient)
        shared = sum(len(owners[cell] - {""}) > 1 for cell in column.cells if cell)
        if shared > len(column.cells) / 4:
            return False
    return True
