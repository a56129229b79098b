"""How a table's rows lead to their inputs: to image files, or to rows of embeddings."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbmzoo.data.cases import LeftOut
from cbmzoo.data.description import BoxColumns, region_columns
from cbmzoo.data.image.paths import ImageFinder, find_images
from cbmzoo.data.inputs import Images, Inputs, Vectors, View, Views, first_image, vector_digest
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Column, Table
from cbmzoo.data.table.inputs.boxes import read_boxes
from cbmzoo.data.table.inputs.embeddings import Embeddings
from cbmzoo.data.table.patients.identifiers import names_ids
from cbmzoo.errors import CbmzooError

_ITS_OWN_MASK = (
    "the image and its mask are one file. Write each with its folder, as in masks/1.png, and give "
    "the folder that holds both."
)


class InputColumn[Found](ABC):
    """Finds each row's input. Two rows with equal finds have the same input."""

    name: str | None
    """The column that names the inputs, if one does."""
    regions: Sequence[str] = ()
    """The columns of masks or boxes."""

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

    @property
    def feature_names(self) -> Sequence[str]:
        """The columns that vectors are read from, if they have names."""
        return ()


class ImageColumns(InputColumn[Views]):
    """Columns of image files with their masks or boxes. Files are looked for in `folder`."""

    def __init__(
        self,
        images: Sequence[str],
        folder: Path,
        masks: Sequence[str] = (),
        boxes: Sequence[BoxColumns] = (),
        *,
        or_above: bool = False,
    ) -> None:
        self.name: str = images[0]
        self.images, self.masks, self.boxes = images, masks, boxes
        self.regions = region_columns(masks, boxes)
        self.folder, self.or_above = folder, or_above

    def find(self, table: Table) -> list[Views | LeftOut]:
        images = [self._images(table.column(name)) for name in self.images]
        regions: list[Sequence[Any]] = [
            *(list(self._masks(table.column(name))) for name in self.masks),
            *(read_boxes(table, box, images[n]) for n, box in enumerate(self.boxes)),
        ]
        found: list[Views | LeftOut] = []
        for row in range(len(table)):
            own, place = [column[row] for column in images], table.column(self.name).at(row)
            marks = [column[row] for column in regions] or [None] * len(own)
            if problem := next((one for one in (*own, *marks) if isinstance(one, LeftOut)), None):
                found.append(problem)
            elif not any(own):
                found.append(LeftOut(place, "it names no image."))
            elif any(image and image in marks for image in own):
                found.append(LeftOut(place, _ITS_OWN_MASK))
            else:
                found.append(tuple(View(i, i and m) for i, m in zip(own, marks, strict=True)))
        return found

    def _images(self, column: Column) -> list[Any]:
        """Each cell's file, or why it has none. One of several that is not named is None."""
        blank = [len(self.images) > 1 and is_no_value(cell) for cell in column.cells]
        if all(blank):
            return [None] * len(blank)
        found = find_images(column, self.folder, or_above=self.or_above)
        return [
            one if isinstance(one, Path) else None if blank[row] else LeftOut(column.at(row), one)
            for row, one in enumerate(found)
        ]

    def _masks(self, column: Column) -> Iterator[Path | LeftOut | None]:
        """Each cell's file: in the images' folder, or by its path from a folder above that."""
        above = (ImageFinder(parent, search=False) for parent in self.folder.absolute().parents)
        finders = [ImageFinder(self.folder), *above]
        for row, cell in enumerate(column.cells):
            missing = f"there is no mask '{cell}' in {self.folder}. Write its path from there."
            try:
                paths = (finder.find(cell) for finder in finders)
                found = next(filter(None, paths), None) if cell else None
            except CbmzooError as error:
                found, missing = None, str(error)
            yield found or (None if is_no_value(cell) else LeftOut(column.at(row), missing))

    def names(self, table: Table, found: Sequence[Views]) -> list[str]:
        """Each image's path below the folder that holds them all, however the table spelt it."""
        paths = list(map(first_image, found))
        common = len(os.path.commonpath({os.path.dirname(path) for path in paths}))  # noqa: PTH120
        return [str(path)[common:].replace(os.sep, "/").lstrip("/") for path in paths]

    def inputs(self, found: Sequence[Views | LeftOut]) -> Images:
        nothing = (View(""),) * len(self.images)
        views = [nothing if isinstance(one, LeftOut) else one for one in found]
        return Images(views, problems=_problems(found))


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

    @property
    def feature_names(self) -> Sequence[str]:
        return self.embeddings.features


def _problems(found: Sequence[object]) -> dict[int, str]:
    return {row: one.reason for row, one in enumerate(found) if isinstance(one, LeftOut)}
