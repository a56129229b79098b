"""The inputs to predict on: images, whole folders, vectors, or a table without labels."""

import logging
import os
from collections.abc import Iterable, Sequence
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
from cbmzoo.data.image.paths import walk_visible
from cbmzoo.data.image.regions import Box
from cbmzoo.data.image.volumes import unsupported_reason
from cbmzoo.data.inputs import Images, Inputs, Vectors, View
from cbmzoo.data.sources.mask_files import masks_among
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.sources.source import locate
from cbmzoo.data.table.columns import Table, header_key
from cbmzoo.data.table.formats.files import SUFFIXES
from cbmzoo.data.table.given import given_for_model
from cbmzoo.data.table.inputs.embeddings import read_embeddings
from cbmzoo.data.table.inputs.input_columns import InputColumn
from cbmzoo.data.table.own import NO_LABEL, UserTable
from cbmzoo.data.table.patients.identifiers import names_ids
from cbmzoo.data.table.rows import RowFilter
from cbmzoo.errors import CbmzooError, quoted

log = logging.getLogger(__name__)
_MISSING = "-"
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
    """False if each image's mask was passed on its own, rather than named in a table."""


def read_inputs(images: Any, mask: Any, model: ModelFacts) -> Unlabelled:
    """Reads whatever `predict` takes.

    Args:
        images: One input or several, a folder, a table, or a `Data`.
        mask: Each image's mask or box; a table's columns of masks; or "none".
        model: The model that is to predict.
    """
    data = _as_data(images, model)
    names = [mask] if isinstance(mask, str) else mask
    if _are_column_names(names) and (data or Data(mask=names).masks == []):
        data, mask = replace(data, mask=",".join(names)) if data else None, None
    if (mask is not None or (data and data.masks)) and not model.image.regions:
        raise CbmzooError("This model was trained without masks. Leave the mask out.")
    if data:
        cases = _from_data(data if mask is None else replace(data, mask="none"), model)
    elif model.image.per_case > 1:
        several = _several_images(images, model.image.per_case)
        cases = Unlabelled(several, several.names, {})
    else:
        length = model.image.vector
        inputs = _vectors(images, length) if length else _images(images, model)
        cases = Unlabelled(inputs, inputs.names, {}, index_of(images))
    # A Series may also be one vector, or name folders.
    if cases.index is not None and len(cases.index) != len(cases.inputs):
        cases = replace(cases, index=None)
    if mask is None:
        return cases
    return replace(cases, inputs=_with_masks(cases.inputs, mask), masks_in_table=False)


def _as_data(images: Any, model: ModelFacts) -> Data | None:
    """The table or the embeddings that `images` names, if it names either."""
    item = images[0] if _is_list(images) and len(images) == 1 else images
    suffix = Path(item).suffix.lower() if isinstance(item, str | PathLike) else None
    is_table = suffix in SUFFIXES or isinstance(item, Frame)
    if model.image.vector and (is_table or suffix == ".npy"):
        return Data(embeddings=item)
    if is_table or suffix == ".toml":
        return Data(item)
    return images if isinstance(images, Data) else None


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not isinstance(value, Box)


def _are_column_names(masks: Any) -> bool:
    """Whether `masks` are words, rather than files, arrays, boxes or `-` for a missing one."""
    if not (_is_list(masks) and masks and all(isinstance(name, str) for name in masks)):
        return False
    return not any(name in ("", _MISSING) or looks_like_an_image(Path(name)) for name in masks)


def _as_array(values: Any) -> Any:
    return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)


def _optional_image(value: Any, argument: str) -> Any:
    """An image or a mask from the `argument` of that name, or None for a missing one."""
    if value is None or (isinstance(value, str | float) and str(value) in ("", _MISSING, "nan")):
        return None
    if isinstance(value, str | PathLike | Image.Image):
        return value
    if getattr(value, "ndim", 0) < 2:
        raise wrong_type(value, f"Each of `{argument}`", "a path, a PIL image, an array or None")
    return _as_array(value)


def _several_images(cases: Any, per_case: int) -> Images:
    """Reads one case's images, or a list of such cases. None or "-" stands for a missing one."""
    views = []
    for case in cases if _is_list(cases) and all(map(_is_list, cases)) else [cases]:
        images = [_optional_image(image, "images") for image in case] if _is_list(case) else []
        if len(images) != per_case or all(image is None for image in images):
            raise CbmzooError(
                f"This model reads {per_case} images of each case. Give one case's images in the "
                f"order of training, with {_MISSING} (in Python, None) for a missing one. For many "
                "cases, give a table with --dataset."
            )
        views.append(tuple(map(View, images)))
    return Images(views)


