"""Decoding. Training and prediction both come through `decode`, so they see the same pixels."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cbmzoo.data import dicom
from cbmzoo.errors import CbmzooError

DECODER_VERSION = 1
"""Part of the feature cache's key. Raise it whenever a file would give other pixels."""
MAX_PIXELS = 64_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
"""Not all that Pillow knows: for some formats it would start another program."""
_READ_UNSEEN = 2**24
_SLIDES = {".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".isyntax"}

# `MAX_PIXELS` is stricter than Pillow's own limit, and is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, append=True)

ImageSource = str | PathLike[str] | Image.Image | NDArray[Any]
Pixels = NDArray[np.uint8] | NDArray[np.float32]
"""[height, width, 3] RGB: bytes, or floats from 0 to 1 where the source has more than 8 bits."""


class ImageError(CbmzooError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot use the image {self.path}: {self.reason}"


def decode(source: ImageSource) -> Pixels:
    if isinstance(source, str | PathLike):
        return decode_file(Path(source), read_bytes(Path(source)))
    try:
        if isinstance(source, Image.Image):
            return _from_pillow(source)
        return _from_array(np.asarray(source))
    except (OSError, ValueError) as error:
        raise CbmzooError(f"Cannot use the image: {error}") from None


def preview(source: ImageSource, side: int) -> Image.Image:
    """The pixels that a model gets, to look at: at most `side` wide, and without any metadata."""
    pixels = decode(source)
    image = Image.fromarray(pixels if pixels.dtype == np.uint8 else (255 * pixels).astype(np.uint8))
    image.thumbnail((side, side))
    return image


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _READ_UNSEEN:
                # A whole slide is refused by its header, without reading gigabytes first.
                with _explained(path):
                    _open(file)
                file.seek(0)
            return file.read()
    except OSError as error:
        raise ImageError(path, f"it cannot be opened ({error.strerror}).") from None


def decode_file(path: Path, content: bytes) -> Pixels:
    """`content` is what the file holds; `path` only names it in errors."""
    with _explained(path):
        image = _open(BytesIO(content))
        if isinstance(image, Image.Image):
            return _from_pillow(image)
        return _from_array(dicom.read_pixels(image))


def _open(file: IO[bytes]) -> Any:
    """Reads the header alone: a PIL image or a DICOM dataset, within the limits."""
    if dicom.is_dicom(file):
        header = dicom.read_header(file)
        if header.Rows * header.Columns > MAX_PIXELS:
            raise ValueError(_TOO_LARGE)
        return header
    image = Image.open(file, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    # A later, smaller page is a thumbnail, and a phone's JPEG may hold a depth map.
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
        size = image.size
        image.seek(1)
        if image.size == size:
            raise ValueError("it has several frames. Export the one to use.")
        image.seek(0)
    return image


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise ImageError(path, _TOO_LARGE) from None
    except UnidentifiedImageError:
        reason = "it is not an image in a known format. Export it as PNG, JPEG or TIFF."
        raise ImageError(path, _TOO_LARGE if path.suffix.lower() in _SLIDES else reason) from None
    except (OSError, SyntaxError, EOFError, TypeError) as error:
        raise ImageError(path, f"it is damaged ({error}). Copy or export it again.") from None
    except ValueError as error:
        raise ImageError(path, str(error)) from None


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
