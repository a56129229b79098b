"""What a clinician tells a model about a case: corrections, and given inputs such as the age."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cbmzoo._helpers.arguments import wrong_type
from cbmzoo._helpers.frames import Frame, index_of
from cbmzoo._helpers.spellings import respell, spelling_key
from cbmzoo.data.cases import Indices
from cbmzoo.data.description import Columns, ConceptColumn
from cbmzoo.data.table.blanks import NO, YES
from cbmzoo.data.table.unknowns import says_not_known
from cbmzoo.errors import CbmzooError, find_name, fold
from cbmzoo.schema import Schema

Corrections = Mapping[str, str | float]
"""Concepts and their true states. A numeric concept also takes a number."""
ManyCorrections = Corrections | Sequence[Corrections | None] | Frame
"""The same corrections for every case, or those of each case in turn."""


def encode_corrections(
    correct: ManyCorrections | None, count: int, schema: Schema, columns: Columns | None
) -> Indices:
    """[count, G] positions among each concept's states. `columns` has the merged spellings."""
    merges = {fold(concept.name): _yes_and_no(concept.states) for concept in schema.concepts}
    for name, own in columns.concepts.items() if columns else ():
        merges[fold(name)] = own.merge or merges.get(fold(name), {})

    def encoded(one: Any) -> list[int]:
        given = _filled(one, "`correct`", "concepts and states, as in {'shape': 'round'}")
        return schema.encode(
            {n: respell([s], merges.get(fold(n), {}))[0] for n, s in given.items()}
        )

    if (each := _for_each_case(correct, count, "corrections")) is None:
        return np.tile(np.array(encoded(correct), dtype=np.int64), (count, 1))
    known = np.empty((count, len(schema.concepts)), np.int64)
    for row, one in enumerate(each):
        try:
            known[row] = encoded(one)
        except CbmzooError as error:
            raise CbmzooError(f"{error} That is in row {row} of `correct`, from 0.") from None
    return known


def given_cells(
    given: ManyCorrections | None, count: int, schema: Schema, columns: Columns | None
) -> dict[str, list[str]]:
    """Each given input that is named, with its checked number or state in `count` cases."""
    each = _for_each_case(given, count, "given inputs")
    names, rules = [one.name for one in schema.given], columns.given if columns else {}
    cells: dict[str, list[str]] = {}
    entries = [given] if each is None else each
    for row, own in enumerate(entries):
        for name, cell in _filled(own, "`given`", "names and values, as in {'age': 54}").items():
            if not names:
                raise CbmzooError(f"This model takes no given inputs. Leave '{name}' out.")
            one = schema.given[find_name("given input", name, names)]
            rule = rules.get(one.name, ConceptColumn())
            cell = respell([cell], rule.merge or _yes_and_no(one.states or ()), rule.unknown)[0]
            cell = "" if says_not_known(cell) and cell not in (one.states or ()) else cell
            cells.setdefault(one.name, [""] * len(entries))[row] = one.name_of(one.value(cell))
    return {name: column * count if each is None else column for name, column in cells.items()}


def refuse_another_order(values: ManyCorrections | None, index: Any, name: str = "correct") -> None:
    """Refuses a DataFrame whose row labels are those of the cases, `index`, in another order."""
    own = index_of(values)
    if own is not None and index is not None and set(own) == set(index) and not own.equals(index):
        raise CbmzooError(
            f"`{name}` has the row labels of the images in another order. Give "
            f"{name}.loc[images.index] to match them by label, or {name}.to_dict('records') to "
            "match them by position."
        )


def _for_each_case(values: Any, count: int, what: str) -> Sequence[Any] | None:
    """The entry of each case, or None if `values` hold for all alike."""
    if isinstance(values, Frame):
        table: Any = values
        values = table.astype(object).where(table.notna(), None).to_dict("records")
    if not isinstance(values, list | tuple):
        return None
    if len(values) != count:
        raise CbmzooError(
            f"There are {what} for {len(values):,} cases, and {count:,} images. Give one entry "
            "for each image, with None where there is nothing to say."
        )
    return values


def _filled(entry: Any, argument: str, expected: str) -> dict[str, str]:
    is_named = isinstance(entry, Mapping) and all(isinstance(key, str) for key in entry)
    if entry is not None and not is_named:
        raise wrong_type(entry, argument, expected)
    # A blank cell of a DataFrame is NaN or None, and says nothing.
    return {name: str(s) for name, s in (entry or {}).items() if s is not None and s == s != ""}


def _yes_and_no(states: Sequence[str]) -> Mapping[str, Sequence[str]]:
    """The other spellings of each state, if the states are one yes and one no."""
    found = {state: side for state in states for side in (YES, NO) if spelling_key(state) in side}
    return found if len(states) == len(set(found.values())) == 2 else {}
