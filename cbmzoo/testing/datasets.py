"""What cbmzoo relies on in every dataset. Each check takes a dataset's name, or a `Data`."""

from collections.abc import Callable

import numpy as np

from cbmzoo.data.choice import DataLike
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.recipes.recipe import read_recipe
from cbmzoo.testing.harness import require


def check_credit_and_recipe(dataset: DataLike) -> None:
    plugin = locate(dataset).dataset
    require(plugin.about.licence, "`about` states no licence.")
    require(plugin.about.citation or plugin.about.synthetic, "`about` gives no citation.")
    read_recipe(plugin.recipe)


def check_loading_twice_gives_the_same_cases(dataset: DataLike) -> None:
    first, second = (locate(dataset).cases().sorted() for _ in range(2))
    same = (first.fingerprint, first.schema) == (second.fingerprint, second.schema)
    require(same and np.array_equal(first.concepts, second.concepts), "Two loads differ.")


def check_it_can_be_split(dataset: DataLike) -> None:
    split = draw_split(locate(dataset).cases(), SplitOptions())
    require(len(set(split.train.labels.tolist())) > 1, "The training part has only one class.")


DATASET_CHECKS: list[Callable[[DataLike], None]] = [
    check_credit_and_recipe,
    check_loading_twice_gives_the_same_cases,
    check_it_can_be_split,
]
