"""The inputs to predict on: images, whole folders, vectors, or a table without labels."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbmzoo._helpers.arguments import wrong_type
from cbmzoo._helpers.frames import Frame, index_of
from cbmzoo._helpers.options import read_toml
from cbmzoo._helpers.text import counted
from cbmzoo.data.case_views import as_array, several_images, with_masks
from cbmzoo.data.choice import Data
from cbmzoo.data.description import BoxColumns, Columns, region_columns
from cbmzoo.data.image.decoding import looks_like_an_image
from cbmzoo.data.image.paths import without_extension
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.inputs import Images, Inputs, Vectors
from cbmzoo.data.model_facts import ModelFacts
from cbmzoo.data.source import locate
from cbmzoo.data.table.columns import Table
from cbmzoo.data.table.embeddings import read_embeddings
from cbmzoo.data.table.files import SUFFIXES, read_table, table_from_frame
from cbmzoo.data.table.given import given_in
from cbmzoo.data.table.identifiers import names_ids
from cbmzoo.data.table.input_columns import EmbeddingColumn, ImageColumns, InputColumn
from cbmzoo.errors import CbmzooError, quoted

log = logging.getLogger(__name__)
USES_NO_MASKS = "This model was trained without masks. Leave the mask out."
_NO_EMBEDDINGS = "This model reads embeddings, not images. Give them with --embeddings."


@dataclass(frozen=True)
class Unlabelled:
    """Inputs, with what identifies each of them in a table of results."""

    inputs: Inputs
    names: Sequence[str | None]
    ids: dict[str, Sequence[str]]
    """A table's columns of ids."""
    index: Any = None
    """The row labels of the DataFrame or Series that the inputs came in."""


def read_inputs(images: Any, mask: Any, model: ModelFacts) -> Unlabelled:
    """Reads the `images` and the `mask` that `predict` takes."""
    cases = unlabelled(images, model.columns, model.image)
    if mask is None:
        return cases
    if not model.image.regions:
        raise CbmzooError(USES_NO_MASKS)
    return replace(cases, inputs=with_masks(cases.inputs, mask))


def unlabelled(given: Any, columns: Columns | None, image: Preprocessing) -> Unlabelled:
    """Reads whatever `predict` takes.

    Args:
        given: One input or several, a folder, a table, or a `Data`.
        columns: How the model read its own table.
        image: What the model reads of a case.
    """
    length = image.vector
    alone = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    suffix = Path(alone).suffix.lower() if isinstance(alone, str | PathLike) else None
    if length and (suffix == ".npy" or suffix in SUFFIXES or isinstance(alone, Frame)):
        given = Data(embeddings=alone)
    elif suffix in {*SUFFIXES, ".toml"} or isinstance(alone, Frame):
        given = Data(alone)
    if isinstance(given, Data):
        if given.embeddings is not None and not length:
            raise CbmzooError("This model reads images. Leave --embeddings out.")
        if given.masks and not image.regions:
            raise CbmzooError(USES_NO_MASKS)
        found = _from_data(given, columns, image)
        index = index_of(given.embeddings if given.dataset is None else given.dataset)
    elif image.per_case > 1:
        several = several_images(given, image.per_case)
        return Unlabelled(several, several.names, {})
    else:
        inputs = _vectors(given, length) if length else _images(given)
        found, index = Unlabelled(inputs, inputs.names, {}), index_of(given)
    # A Series may also be one vector, or name folders.
    fits = index is not None and len(index) == len(found.inputs)
    return replace(found, index=index) if fits else found


def _images(given: Any) -> Images:
    if isinstance(given, str | PathLike | Image.Image):
        given = [given]
    elif hasattr(given, "ndim") and given.ndim > 1:
        array = as_array(given)
        given = array if array.ndim == 4 else [array]
    elif not isinstance(given, Iterable) or isinstance(given, bytes | dict):
        raise wrong_type(given, "`images`", "paths, folders, PIL images, arrays or a table")
    sources: list[Any] = []
    problems, blank = {}, given.isna().tolist() if hasattr(given, "isna") else None
    for row, one in enumerate(given):
        if blank and blank[row]:
            problems[len(sources)] = "the cell is blank."
            sources.append("")
        elif isinstance(one, str | PathLike):
            sources += images_in(one) if os.path.isdir(one) else [one]  # noqa: PTH112
        elif isinstance(one, Image.Image) or hasattr(one, "__array__") or isinstance(one, list):
            sources.append(one if isinstance(one, Image.Image) else as_array(one))
        else:
            raise wrong_type(one, "Each of `images`", "a path, a PIL image or an array")
    return Images(sources, problems=problems)


def images_in(folder: str | PathLike[str]) -> list[str]:
    files = sorted(_visible_files(folder))
    images = [path for path in files if looks_like_an_image(Path(path))]
    if not images:
        raise CbmzooError(f"There is no image in {os.fspath(folder)}, or in its subfolders.")
    if others := sorted(set(files).difference(images)):
        count = counted(len(others), "file")
        log.info("Passed over %s, as not an image: %s.", count, quoted(others, 3))
    return images


def _visible_files(folder: str | PathLike[str]) -> Iterator[str]:
    seen: set[Path] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:  # A link leads back to it.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (os.path.join(parent, n) for n in names if n[0] != ".")  # noqa: PTH118


