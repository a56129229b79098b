"""Progress bars on stderr. They stay out of logs and pipes."""

from collections.abc import Iterable

from tqdm import tqdm

from cbmzoo._helpers.launch import is_first_process

_is_hidden = False


def hide_progress() -> None:
    global _is_hidden
    _is_hidden = True


def progress[T](
    items: Iterable[T], title: str, unit: str = "image", total: int | None = None
) -> "tqdm[T]":
    hidden = None if is_first_process() and not _is_hidden else True
    return tqdm(items, title, total, unit=unit, disable=hidden, leave=False, delay=0.5)
