"""Tests that corrupt the test images, as another scanner or an archive might."""

from io import BytesIO
from typing import ClassVar

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageFilter

from cbmzoo.data.cases import Cases
from cbmzoo.stressing.interface import ImageTest, Picture


class Corruption(ImageTest):
    worse: ClassVar[tuple[float, ...]]

    def levels(self, cases: Cases) -> list[float]:
        return [self.unchanged or 0, *self.worse] if cases.images else []


class Noise(Corruption):
    axis, unchanged, worse = "Deviation, as a share of white", 0, (0.03, 0.1, 0.3)

    def changed(self, image: Picture, level: float, rng: Generator) -> Picture:
        # A grey image stays grey.
        channels = 1 if (image == image[..., :1]).all() else 3
        noise = 255 * level * rng.standard_normal((*image.shape[:2], channels), np.float32)
        return np.asarray((image + noise).round().clip(0, 255), np.uint8)


class Blur(Corruption):
    axis, unchanged, worse = "Deviation, in percent of the side", 0, (0.2, 0.5, 1.5)

    def changed(self, image: Picture, level: float, rng: Generator) -> Picture:
        blur = ImageFilter.GaussianBlur(level / 100 * max(image.shape[:2]))
        return np.array(Image.fromarray(image).filter(blur))


class Compression(Corruption):
    axis, unchanged, worse = "JPEG quality", 100, (50, 20, 7)

    def changed(self, image: Picture, level: float, rng: Generator) -> Picture:
        Image.fromarray(image).save(file := BytesIO(), "JPEG", quality=int(level))
        return np.array(Image.open(file))


class Brightness(Corruption):
    axis, unchanged, worse = "Brightness left", 1, (0.8, 0.6, 0.3)

    def changed(self, image: Picture, level: float, rng: Generator) -> Picture:
        return np.array(ImageEnhance.Brightness(Image.fromarray(image)).enhance(level))


class Contrast(Corruption):
    axis, unchanged, worse = "Contrast left", 1, (0.8, 0.6, 0.4)

    def changed(self, image: Picture, level: float, rng: Generator) -> Picture:
        return np.array(ImageEnhance.Contrast(Image.fromarray(image)).enhance(level))
