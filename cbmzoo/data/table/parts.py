"""A table's column that holds an official split."""

from cbmzoo._helpers.spellings import respell
from cbmzoo.data.table.columns import Column, Table, header_key
from cbmzoo.data.table.patients.grouping import NONE, is_word
from cbmzoo.errors import CbmzooError, quoted

PART_COLUMN = "official split"
"""Added to tables that come as one file for each part."""
_SPELLINGS = {
    "train": ["training", "train set", "training set"],
    "val": [
        "valid",
        "validation",
        "validate",
        "dev",
        "tune",
        "val set",
        "validation set",
        "internal validation",
    ],
    "test": ["testing", "test set", "holdout", "hold-out", "held out", "held-out", "external test"],
}
_USUAL_NAME = "split"


def find_split(table: Table, asked: str | None, taken: list[str]) -> str | None:
    """The column that was asked for, or is called `split`, or alone says train and test."""
    if is_word(asked, NONE, table):
        return None
    if asked:
        return asked
    used = set(map(header_key, taken))
    for name in (PART_COLUMN, _USUAL_NAME):
        if table.has(name) and name not in used and any(table.column(name).cells):
            return name
    found = [
        column.name
        for column in table.columns
        if header_key(column.name) not in used
        and len(distinct := set(column.cells)) < 20
        and {"train", "test"} <= set(respell(list(distinct), _SPELLINGS))
    ]
    if len(found) > 1:
        raise CbmzooError(
            f"{table.name} has several official splits: {quoted(found)}. Choose one with "
            "--split COLUMN, or add --split none to have one drawn."
        )
    return next(iter(found), None)


def names_every_part(column: Column) -> bool:
    return set(respell(column.cells, _SPELLINGS)) <= set(_SPELLINGS)


def read_parts(column: Column) -> list[str]:
    parts = respell(column.cells, _SPELLINGS)
    for row, part in enumerate(parts):
        if part not in _SPELLINGS:
            raise CbmzooError(
                f"{column.at(row)}: '{part}' is not a part. Write train, val or test, or add "
                "--split none to have a split drawn."
            )
    return parts
