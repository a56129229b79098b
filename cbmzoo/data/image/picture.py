"""An image as its file stores it, before anything is decided about black and white."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

Pixels = NDArray[np.uint8] | NDArray[np.float32]
"""[height, width, 3] RGB: bytes, or floats from 0 to 1 where the source has more than 8 bits."""
ValueType = Literal["unsigned", "signed", "float", "sign"]
"""Each has its own range. `sign` is for signed images whose header gives their bit depth."""
Range = tuple[float, float]
Ranges = dict[ValueType, Range]
Curve = Callable[[NDArray[Any]], NDArray[Any]]
"""Takes values to brightness, from 0 for black to 1 for white."""

_PROFILE_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}


@dataclass(frozen=True)
class Picture:
    """Stored values with what the header says about them. 8-bit values are final pixels."""

    values: NDArray[Any]
    """[height, width, 1 or 3] the stored values. In a CT image they are Hounsfield units."""
    curve: Curve | None = None
    """The header's window, look-up table or depth. None if it gives none of them."""
    type: ValueType = "unsigned"
    inverted: bool = False
    """Whether the lowest value is white."""
    opacity: NDArray[np.float32] | None = None
    """[height, width, 1] the alpha channel, from 0 to 1."""
    profile: bytes | None = None
    """The ICC profile of its colours."""
    centred_curve: Curve | None = None
    """Replaces `curve` if this image, or its dataset, really uses its negative values."""

    @property
    def extremes(self) -> Ranges:
        """The lowest and the highest value, if nothing else can tell the bit depth."""
        if self.centred_curve:
            below_zero = self.centred_curve(self.values).min() < 0.5
            return {"sign": (-1.0 if below_zero else 0.0, 1.0)}
        if self.curve or self.values.dtype == np.uint8:
            return {}
        return {self.type: (float(self.values.min()), float(self.values.max()))}


def ramp(black: float, white: float) -> Curve:
    """The straight curve from `black` to `white`. Values beyond them are clipped."""
    return lambda values: ((values.astype(np.float32) - black) / (white - black)).clip(0, 1)


def whole_range(bits: int, *, signed: bool = False) -> Range:
    lowest = -(2 ** (bits - 1)) if signed else 0
    return lowest, lowest + 2**bits - 1


def as_bytes(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    return pixels if pixels.dtype == np.uint8 else (255 * pixels).round().astype(np.uint8)


def flattened(colours: NDArray[Any], opacity: NDArray[np.float32]) -> NDArray[np.float32]:
    """Lays transparent `colours` over black, or over white if black would hide them."""
    visible, brightness = opacity[..., 0], colours.max(2)
    dark, black = (visible[brightness < level].sum() for level in (0.25, 0.125))
    is_drawing = visible.mean() < 0.5 and black > visible.sum() / 4
    needs_white = is_drawing or (visible.any() and dark > 0.99 * visible.sum())
    return np.asarray(colours * opacity + needs_white * (1 - opacity), dtype=np.float32)


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image | None:
    """An 8-bit image in sRGB colours. None if its profile does not change it."""
    transform = _transform(profile) if profile else None
    if transform is None:
        return None
    mode = transform.input_mode
    # A program that converts an image often leaves the old profile in it.
    if (mode == "CMYK") != (image.mode == "CMYK") or (mode == "L" and image.mode[0] != "L"):
        return None
    return transform.apply(image.convert(mode))


@lru_cache(maxsize=8)
def _transform(content: bytes) -> ImageCms.ImageCmsTransform | None:
    try:
        profile = ImageCms.ImageCmsProfile(BytesIO(content))
        mode = _PROFILE_MODES[profile.profile.xcolor_space.strip()]
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ImageCms.PyCMSError):
        raise ValueError("its colour profile cannot be read. Export it again, as sRGB.") from None
    # Every maker's sRGB differs from the others' by a rounding, which is not worth a conversion.
    chart = Image.fromarray(np.mgrid[:256:51, :256:51, :256:51].reshape(3, 1, -1).T.astype("u1"))
    chart = chart.convert(mode)
    change = np.asarray(transform.apply(chart), dtype=int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
