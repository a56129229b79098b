"""`Data`: a user's choice of data. It imports nothing heavy, for the command line's sake."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Data:
    """A choice of data. Wherever one is taken, a dataset's name or a file's path will do."""

    dataset: str | Path | None = None
    """A listed dataset, a table or a TOML description. None: what a model was trained on."""
    data_dir: str | Path | None = None
    """A listed dataset's folder, or the folder of a table's images."""
    group: str | None = None
    """A column whose values are never split apart, in addition to the dataset's own groups.
    It may also be "folder" or "filename", or "none" for cases that are independent."""
    image: str | None = None
    label: str | None = None
    concepts: Sequence[str] | None = None
    """These three name columns of a table."""
    sheet: str | None = None
    skip_unusable: bool = False
    """Go on without cases that lack a readable image, a label or a group."""
    split: str | None = None
    """The column of an official split, or "none" to draw one."""
    blank: str | None = None
    """What a blank means in a column of ticks: "absent" or "unknown"."""
    other_people: bool | None = None
    """Whether ids that a model was trained on stand for other people in this data."""


DataLike = str | Path | Data


def as_data(data: DataLike | None) -> Data:
    return data if isinstance(data, Data) else Data(data)
