"""Runs a backbone over images, and caches what a frozen one gives."""

import hashlib
import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor

from cbmzoo.cache import Cache
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.images import DECODER_VERSION, decode_file, read_bytes
from cbmzoo.data.picture import Pixels
from cbmzoo.data.preprocessing import Preprocessing
from cbmzoo.devices import gather, side_by_side
from cbmzoo.errors import CbmzooError
from cbmzoo.nn import Backbone, BackboneOptions
from cbmzoo.progress import progress

log = logging.getLogger(__name__)


class Extractor:
    """Each image passes through the backbone alone, so no other image can affect its features."""

    def __init__(self, backbone: Backbone, options: BackboneOptions, image: Preprocessing) -> None:
        self.backbone, self.options, self.image = backbone, options, image

    def encode(self, pixels: Pixels, name: object = "the image") -> Tensor:
        """One image's features [D], on the CPU. The backbone must be in eval mode."""
        self.image.check_shape(pixels.shape[0], pixels.shape[1], name)
        views = self.image.all_views(pixels)
        return torch.cat([self.forward(view[None], name) for view in views]).mean(0)

    @torch.no_grad()
    def forward(self, inputs: Tensor, name: object = "the vectors") -> Tensor:
        features: Tensor = self.backbone(inputs.to(self._device)).float().cpu()
        if not features.isfinite().all():
            raise CbmzooError(
                f"The backbone gives non-finite features for {name}. If it was fine-tuned, "
                "training diverged: lower the learning rate with --set lr=..."
            )
        return features

    def features(self, cases: Cases, team: Fabric | None = None) -> Tensor:
        """[N, D], on the CPU. Only a frozen backbone's are cached: others are never seen again.

        The processes of a `team` each encode their share of the images, and all get the whole.
        """
        self.backbone.eval()
        if (cases.vectors is None) != (self.image.vector is None):
            raise CbmzooError(f"The backbone reads {self.options.reads}, and this data has none.")
        if cases.vectors is not None:
            if cases.vectors.shape[1] != self.image.vector:
                raise CbmzooError(f"The model reads vectors of {self.image.vector} numbers only.")
            return self.forward(torch.from_numpy(cases.vectors))
        self.check_shapes(cases)
        rank, size = (team.global_rank, team.world_size) if team else (0, 1)
        fitted = Extractor(self.backbone, self.options, self.image.fitted(cases.extremes))
        share = fitted._share(cases.images[rank::size], cases.file_digests[rank::size])
        if size == 1:
            return share
        features = torch.empty(len(cases), self.backbone.width)
        for rank, theirs in enumerate(gather(team, share)):
            features[rank::size] = theirs
        return features

    def check_shapes(self, cases: Cases) -> None:
        """Refuses an image that is too large, before any work is done on the others."""
        for path, shape in zip(cases.images, cases.shapes, strict=False):
            self.image.check_shape(*shape, path)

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

    def _share(self, paths: Sequence[Path], digests: Sequence[str]) -> Tensor:
        cache = None if self.options.finetune else Cache("features", self.key())
        features = np.empty((len(paths), self.backbone.width), dtype=np.float32)
        missing = []
        for row in range(len(paths)):
            if cache and (cached := cache.get(digests[row])):
                features[row] = np.frombuffer(cached, "<f4")
            else:
                missing.append(row)
        if cache and missing:
            log.info("Computing features of %s images; later runs reuse them.", f"{len(missing):,}")

        def compute(row: int) -> None:
            # The key comes from the very bytes that are decoded, in case the file has just changed.
            content = read_bytes(paths[row])
            key = hashlib.sha256(content).hexdigest()
            if cache and (cached := cache.get(key)):  # Another run got here first.
                features[row] = np.frombuffer(cached, "<f4")
                return
            pixels = decode_file(paths[row], content, self.image)
            features[row] = self.encode(pixels, paths[row]).numpy()
            if cache:
                cache.put(key, features[row].astype("<f4").tobytes())

        if missing:
            done = side_by_side(compute, missing)
            for _ in progress(done, "Computing features", total=len(missing)):
                pass
        return torch.from_numpy(features)

    @property
    def _device(self) -> torch.device:
        return next(self.backbone.parameters(), torch.empty(0)).device
