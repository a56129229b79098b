"""Runs a backbone over images, and caches what a frozen one gives."""

import hashlib
import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.images import DECODER_VERSION, Pixels, decode_file, read_bytes
from cbmzoo.data.preprocessing import Preprocessing
from cbmzoo.errors import CbmzooError
from cbmzoo.folders import cache_folder, temporary_name
from cbmzoo.nn import Backbone, BackboneOptions
from cbmzoo.progress import progress

log = logging.getLogger(__name__)


class Extractor:
    """Each image passes through the backbone alone, so no other image can affect its features."""

    def __init__(self, backbone: Backbone, options: BackboneOptions, image: Preprocessing) -> None:
        self.backbone, self.options, self.image = backbone, options, image

    @torch.no_grad()
    def encode(self, pixels: Pixels, name: object = "the image") -> Tensor:
        """One image's features [D], on the CPU."""
        try:
            inputs = self.image.apply(pixels)
        except CbmzooError as error:
            raise CbmzooError(f"Cannot use {name}: {error}") from None
        features: Tensor = self.backbone.eval()(inputs[None].to(self._device))[0].float().cpu()
        if not features.isfinite().all():
            raise CbmzooError(
                f"The backbone gives non-finite features for {name}. If it was fine-tuned, "
                "training diverged: lower the learning rate with --set lr=..."
            )
        return features

    def features(self, cases: Cases) -> Tensor:
        """[N, D], on the CPU. Only a frozen backbone's are cached: others are never seen again."""
        if self.options.finetune:
            paths = progress(cases.images, "Computing features")
            return torch.stack([self.encode(decode_file(p, read_bytes(p)), p) for p in paths])
        cache = FeatureCache(cache_folder() / "features" / self.key(), self.backbone.width)
        features = torch.empty(len(cases), self.backbone.width)
        missing = []
        for row, key in enumerate(cases.image_digests):
            if (cached := cache.get(key)) is None:
                missing.append(row)
            else:
                features[row] = cached
        if missing:
            log.info("Computing features of %s images; later runs reuse them.", f"{len(missing):,}")
        for row in progress(missing, "Computing features"):
            features[row] = self._through(cache, cases.images[row])
        return features

    def key(self) -> str:
        """Changes with anything but the image that could change the features."""
        weights = hashlib.sha256()
        for name, tensor in self.backbone.state_dict().items():
            weights.update(name.encode())
            weights.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        code: Sequence[object] = [
            DECODER_VERSION,
            repr(self.backbone),
            [version(package) for package in ("cbmzoo", "pillow", "timm", "torch")],
        ]
        options = self.options.model_dump(), self.image.model_dump(exclude={"augment"})
        return digest([weights.hexdigest(), options, code, self._device.type])[:32]

    def _through(self, cache: "FeatureCache", path: Path) -> Tensor:
        # The key comes from the very bytes that are decoded, in case the file has just changed.
        content = read_bytes(path)
        key = hashlib.sha256(content).hexdigest()
        features = cache.get(key)  # Another run may have got here first.
        if features is None:
            features = self.encode(decode_file(path, content), path)
            cache.put(key, features)
        return features

    @property
    def _device(self) -> torch.device:
        return next(self.backbone.parameters(), torch.empty(0)).device


class FeatureCache:
    """A file for each image. Files appear by renaming, so runs share them without locks."""

    def __init__(self, folder: Path, width: int) -> None:
        self.folder, self.width = folder, width

    def get(self, key: str) -> Tensor | None:
        try:
            content = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        values, checksum = content[:-32], content[-32:]
        if len(values) != 4 * self.width or hashlib.sha256(values).digest() != checksum:
            return None
        return torch.from_numpy(np.frombuffer(values, "<f4").astype(np.float32))

    def put(self, key: str, features: Tensor) -> None:
        path, values = self._path(key), features.numpy().astype("<f4").tobytes()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = temporary_name(path)
        partial.write_bytes(values + hashlib.sha256(values).digest())
        partial.replace(path)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]