def _vectors(given: Any, length: int) -> Vectors:
    try:
        given = as_array(given) if hasattr(given, "__array__") else given
        is_one = isinstance(given, str) or isinstance(given[0], int | float | np.number)
        rows = [given] if is_one else list(given)
        numbers = [row.split(",") if isinstance(row, str) else row for row in rows]
        values = np.array(numbers, dtype=np.float32).reshape(len(rows), length)
    except (TypeError, ValueError, IndexError):
        raise CbmzooError(
            f"This model reads no images, but {length} numbers for each case: from --embeddings, "
            "or with commas between them."
        ) from None
    return Vectors(values, [row if isinstance(row, str) else None for row in rows])


def _from_data(data: Data, columns: Columns | None, reads: Preprocessing) -> Unlabelled:
    features, length = columns.features if columns else (), reads.vector
    if data.dataset is None:
        if data.embeddings is None:
            raise CbmzooError("Give images or folders to predict on, or a table with --dataset.")
        alone = read_embeddings(data.embeddings, None, features=features)
        numbers = [f"row {n + 1}" for n in range(len(alone.values))]
        return Unlabelled(Vectors(alone.values), alone.ids.cells if alone.ids else numbers, {})
    if isinstance(data.dataset, Frame):
        table, home = table_from_frame(data.dataset), Path.cwd()
    elif (path := Path(data.dataset).expanduser().absolute()).suffix.lower() == ".toml":
        return _from_data(_described(data, path), columns, reads)
    elif path.suffix.lower() in SUFFIXES:
        wanted = [*(data.columns("image") or ()), *((columns.image, columns.id) if columns else ())]
        table, home = read_table(path, filter(None, wanted), data.sheet), path.parent
    else:
        source = locate(data, columns)
        cases = source.dataset.load(source.fetch())
        return Unlabelled(cases.inputs, cases.ids, {})

    usual = columns.image_columns if columns and table.has(columns.image or "") else []
    images = data.columns("image") or usual
    image = images[0] if images else None
    finder: InputColumn[Any]
    if length and data.embeddings is None:
        raise CbmzooError(_NO_EMBEDDINGS)
    if length:
        embeddings = read_embeddings(data.embeddings, table, [image] if image else [], features)
        finder = EmbeddingColumn(embeddings, table, image)
    else:
        folder = Path(data.data_dir).expanduser() if data.data_dir else home
        images = images or [_image_column(table)]
        regions = _regions(data, columns, table, len(images)) if reads.regions else ((), ())
        finder = ImageColumns(images, folder, *regions, or_above=not data.data_dir)
    table.need_results(filter(None, [finder.name]))
    numbers = [f"row {number}" for _, number in table.origins]
    ids = {
        column.name: column.cells
        for column in table.columns
        if column.name != finder.name and _is_id(column.name, column.cells, columns)
    }
    # Two lesions of one image are told apart by their regions.
    ids |= {table.column(name).name: table.column(name).cells for name in finder.regions}
    names = table.column(finder.name).cells if finder.name else numbers
    found: list[Any] = finder.find(table)
    inputs = replace(finder.inputs(found), given=given_in(table, columns) if columns else {})
    # A case whose first image is missing goes by its next.
    if images[1:]:
        names = [name or other or "" for name, other in zip(names, inputs.names, strict=True)]
    return Unlabelled(inputs, names, ids)


def _regions(
    data: Data, columns: Columns | None, table: Table, images: int
) -> tuple[Sequence[str], Sequence[BoxColumns]]:
    """The columns of masks and of boxes: those asked for, or the model's if the table has them."""
    if (asked := data.masks) is not None:
        if len(asked) not in (0, images):
            raise CbmzooError("Name one column of masks for each column of images.")
        return asked, ()
    own = region_columns(columns.mask, columns.box) if columns else []
    if columns and own and all(map(table.has, own)) and len(columns.image_columns) == images:
        return columns.mask, columns.box
    log.info("%s lacks the model's masks, so it finds each region itself.", table.name)
    return (), ()


def _described(data: Data, path: Path) -> Data:
    """Finds the inputs that a TOML description points to. It need not name a label."""
    facts = read_toml(path)
    if not isinstance(facts.get("table"), str):
        raise CbmzooError(f'{path} must name one table to predict on, as in table = "new.csv".')
    described: dict[str, Any] = {key: facts.get(key) for key in ("image", "sheet", "mask")} | {
        field: path.parent / facts[key]
        for field, key in [("data_dir", "images"), ("embeddings", "embeddings")]
        if key in facts
    }
    return replace(Data(**described | data.chosen), dataset=path.parent / facts["table"])


def _image_column(table: Table) -> str:
    """The only column that names image files."""

    def names_an_image(cell: str) -> bool:
        return without_extension(cell) != cell

    found = [c.name for c in table.columns if 2 * sum(map(names_an_image, c.cells)) > len(table)]
    if len(found) != 1:
        raise CbmzooError(
            f"Say which column of {table.name} names the images, with --image. It has "
            f"{quoted([column.name for column in table.columns], 60)}."
        )
    if names_an_image(found[0]):
        raise CbmzooError(f"{table.name} begins with '{found[0]}'. Put a header row above that.")
    return found[0]


def _is_id(title: str, cells: Sequence[str], columns: Columns | None) -> bool:
    own = (columns.id, columns.group) if columns else ()
    return title in own or names_ids(title, cells)
