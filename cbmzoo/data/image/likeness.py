"""Two small summaries by which a picture is recognised after it was compressed or resized.

The thumbnail holds its layout, which different patients' pictures can share. The texture holds
its fine detail, which they do not.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cbmzoo.data.image.decoding import DEFAULT_RULE
from cbmzoo.data.image.picture import Picture, as_bytes

THUMBNAIL_SIDE, _TEXTURE_SIDE = 8, 24
_SAME_TEXTURE = 0.64
"""Unrelated textures agree in a little over half of their cells, and most copies in over 0.8."""
_FEWEST_TEXTURED_CELLS = 200


def thumbnail_and_texture(picture: Picture) -> tuple[str, str]:
    """Both in hexadecimal. The texture says where the fine detail is positive, and negative."""
    step = 1 + min(picture.values.shape[:2]) // 256
    sample = replace(picture, values=picture.values[::step, ::step], opacity=None, profile=None)
    grey = Image.fromarray(DEFAULT_RULE.to_pixels(sample)[..., 1].astype(np.float32))
    small = np.asarray(grey.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX))
    thumbnail = as_bytes((small - small.min()) / (np.ptp(small) or 1))
    finer = np.asarray(grey.resize((_TEXTURE_SIDE + 1,) * 2, Image.Resampling.BILINEAR))
    detail, rounding = np.diff(np.diff(finer, axis=0), axis=1), 1e-5 * finer.max()
    texture = np.packbits(np.stack([detail > rounding, detail < -rounding]))
    return thumbnail.tobytes().hex(), texture.tobytes().hex()


def thumbnail_vectors(thumbnails: Sequence[str]) -> NDArray[np.float64]:
    """Rows whose dot products are the pictures' correlations."""
    values = np.frombuffer(bytes.fromhex("".join(thumbnails)), np.uint8)
    centred = values.reshape(len(thumbnails), -1).astype(float)
    centred -= centred.mean(1, keepdims=True)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1))


def textures_differ(first: str, second: str) -> bool:
    """Whether two pictures are not copies. A flat picture, or an unknown texture, cannot tell."""
    if not (first and second):
        return False
    products = _signs(first) * _signs(second)
    agree = products[products != 0] > 0
    return bool(len(agree) >= _FEWEST_TEXTURED_CELLS and agree.mean() < _SAME_TEXTURE)


def _signs(texture: str) -> NDArray[np.int8]:
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(texture), np.uint8))
    positive, negative = bits.astype(np.int8).reshape(2, -1)
    return np.asarray(positive - negative)
