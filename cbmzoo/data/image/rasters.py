"""Pictures from Pillow's images and from arrays."""

from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, PLANAR_CONFIGURATION

from cbmzoo.data.image.picture import Picture, as_bytes, flattened, in_srgb, ramp, whole_range

_MAX_SAMPLE_VALUE = 281
_JPEG2000_SIZES = b"\xff\x4f\xff\x51"
"""Starts the segment that holds each channel's depth."""
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB")
}
"""Pillow keeps only the high byte of 16-bit colour. In the other byte order it keeps the low."""


def from_pillow(image: Image.Image, content: bytes | None = None) -> Picture:
    """Reads a Pillow `image`. `content` is the file that it was opened from, if any."""
    profile, tags = image.info.get("icc_profile"), getattr(image, "tag_v2", {})
    if content and (wide := _read_16_bit_colour(image, content)) is not None:
        return replace(from_array(wide), profile=profile)
    rescaled = image.format == "PPM" and any(t[0] != "raw" for t in getattr(image, "tile", ()))
    image = ImageOps.exif_transpose(image)
    if not image.mode.startswith(("I", "F")):
        return Picture(_eight_bits(image, profile))
    values = np.asarray(image)
    if image.mode != "F":
        values = _checked_cast(values, np.int16 if values.min() < 0 else np.uint16)
    picture, white = from_array(values), np.max(tags.get(_MAX_SAMPLE_VALUE, 0))
    if rescaled or tags.get(BITSPERSAMPLE) == (12,):
        picture = replace(picture, curve=ramp(*whole_range(16 if rescaled else 12)))
    elif white in (2**10 - 1, 2**12 - 1, 2**14 - 1) and values.max() <= white:
        picture = replace(picture, curve=ramp(0, int(white)))
    return replace(picture, inverted=tags.get(PHOTOMETRIC_INTERPRETATION) == 0, profile=profile)


def may_lack_depth(image: Image.Image) -> bool:
    """False if the header alone shows that a file has no more than 8 bits."""
    if image.format == "TIFF":
        return bool(np.max(getattr(image, "tag_v2", {}).get(BITSPERSAMPLE, 1)) > 8)
    return image.format == "PNG" or image.mode.startswith(("I", "F"))


def from_array(values: NDArray[Any]) -> Picture:
    values = with_channels(values)
    if values.dtype.kind in "iu" and values.itemsize != 2:
        values = _checked_cast(values, np.uint8)
    if values.dtype == np.uint8:
        return from_pillow(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values))
    if values.dtype.kind in "iu":
        picture = Picture(values, type="signed" if values.dtype.kind == "i" else "unsigned")
    else:
        picture = Picture(unit_floats(values), ramp(0, 1), "float")
    if values.shape[2] < 4:
        return picture
    colours, alpha = np.split(picture.values, [3], axis=2)
    # Opaque is the highest value of the alpha channel's own depth, which may not be the file's.
    opaque = 1 if picture.curve else 2 ** max(8, int(alpha.max()).bit_length()) - 1
    return replace(picture, values=colours, opacity=alpha.astype(np.float32) / opaque)


def with_channels(values: NDArray[Any]) -> NDArray[Any]:
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] not in (1, 3, 4) or not values.size:
        raise ValueError(
            f"its shape is {values.shape}. An array must be (height, width), or "
            "(height, width, channels) with 1, 3 or 4 channels. Volumes are not supported: give "
            "one slice."
        )
    return values


def unit_floats(values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype.kind not in "fb":
        raise ValueError(f"an array of {values.dtype} holds no pixels.")
    floats = values.astype(np.float32)
    if not (floats.min() >= 0 and floats.max() <= 1):
        raise ValueError(
            f"its values run from {floats.min():g} to {floats.max():g}. Floating-point pixels must "
            "lie between 0 and 1. Scale them, or save them as 16-bit integers."
        )
    return floats


def _eight_bits(image: Image.Image, profile: bytes | None) -> NDArray[np.uint8]:
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    image = image.convert("RGBA") if image.mode == "P" else image
    colours = np.array(in_srgb(image, profile) or image.convert("RGB"))
    if alpha is None or alpha.getextrema()[0] == 255:
        return colours
    opacity = np.asarray(alpha, np.float32)[..., None] / np.float32(255)
    return as_bytes(flattened(colours / np.float32(255), opacity))


def _read_16_bit_colour(image: Any, content: bytes) -> NDArray[np.uint16] | None:
    """All 16 bits of a file with several channels. None for any other file."""
    layout = image.tile[0].args if image.tile else None
    layout = layout[0] if isinstance(layout, tuple) and layout else layout

    def unpacked(raw_mode: str) -> NDArray[np.uint16]:
        reopened: Any = Image.open(BytesIO(content), formats=[image.format])
        reopened.tile = [
            tile._replace(args=(raw_mode, *tile.args[1:]) if image.format == "TIFF" else raw_mode)
            for tile in reopened.tile
        ]
        return np.asarray(ImageOps.exif_transpose(reopened)).astype(np.uint16)

    if image.mode in ("RGB", "RGBA") and _is_misread(image, content):
        raise ValueError(
            "its colours have more than 8 bits, in a layout that cannot be read. Export it as PNG."
        )
    if layout == "LA;16B":
        pairs = unpacked("RGBA")
        return (256 * pairs[..., ::2] + pairs[..., 1::2])[..., [0, 0, 0, 1]]
    if isinstance(layout, str) and layout in _LOW_BYTES:
        high_bytes = np.asarray(ImageOps.exif_transpose(image), np.uint16)
        return 256 * high_bytes + unpacked(_LOW_BYTES[layout])
    return None


def _is_misread(image: Any, content: bytes) -> bool:
    """Whether this is one of the layouts of deep colour that Pillow silently reads wrongly."""
    if image.format == "TIFF":
        tags = image.tag_v2
        return bool(tags.get(PLANAR_CONFIGURATION) == 2 and max(tags[BITSPERSAMPLE]) > 8)
    if image.format == "JPEG2000":
        return content[content.index(_JPEG2000_SIZES) + 42] & 0x7F >= 8
    return bool(image.format == "PPM" and image.tile[0].args[-1] == 65535)


def _checked_cast(values: NDArray[Any], kind: type[np.integer[Any]]) -> NDArray[Any]:
    if values.min() < np.iinfo(kind).min or values.max() > np.iinfo(kind).max:
        raise ValueError(
            f"its values run from {values.min()} to {values.max()}, so black and white are "
            "unclear. Convert it to 8-bit or 16-bit pixels."
        )
    return values.astype(kind, copy=False)
