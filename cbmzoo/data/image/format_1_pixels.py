"""Images as models of format 1 saw them in training, and must go on seeing them.

Sixteen bits span the whole range, transparency is black, and colour profiles are ignored.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cbmzoo.data.image.dicom import stored_values
from cbmzoo.data.image.picture import Pixels, as_bytes, whole_range
from cbmzoo.data.image.rasters import unit_floats, with_channels


def decode(opened: Any) -> Pixels:
    """Decodes a Pillow image, an array or a DICOM dataset as models of format 1 expect."""
    if isinstance(opened, Image.Image):
        return _from_pillow(ImageOps.exif_transpose(opened))
    return _from_array(opened if isinstance(opened, np.ndarray) else _from_dicom(opened))


def _from_pillow(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):
        return _from_array(np.asarray(image), 1 if image.mode == "F" else 65535)
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def _from_array(values: NDArray[Any], white: int | None = None) -> Pixels:
    values = with_channels(values)
    if values.dtype.kind in "iu":
        white = white or (65535 if values.dtype == np.uint16 else 255)
        if values.min() < 0 or values.max() > white:
            raise ValueError(
                f"its values run from {values.min()} to {values.max()}, which this older model "
                "cannot read. Convert it to unsigned 8-bit or 16-bit pixels."
            )
        if white == 255:
            plain = values[..., 0] if values.shape[2] == 1 else values
            return _from_pillow(Image.fromarray(plain.astype(np.uint8)))
        values = values.astype(np.float32) / np.float32(white)
    unit = unit_floats(values)
    channels = unit.shape[2]
    return unit[..., :3] * unit[..., 3:] if channels == 4 else unit.repeat(3 // channels, 2)


def _from_dicom(header: Any) -> NDArray[Any]:
    from pydicom import pixels

    stored, kind = stored_values(header), header.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        return pixels.apply_color_lut(stored, header)

    def shown(values: NDArray[Any]) -> NDArray[Any]:
        if not kind.startswith("MONOCHROME"):
            return values
        return pixels.apply_voi_lut(pixels.apply_modality_lut(values, header), header)

    extremes = whole_range(header.BitsStored, signed=bool(header.PixelRepresentation))
    ends = shown(np.array(extremes, dtype=stored.dtype)).astype(np.float64)
    unit: NDArray[Any] = ((shown(stored) - ends.min()) / (np.ptp(ends) or 1)).clip(0, 1)
    unit = 1 - unit if kind == "MONOCHROME1" else unit
    return as_bytes(unit) if header.BitsStored <= 8 else unit
