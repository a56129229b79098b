"""How a table's rows lead to their inputs: to image files, or to rows of embeddings."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from cbmzoo.data.cases import LeftOut
from cbmzoo.data.image.paths import find_images
from cbmzoo.data.inputs import Images, Inputs, Vectors, vector_digest
from cbmzoo.data.table.columns import Table
from cbmzoo.data.table.embeddings import Embeddings
from cbmzoo.data.table.identifiers import names_ids

Found = TypeVar("Found")


class InputColumn(ABC, Generic[Found]):
    """Finds each row's input. Two rows with equal finds have the same input."""

    name: str | None
    """The column that names the inputs, if one does."""

    @abstractmethod
    def find(self, table: Table) -> list[Found | LeftOut]:
        """Each row's input, or why it has none."""

    @abstractmethod
    def names(self, table: Table, found: Sequence[Found]) -> list[str]:
        """What the cases are called, unless a description gives them ids."""

    def steady_names(self, ids: Sequence[str], found: Sequence[Found]) -> Sequence[str]:
        """Names that do not depend on the order of the rows."""
        return ids

    @abstractmethod
    def inputs(self, found: Sequence[Found | LeftOut]) -> Inputs: ...

    def case_fields(self, found: Sequence[Found]) -> dict[str, Any]:
        """The arguments of `Cases` that hold these inputs."""
        return {"images": list(found)}


class ImageColumn(InputColumn[Path]):
    """A column of image files, which are looked for in `folder`."""

    def __init__(self, name: str, folder: Path, *, or_above: bool = False) -> None:
        self.name: str = name
        self.folder, self.or_above = folder, or_above

    def find(self, table: Table) -> list[Path | LeftOut]:
        column = table.column(self.name)
        found = find_images(column, self.folder, or_above=self.or_above)
        return [
            one if isinstance(one, Path) else LeftOut(column.at(row), one)
            for row, one in enumerate(found)
        ]

    def names(self, table: Table, found: Sequence[Path]) -> list[str]:
        """Each image's path below the folder that holds them all, however the table spelt it."""
        common = len(os.path.commonpath({os.path.dirname(path) for path in found}))  # noqa: PTH120
        return [str(path)[common:].replace(os.sep, "/").lstrip("/") for path in found]

    def inputs(self, found: Sequence[Path | LeftOut]) -> Images:
        paths = [Path() if isinstance(one, LeftOut) else one for one in found]
        return Images(paths, problems=_problems(found))


class EmbeddingColumn(InputColumn[int]):
    """Rows of embeddings, matched with `table` before any of its rows is left out."""

    def __init__(self, embeddings: Embeddings, table: Table, image: str | None) -> None:
        self.embeddings = embeddings
        unique = (
            column.name
            for column in table.columns
            if names_ids(column.name, column.cells) and len(set(column.cells) - {""}) == len(table)
        )
        self.name = embeddings.joined_by or image or next(unique, None)
        self._rows = dict(zip(table.origins, embeddings.rows_for(table), strict=True))

    def find(self, table: Table) -> list[int | LeftOut]:
        values, firsts = self.embeddings.values, dict[str, int]()
        found: list[int | LeftOut] = []
        for (file, number), name in zip(table.origins, self.names(table, []), strict=True):
            row, place = self._rows[file, number], f"{file}, row {number}"
            if row is None:
                found.append(LeftOut(place, f"the embeddings have no row for '{name}'."))
            elif not np.isfinite(values[row]).all():
                found.append(LeftOut(place, "its embedding has blanks, or values such as NaN."))
            else:
                found.append(firsts.setdefault(vector_digest(values[row]), row))
        return found

    def names(self, table: Table, found: Sequence[int]) -> list[str]:
        cells = table.column(self.name).cells if self.name else [""] * len(table)
        return [cell or f"row {row}" for cell, (_, row) in zip(cells, table.origins, strict=True)]

    def steady_names(self, ids: Sequence[str], found: Sequence[int]) -> Sequence[str]:
        if self.name:
            return ids
        return [vector_digest(self.embeddings.values[row])[:16] for row in found]

    def inputs(self, found: Sequence[int | LeftOut]) -> Vectors:
        rows = [0 if isinstance(one, LeftOut) else one for one in found]
        return Vectors(self.embeddings.values[rows], problems=_problems(found))

    def case_fields(self, found: Sequence[int]) -> dict[str, Any]:
        values, names = self.embeddings.values[list(found)], self.embeddings.features
        return {"images": (), "vectors": values, "feature_names": names}


def _problems(found: Sequence[object]) -> dict[int, str]:
    return {row: one.reason for row, one in enumerate(found) if isinstance(one, LeftOut)}