def _with_masks(inputs: Inputs, masks: Any) -> Inputs:
    """Gives each image its mask, or box, or none. They are in the images' order."""
    masks = masks.tolist() if hasattr(masks, "iloc") else masks
    is_stack = getattr(masks, "ndim", 0) > 2 and masks.shape[-1] > 4
    masks = list(masks) if _is_list(masks) or is_stack else [masks]
    if all(map(_is_list, masks)):
        masks = [mask for case in masks for mask in case]
    regions = iter([m if isinstance(m, Box) else _optional_image(m, "mask") for m in masks])
    if len(masks) != (images := len(inputs) * inputs.per_case):
        raise CbmzooError(
            f"That is {counted(len(masks), 'mask')} for {counted(images, 'image')}. Give one for "
            f"each, with {_MISSING} (in Python, None) where there is none, or use a table."
        )
    views = [tuple(View(view.image, next(regions)) for view in case) for case in inputs.views]
    if any(view.image is None and view.region is not None for case in views for view in case):
        raise CbmzooError(
            "A mask is given for a missing image. Put the masks in the images' order."
        )
    return replace(inputs, views=views)


def _images(images: Any, model: ModelFacts) -> Images:
    if isinstance(images, str | PathLike | Image.Image):
        images = [images]
    elif getattr(images, "ndim", 0) > 1:
        array = _as_array(images)
        images = array if array.ndim == 4 else [array]
    elif not isinstance(images, Iterable) or isinstance(images, bytes | dict):
        raise wrong_type(images, "`images`", "paths, folders, PIL images, arrays or a table")
    sources: list[Any] = []
    in_folders, blank = set[str](), images.isna().tolist() if hasattr(images, "isna") else None
    for row, item in enumerate(images):
        if blank and blank[row]:
            sources.append(None)
        elif isinstance(item, str | PathLike) and os.path.isdir(item):  # noqa: PTH112
            in_folders.update(files := _image_files(item))
            sources += files
        elif isinstance(item, str | PathLike | Image.Image):
            sources.append(item)
        elif hasattr(item, "__array__") or isinstance(item, list):
            sources.append(_as_array(item))
        else:
            raise wrong_type(item, "Each of `images`", "a path, a PIL image or an array")
    masks = set(masks_among([os.fspath(s) for s in sources if isinstance(s, str | PathLike)]))
    skipped = masks & in_folders
    advice = _HOW_TO_USE_MASKS if model.image.regions else "This model uses no masks."
    for action, paths in [("Passed over", skipped), ("Predicting on", masks - skipped)]:
        if paths:
            count, examples = counted(len(paths), "file"), quoted(sorted(paths), 3)
            log.info("%s what look like masks, %s: %s. %s", action, count, examples, advice)
    sources = [s for s in sources if not (isinstance(s, str) and s in skipped)]
    problems = {row: "the cell is blank." for row, s in enumerate(sources) if s is None}
    return Images([(View("" if s is None else s),) for s in sources], problems=problems)


def images_in(folder: Path, model: ModelFacts) -> list[Path]:
    """The images in a folder and its subfolders, without any masks that lie among them."""
    return [Path(str(name)) for name in _images(folder, model).names]


def _image_files(folder: str | PathLike[str]) -> list[str]:
    visible = ((top, n) for top, _, names in walk_visible(folder) for n in names if n[0] != ".")
    files = sorted(os.path.join(top, name) for top, name in visible)  # noqa: PTH118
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


def _vectors(vectors: Any, length: int) -> Vectors:
    try:
        vectors = _as_array(vectors) if hasattr(vectors, "__array__") else vectors
        is_one = isinstance(vectors, str) or isinstance(vectors[0], int | float | np.number)
        rows = [vectors] if is_one else list(vectors)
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
    if not isinstance(source.dataset, UserTable):
        cases = source.dataset.load(source.fetch())
        return Unlabelled(cases.inputs, cases.ids, {})
    description, table, finder = source.dataset.read(source.folder)
    used = [*finder.regions, *filter(None, [finder.name, description.id]), *description.given]
    table.require_calculated([table.column(name).name for name in [*used, *description.drop]])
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


def _from_embeddings(source: Any, model: ModelFacts) -> Unlabelled:
    if source is None:
        raise CbmzooError("Give images or folders to predict on, or a table with --dataset.")
    if not model.image.vector:
        raise CbmzooError(NEEDS_IMAGES)
    features = model.columns.features if model.columns else ()
    table = read_embeddings(source, None, trained=features)
    names = table.ids.cells if table.ids else [f"row {n + 1}" for n in range(len(table.values))]
    return Unlabelled(Vectors(table.values), names, {}, index_of(source))


def _wanted_rows(description: Description, table: Table, finder: InputColumn[Any]) -> Table:
    """The table without the rows that the description's `drop` and `exclude` leave out."""
    if not (description.exclude and table.has(description.label)):
        description = description.model_copy(update={"label": NO_LABEL})
        table = table.with_column(NO_LABEL, [""] * len(table))
    rows = RowFilter(description, table, finder)
    rows.drop_unwanted()
    for note in rows.handling:
        log.info(note)
    return rows.table


def _ids(
    description: Description, table: Table, finder: InputColumn[Any]
) -> dict[str, Sequence[str]]:
    """The columns that identify each row. Regions tell two lesions of one image apart."""
    named = {header_key(name) for name in (description.id, description.group) if name}
    ids = [
        column
        for column in table.columns
        if header_key(column.name) != header_key(finder.name or "")
        and (header_key(column.name) in named or names_ids(column.name, column.cells))
    ]
    return {column.name: column.cells for column in [*ids, *map(table.column, finder.regions)]}
