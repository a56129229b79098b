"""Which rows of a table are related, so that no split may part them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from cbmzoo._helpers.spellings import categories
from cbmzoo.data.cases import Indices
from cbmzoo.data.split import link
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Column, Table, header_key
from cbmzoo.data.table.patients import identifiers
from cbmzoo.data.table.patients.identifiers import (
    has_many_values,
    id_rank,
    label_agreement,
    looks_like_ids,
)
from cbmzoo.data.table.patients.path_ids import FILENAME, FOLDER, is_shared_id, pieces, suggests_ids
from cbmzoo.errors import fold

NONE = "none"
"""What `--group` takes for cases that are independent, and `--split` to have a split drawn."""


@dataclass(frozen=True)
class Grouping:
    """The columns that relate a table's rows. A cell that names nobody is blank in them."""

    asked: Sequence[Column]
    unasked: Sequence[Column]
    required: Sequence[Column]
    """The columns that every row must fill, since a blank could belong to anyone."""

    @property
    def columns(self) -> list[Column]:
        return [*self.asked, *self.unasked]

    @property
    def people(self) -> list[Column]:
        """The columns that name patients, or parts of them, rather than hospitals or years."""
        stands_in = not any(map(names_patients, self.unasked))
        asked = [c for c in self.asked if _is_named_id(c) or (stands_in and _may_be_people(c))]
        return [*asked, *self.unasked]

    @property
    def recurring(self) -> list[Column]:
        return list(filter(_recurs, self.columns))

    @property
    def knows_patients(self) -> bool:
        return bool(self.recurring) or any(map(names_patients, self.columns))


def names_patients(column: Column) -> bool:
    return identifiers.names_patients(column.name)


def find_grouping(table: Table, asked: str | None, taken: Sequence[str]) -> Grouping:
    """Groups by `asked` and by the columns named like ids, unless `taken` for another use."""
    if is_word(asked, NONE, table):
        return Grouping([], [], [])
    chosen = [_cleaned(table.column(asked))] if asked and table.has(asked) else []
    skipped = {header_key(name) for name in [*taken, *(column.name for column in chosen)]}
    ranked = [
        (rank, _cleaned(column))
        for column in table.columns
        if header_key(column.name) not in skipped
        and (rank := id_rank(column.name, column.cells)) is not None
    ]
    table.need_results(column.name for _, column in ranked)
    patients = [c for rank, c in ranked if rank == 0 and _names_several(c)]
    others = [
        (rank, column)
        for rank, column in ranked
        if rank and _has_many_ids(column) and _lies_within(column, [*chosen, *patients])
    ]
    best = min((rank for rank, _ in others), default=0)
    leading = patients or ([] if chosen else [c for rank, c in others if rank == best])
    if any(map(names_patients, chosen)):
        leading = []
    fullest = sorted(leading, key=lambda column: column.cells.count(""))[:1]
    return Grouping(chosen, [*patients, *(column for _, column in others)], [*chosen, *fullest])


def is_word(asked: str | None, word: str, table: Table) -> bool:
    """Whether `asked` is this word of `--group` or `--split`, and not a column's name."""
    return asked is not None and fold(asked) == word and not table.has(word)


def linked(columns: Sequence[Column], ids: Sequence[str]) -> list[str]:
    """A name for each row, which rows share if they agree in any of `columns`."""
    links = []
    for column in columns:
        names, positions = categories(column.cells)
        links.append([names[i] if i >= 0 else own for i, own in zip(positions, ids, strict=True)])
        links.append(
            [person_key(c) or f"\0{own}" for c, own in zip(column.cells, ids, strict=True)]
        )
    return link(links) if links else list(ids)


def person_key(cell: str) -> str:
    """One key however an id is typed: `P-007`, `p007` and `P7_left`, or `007` and `7`."""
    key = re.sub(r"(?<=\d)[ _.-]+(od|os|l|r|left|right)$", "", fold(cell))
    key = re.sub(r"(?<=[^\W\d_])[ _.-]+(?=\d)", "", key)
    return re.sub(r"^(\D*?)0*(\d+)(\.0)?$", r"\1\2", key)


def hidden_relation(
    table: Table,
    taken: Sequence[str],
    concepts: Sequence[str],
    paths: Sequence[str],
    labels: Indices,
) -> str | None:
    """What suggests that the cases are related, with the flags that settle it; None if nothing."""
    skipped, findings = set(map(header_key, taken)), set(map(header_key, concepts))
    for column in (_cleaned(c) for c in table.columns if header_key(c.name) not in skipped):
        distinct = set(column.cells) - {""}
        # A concept's states may be numbers or a few codes without being anybody's id.
        if header_key(column.name) in findings and (
            len(distinct) <= 20 or any(map(str.isdecimal, distinct))
        ):
            continue
        few_named = id_rank(column.name, column.cells) and 1 < len(distinct) < 10
        if looks_like_ids(column.name, column.cells, labels) or (
            few_named and _recurs(column) and label_agreement(column.cells, labels) > 0.8
        ):
            cause = (
                f"The column '{column.name}' looks like an id: its {len(distinct):,} values recur"
            )
            return _question(cause, f'"{column.name}"' if " " in column.name else column.name)
        # Ids may share only a part, as the slides TCGA-AB-1000-01Z-00-DX1 and DX2 do.
        if (id_rank(column.name, column.cells) or 0) > 1 and any(
            is_shared_id(cells, labels) for cells in islice(pieces(column.cells), 1)
        ):
            return _question(
                f"The ids in the column '{column.name}' seem to begin with their patient's",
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
    if identifiers.names_patients(column.name) and 10 * len(words) <= len(counts):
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


def _is_named_id(column: Column) -> bool:
    return names_patients(column) or bool(
        id_rank(column.name, column.cells) and _has_many_ids(column)
    )


def _may_be_people(column: Column) -> bool:
    return not identifiers.names_a_fact(column.name) and has_many_values(column.cells)


def _lies_within(column: Column, coarser: Sequence[Column]) -> bool:
    """Whether each id belongs to one patient, unlike a count that starts again for each."""
    for other in filter(names_patients, coarser):
        owners = defaultdict(set)
        for cell, patient in zip(column.cells, other.cells, strict=True):
            owners[cell].add(patient)
        shared = sum(len(owners[cell] - {""}) > 1 for cell in column.cells if cell)
        if shared > len(column.cells) / 4:
            return False
    return True
