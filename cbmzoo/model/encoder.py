"""Encoder: from inputs to features, through decoding, the backbone and the cache."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from cbmzoo._helpers.cache import Cache
from cbmzoo._helpers.devices import gather, side_by_side
from cbmzoo._helpers.progress import progress
from cbmzoo.data.cases import digest
from cbmzoo.data.image.decoding import DECODER_VERSION, ImageSource, decode, decode_file, read_bytes
from cbmzoo.data.image.picture import Pixels
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.inputs import Images, Inputs, Vectors
from cbmzoo.errors import CbmzooError
from cbmzoo.nn import Backbone, BackboneOptions
from cbmzoo.nn.interfaces import weights_digest

log = logging.getLogger(__name__)
if TYPE_CHECKING:
    from lightning_fabric import Fabric

BLOCK = 256
"""How many inputs `blocks` encodes at a time."""
_FEWEST_TO_CACHE = 8
"""Fewer images skip the cache, because hashing the weights would take longer than they do."""


@dataclass(frozen=True)
class Features:
    values: Tensor
    """[N, D], on the CPU. The row of an unusable input holds zeros."""
    errors: dict[int, CbmzooError]


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns inputs into features. Each image passes alone, so no other can affect its result."""

    backbone: Backbone
    options: BackboneOptions
    image: Preprocessing
    caches: bool = True
    """Whether to cache features. A backbone in training never has the same weights again."""

    def encode(self, inputs: Inputs, team: "Fabric | None" = None) -> Tensor:
        """Features [N, D] of inputs that are all usable. Raises at the first that is not.

        The processes of a `team` each encode their share of the images, and all get the whole.
        """
        self.check(inputs)
        if team is None or team.world_size == 1 or isinstance(inputs, Vectors):
            return self._encode(inputs)
        size = team.world_size
        share = self._encode(inputs.take(range(team.global_rank, len(inputs), size)))
        features = torch.empty(len(inputs), self.backbone.width)
        for rank, theirs in enumerate(gather(team, share)):
            features[rank::size] = theirs
        return features

    def blocks(self, inputs: Inputs) -> Iterator[Features]:
        """The features of `BLOCK` inputs at a time. An unusable input stops nothing."""
        self.check(inputs)
        cache = self._cache(inputs) if len(inputs) >= _FEWEST_TO_CACHE else None
        for start in range(0, len(inputs), BLOCK):
            block = inputs.take(range(start, min(start + BLOCK, len(inputs))))
            values, errors = torch.zeros(len(block), self.backbone.width), {}
            for row, result in enumerate(self._each(block, cache, must_store=False)):
                if isinstance(result, CbmzooError):
                    errors[row] = result
                else:
                    values[row] = result
            yield Features(values, errors)

    def check(self, inputs: Inputs) -> None:
        """Refuses inputs that the backbone cannot read, before any work is done."""
        if inputs.kind != self.options.reads:
            remedy = "Give" if self.image.vector else "Leave out"
            raise CbmzooError(
                f"The model reads {self.options.reads}, and this data has {inputs.kind}. "
                f"{remedy} --embeddings."
            )
        if inputs.length != self.image.vector:
            raise CbmzooError(
                f"The model reads vectors of {self.image.vector:,} numbers, and these have "
                f"{inputs.length:,}. Give features from the extractor that it was trained on."
            )
        for name, identity in zip(inputs.names, inputs.identities, strict=False):
            self.image.check_shape(*identity.shape, name)

    def encode_pixels(self, pixels: Pixels, name: object = "the image") -> Tensor:
        """One decoded image's features [D]. The backbone must be in eval mode."""
        self.image.check_shape(pixels.shape[0], pixels.shape[1], name)
        views = self.image.all_views(pixels)
        return torch.cat([self._forward(view[None], name) for view in views]).mean(0)

    def key(self, inputs: Inputs) -> str:
        """A digest that changes with anything but an image itself that changes its features."""
        code: Sequence[object] = [
            DECODER_VERSION,
            repr(self.backbone),
            [version(package) for package in ("cbmzoo", "pillow", "timm", "torch")],
        ]
        image = self._fitted(inputs).image.model_dump(exclude={"augment"})
        options = self.options.model_dump(), image
        return digest([weights_digest(self.backbone), options, code, self._device.type])[:32]

    def _encode(self, inputs: Inputs) -> Tensor:
        self.backbone.eval()
        if isinstance(inputs, Vectors):
            return self._forward(torch.from_numpy(inputs.values), "the vectors")
        features, cache = torch.empty(len(inputs), self.backbone.width), self._cache(inputs)
        # Checked images have their digests, so a cached one need not even be read.
        digests, missing = inputs.file_digests, []
        for row in range(len(inputs)):
            if cache and digests and (cached := cache.get(digests[row])):
                features[row] = _from_bytes(cached)
            else:
                missing.append(row)
        if cache and missing:
            log.info("Computing features of %s images; later runs reuse them.", f"{len(missing):,}")
        results = self._each(inputs.take(missing), cache, must_store=True)
        with progress(results, "Computing features", total=len(missing)) as bar:
            for result, row in zip(bar, missing, strict=True):
                if isinstance(result, CbmzooError):
                    raise result
                features[row] = result
        return features

    def _each(
        self, inputs: Inputs, cache: Cache | None, *, must_store: bool
    ) -> Iterator[Tensor | CbmzooError]:
        """Each input's features, or why it has none, from all cores."""
        self.backbone.eval()
        encoder = self._fitted(inputs)

        def attempt(row: int) -> Tensor | CbmzooError:
            if row in inputs.problems:
                return CbmzooError(inputs.problems[row])
            try:
                if isinstance(inputs, Images):
                    return encoder._one_image(inputs.sources[row], cache, must_store)
                assert isinstance(inputs, Vectors)
                return self._forward(torch.from_numpy(inputs.values[row][None]), "the vector")[0]
            except CbmzooError as error:
                # Its traceback would keep the image's pixels in memory.
                error.__context__ = None
                return error.with_traceback(None)

        # Apple's backend is not known to be safe in threads, and a vector is too little work.
        alone = self._device.type == "mps" or isinstance(inputs, Vectors)
        rows = range(len(inputs))
        return map(attempt, rows) if alone else side_by_side(attempt, rows)

    def _one_image(self, source: ImageSource, cache: Cache | None, must_store: bool) -> Tensor:
        if not isinstance(source, str | PathLike):
            return self.encode_pixels(decode(source, self.image))
        # The key comes from the very bytes that are decoded, in case the file has just changed.
        content = read_bytes(path := Path(source))
        key = hashlib.sha256(content).hexdigest()
        if cache and (cached := cache.get(key)):
            return _from_bytes(cached)
        features = self.encode_pixels(decode_file(path, content, self.image), path)
        if cache:
            with suppress(*[] if must_store else [CbmzooError]):
                cache.put(key, features.numpy().astype("<f4").tobytes())
        return features

    @torch.no_grad()
    def _forward(self, batch: Tensor, name: object) -> Tensor:
        if self.image.vector and not batch.isfinite().all():
            raise CbmzooError("its embedding has blanks, or values such as NaN.")
        features: Tensor = self.backbone(batch.to(self._device)).float().cpu()
        if not features.isfinite().all():
            raise CbmzooError(
                f"The backbone gives non-finite features for {name}. If it was fine-tuned, "
                "training diverged: lower the learning rate with --set lr=..."
            )
        return features

    def _fitted(self, inputs: Inputs) -> Self:
        return replace(self, image=self.image.fitted(inputs.extremes))

    def _cache(self, inputs: Inputs) -> Cache | None:
        worth_it = self.caches and isinstance(inputs, Images)
        return Cache("features", self.key(inputs)) if worth_it else None

    @property
    def _device(self) -> torch.device:
        return next(self.backbone.parameters(), torch.empty(0)).device


def _from_bytes(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, "<f4").astype(np.float32))
