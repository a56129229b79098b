"""A case's images as a model gets them, for display."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from cbmzoo.data.image.decoding import ImageSource, decode
from cbmzoo.data.image.intensity import Intensity
from cbmzoo.data.image.picture import as_bytes
from cbmzoo.data.image.regions import Marks, region_marks
from cbmzoo.data.inputs import View

OUTLINE = (255, 220, 0)


def case_picture(views: Sequence[View], side: int, rule: Intensity) -> Image.Image:
    """The images side by side, each at most `side` wide, with regions outlined and no metadata."""
    images = []
    for source, region in views:
        if source is not None:
            image, shape = plain_picture(source, side, rule)
            if region is not None:
                layer = outline_layer(region_marks(region, shape), image.size)
                image.paste(layer, mask=layer)
            images.append(image)
    return in_a_row(images)


def plain_picture(
    source: ImageSource, side: int, rule: Intensity
) -> tuple[Image.Image, tuple[int, int]]:
    """An image at most `side` wide, with its original height and width."""
    image = Image.fromarray(as_bytes(decode(source, rule)))
    shape = image.height, image.width
    image.thumbnail((side, side))
    return image, shape


def in_a_row(images: Sequence[Image.Image]) -> Image.Image:
    height = max(image.height for image in images)
    padded = [np.pad(np.array(im), [(0, height - im.height), (0, 0), (0, 0)]) for im in images]
    return Image.fromarray(np.hstack(padded))


def outline_layer(
    marks: Marks, size: tuple[int, int], colour: tuple[int, int, int] = OUTLINE
) -> Image.Image:
    """A transparent layer with a line just outside the `marks`, hiding none of the lesion."""
    sized = Image.fromarray(marks.astype(np.float32)).resize(size, Image.Resampling.BOX)
    inside, layer = np.asarray(sized) > 0, np.zeros((*size[::-1], 4), np.uint8)
    around = ndimage.binary_dilation(inside, iterations=1 + max(size) // 500)
    layer[around & ~inside] = (*colour, 255)
    return Image.fromarray(layer)
