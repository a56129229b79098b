"""From one image to its features, through decoding, the backbone and the cache."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cbmzoo._helpers.cache import Cache
from cbmzoo._helpers.devices import side_by_side
from cbmzoo.data.image.decoding import ImageSource, decode, decode_file, read_bytes
from cbmzoo.data.image.picture import Pixels
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.image.regions import Region, region_key, region_marks
from cbmzoo.data.inputs import View
from cbmzoo.errors import CbmzooError
from cbmzoo.nn import Backbone
from cbmzoo.nn.regions import Regions

_MASK_STEP = 4
"""A mask is kept this much coarser than the backbone's input, which is finer than its maps."""
_PIXELS_AT_ONCE = 64 * 224**2


class _Prepared(NamedTuple):
    name: object
    shape: tuple[int, ...]
    views: list[Tensor]


class _Turn(NamedTuple):
    """What the backbone made of one flip or turn of an image."""

    features: Tensor
    maps: list[Tensor]
    inside: Tensor | None
    """The region, turned alike, if one was given."""


@dataclass(frozen=True, eq=False)
class ImageReader:
    """Reads each image alone, so that no other can affect its result, unless it reads ahead."""

    backbone: Backbone
    regions: Regions | None
    image: Preprocessing
    cache: Cache | None = None
    must_store: bool = False
    """Whether a cache that cannot be written is an error."""
    ready: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """What `read_ahead` has encoded, by the file's digest."""

    @torch.no_grad()
    def features(self, view: View, file_digest: str | None = None) -> Tensor:
        """One image's features. With its file's digest, a cached image need not even be read."""
        assert view.image is not None
        if self.regions is None:
            return _from_bytes(self._cached(view.image, file_digest))
        each = []
        for features, maps, given in self._turns(view, file_digest):
            inside = self.regions.find(maps) if given is None else given
            each.append(torch.cat([features, self.regions(maps, inside).cpu()], dim=1))
        return torch.cat(each).mean(0)

    @torch.no_grad()
    def moments(self, view: View, file_digest: str | None = None) -> Tensor:
        """What the finder of regions learns from an image that has one."""
        _, maps, inside = next(self._turns(view, file_digest))
        assert self.regions is not None
        assert inside is not None
        return self.regions.moments(maps, inside)

    @torch.no_grad()
    def encode_pixels(self, pixels: Pixels, name: object = "the image") -> dict[str, Tensor]:
        """The backbone's features of each flip and turn, with its maps if regions need them."""
        return self._encode_alike([self._prepared(pixels, name)])[0]

    @torch.no_grad()
    def read_ahead(self, views: Sequence[tuple[View, str | None]]) -> None:
        """Encodes some images in batches, for `features` to find. Faults are left for it too."""

        def prepared(number: int) -> tuple[str, _Prepared] | None:
            (source, _), known = views[number]
            if not isinstance(source, str | PathLike) or (
                self.cache and known and known in self.cache
            ):
                return None
            with suppress(CbmzooError):
                content = read_bytes(path := Path(source))
                key = hashlib.sha256(content).hexdigest()
                if not (self.cache and key in self.cache):
                    return key, self._prepared(decode_file(path, content, self.image), path)
            return None

        self.ready.clear()
        by_shape = defaultdict(list)
        for key, one in filter(None, list(side_by_side(prepared, range(len(views))))):
            by_shape[one.views[0].shape].append((key, one))
        for shape, alike in by_shape.items():
            size = max(1, _PIXELS_AT_ONCE // (shape[1] * shape[2]))
            for start in range(0, len(alike), size):
                keys, batch = zip(*alike[start : start + size], strict=True)
                with suppress(CbmzooError):
                    self.ready.update(zip(keys, self._encode_alike(batch), strict=True))

    def _prepared(self, pixels: Pixels, name: object) -> _Prepared:
        self.image.check_shape(pixels.shape[0], pixels.shape[1], name)
        return _Prepared(name, pixels.shape[:2], self.image.all_views(pixels))

    def _encode_alike(self, images: Sequence[_Prepared]) -> list[dict[str, Tensor]]:
        each = [{"shape": torch.tensor(image.shape)} for image in images]
        for turn in range(self.image.views):
            batch = torch.stack([image.views[turn] for image in images]).to(
                device_of(self.backbone)
            )
            features, maps = (
                self.backbone.with_maps(batch) if self.regions else (self.backbone(batch), [])
            )
            # Rounded whether or not they are cached, so that the cache changes no result.
            features, maps = features.cpu(), list(map(_halved, maps))
            for row, (image, found) in enumerate(zip(images, each, strict=True)):
                found[f"features/{turn}"] = finite(features[[row]], image.name)
                found |= {f"maps/{turn}/{n:03}": one[[row]] for n, one in enumerate(maps)}
        return each

    def _packed(self, found: dict[str, Tensor]) -> bytes:
        if self.regions:
            return safetensors.torch.save(found)
        turns = [found[f"features/{turn}"] for turn in range(self.image.views)]
        return torch.cat(turns).mean(0).numpy().astype("<f4").tobytes()

    def _turns(self, view: View, file_digest: str | None) -> Iterator[_Turn]:
        assert view.image is not None
        found = safetensors.torch.load(self._cached(view.image, file_digest))
        device, (height, width) = device_of(self.backbone), found["shape"].tolist()
        placed = None if view.region is None else self._placed(view.region, (height, width))
        insides = (
            [None] * self.image.views if placed is None else self.image.turned(placed.to(device))
        )
        for turn, inside in enumerate(insides):
            names = sorted(name for name in found if name.startswith(f"maps/{turn}/"))
            maps = [found[name].to(device).float().permute(0, 3, 1, 2) for name in names]
            yield _Turn(found[f"features/{turn}"], maps, inside)

    def _placed(self, region: Region, shape: tuple[int, int]) -> Tensor:
        """[1, h, w] the region where it lies in the backbone's input."""
        key = region_key(region, shape) if self.cache else None
        content = self.cache.get(key) if self.cache and key else None
        if content is None:
            placed = self.image.place(region_marks(region, shape))
            if not placed.any():
                raise CbmzooError(
                    "its region lies outside the part of the image that the model reads. Check "
                    "the region, or train with fit=resize and trim=0."
                )
            coarse = torch.nn.functional.avg_pool2d(placed, _MASK_STEP, ceil_mode=True)
            content = safetensors.torch.save({"inside": coarse.contiguous()})
            self._store(key, content)
        return safetensors.torch.load(content)["inside"]

    def _cached(self, source: ImageSource, known: str | None) -> bytes:
        if not isinstance(source, str | PathLike):
            return self._packed(self.encode_pixels(decode(source, self.image)))
        if self.cache and known and (cached := self.cache.get(known)):
            return cached
        # The key comes from the very bytes that are decoded, in case the file has just changed.
        content = read_bytes(path := Path(source))
        key = hashlib.sha256(content).hexdigest()
        if self.cache and (cached := self.cache.get(key)):
            return cached
        found = self.ready.pop(key, None)
        made = self._packed(
            found or self.encode_pixels(decode_file(path, content, self.image), path)
        )
        self._store(key, made)
        return made

    def _store(self, key: str | None, content: bytes) -> None:
        if self.cache and key:
            (self.cache.put if self.must_store else self.cache.offer)(key, content)


def finite(features: Tensor, name: object) -> Tensor:
    """The backbone's output on the CPU, unless it holds NaN or infinity."""
    features = features.float().cpu()
    if not features.isfinite().all():
        raise CbmzooError(
            f"The backbone gives non-finite features for {name}. If it was fine-tuned, "
            "training diverged: lower the learning rate with --set lr=..."
        )
    return features


def device_of(backbone: Backbone) -> torch.device:
    return next(backbone.parameters(), torch.empty(0)).device


def _halved(feature_map: Tensor) -> Tensor:
    largest = torch.finfo(torch.float16).max
    return feature_map.permute(0, 2, 3, 1).clamp(-largest, largest).half().cpu().contiguous()


def _from_bytes(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, "<f4").astype(np.float32))
