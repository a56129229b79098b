"""Opens every image before any work starts, and reports all that cannot be used at once."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbmzoo._helpers.cache import Cache
from cbmzoo._helpers.progress import progress
from cbmzoo.data.cases import Cases, LeftOut, digest
from cbmzoo.data.image.decoding import (
    DECODER_VERSION,
    ImageError,
    explained,
    read_bytes,
    read_picture,
)
from cbmzoo.data.image.intensity import joint_extremes
from cbmzoo.data.image.likeness import thumbnail_and_texture
from cbmzoo.data.image.picture import Picture, Ranges
from cbmzoo.data.image.regions import Region, region_key, region_marks
from cbmzoo.data.inputs import Identity, Inputs, Vectors
from cbmzoo.data.sources.survey import in_threads, with_table_convention
from cbmzoo.errors import CbmzooError

_PILLOW = version("pillow")
_FACTS_VERSION = 2
"""Part of the cache's key. Raise it whenever other facts are kept about a file."""


class _Inspected(NamedTuple):
    identity: Identity
    extremes: Ranges


def checked(cases: Cases) -> Cases:
    """The cases whose images decode, with their digests. The others join `unusable`."""
    if isinstance(cases.inputs, Vectors):
        return replace(cases, inputs=cases.inputs.identified())
    views, notes = with_table_convention(cases.inputs.views)
    cases = replace(cases, inputs=replace(cases.inputs, views=views)).with_notes(*notes)
    inspect = partial(_inspect_case, _cache(), cases.inputs, cases.places)
    results = in_threads(inspect, range(len(cases)))
    found = list(progress(results, "Checking images", total=len(cases)))
    unusable = [
        *cases.remarks.unusable,
        *(result for result in found if isinstance(result, LeftOut)),
    ]
    good = {row: result for row, result in enumerate(found) if isinstance(result, _Inspected)}
    if not good:
        raise refusal(unusable, 0)
    cases = cases.take(good)
    inputs = replace(
        cases.inputs,
        identities=[image.identity for image in good.values()],
        extremes=joint_extremes(image.extremes for image in good.values()),
    )
    cases = replace(cases, inputs=inputs).with_remarks(unusable=unusable)
    return cases if len(good) == len(found) else _without_empty_classes(cases)


def identified(path: Path) -> Identity | LeftOut:
    """What one image is recognised by, or why it cannot be used."""
    found = _inspect(_cache(), path)
    return found if isinstance(found, LeftOut) else found.identity


def identity_of(path: Path) -> Identity:
    found = identified(path)
    if isinstance(found, LeftOut):
        raise ImageError(path, found.reason)
    return found


def _cache() -> Cache:
    return Cache("pixels", digest([DECODER_VERSION, _FACTS_VERSION, _PILLOW])[:32])


def refusal(unusable: Sequence[LeftOut], usable: int) -> CbmzooError:
    """The error about unusable cases. Its remedy comes last, to stay on the screen."""
    listed = "".join(f"\n  {place}: {reason}" for place, reason in unusable)
    remedy = ", or add --skip-unusable to go on without them" if usable else ""
    return CbmzooError(
        f"These cases cannot be used:{listed}\nThat is {len(unusable):,} of "
        f"{len(unusable) + usable:,}. Put them right{remedy}."
    )


def _inspect_case(
    cache: Cache, inputs: Inputs, places: Sequence[str], row: int
) -> _Inspected | LeftOut:
    images, regions = [], []
    for image, region in inputs.views[row]:
        if isinstance(image, str | os.PathLike):
            found = _inspect(cache, Path(image))
            if isinstance(found, LeftOut):
                return found
            images.append(found)
            try:
                if region is not None:
                    regions.append(_region_digest(cache, region, found.identity.shape))
            except CbmzooError as error:
                return LeftOut(places[row] if places else str(image), str(error))
    first, *others = (one.identity for one in images)
    identity = first._replace(regions="".join(regions), others=tuple(others))
    return _Inspected(identity, joint_extremes(one.extremes for one in images))


def _region_digest(cache: Cache, region: Region, shape: tuple[int, int]) -> str:
    """Checks a mask or a box, and returns a digest of the pixels that it marks."""
    key = region_key(region, shape)
    found = key and cache.get(key)
    if not found:
        found = hashlib.sha256(np.packbits(region_marks(region, shape)).data).hexdigest().encode()
        if key:
            cache.put(key, found)
    return found.decode()


def _inspect(cache: Cache, path: Path) -> _Inspected | LeftOut:
    try:
        content = read_bytes(path)
        key = hashlib.sha256(content).hexdigest()
        entry = cache.get(key)
        if entry is None:
            with explained(path):
                entry = json.dumps(_facts(read_picture(content))).encode()
            cache.put(key, entry)
    except ImageError as error:
        return LeftOut(str(path), error.reason)
    pixel_digest, (height, width), (thumbnail, texture), extremes = json.loads(entry)
    return _Inspected(Identity(key, pixel_digest, (height, width), thumbnail, texture), extremes)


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
    return replace(
        cases, schema=cases.schema.model_copy(update={"classes": classes}), labels=labels
    )
