"""What a dataset plugin implements, and how a user's choice of data becomes cases."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from cbmzoo import plugins
from cbmzoo.data.cases import Cases, digest
from cbmzoo.errors import CbmzooError
from cbmzoo.folders import cache_folder
from cbmzoo.options import Options


class About(Options):
    """What travels with a model trained on the data."""

    licence: str | None = None
    citation: str | None = None
    notes: tuple[str, ...] = ()
    """What a reader of the scores must be told."""
    synthetic: bool = False
    """Generated data. It lives in the cache rather than under `$CBMZOO_DATA`."""


class Dataset(ABC):
    about: About = About()
    recipe: str = "general"
    """The default recipe: a name in the registry, or the path of a TOML file."""

    def is_present(self, folder: Path) -> bool:
        return folder.is_dir() and any(folder.iterdir())

    def fetch(self, folder: Path, url: str | None) -> None:
        """Download or generate the files. `url` is a mirror that the user chose."""
        raise CbmzooError(f"This dataset does not download itself. Put its files in {folder}.")

    @abstractmethod
    def load(self, folder: Path) -> Cases: ...


@dataclass(frozen=True)
class Data:
    """A choice of data. Wherever one is taken, a dataset's name will do."""

    dataset: str
    data_dir: str | Path | None = None
    """The dataset's own folder. The default is `$CBMZOO_DATA/NAME`, or else in the cache."""
    group: str | None = None
    """A column whose values are never split apart, in addition to the dataset's own groups."""


@dataclass(frozen=True)
class Source:
    """A dataset and the folder that holds it."""

    name: str
    dataset: Dataset
    folder: Path

    def fetch(self, url: str | None = None) -> Path:
        if not self.dataset.is_present(self.folder):
            locks = cache_folder() / "locks"
            locks.mkdir(parents=True, exist_ok=True)
            with FileLock(locks / digest(str(self.folder))):
                if not self.dataset.is_present(self.folder):
                    self.dataset.fetch(self.folder, url)
        return self.folder

    def cases(self) -> Cases:
        return self.dataset.load(self.fetch())


def locate(data: Data) -> Source:
    entry = plugins.find("dataset", data.dataset)
    dataset: Dataset = entry.load()()
    shared = os.environ.get("CBMZOO_DATA")
    if data.data_dir is not None:
        folder = Path(data.data_dir)
    elif shared and not dataset.about.synthetic:
        folder = Path(shared) / entry.name
    else:
        folder = cache_folder() / "data" / entry.name
    return Source(entry.name, dataset, folder.expanduser().absolute())


def fetch(dataset: str, data_dir: str | Path | None = None, *, url: str | None = None) -> Path:
    """Download or generate a dataset unless it is there already, and return its folder."""
    return locate(Data(dataset, data_dir)).fetch(url)
