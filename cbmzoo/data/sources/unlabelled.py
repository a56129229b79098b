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
from cbmzoo._helpers.text import counted
from cbmzoo.data.choice import Data
from cbmzoo.data.dataset import NEEDS_IMAGES
from cbmzoo.data.description import Description
from cbmzoo.data.image.decoding import looks_like_an_image
from cbmzoo.data.image.volumes import unsupported_reason
from cbmzoo.data.inputs import Images, Inputs, Vectors, View
from cbmzoo.data.sources.case_views import as_array, several_images, with_masks
from cbmzoo.data.sources.mask_files import masks_among
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.sources.source import locate
from cbmzoo.data.table.columns import Table, header_key
from cbmzoo.data.table.formats.files import SUFFIXES
from cbmzoo.data.table.given import given_for_model
from cbmzoo.data.table.inputs.embeddings import read_embeddings
from cbmzoo.data.table.inputs.input_columns import InputColumn
from cbmzoo.data.table.own import NO_LABEL, OwnTable
from cbmzoo.data.table.patients.identifiers import names_ids
from cbmzoo.data.table.rows import Rows
from cbmzoo.errors import CbmzooError, quoted

log = logging.getLogger(__name__)
_HOW_TO_USE_MASKS = (
    "To use them, list each image beside its mask in a table, and give it with --dataset TABLE "
    "--image COLUMN --mask COLUMN."
)


@dataclass(frozen=True)
class Unlabelled:
    """Inputs, with what identifies each of them in a table of results."""

    inputs: Inputs
    names: Sequence[str | None]
    ids: dict[str, Sequence[str]]
    """A table's columns of ids."""
    index: Any = None
    """The row labels of the DataFrame or Series that the inputs came in."""
    masks_in_table: bool = True
    """False if each image's mask was handed over on its own."""


def read_inputs(given: Any, mask: Any, model: ModelFacts) -> Unlabelled:
    """Reads whatever `predict` takes.

    Args:
        given: One input or several, a folder, a table, or a `Data`.
        mask: Each image's mask or box; a table's columns of masks; or "none".
        model: The model that is to predict.
    """
    data = _as_data(given, model)
    names = [mask] if isinstance(mask, str) else mask
    if _names_columns(names) and (data or Data(mask=names).masks == []):
        data, mask = data and replace(data, mask=",".join(names)), None
    if (mask is not None or (data and data.masks)) and not model.image.regions:
        raise CbmzooError("This model was trained without masks. Leave the mask out.")
    if data:
        cases = _from_data(data if mask is None else replace(data, mask="none"), model)
    elif model.image.per_case > 1:
        several = several_images(given, model.image.per_case)
        cases = Unlabelled(several, several.names, {})
    else:
        length = model.image.vector
        inputs = _vectors(given, length) if length else _images(given, model)
        cases = Unlabelled(inputs, inputs.names, {}, index_of(given))
    # A Series may also be one vector, or name folders.
    if cases.index is not None and len(cases.index) != len(cases.inputs):
        cases = replace(cases, index=None)
    if mask is None:
        return cases
    return replace(cases, inputs=with_masks(cases.inputs, mask), masks_in_table=False)


def _as_data(given: Any, model: ModelFacts) -> Data | None:
    """The table or the embeddings that `given` stands for, if it does."""
    alone = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    suffix = Path(alone).suffix.lower() if isinstance(alone, str | PathLike) else None
    if model.image.vector and (suffix == ".npy" or suffix in SUFFIXES or isinstance(alone, Frame)):
        return Data(embeddings=alone)
    if suffix in {*SUFFIXES, ".toml"} or isinstance(alone, Frame):
        return Data(alone)
    return given if isinstance(given, Data) else None


def _names_columns(masks: Any) -> bool:
    """Whether `masks` are words, rather than files, arrays, boxes or `-` for a missing one."""
    return (
        isinstance(masks, list | tuple)
        and bool(masks)
        and all(
            isinstance(name, str) and name not in ("", "-") and not looks_like_an_image(Path(name))
            for name in masks
        )
    )


