"""Progress bars on stderr. They stay out of logs and pipes."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], title: str, unit: str = "image") -> "tqdm[T]":
    return tqdm(items, title, unit=unit, disable=None, leave=False, delay=0.5)
