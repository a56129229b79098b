"""From decoded pixels to the tensor that a backbone reads."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from cbmzoo.data.image.intensity import Intensity
from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.picture import Pixels
from cbmzoo.data.image.regions import Marks
from cbmzoo.errors import CbmzooError

MAX_NATIVE_PIXELS = 16_000_000
"""The largest image at native resolution. A backbone needs about 300 bytes for each pixel."""
MIN_NATIVE_SIDE = 96
"""Smaller images are padded, because some backbones shrink them to nothing."""
_VIEWS = [(0, 0), (1, 1), (0, 2), (1, 3), (1, 0), (0, 1), (1, 2), (0, 3)]
"""Whether to mirror, and how many quarter turns. The first ones differ the most."""


class Preprocessing(Intensity):
    """Says how decoded pixels are sized, augmented and normalised for a backbone."""

    fit: Literal["resize", "crop", "native"] = "resize"
    """`resize` scales the whole image into a square, `crop` cuts one out, `native` does neither."""
    size: int = Field(224, ge=8, le=2048)
    """The side of that square in pixels."""
    pad: int = Field(0, ge=0, le=2048)
    """Pad each side to at least this many pixels before cropping."""
    trim: int = Field(0, ge=0, le=4000)
    """Cut this many pixels off each edge first."""
    views: int = Field(1, ge=1, le=8)
    """Average the features over this many flips and quarter turns. Each costs one more pass."""
    augment: Literal["none", "flip", "dihedral"] = "flip"
    """When fine-tuning: `flip` mirrors, `dihedral` also turns; both move the crop at random."""
    mean: tuple[float, float, float] | None = None
    """Subtracted from each channel. The default is the backbone's own."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Divides each channel. The default is the backbone's own."""
    vector: int | None = Field(None, ge=1, le=2**16)
    """The length of each input, if they are plain vectors. The data sets this."""
    per_case: int = Field(1, ge=1, le=8)
    """How many images a case has. The data sets this."""
    regions: bool = False
    """Whether a lesion and its surroundings are read besides the whole. The data sets this."""
    mask_convention: MaskConvention | None = None
    """How the training masks were read. It explains a mask that comes without a table."""

    def turned(self, image: Tensor) -> list[Tensor]:
        """Returns each of the `views` of an `image` [channels, height, width]."""
        mirrors = image, image.flip(2) if self.views > 1 else image
        return [_rotated(mirrors[mirror], turns) for mirror, turns in _VIEWS[: self.views]]

    def apply(self, pixels: Pixels, rng: np.random.Generator | None = None) -> Tensor:
        """Turns `pixels` into a normalised image [3, height, width], augmented with `rng`."""
        return self._arranged(torch.from_numpy(pixels).permute(2, 0, 1), self.normalised, rng)

    def fit_only(self, pixels: Pixels) -> Tensor:
        """Sizes `pixels` as `apply` does, but leaves their colours from 0 to 1."""
        mean, std = self._mean_and_std()
        return self.apply(pixels).mul(std).add(mean)

    def place(self, marks: Marks, rng: np.random.Generator | None = None) -> Tensor:
        """Moves `marks` as `apply` moves their image with an equal `rng`, to [1, height, width]."""
        return self._arranged(torch.from_numpy(marks)[None].float(), Tensor.float, rng)

    def unplace(self, values: Tensor, shape: tuple[int, int]) -> Tensor:
        """Undoes `place`: moves `values` [height, width] onto the image, which has that `shape`.

        What was trimmed or cropped away gets 0.
        """
        cut = self._cut(*shape)
        inner = [side - 2 * cut for side in shape]
        sized = self._shrunk(inner) if self.fit == "resize" else inner
        wide = [max(side, self._least_side) for side in sized]
        # How far the first pixel of the sized image lies from that of `values`.
        top, left = (
            (padded - side) // 2 - (padded - read) // 2
            for side, padded, read in zip(sized, wide, values.shape, strict=True)
        )
        bottom, right = top + sized[0] - len(values), left + sized[1] - values.shape[1]
        moved = functional.pad(values, (-left, right, -top, bottom))[None, None]
        resized = functional.interpolate(moved, inner, mode="bilinear", antialias=True)
        return functional.pad(resized[0, 0], (cut,) * 4)

    def unturned(self, views: Sequence[Tensor]) -> Tensor:
        """Undoes `turned` for each of the `views` [channels, height, width], and averages them."""
        pairs = zip(views, _VIEWS, strict=False)
        back = [
            view.rot90(-turns, (1, 2)).flip([2] if mirror else [])
            for view, (mirror, turns) in pairs
        ]
        return torch.stack(back).mean(0)

    @property
    def _least_side(self) -> int:
        """The side that an image is padded to."""
        sides = {"resize": self.size, "crop": max(self.size, self.pad), "native": MIN_NATIVE_SIDE}
        return sides[self.fit]

    def _arranged(
        self, image: Tensor, colour: Callable[[Tensor], Tensor], rng: np.random.Generator | None
    ) -> Tensor:
        if self.augment == "none":
            rng = None
        height, width = image.shape[1:]
        cut = self._cut(height, width)
        image = image[:, cut : height - cut, cut : width - cut]
        if self.fit == "resize":
            shape = self._shrunk(image.shape[1:])
            image = functional.interpolate(image[None], shape, mode="bilinear", antialias=True)[0]
        image = _pad(colour(image), self._least_side)
        image = self._crop(image, rng) if self.fit == "crop" else image
        if rng is not None:
            image = image.flip(2) if rng.integers(2) else image
            if self.augment == "dihedral":
                image = image.rot90(int(rng.integers(4)), (1, 2))
        return image

    def check_shape(self, height: int, width: int, name: object = "the image") -> None:
        """Refuses an image of `height` x `width` pixels, called `name`, if it is too large."""
        cut = 2 * self._cut(height, width)
        if self.fit == "native" and (height - cut) * (width - cut) > MAX_NATIVE_PIXELS:
            raise CbmzooError(
                f"Cannot use {name}: {width}x{height} pixels are past the limit of "
                f"{MAX_NATIVE_PIXELS:,} for native resolution. Shrink it, or train with fit=resize."
            )

    def _cut(self, height: int, width: int) -> int:
        """The pixels to trim off each edge: none from an image that would vanish."""
        return self.trim if min(height, width) > 2 * self.trim else 0

    def _shrunk(self, shape: Sequence[int]) -> list[int]:
        """Scales a shape to `size` in proportion, so that a round lesion stays round."""
        return [max(1, round(side * (self.size / max(shape)))) for side in shape]

    def _crop(self, image: Tensor, rng: np.random.Generator | None) -> Tensor:
        spare = [side - self.size for side in image.shape[1:]]
        top, left = (n // 2 if rng is None else int(rng.integers(n + 1)) for n in spare)
        return image[:, top : top + self.size, left : left + self.size]

    def normalised(self, image: Tensor) -> Tensor:
        """Scales the colours of an `image` [3, height, width], in bytes or from 0 to 1."""
        # With the channels first in memory, all that follows runs along whole rows.
        unit = image.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        unit = unit.div_(255) if image.dtype == torch.uint8 else unit
        mean, std = self._mean_and_std()
        return unit.sub_(mean).div_(std)

    def _mean_and_std(self) -> Tensor:
        return torch.tensor([self.mean or (0.5,) * 3, self.std or (0.5,) * 3])[..., None, None]


def _rotated(image: Tensor, turns: int) -> Tensor:
    """`rot90` of the last two axes, from steps that ONNX has."""
    flipped = image.flip([[], [2], [1, 2], [1]][turns]) if turns else image
    return flipped.transpose(1, 2) if turns % 2 else flipped


def _pad(image: Tensor, side: int) -> Tensor:
    """Centre a normalised image on at least `side` x `side` pixels of the mean colour."""
    rows, columns = (max(0, side - n) for n in image.shape[1:])
    if not rows and not columns:
        return image
    return functional.pad(
        image, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
    )
