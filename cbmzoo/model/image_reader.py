"""Decodes one image and runs the `Extractor` on it, with the cache between backbone and pooling."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cbmzoo._helpers.cache import Cache
from cbmzoo._helpers.devices import map_in_threads
from cbmzoo.data.image.decoding import decode, decode_file, read_bytes
from cbmzoo.data.image.picture import Pixels
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.image.regions import Region, region_key, region_marks
from cbmzoo.data.inputs import View
from cbmzoo.errors import CbmzooError
from cbmzoo.nn.extractor import BackboneOutput, Extractor

_MASK_STEP = 4
"""A mask is kept this much coarser than the backbone's input, which is finer than its maps."""
_PIXELS_AT_ONCE = 64 * 224**2


class _Prepared(NamedTuple):
    name: object
    shape: tuple[int, ...]
    orientations: list[Tensor]


@dataclass(frozen=True, eq=False)
class ImageReader:
    """Reads each image alone, so that no other can affect its result. On a GPU it reads batches."""

    extractor: Extractor
    image: Preprocessing
    cache: Cache | None = None
    must_store: bool = False
    """Whether a cache that cannot be written is an error."""
    ready: dict[str, bytes] = field(default_factory=dict)
    """What `read_ahead` has encoded, by the file's digest."""

    @torch.no_grad()
    def features(self, view: View, file_digest: str | None = None) -> Tensor:
        """One image's features. With its file's digest, a cached image need not even be read."""
        if self.extractor.regions is None:
            content = self._cache_entry(view, file_digest)
            return torch.from_numpy(np.frombuffer(content, "<f4").astype(np.float32))
        return self.extractor.pool_orientations(*self._outputs_and_masks(view, file_digest))[
            0
        ].cpu()

    @torch.no_grad()
    def moments(self, view: View, file_digest: str | None = None) -> Tensor:
        """What the finder of regions is trained on, for an image that has a mask or a box."""
        outputs, masks = self._outputs_and_masks(view, file_digest)
        assert self.extractor.regions is not None
        assert masks is not None
        return self.extractor.regions.moments(next(outputs).maps, masks[0])

    @torch.no_grad()
    def encode_pixels(self, pixels: Pixels, name: object = "the image") -> bytes:
        """Runs the backbone on an image, and returns its entry for the cache."""
        return self._encode_batch([self._prepared(pixels, name)])[0]

    @torch.no_grad()
    def read_ahead(self, views: Sequence[tuple[View, str | None]]) -> None:
        """Encodes some images in batches, for `features` to find. It reports any faults too."""

        def prepared(number: int) -> tuple[str, _Prepared] | None:
            (source, _), file_digest = views[number]
            is_cached = self.cache and file_digest and file_digest in self.cache
            if is_cached or not isinstance(source, str | PathLike):
                return None
            with suppress(CbmzooError):
                content = read_bytes(path := Path(source))
                key = hashlib.sha256(content).hexdigest()
                if not (self.cache and key in self.cache):
                    return key, self._prepared(decode_file(path, content, self.image), path)
            return None

        self.ready.clear()
        by_shape = defaultdict(list)
        for key, image in filter(None, list(map_in_threads(prepared, range(len(views))))):
            by_shape[image.orientations[0].shape].append((key, image))
        for shape, images in by_shape.items():
            for batch in batched(images, max(1, _PIXELS_AT_ONCE // (shape[1] * shape[2]))):
                keys, prepared_images = zip(*batch, strict=True)
                with suppress(CbmzooError):
                    self.ready.update(zip(keys, self._encode_batch(prepared_images), strict=True))

    def _prepared(self, pixels: Pixels, name: object) -> _Prepared:
        self.image.check_shape(pixels.shape[0], pixels.shape[1], name)
        return _Prepared(name, pixels.shape[:2], self.image.turned(self.image.apply(pixels)))

    def _encode_batch(self, images: Sequence[_Prepared]) -> list[bytes]:
        """The cache's entries for images of one shape: the backbone's output for each turn."""
        entries = [{"shape": torch.tensor(image.shape)} for image in images]
        for turn in range(self.image.views):
            batch = torch.stack([image.orientations[turn] for image in images])
            pooled, maps = self.extractor.run_backbone(batch.to(self.extractor.device))
            # Rounded whether or not they are cached, so that the cache changes no result.
            pooled, maps = pooled.cpu(), list(map(_as_float16, maps))
            for row, (image, entry) in enumerate(zip(images, entries, strict=True)):
                entry[f"features/{turn}"] = finite(pooled[[row]], image.name)
                entry |= {f"maps/{turn}/{n:03}": stage[[row]] for n, stage in enumerate(maps)}
        if self.extractor.regions:
            return list(map(safetensors.torch.save, entries))
        # Nothing is left to depend on a mask, so the finished features are kept.
        features = (
            self.extractor.pool_orientations(self._outputs(entry, "cpu")) for entry in entries
        )
        return [values.numpy().astype("<f4").tobytes() for values in features]

    def _outputs(
        self, entry: dict[str, Tensor], device: torch.device | str
    ) -> Iterator[BackboneOutput]:
        for turn in range(self.image.views):
            names = sorted(name for name in entry if name.startswith(f"maps/{turn}/"))
            maps = [entry[name].to(device).float().permute(0, 3, 1, 2) for name in names]
            yield BackboneOutput(entry[f"features/{turn}"].to(device), maps)

    def _outputs_and_masks(
        self, view: View, file_digest: str | None
    ) -> tuple[Iterator[BackboneOutput], list[Tensor] | None]:
        entry = safetensors.torch.load(self._cache_entry(view, file_digest))
        device, masks = self.extractor.device, None
        if view.region is not None:
            height, width = entry["shape"].tolist()
            masks = self.image.turned(self._placed(view.region, (height, width)).to(device))
        return self._outputs(entry, device), masks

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

    def _cache_entry(self, view: View, file_digest: str | None) -> bytes:
        """The image's entry: from the cache if it is there, and otherwise made and stored."""
        assert view.image is not None
        if not isinstance(view.image, str | PathLike):
            return self.encode_pixels(decode(view.image, self.image))
        if self.cache and file_digest and (entry := self.cache.get(file_digest)):
            return entry
        # The key comes from the very bytes that are decoded, in case the file has just changed.
        content = read_bytes(path := Path(view.image))
        key = hashlib.sha256(content).hexdigest()
        if self.cache and (entry := self.cache.get(key)):
            return entry
        entry = self.ready.pop(key, None)
        entry = entry or self.encode_pixels(decode_file(path, content, self.image), path)
        self._store(key, entry)
        return entry

    def _store(self, key: str | None, content: bytes) -> None:
        if self.cache and key:
            (self.cache.put if self.must_store else self.cache.put_if_writable)(key, content)


def finite(features: Tensor, name: object) -> Tensor:
    """The backbone's output on the CPU, unless it holds NaN or infinity."""
    features = features.float().cpu()
    if not features.isfinite().all():
        raise CbmzooError(
            f"The backbone gives non-finite features for {name}. If it was fine-tuned, "
            "training diverged: lower the learning rate with --set lr=..."
        )
    return features


def _as_float16(feature_map: Tensor) -> Tensor:
    largest = torch.finfo(torch.float16).max
    return feature_map.permute(0, 2, 3, 1).clamp(-largest, largest).half().cpu().contiguous()
