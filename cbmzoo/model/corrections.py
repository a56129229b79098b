"""A clinician's corrections, from names and states to the positions that a predictor takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cbmzoo._helpers.arguments import wrong_type
from cbmzoo._helpers.frames import Frame, index_of
from cbmzoo._helpers.spellings import respell, spelling_key
from cbmzoo.data.cases import Indices
from cbmzoo.data.description import Columns
from cbmzoo.data.table.blanks import NO, YES
from cbmzoo.errors import CbmzooError, fold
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
        if one is not None and not (
            isinstance(one, Mapping) and all(isinstance(k, str) for k in one)
        ):
            raise wrong_type(one, "`correct`", "concepts and states, as in {'shape': 'round'}")
        # A blank cell of a DataFrame is NaN or None, and corrects nothing.
        given = {name: str(s) for name, s in (one or {}).items() if s is not None and s == s != ""}
        return schema.encode(
            {n: respell([s], merges.get(fold(n), {}))[0] for n, s in given.items()}
        )

    each: Any = correct
    if isinstance(correct, Frame):
        each = each.astype(object).where(each.notna(), None).to_dict("records")
    elif not isinstance(correct, list | tuple):
        return np.tile(np.array(encoded(correct), dtype=np.int64), (count, 1))
    if len(each) != count:
        raise CbmzooError(
            f"There are corrections for {len(each):,} cases, and {count:,} images. Give one entry "
            "for each image, with None where there is nothing to correct."
        )
    known = np.empty((count, len(schema.concepts)), np.int64)
    for row, one in enumerate(each):
        try:
            known[row] = encoded(one)
        except CbmzooError as error:
            raise CbmzooError(f"{error} That is in row {row} of `correct`, from 0.") from None
    return known


def refuse_another_order(correct: ManyCorrections | None, index: Any) -> None:
    """Refuses corrections whose row labels are those of the cases, `index`, in another order."""
    own = index_of(correct)
    if own is not None and index is not None and set(own) == set(index) and not own.equals(index):
        raise CbmzooError(
            "`correct` has the row labels of the images in another order. Give "
            "correct.loc[images.index] to match them by label, or correct.to_dict('records') to "
            "match them by position."
        )


def _yes_and_no(states: Sequence[str]) -> Mapping[str, Sequence[str]]:
    """The other spellings of each state, if the states are one yes and one no."""
    found = {state: side for state in states for side in (YES, NO) if spelling_key(state) in side}
    return found if len(states) == len(set(found.values())) == 2 else {}
