"""What must be settled for all of a table's files together: masks' values, and images' depth."""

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

from cbmzoo._helpers.cache import Cache
from cbmzoo.data.image.decoding import ImageSource, extremes_of, read_bytes, upright_frame
from cbmzoo.data.image.intensity import Intensity, joint_extremes
from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.mask_values import MaskFacts, read_mask
from cbmzoo.data.image.regions import MASK_READER_VERSION, Box, Mask, MaskFile
from cbmzoo.data.inputs import Images, Inputs, View, Views
from cbmzoo.errors import CbmzooError

log = logging.getLogger(__name__)
_CHUNK = 256


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Maps `work` over the items in order, with only a chunk of results in memory at a time."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(items), _CHUNK):
            yield from pool.map(work, items[start : start + _CHUNK])


def with_table_convention(cases: Sequence[Views]) -> tuple[Sequence[Views], list[str]]:
    """Gives a table's masks the convention that they share, and returns a note that reports it."""
    masks = [mask for views in cases for mask in map(_unsettled_mask, views) if mask is not None]
    if not masks:
        return cases, []
    cache = Cache("masks", f"{MASK_READER_VERSION}-{version('pillow')}")
    facts = list(filter(None, in_threads(partial(_mask_facts, cache), masks)))
    convention = MaskConvention.settled(facts)
    return _with_convention(cases, convention, in_table=True), [convention.note(facts)]


def surveyed(
    inputs: Inputs, rule: Intensity, trained: MaskConvention | None, *, masks_in_table: bool
) -> Inputs:
    """Prepares the inputs of one call to `predict`, so that they are read as `evaluate` would.

    Args:
        inputs: What the call names.
        rule: The model's intensity rule.
        trained: The convention of the model's training masks, if it has saved one.
        masks_in_table: Whether the masks are a table's, rather than given one by one.
    """
    if not isinstance(inputs, Images):
        return inputs
    if masks_in_table:
        views, notes = with_table_convention(inputs.views)
    else:
        views, notes = _with_convention(inputs.views, trained, in_table=False), []
    for note in notes:
        log.info(note)
    return with_one_depth(replace(inputs, views=views), rule)


def with_one_depth(inputs: Images, rule: Intensity) -> Images:
    """Finds the images' extremes. It stops where an image's depth would depend on the others."""
    if inputs.extremes or rule.decoder == 1:
        return inputs
    images = (view.image for row in range(len(inputs)) for view in inputs.views[row])
    deep = [image for image in images if image is not None and _may_be_deep(image)]
    each, examples = list(in_threads(extremes_of, deep)), dict[str, dict[int, str]]()
    for image, extremes in zip(deep, each, strict=True):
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
    joint = joint_extremes(each)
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


def _unsettled_mask(view: View) -> ImageSource | None:
    return None if isinstance(view.region, Box | Mask) else view.region


def _with_convention(
    cases: Sequence[Views], convention: MaskConvention | None, *, in_table: bool
) -> list[Views]:
    def settled(view: View) -> View:
        if (mask := _unsettled_mask(view)) is None or view.image is None:
            return view
        kind = MaskFile if isinstance(mask, str | PathLike) else Mask
        frame = upright_frame(view.image)
        return View(view.image, kind(mask, convention, in_table, frame and frame.orientation))

    return [tuple(map(settled, views)) for views in cases]


def _mask_facts(cache: Cache, mask: ImageSource) -> MaskFacts | None:
    """None for a mask that cannot be read. Its case gets the reason when it is used."""
    with suppress(CbmzooError, ValueError):
        if not isinstance(mask, str | PathLike):
            return read_mask(mask).facts()
        key = hashlib.sha256(read_bytes(Path(mask))).hexdigest()
        if (entry := cache.get(key)) is None:
            cache.offer(key, entry := json.dumps(read_mask(mask).facts()).encode())
        levels, *rest = json.loads(entry)
        return MaskFacts(tuple(levels), *rest)
    return None
