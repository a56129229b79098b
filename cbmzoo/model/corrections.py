"""A clinician's corrections, from names and states to the positions that a predictor takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cbmzoo._helpers.arguments import wrong_type
from cbmzoo._helpers.frames import Frame
from cbmzoo._helpers.spellings import respell
from cbmzoo.data.cases import Indices
from cbmzoo.data.description import Columns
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
    merges = {fold(name): own.merge for name, own in columns.concepts.items()} if columns else {}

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
    return np.array([*map(encoded, each)], dtype=np.int64).reshape(count, len(schema.concepts))
