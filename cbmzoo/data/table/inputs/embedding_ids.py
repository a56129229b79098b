"""Finds the ids that a table of embeddings shares with the table of the cases."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from cbmzoo._helpers.spellings import spelling_key
from cbmzoo.data.image.paths import EXTENSIONS
from cbmzoo.data.table.columns import Column, Table, header_key
from cbmzoo.data.table.patients.identifiers import id_rank
from cbmzoo.errors import CbmzooError, fold_text

ROW_NUMBERS = re.compile(r"column 1|Unnamed: 0|index|level_0")
"""What pandas calls the row numbers that it writes in front of a table."""
_SUFFIXES = "|".join([*EXTENSIONS, "svs", "ndpi", "mrxs", "scn", "czi", "ome", "h5", "pt", "npy"])
_FILE = re.compile(rf"(?P<folder>.*[/\\])?(?P<stem>.+?)(\.({_SUFFIXES}))+", re.IGNORECASE)


def id_key(cell: str) -> str:
    """A key that the spellings of one id share. 7.0 is 7, but slide 1.10 is not slide 1.1."""
    key = spelling_key(cell)
    return fold_text(cell).replace(",", ".") if is_number(key) and "." in key else key


def id_keys(column: Column) -> list[str]:
    """Each id without a file's suffix, and without its folder unless that tells two apart."""
    files = [(_FILE.fullmatch(cell), cell) for cell in column.cells]
    short = [id_key(file["stem"] if file else cell) for file, cell in files]
    full = [id_key((file["folder"] or "") + file["stem"] if file else cell) for file, cell in files]
    return short if len(set(short)) == len(set(full)) else full


@dataclass(frozen=True)
class _Link:
    """A column of the embeddings (`ids`), and one of the cases that may hold the same ids."""

    ids: Column
    case_ids: Column

    @cached_property
    def rows(self) -> list[int | None]:
        """The row of the embeddings that each case would get."""
        index = {key: row for row, key in enumerate(id_keys(self.ids)) if key}
        return [index.get(key) for key in id_keys(self.case_ids)]

    @property
    def matches(self) -> int:
        return len(set(self.rows) - {None})

    def contradicts(self, other: "_Link") -> bool:
        unique = all(len(set(link.ids.cells)) == len(link.ids.cells) for link in (self, other))
        pairs = zip(self.rows, other.rows, strict=True)
        return unique and any(a != b and None not in (a, b) for a, b in pairs)


def shared_ids(table: Table, cases: Table, preferred: Sequence[str]) -> tuple[Column, str]:
    """The embeddings' column of ids, and the name of its partner in `cases`.

    Plain numbers count only where there is no real id, since any two tables may number their rows.
    """
    named = {id(cases.column(name)) for name in preferred}
    columns = [c for c in table.columns if not (ROW_NUMBERS.fullmatch(c.name) and _is_numeric(c))]
    pairs = product(columns, cases.columns)
    links = [_Link(a, b) for a, b in pairs if header_key(a.name) == header_key(b.name)]
    links += [
        _Link(a, b)
        for a, b in product(filter(_is_id, columns), cases.columns)
        if header_key(a.name) != header_key(b.name) and (_is_id(b) or id(b) in named)
    ]
    if not links:
        raise CbmzooError(
            f"{table.name} has no column of ids that {cases.name} has too. Give both one, under "
            "one name. If their rows are in the same order, give an array or a .npy file instead."
        )
    chosen = [link for link in links if link.matches and id(link.case_ids) in named]
    varied = [link for link in links if 2 * len(set(link.ids.cells)) > len(table)]
    links = chosen or [link for link in varied if _is_id(link.ids)] or varied or links
    best = max(links, key=lambda link: link.matches)
    if not best.matches:
        raise CbmzooError(
            f"{table.name} and {cases.name} have no ids in common: '{best.ids.name}' begins with "
            f"'{best.ids.cells[0]}', and '{best.case_ids.name}' with '{best.case_ids.cells[0]}'. "
            "Write the ids alike in both, under one name."
        )
    for other in links:
        if 2 * other.matches > best.matches and best.contradicts(other):
            raise CbmzooError(
                f"'{best.case_ids.name}' and '{other.case_ids.name}' match the rows of "
                f"{table.name} with different rows of {cases.name}. Remove the column that is not "
                "their shared id from one of them."
            )
    return best.ids, best.case_ids.name


def _is_id(column: Column) -> bool:
    """Whether a column is named like ids, or holds text."""
    named = header_key(column.name) == "id" or id_rank(column.name, column.cells) is not None
    return named or not _is_numeric(column)


def _is_numeric(column: Column) -> bool:
    return all(is_number(cell.replace(",", ".")) for cell in column.cells[:20] if cell)


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
