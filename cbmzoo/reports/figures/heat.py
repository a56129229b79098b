"""A heat map as a layer over its image. The explanation and the review page share it."""

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from cbmzoo.nn.regions import EDGE
from cbmzoo.reports.figures.case import outline_layer

_FOUND_OUTLINE = (0, 229, 255)


def heat_layer(heat: NDArray[np.float32], size: tuple[int, int]) -> Image.Image:
    """Colours a map whose values are from 0 to 1. Low values stay transparent."""
    values = np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR))
    return Image.fromarray(_coloured(values))


def heat_key(steps: int = 9) -> list[str]:
    """The layer's colours from the coldest to the hottest, as #RRGGBBAA."""
    return [f"#{colour.tobytes().hex()}" for colour in _coloured(np.linspace(0, 1, steps))]


def _coloured(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    colours = np.asarray(colormaps["inferno"](0.35 + 0.65 * values, bytes=True))
    colours[..., 3] = 200 * np.clip(1.6 * values - 0.15, 0, 1)
    return colours


def region_layer(heat: NDArray[np.float32], size: tuple[int, int]) -> Image.Image:
    """Outlines the region that a model found, from its map."""
    return outline_layer(heat > EDGE, size, _FOUND_OUTLINE)
