"""Decoding. Training and prediction both come through `decode`, so they see the same pixels."""

import warnings
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cbmzoo.errors import CbmzooError

DECODER_VERSION = 1
"""Part of the feature cache's key. Raise it whenever a file would give other pixels."""
MAX_PIXELS = 64_000_000

ImageSource = str | PathLike[str] | Image.Image | NDArray[Any]
Pixels = NDArray[np.uint8] | NDArray[np.float32]
"""[height, width, 3] RGB: bytes, or floats from 0 to 1 where the source has more than 8 bits."""


def decode(source: ImageSource) -> Pixels:
    if isinstance(source, str | PathLike):
        return decode_file(Path(source), read_bytes(Path(source)))
    try:
        if isinstance(source, Image.Image):
            return _from_pillow(source)
        return _from_array(np.asarray(source))
    except (OSError, ValueError) as error:
        raise CbmzooError(f"Cannot use the image: {error}") from None


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CbmzooError(f"Cannot open the image {path}: {error.strerror}.") from None


def decode_file(path: Path, content: bytes) -> Pixels:
    """`content` is what the file holds; `path` only names it in errors."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return _from_pillow(Image.open(BytesIO(content)))
    except Image.DecompressionBombError:
        reason = _TOO_LARGE
    except UnidentifiedImageError:
        reason = "it is not an image in a known format. Export it as PNG, JPEG or TIFF."
    except (OSError, SyntaxError) as error:
        reason = f"it is damaged ({error}). Copy or export it again."
    except ValueError as error:
        reason = str(error)
    raise CbmzooError(f"Cannot use the image {path}: {reason}")


_TOO_LARGE = (
    f"it has more than {MAX_PIXELS:,} pixels. Crop or shrink it; a whole slide needs tiling first."
)


def _from_pillow(image: Image.Image) -> Pixels:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip these at 255.
        values = np.asarray(image)
        return _from_array(values if image.mode == "F" else _as_unsigned(values, np.uint16))
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def _from_array(values: NDArray[Any]) -> Pixels:
    if values.ndim == 2:
        values = values[..., None]
    if values.ndim != 3 or values.shape[2] not in (1, 3, 4) or not values.size:
        raise ValueError(
            f"its shape is {values.shape}. An array must be (height, width), or "
            "(height, width, channels) with 1, 3 or 4 channels."
        )
    if values.shape[0] * values.shape[1] > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    if values.dtype.kind in "iu" and values.dtype != np.uint16:
        values = _as_unsigned(values, np.uint8)
    if values.dtype == np.uint8:
        return _from_pillow(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values))
    if values.dtype.kind not in "ufb":
        raise ValueError(f"an array of {values.dtype} holds no pixels.")
    scaled = values.astype(np.float32) / np.float32(65535 if values.dtype == np.uint16 else 1)
    if not (scaled.min() >= 0 and scaled.max() <= 1):
        raise ValueError(
            f"its values run from {scaled.min():g} to {scaled.max():g}. "
            "Floating-point pixels must lie between 0 and 1."
        )
    if scaled.shape[2] == 4:
        return scaled[..., :3] * scaled[..., 3:]
    return scaled.repeat(3 // scaled.shape[2], axis=2)


def _as_unsigned(values: NDArray[Any], kind: type[np.uint8 | np.uint16]) -> NDArray[Any]:
    if values.min() < 0 or values.max() > np.iinfo(kind).max:
        raise ValueError(
            f"its values run from {values.min()} to {values.max()}, so black and white are "
            "unclear. Convert it to unsigned 8-bit or 16-bit pixels."
        )
    return values.astype(kind, copy=False)
