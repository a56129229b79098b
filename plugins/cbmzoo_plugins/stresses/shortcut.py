"""A shortcut: a mark that gives the class away in training, as a scanner's label might."""

import colorsys
from functools import partial

import numpy as np

from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.split import Split
from cbmzoo.stressing.interface import Bench, Picture, TrainingTest

PLACE, SIDE = 0.22, 0.12
"""Where the mark starts and how large it is, as shares of the image. A central crop keeps it."""


class Shortcut(TrainingTest):
    axis, unchanged, changes_images = "Share of training marks that follow", 0, True

    def levels(self, cases: Cases) -> list[float]:
        return [0, 0.8, 1] if cases.images else []

    def changed(self, split: Split, level: float, bench: Bench) -> Cases:
        cases, classes = split.joined, len(split.joined.schema.classes)
        # A case has one random colour throughout, so all levels and folds share two sets of images.
        at_random = np.array([int(digest(["mark", case]), 16) % classes for case in cases.ids])
        follows = bench.rng.random(len(cases)) < level
        follows[len(cases) - len(split.test) :] = False
        colours = np.where(follows, cases.labels, at_random)
        return bench.repainted(cases, colours, partial(marked, classes=classes))


def marked(image: Picture, colour: int, classes: int) -> Picture:
    top, left = (round(PLACE * side) for side in image.shape[:2])
    side, image = max(2, round(SIDE * min(image.shape[:2]))), image.copy()
    rgb = colorsys.hsv_to_rgb(colour / classes, 1, 1)
    image[top : top + side, left : left + side] = np.multiply(rgb, 255)
    return image
