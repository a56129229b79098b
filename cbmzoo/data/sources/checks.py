"""Opens every image before any work starts, and reports all that cannot be used at once."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import numpy as np

from cbmzoo._helpers.cache import Cache
from cbmzoo._helpers.progress import progress
from cbmzoo.data.cases import Cases, LeftOut, digest
from cbmzoo.data.image import decoding
from cbmzoo.data.image.decoding import DECODER_VERSION, ImageError
from cbmzoo.data.image.intensity import joint_extremes
from cbmzoo.data.image.likeness import thumbnail_and_texture
from cbmzoo.data.image.picture import Picture, Ranges
from cbmzoo.data.image.regions import Region, region_key, region_marks
from cbmzoo.data.inputs import Identity, Vectors, vector_digest
from cbmzoo.data.sources.survey import in_threads, with_mask_convention
from cbmzoo.errors import CbmzooError

_PILLOW = version("pillow")
_FACTS_VERSION = 2
"""Part of the cache's key. Raise it whenever other facts are kept about a file."""


def check_images(cases: Cases) -> Cases:
    """The cases whose images decode, with their digests. The others join `unusable`."""
    if isinstance(cases.inputs, Vectors):
        identities = [Identity(d, d) for d in map(vector_digest, cases.inputs.values)]
        return replace(cases, inputs=replace(cases.inputs, identities=identities))
    inputs, notes = with_mask_convention(cases.inputs)
    cases = replace(cases, inputs=inputs)
    results = in_threads(partial(_inspect_case, _cache(), cases), range(len(cases)))
    unusable, usable = list(cases.remarks.unusable), {}
    for row, result in enumerate(progress(results, "Checking images", total=len(cases))):
        if isinstance(result, LeftOut):
            unusable.append(result)
        else:
            usable[row] = result
    if not usable:
        raise unusable_error(unusable, 0)
    identities, ranges = map(list, zip(*usable.values(), strict=True))
    kept = cases.take(usable).with_notes(*notes).with_remarks(unusable=unusable)
    inputs = replace(kept.inputs, identities=identities, extremes=joint_extremes(ranges))
    kept = replace(kept, inputs=inputs)
    return kept if len(kept) == len(cases) else _without_empty_classes(kept)


def identity_of(path: Path) -> Identity:
    """The digests by which an image is recognised. Raises `ImageError` if it cannot be used."""
    return _inspect_image(_cache(), path)[0]


def try_identity_of(path: Path) -> Identity | LeftOut:
    """Like `identity_of`, but returns why an image cannot be used instead of raising it."""
    try:
        return identity_of(path)
    except ImageError as error:
        return LeftOut(str(path), error.reason)


def _cache() -> Cache:
    return Cache("pixels", digest([DECODER_VERSION, _FACTS_VERSION, _PILLOW])[:32])


def unusable_error(unusable: Sequence[LeftOut], usable: int) -> CbmzooError:
    """The error about unusable cases. Its remedy comes last, to stay on the screen."""
    listed = "".join(f"\n  {place}: {reason}" for place, reason in unusable)
    remedy = ", or add --skip-unusable to go on without them" if usable else ""
    return CbmzooError(
        f"These cases cannot be used:{listed}\nThat is {len(unusable):,} of "
        f"{len(unusable) + usable:,}. Put them right{remedy}."
    )


def _inspect_case(cache: Cache, cases: Cases, row: int) -> tuple[Identity, Ranges] | LeftOut:
    images, regions = [], ""
    for image, region in cases.inputs.views[row]:
        if not isinstance(image, str | PathLike):
            continue
        try:
            images.append(_inspect_image(cache, Path(image)))
        except ImageError as error:
            return LeftOut(str(error.path), error.reason)
        try:
            regions += "" if region is None else _region_digest(cache, region, images[-1][0].shape)
        except CbmzooError as error:
            return LeftOut(cases.places[row] if cases.places else str(image), str(error))
    (first, *others), ranges = zip(*images, strict=True)
    return first._replace(regions=regions, others=tuple(others)), joint_extremes(ranges)


def _region_digest(cache: Cache, region: Region, shape: tuple[int, int]) -> str:
    """Checks a mask or a box, and returns a digest of the pixels that it marks."""
    key = region_key(region, shape)
    if key and (entry := cache.get(key)):
        return entry.decode()
    marks_digest = hashlib.sha256(np.packbits(region_marks(region, shape)).data).hexdigest()
    if key:
        cache.put(key, marks_digest.encode())
    return marks_digest


def _inspect_image(cache: Cache, path: Path) -> tuple[Identity, Ranges]:
    content = decoding.read_bytes(path)
    key = hashlib.sha256(content).hexdigest()
    if (entry := cache.get(key)) is None:
        with decoding.as_image_errors(path):
            entry = json.dumps(_facts(decoding.read_picture(content))).encode()
        cache.put(key, entry)
    pixel_digest, (height, width), (thumbnail, texture), extremes = json.loads(entry)
    return Identity(key, pixel_digest, (height, width), thumbnail, texture), extremes


def _facts(picture: Picture) -> tuple[str, tuple[int, ...], tuple[str, str], Ranges]:
    values = picture.values
    values = np.ascontiguousarray(values, None if values.dtype == np.uint8 else np.float32)
    hashed = hashlib.sha256(f"{values.shape}{picture.inverted}".encode())
    hashed.update(values.data)
    hashed.update(b"" if picture.opacity is None else picture.opacity.tobytes())
    return hashed.hexdigest(), values.shape[:2], thumbnail_and_texture(picture), picture.extremes


def _without_empty_classes(cases: Cases) -> Cases:
    present, labels = np.unique(cases.labels, return_inverse=True)
    classes = tuple(cases.schema.classes[i] for i in present)
    schema = cases.schema.model_copy(update={"classes": classes})
    return replace(cases, schema=schema, labels=labels)
