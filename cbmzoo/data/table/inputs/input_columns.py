"""Finds the input of each row of a table: its image files, or its row of the embeddings."""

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


class InputColumn[Source](ABC):
    """Finds each row's `Source`. Two rows with equal sources have the same input."""

    name: str | None
    """The column that names the inputs, if one does."""
    regions: Sequence[str] = ()
    """The columns of masks or boxes."""
    feature_names: Sequence[str] = ()
    """The columns that vectors are read from, if they have names."""

    @abstractmethod
    def find(self, table: Table) -> list[Source | LeftOut]:
        """Each row's input, or why it has none."""

    @abstractmethod
    def names(self, table: Table, sources: Sequence[Source]) -> list[str]:
        """What the cases are called, unless a description gives them ids."""

    def stable_names(self, ids: Sequence[str], sources: Sequence[Source]) -> Sequence[str]:
        """Names that do not depend on the order of the rows."""
        return ids

    @abstractmethod
    def inputs(self, sources: Sequence[Source | LeftOut]) -> Inputs: ...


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
        sources: list[Views | LeftOut] = []
        first = table.column(self.name)
        for row, files in enumerate(zip(*images, strict=True)):
            marks = [column[row] for column in regions] or [None] * len(files)
            if problems := [item for item in (*files, *marks) if isinstance(item, LeftOut)]:
                sources.append(problems[0])
            elif not any(files):
                sources.append(LeftOut(first.at(row), "it names no image."))
            elif any(file and file in marks for file in files):
                sources.append(LeftOut(first.at(row), _ITS_OWN_MASK))
            else:
                pairs = zip(files, marks, strict=True)
                sources.append(tuple(View(file, mark if file else None) for file, mark in pairs))
        return sources

    def _images(self, column: Column) -> list[Any]:
        """Each cell's file, or why it has none. With several columns, a blank cell is None."""
        blank = [len(self.images) > 1 and is_no_value(cell) for cell in column.cells]
        if all(blank):
            return [None] * len(blank)
        return [
            file if isinstance(file, Path) else None if blank[n] else LeftOut(column.at(n), file)
            for n, file in enumerate(find_images(column, self.folder, or_above=self.or_above))
        ]

    def _masks(self, column: Column) -> Iterator[Path | LeftOut | None]:
        """Each cell's file: in the images' folder, or by its path from a folder above that."""
        above = (ImageFinder(parent, search=False) for parent in self.folder.absolute().parents)
        finders = [ImageFinder(self.folder), *above]
        for row, cell in enumerate(column.cells):
            missing = f"there is no mask '{cell}' in {self.folder}. Write its path from there."
            try:
                paths = (finder.find(cell) for finder in finders)
                path = next(filter(None, paths), None) if cell else None
            except CbmzooError as error:
                path, missing = None, str(error)
            yield path or (None if is_no_value(cell) else LeftOut(column.at(row), missing))

    def names(self, table: Table, sources: Sequence[Views]) -> list[str]:
        """Each image's path below the folder that holds them all, however the table spelt it."""
        paths = list(map(first_image, sources))
        common = len(os.path.commonpath({os.path.dirname(path) for path in paths}))  # noqa: PTH120
        return [str(path)[common:].replace(os.sep, "/").lstrip("/") for path in paths]

    def inputs(self, sources: Sequence[Views | LeftOut]) -> Images:
        nothing = (View(""),) * len(self.images)
        views = [nothing if isinstance(item, LeftOut) else item for item in sources]
        return Images(views, problems=_problems(sources))


class EmbeddingColumn(InputColumn[int]):
    """Rows of embeddings, matched with `table` before any of its rows is left out."""

    def __init__(self, embeddings: Embeddings, table: Table, image: str | None) -> None:
        self.values, self.feature_names = embeddings.values, embeddings.features
        unique = (
            column.name
            for column in table.columns
            if names_ids(column.name, column.cells) and len(set(column.cells) - {""}) == len(table)
        )
        self.name = embeddings.joined_by or image or next(unique, None)
        self._rows = dict(zip(table.origins, embeddings.rows_for(table), strict=True))

    def find(self, table: Table) -> list[int | LeftOut]:
        firsts: dict[str, int] = {}
        sources: list[int | LeftOut] = []
        for position, name in enumerate(self.names(table, [])):
            row, place = self._rows[table.origins[position]], table.at(position)
            if row is None:
                sources.append(LeftOut(place, f"the embeddings have no row for '{name}'."))
            elif not np.isfinite(self.values[row]).all():
                sources.append(LeftOut(place, "its embedding has blanks, or values such as NaN."))
            else:
                sources.append(firsts.setdefault(vector_digest(self.values[row]), row))
        return sources

    def names(self, table: Table, sources: Sequence[int]) -> list[str]:
        cells = table.column(self.name).cells if self.name else [""] * len(table)
        return [cell or f"row {row}" for cell, (_, row) in zip(cells, table.origins, strict=True)]

    def stable_names(self, ids: Sequence[str], sources: Sequence[int]) -> Sequence[str]:
        return ids if self.name else [vector_digest(self.values[row])[:16] for row in sources]

    def inputs(self, sources: Sequence[int | LeftOut]) -> Vectors:
        rows = [0 if isinstance(item, LeftOut) else item for item in sources]
        return Vectors(self.values[rows], problems=_problems(sources))


def _problems(sources: Sequence[object]) -> dict[int, str]:
    return {row: item.reason for row, item in enumerate(sources) if isinstance(item, LeftOut)}
