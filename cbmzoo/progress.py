"""Progress bars on stderr. They stay out of logs and pipes."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(
    items: Iterable[T] | None, title: str, unit: str = "image", total: int | None = None
) -> "tqdm[T]":
    """A bar over `items`, or one of `total` units that the caller advances."""
    return tqdm(items, title, total, unit=unit, disable=None, leave=False, delay=0.5)  # type: ignore[arg-type]
