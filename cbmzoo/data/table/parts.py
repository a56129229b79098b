"""A table's column that holds an official split."""

from cbmzoo._helpers.spellings import respell
from cbmzoo.data.description import Columns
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


def find_split(description: Columns, table: Table) -> str | None:
    """The column that the user named, else one called `split`, else the only one of parts."""
    if description.split:
        return None if is_word(description.split, NONE, table) else description.split
    used = set(map(header_key, description.model_columns))
    for name in (PART_COLUMN, "split"):
        if table.has(name) and name not in used and any(table.column(name).cells):
            return name
    names = [
        column.name
        for column in table.columns_except(description.model_columns)
        if len(distinct := set(column.cells)) < 20
        and {"train", "test"} <= set(respell(list(distinct), _SPELLINGS))
    ]
    if len(names) > 1:
        raise CbmzooError(
            f"{table.name} has several official splits: {quoted(names)}. Choose one with "
            "--split COLUMN, or add --split none to have one drawn."
        )
    return next(iter(names), None)


def holds_only_parts(column: Column) -> bool:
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