def _images(given: Any, model: ModelFacts) -> Images:
    if isinstance(given, str | PathLike | Image.Image):
        given = [given]
    elif hasattr(given, "ndim") and given.ndim > 1:
        array = as_array(given)
        given = array if array.ndim == 4 else [array]
    elif not isinstance(given, Iterable) or isinstance(given, bytes | dict):
        raise wrong_type(given, "`images`", "paths, folders, PIL images, arrays or a table")
    sources: list[Any] = []
    in_folders, blank = set[str](), given.isna().tolist() if hasattr(given, "isna") else None
    for row, item in enumerate(given):
        if blank and blank[row]:
            sources.append(None)
        elif isinstance(item, str | PathLike) and os.path.isdir(item):  # noqa: PTH112
            in_folders.update(files := _image_files(item))
            sources += files
        elif isinstance(item, str | PathLike | Image.Image):
            sources.append(item)
        elif hasattr(item, "__array__") or isinstance(item, list):
            sources.append(as_array(item))
        else:
            raise wrong_type(item, "Each of `images`", "a path, a PIL image or an array")
    masks = masks_among([os.fspath(s) for s in sources if isinstance(s, str | PathLike)])
    passed_over = in_folders.intersection(masks)
    _report_masks("Passed over", sorted(passed_over), model)
    _report_masks("Predicting on", sorted(set(masks) - passed_over), model)
    sources = [s for s in sources if not (isinstance(s, str) and s in passed_over)]
    problems = {row: "the cell is blank." for row, s in enumerate(sources) if s is None}
    return Images([(View("" if s is None else s),) for s in sources], problems=problems)


def images_in(folder: Path, model: ModelFacts) -> list[Path]:
    """The images in a folder and its subfolders, without any masks that lie among them."""
    return [Path(str(name)) for name in _images(folder, model).names]


def _report_masks(action: str, masks: Sequence[str], model: ModelFacts) -> None:
    if masks:
        advice = _HOW_TO_USE_MASKS if model.image.regions else "This model uses no masks."
        count = counted(len(masks), "file")
        log.info("%s what look like masks, %s: %s. %s", action, count, quoted(masks, 3), advice)


def _image_files(folder: str | PathLike[str]) -> list[str]:
    files = sorted(_visible_files(folder))
    images = [path for path in files if looks_like_an_image(Path(path))]
    if not images:
        for path in files:
            if reason := unsupported_reason(path):
                raise CbmzooError(f"Cannot use {path}: {reason}")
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


def _from_data(data: Data, model: ModelFacts) -> Unlabelled:
    if data.dataset is None:
        return _from_embeddings(data.embeddings, model)
    source = locate(data, model, labelled=False)
    if not isinstance(source.dataset, OwnTable):
        cases = source.dataset.load(source.fetch())
        return Unlabelled(cases.inputs, cases.ids, {})
    description, table, finder = source.dataset.read(source.folder)
    used = [*finder.regions, *filter(None, [finder.name, description.id]), *description.given]
    table.need_results([table.column(name).name for name in [*used, *description.drop]])
    table = _wanted_rows(description, table, finder)

    given = given_for_model(description, table, model.schema.given)
    for name in [wanted.name for wanted in model.schema.given if wanted.name not in given]:
        log.info("%s has no column '%s', so the model goes without it.", table.name, name)
    if model.image.regions and not finder.regions:
        log.info("No masks are read from %s, so the model finds each region itself.", table.name)
    inputs = replace(finder.inputs(finder.find(table)), given=given)

    numbers = [f"row {number}" for _, number in table.origins]
    names = table.column(finder.name).cells if finder.name else numbers
    # A case whose first image is missing goes by its next.
    if inputs.per_case > 1:
        names = [name or other or "" for name, other in zip(names, inputs.names, strict=True)]
    return Unlabelled(inputs, names, _ids(description, table, finder), index_of(data.dataset))


def _from_embeddings(given: Any, model: ModelFacts) -> Unlabelled:
    if given is None:
        raise CbmzooError("Give images or folders to predict on, or a table with --dataset.")
    if not model.image.vector:
        raise CbmzooError(NEEDS_IMAGES)
    read = read_embeddings(given, None, trained=model.columns.features if model.columns else ())
    names = read.ids.cells if read.ids else [f"row {n + 1}" for n in range(len(read.values))]
    return Unlabelled(Vectors(read.values), names, {}, index_of(given))


def _wanted_rows(description: Description, table: Table, finder: InputColumn[Any]) -> Table:
    """The table without the rows that the description's `drop` and `exclude` leave out."""
    if not (description.exclude and table.has(description.label)):
        description = description.model_copy(update={"label": NO_LABEL})
        table = table.with_column(NO_LABEL, [""] * len(table))
    rows = Rows(description, table, finder)
    rows.drop_unwanted()
    for note in rows.handling:
        log.info(note)
    return rows.table


def _ids(
    description: Description, table: Table, finder: InputColumn[Any]
) -> dict[str, Sequence[str]]:
    """The columns that tell whose each row is. Regions tell two lesions of one image apart."""
    named = {header_key(name) for name in (description.id, description.group) if name}
    ids = [
        column
        for column in table.columns
        if header_key(column.name) != header_key(finder.name or "")
        and (header_key(column.name) in named or names_ids(column.name, column.cells))
    ]
    return {column.name: column.cells for column in [*ids, *map(table.column, finder.regions)]}
