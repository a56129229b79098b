"""What a clinician tells a model about a case: corrections, and given inputs such as the age."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cbmzoo._helpers.arguments import wrong_type
from cbmzoo._helpers.frames import Frame, index_of
from cbmzoo.data.cases import Indices
from cbmzoo.data.description import Columns
from cbmzoo.data.table.cells.model_cells import cells_for_model
from cbmzoo.data.table.columns import Column
from cbmzoo.errors import CbmzooError, find_name
from cbmzoo.schema import Concept, Given, Schema

Corrections = Mapping[str, str | float]
"""Concepts and their true states. A numeric concept also takes a number."""
ManyCorrections = Corrections | Sequence[Corrections | None] | Frame
"""The same corrections for every case, or those of each case in turn."""


def encode_corrections(
    correct: ManyCorrections | None, count: int, schema: Schema, columns: Columns | None
) -> Indices:
    """The state indices [count, G] of the corrections. `columns` has the rules for spellings."""
    names, read = schema.names, _cell_reader(columns)

    def encoded(entry: Any) -> list[int]:
        values = _non_blank(entry, "`correct`", "concepts and states, as in {'shape': 'round'}")
        states = {
            name: read(schema.concepts[find_name("concept", name, names)], value)
            for name, value in values.items()
        }
        return schema.encode({name: state for name, state in states.items() if state})

    if (entries := _for_each_case(correct, count, "corrections")) is None:
        return np.tile(np.array(encoded(correct), dtype=np.int64), (count, 1))
    known = np.empty((count, len(schema.concepts)), np.int64)
    for row, entry in enumerate(entries):
        try:
            known[row] = encoded(entry)
        except CbmzooError as error:
            raise CbmzooError(f"{error} See row {row} of `correct`, counted from 0.") from None
    return known


def given_cells(
    given: ManyCorrections | None, count: int, schema: Schema, columns: Columns | None
) -> dict[str, list[str]]:
    """Turns `given` into a column of `count` cells for each input that it names."""
    entries = _for_each_case(given, count, "given inputs")
    names, read = [target.name for target in schema.given], _cell_reader(columns)
    cells: dict[str, list[str]] = {}
    for row, entry in enumerate([given] if entries is None else entries):
        values = _non_blank(entry, "`given`", "names and values, as in {'age': 54}")
        for name, value in values.items():
            if not names:
                raise CbmzooError(f"This model takes no given inputs. Leave '{name}' out.")
            target = schema.given[find_name("given input", name, names)]
            cell = read(target, value)
            if entries is None:
                target.value(cell)  # A bad shared value fails now. In a list, only its case fails.
                cells[target.name] = [cell] * count
            else:
                cells.setdefault(target.name, [""] * count)[row] = cell
    return cells


def _cell_reader(columns: Columns | None) -> Callable[[Concept | Given, object], str]:
    """Makes a function that reads a value as if it were a cell in a table of new cases."""
    description = columns or Columns(label="")
    cache: dict[tuple[str, str, bool], str] = {}

    def read(target: Concept | Given, value: object) -> str:
        cell = str(value).strip()
        if not cell or cell in (target.states or ()):
            return cell
        if (key := (target.name, cell, isinstance(value, str))) not in cache:
            fractions = frozenset([] if isinstance(value, str) else [cell])
            column = Column(target.name, [cell], [("", 0)], fractions=fractions)
            rules = description.rules_of(target.name)
            try:
                (cache[key],) = cells_for_model(column, target, rules, description)
            except CbmzooError:
                raise CbmzooError(
                    f"'{cell}' could be two different numbers for '{target.name}'. Write it with "
                    "a decimal point, and nothing between the thousands."
                ) from None
        return cache[key]

    return read


def check_row_order(values: ManyCorrections | None, index: Any, name: str = "correct") -> None:
    """Refuses a DataFrame whose row labels are those of the cases, `index`, in another order."""
    rows = index_of(values)
    if rows is None or index is None:
        return
    if set(rows) == set(index) and not rows.equals(index):
        raise CbmzooError(
            f"`{name}` has the row labels of the images in another order. Give "
            f"{name}.loc[images.index] to match them by label, or {name}.to_dict('records') to "
            "match them by position."
        )


def _for_each_case(values: Any, count: int, what: str) -> Sequence[Any] | None:
    """The entry of each case, or None if `values` apply to every case."""
    if isinstance(values, Frame):
        table: Any = values
        values = table.astype(object).where(table.notna(), None).to_dict("records")
    if not isinstance(values, list | tuple):
        return None
    if len(values) != count:
        raise CbmzooError(
            f"There are {what} for {len(values):,} cases, and {count:,} images. Give one entry "
            "for each image, with None for an image that has none."
        )
    return values


def _non_blank(entry: Any, argument: str, expected: str) -> dict[str, object]:
    is_named = isinstance(entry, Mapping) and all(isinstance(key, str) for key in entry)
    if entry is not None and not is_named:
        raise wrong_type(entry, argument, expected)
    # A blank cell of a DataFrame is NaN or None, and says nothing.
    return {
        name: value
        for name, value in (entry or {}).items()
        if value is not None and not (isinstance(value, float) and math.isnan(value))
    }
