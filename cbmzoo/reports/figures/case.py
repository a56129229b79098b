"""A case's images as a model gets them, to look at."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.intensity import Intensity
from cbmzoo.data.image.picture import as_bytes
from cbmzoo.data.image.regions import region_marks
from cbmzoo.data.inputs import View

OUTLINE = (255, 220, 0)


def case_picture(views: Sequence[View], side: int, rule: Intensity) -> Image.Image:
    """The images side by side, each at most `side` wide, with regions outlined and no metadata."""
    each = [_outlined(view, side, rule) for view in views if view.image is not None]
    height = max(map(len, each))
    return Image.fromarray(
        np.hstack([np.pad(o, [(0, height - len(o)), (0, 0), (0, 0)]) for o in each])
    )


def _outlined(view: View, side: int, rule: Intensity) -> np.ndarray:
    assert view.image is not None
    image = Image.fromarray(as_bytes(decode(view.image, rule)))
    shape = image.height, image.width
    image.thumbnail((side, side))
    pixels = np.array(image)
    if view.region is not None:
        marks = Image.fromarray(region_marks(view.region, shape).astype(np.float32))
        inside = np.asarray(marks.resize(image.size, Image.Resampling.BOX)) > 0
        # Just outside the region, so that the line hides none of the lesion.
        pixels[ndimage.binary_dilation(inside, iterations=1 + max(image.size) // 500) & ~inside] = (
            OUTLINE
        )
    return pixels
