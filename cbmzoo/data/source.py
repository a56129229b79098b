"""How a choice of data becomes checked cases."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from cbmzoo import plugins
from cbmzoo.data.cases import Cases
from cbmzoo.data.checks import checked, refusal
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.data.dataset import Dataset, TableDataset
from cbmzoo.data.description import Columns
from cbmzoo.data.own import OwnTable
from cbmzoo.data.table_files import SUFFIXES
from cbmzoo.data.tables import header_key
from cbmzoo.errors import CbmzooError
from cbmzoo.folders import cache_folder, lock_file
from cbmzoo.schema import Schema

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """A dataset and the folder that holds it."""

    name: str
    dataset: Dataset
    folder: Path
    data: Data
    file: Path | None = None
    """The table or description, if this is the user's own data."""

    def fetch(self, url: str | None = None) -> Path:
        if not self.dataset.is_present(self.folder):
            with FileLock(lock_file(self.folder)):
                if not self.dataset.is_present(self.folder):
                    self.dataset.fetch(self.folder, url)
        return self.folder

    def usable_cases(self) -> Cases:
        return checked(self.dataset.load(self.fetch()))

    def cases(self) -> Cases:
        """Refuses data with unusable cases, unless the user chose to skip them."""
        cases = self.usable_cases()
        if cases.unusable and not self.data.skip_unusable:
            raise refusal(cases.unusable, len(cases))
        for note in cases.notes:
            log.info(note)
        return cases

    def columns(self, schema: Schema) -> Columns | None:
        """What a model keeps of the description, so that it can read other tables alike."""
        if not isinstance(self.dataset, TableDataset):
            return None
        kept = self.dataset.description.model_dump(include=set(Columns.model_fields))
        for column, rules in kept["concepts"].items():
            if rules["separator"]:
                # In another table, a value that never occurs is absent rather than unknown.
                start = f"{column}: "
                rules["values"] = [n[len(start) :] for n in schema.names if n.startswith(start)]
        return Columns(**kept)

    def subgroups(self, asked: Sequence[str], cases: Cases) -> list[str]:
        """The columns to score by: those asked for, or else the dataset's own."""
        if asked or not isinstance(self.dataset, TableDataset):
            return [asked] if isinstance(asked, str) else list(asked)
        present = set(map(header_key, cases.columns))
        return [name for name in self.dataset.description.subgroups if header_key(name) in present]

    def record(self) -> dict[str, Any]:
        """The choice as JSON, with whole paths. It is private: it stays in the run folder."""
        where = {"dataset": str(self.file or self.name), "data_dir": str(self.folder)}
        return asdict(self.data) | where


def locate(choice: DataLike, inherited: Columns | None = None) -> Source:
    """`inherited` is how a model read its own table. Flags change it."""
    data = as_data(choice)
    if data.dataset is None:
        raise CbmzooError("Say which data to use, with --dataset.")
    keys = ("image", "label", "concepts", "sheet")
    flags = {key: getattr(data, key) for key in keys if getattr(data, key) is not None}
    if isinstance(data.concepts, str):
        flags["concepts"] = [name.strip() for name in data.concepts.split(",")]
    folder = Path(data.data_dir).expanduser().absolute() if data.data_dir is not None else None
    path = Path(data.dataset).expanduser().absolute()
    if path.suffix.lower() in {*SUFFIXES, ".toml"}:
        own = OwnTable(path, flags | ({"group": data.group} if data.group else {}), inherited)
        return Source(path.stem, own, folder or path.parent / own.description.images, data, path)

    try:
        entry = plugins.find("dataset", str(data.dataset))
    except CbmzooError as error:
        raise CbmzooError(
            f"{error} For your own data, give a .csv, .tsv, .xlsx or .toml."
        ) from None
    if flags:
        raise CbmzooError(
            f"--{next(iter(flags))} is for your own table. '{entry.name}' knows its columns."
        )
    dataset: Dataset = entry.load()()
    shared = os.environ.get("CBMZOO_DATA")
    if shared and not dataset.about.synthetic:
        default = Path(shared, entry.name).expanduser().absolute()
    else:
        default = cache_folder().absolute() / "data" / entry.name
    return Source(entry.name, dataset, folder or default, data)


def fetch(dataset: str, data_dir: str | Path | None = None, *, url: str | None = None) -> Path:
    """Download or generate a dataset unless it is there already, and return its folder."""
    return locate(Data(plugins.find("dataset", dataset).name, data_dir)).fetch(url)
