"""What a stress test implements. It changes either the test images, or what is trained on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.split import Split

Picture = NDArray[np.uint8]
"""[height, width, 3] RGB."""


@dataclass(frozen=True)
class Bench:
    """Holds what a test may use to change one repeat's data.

    Attributes:
        rng: Random numbers. Every level of a repeat, and every method, gets the same.
        features: Returns the frozen backbone's features [N, D] of some cases.
        repainted: Returns the cases with each image replaced by `paint(image, number)`, where each
            case has its own number [N]. An image is painted once for each number that it gets.
    """

    rng: np.random.Generator
    features: Callable[[Cases], Tensor]
    repainted: Callable[[Cases, Indices, Callable[[Picture, int], Picture]], Cases]


class StressTest(ABC):
    """Makes a task harder, level by level."""

    axis: ClassVar[str]
    """What a level measures, as the title of an axis."""
    unchanged: ClassVar[float | None] = None
    """The level at which nothing is changed. Its runs are shared with all other tests."""

    @abstractmethod
    def levels(self, cases: Cases) -> Sequence[float]:
        """Lists the levels for these `cases`, mildest first. Empty if the test does not apply."""


class ImageTest(StressTest):
    """Changes the test images alone, so that the models need not be trained again."""

    @abstractmethod
    def changed(self, image: Picture, level: float, rng: np.random.Generator) -> Picture:
        """Returns an `image` at a `level`. It keeps its size. Each image has its own `rng`."""


class TrainingTest(StressTest):
    """Changes the data that the models are trained and tested on."""

    changes_images: ClassVar[bool] = False
    """If not, a method without concepts is not trained again."""
    is_control: ClassVar[bool] = False
    """Whether it is run with the first method that has concepts, and no other."""

    @abstractmethod
    def changed(self, split: Split, level: float, bench: Bench) -> Cases:
        """Returns the `joined` cases of a `split` at a `level`, in their order, using a `bench`.

        Returning them as they are shares the runs of the unchanged data.
        """
