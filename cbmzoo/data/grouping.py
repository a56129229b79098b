"""Which rows of a table are related, so that no split may part them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from cbmzoo.data import identifiers
from cbmzoo.data.cases import Indices
from cbmzoo.data.identifiers import has_many_values, id_rank, label_agreement, looks_like_ids
from cbmzoo.data.image_paths import without_extension
from cbmzoo.data.spellings import categories
from cbmzoo.data.split import link
from cbmzoo.data.tables import Column, Table, header_key
from cbmzoo.data.unknowns import is_no_value
from cbmzoo.errors import CbmzooError, fold

NONE, FOLDER, FILENAME = "none", "folder", "filename"
"""What `--group` takes besides a column."""


@dataclass(frozen=True)
class Grouping:
    """The columns that relate a table's rows. A cell that names nobody is blank in them."""

    asked: Sequence[Column]
    unasked: Sequence[Column]
    required: Sequence[Column]
    """A row that is blank in one of these could belong to anyone, and cannot be used."""

    @property
    def columns(self) -> list[Column]:
        return [*self.asked, *self.unasked]

    @property
    def people(self) -> list[Column]:
        """Those that name patients, or parts of them, rather than hospitals or years."""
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
    """`asked` and the columns named like ids, but for those that are `taken` for another use."""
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
    # One value throughout is a placeholder, such as "anonymous".
    patients = [c for rank, c in ranked if rank == 0 and len(set(c.cells) - {""}) > 1]
    others = [
        (rank, column)
        for rank, column in ranked
        if rank and has_many_values(column.cells, 5) and _lies_within(column, [*chosen, *patients])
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
    """Equal however one id is typed: `P-007`, `p007` and `P 7`, or `007` and `7`."""
    key = re.sub(r"(?<=[^\W\d_])[ _.-]+(?=\d)", "", fold(cell))
    return re.sub(r"^(\D*?)0*(\d+)(\.0)?$", r"\1\2", key)


def named_in_paths(word: str, paths: Sequence[str], labels: Indices) -> list[str]:
    """The patient that each path names, in a folder or at the start of the file's name."""
    candidates = list(_folders(paths) if word == FOLDER else name_starts(paths))
    fitting = [cells for cells in candidates if looks_like_ids(word, cells, labels)]
    # With few patients nothing looks like an id. The last folder, or the longest start, is theirs.
    cells = min(fitting, key=lambda cells: len(set(cells))) if fitting else candidates[0]
    if not all(cells):
        where = "lie in no folders of their own" if word == FOLDER else "have names of one part"
        raise CbmzooError(
            f"--group {word} cannot tell every patient, because images such as "
            f"{paths[cells.index('')]} {where}. Group by a column instead."
        )
    return cells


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
        few_named = id_rank(column.name, column.cells) and 1 < len(distinct) < 5
        if looks_like_ids(column.name, column.cells, labels) or (
            few_named and _recurs(column) and label_agreement(column.cells, labels) > 0.8
        ):
            cause = (
                f"The column '{column.name}' looks like an id: its {len(distinct):,} values recur"
            )
            return _question(cause, f'"{column.name}"' if " " in column.name else column.name)
    if any(looks_like_ids(FOLDER, cells, labels) for cells in _folders(paths)):
        return _question("The images seem to lie in a folder for each patient", FOLDER)
    for cells in name_starts(paths):
        if looks_like_ids(FILENAME, cells, labels) and label_agreement(cells, labels) > 0.3:
            return _question("The images' names seem to begin with their patient's id", FILENAME)
    return None


def _question(cause: str, flag: str) -> str:
    return (
        f"{cause}. Related cases on both sides of a split would flatter the scores. Add "
        f"--group {flag} to keep them together, or --group none if the cases are independent."
    )


def _folders(paths: Sequence[str]) -> Iterator[list[str]]:
    """The folders' names at each level, counted from the image and then from the top."""
    parts = [PurePosixPath(path).parts[:-1] for path in paths]
    depth = max(map(len, parts))
    for level in [*range(-1, -depth - 1, -1), *range(depth)] or [0]:
        yield [own[level] if -len(own) <= level < len(own) else "" for own in parts]


def name_starts(paths: Sequence[str]) -> Iterator[list[str]]:
    """`P01_left_2.png` without its last part, and then its first part, its first two, and so on."""
    stems = [without_extension(PurePosixPath(path).name) for path in paths]
    parts = [re.findall(r"[\W_]*[^\W_]+|[\W_]+", stem) for stem in stems]
    if (most := max(map(len, parts))) == 1:
        # As in 0001a.png and 0001b.png.
        parts = [re.findall(r"\D*\d+|\D+", stem) for stem in stems]
    for count in [-1, *range(1, min(most, 8))]:
        yield ["".join(own[:count] or (own if most > 1 else ())) for own in parts]


def _cleaned(column: Column) -> Column:
    blank = set(filter(is_no_value, set(column.cells)))
    return replace(column, cells=["" if cell in blank else cell for cell in column.cells])


def _recurs(column: Column) -> bool:
    filled = list(filter(None, column.cells))
    return len(set(filled)) < len(filled)


def _is_named_id(column: Column) -> bool:
    return names_patients(column) or bool(
        id_rank(column.name, column.cells) and has_many_values(column.cells, 5)
    )


def _may_be_people(column: Column) -> bool:
    return not identifiers.names_a_fact(column.name) and has_many_values(column.cells)


def _lies_within(column: Column, coarser: Sequence[Column]) -> bool:
    """False of a count that starts again for each patient, which would link all of them."""
    for other in filter(names_patients, coarser):
        owners = defaultdict(set)
        for cell, patient in zip(column.cells, other.cells, strict=True):
            owners[cell].add(patient)
        shared = sum(len(owners[cell] - {""}) > 1 for cell in column.cells if cell)
        if shared > len(column.cells) / 4:
            return False
    return True
