"""Decides from all files together which mask values are the lesion, and the images' bit depth."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TypeGuard

from cbmzoo._helpers.cache import Cache
from cbmzoo.data.image.decoding import ImageSource, extremes_of, read_bytes, upright_geometry
from cbmzoo.data.image.intensity import Intensity, joint_extremes
from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.mask_values import MaskFacts, read_mask
from cbmzoo.data.image.regions import MASK_READER_VERSION, Box, Mask, MaskFile, Region
from cbmzoo.data.inputs import Inputs, View
from cbmzoo.errors import CbmzooError

log = logging.getLogger(__name__)
_CHUNK = 256


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Maps `work` over the items in order, with only a chunk of results in memory at a time."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(items), _CHUNK):
            yield from pool.map(work, items[start : start + _CHUNK])


def with_mask_convention(
    inputs: Inputs, convention: MaskConvention | None = None, *, in_table: bool = True
) -> tuple[Inputs, list[str]]:
    """Tells each mask its `convention`. A table's masks decide their own, which a note reports."""
    masks = [view.region for case in inputs.views for view in case if _is_bare_mask(view.region)]
    if not masks:
        return inputs, []
    notes = []
    if in_table:
        cache = Cache("masks", f"{MASK_READER_VERSION}-{version('pillow')}")
        facts = list(filter(None, in_threads(partial(_mask_facts, cache), masks)))
        convention = MaskConvention.from_masks(facts)
        notes.append(convention.note(facts))

    def with_convention(view: View) -> View:
        if view.image is None or not _is_bare_mask(mask := view.region):
            return view
        kind = MaskFile if isinstance(mask, str | PathLike) else Mask
        orientation = frame.orientation if (frame := upright_geometry(view.image)) else None
        return View(view.image, kind(mask, convention, in_table, orientation))

    views = [tuple(map(with_convention, case)) for case in inputs.views]
    return replace(inputs, views=views), notes


def with_file_facts(
    inputs: Inputs, rule: Intensity, trained: MaskConvention | None, *, masks_in_table: bool
) -> Inputs:
    """Prepares the inputs of one call to `predict`, so that they are read as `evaluate` would.

    Args:
        inputs: What the call names.
        rule: The model's intensity rule.
        trained: The convention of the model's training masks, if it has saved one.
        masks_in_table: Whether the masks are a table's, rather than given one by one.
    """
    inputs, notes = with_mask_convention(inputs, trained, in_table=masks_in_table)
    for note in notes:
        log.info(note)
    return inputs if inputs.extremes or rule.decoder == 1 else _with_extremes(inputs, rule)


def _with_extremes(inputs: Inputs, rule: Intensity) -> Inputs:
    """Finds the images' extremes. It stops where an image's depth would depend on the others."""
    images = (view.image for case in inputs.views for view in case)
    deep = [image for image in images if image is not None and _may_be_deep(image)]
    ranges = list(in_threads(extremes_of, deep))
    examples: dict[str, dict[int, str]] = {}
    for image, extremes in zip(deep, ranges, strict=True):
        for kind, bits in rule.guessed_depths(extremes).items():
            name = str(image) if isinstance(image, str | PathLike) else "an array"
            examples.setdefault(kind, {}).setdefault(bits, name)
    for by_depth in examples.values():
        if len(by_depth) > 1:
            fits = ", ".join(f"{name} fits {bits} bits" for bits, name in sorted(by_depth.items()))
            raise CbmzooError(
                f"No header gives the depth of these images, and their values do not agree on it: "
                f"{fits}. Give the scanner's depth, as in --bits {max(by_depth)} (in Python, "
                f"cbmzoo.load(model, bits={max(by_depth)})). Predict each scanner's images apart."
            )
    joint = joint_extremes(ranges)
    if rule.fitted(joint) != rule:
        for note in rule.notes(joint):
            log.info(note)
    return replace(inputs, extremes=joint)


def _may_be_deep(image: ImageSource) -> bool:
    """Rules out the usual 8-bit images by their first bytes, which takes next to no time."""
    if not isinstance(image, str | PathLike):
        return getattr(image, "dtype", None) != "uint8" and getattr(image, "mode", "I")[0] in "IF"
    try:
        with open(image, "rb", buffering=0) as file:  # noqa: PTH123 (faster than Path's)
            start = file.read(25)
    except (OSError, ValueError):
        return False
    if start.startswith(b"\x89PNG"):
        return start[24:] == b"\x10"
    return not start.startswith((b"\xff\xd8\xff", b"BM", b"GIF", b"RIFF"))


def _is_bare_mask(region: Region | None) -> TypeGuard[ImageSource]:
    return not isinstance(region, Box | Mask | None)


def _mask_facts(cache: Cache, mask: ImageSource) -> MaskFacts | None:
    """None for a mask that cannot be read. Its case gets the reason when it is used."""
    with suppress(CbmzooError, ValueError):
        if not isinstance(mask, str | PathLike):
            return read_mask(mask).facts()
        key = hashlib.sha256(read_bytes(Path(mask))).hexdigest()
        if (entry := cache.get(key)) is None:
            cache.put_if_writable(key, entry := json.dumps(read_mask(mask).facts()).encode())
        levels, *rest = json.loads(entry)
        return MaskFacts(tuple(levels), *rest)
    return None
