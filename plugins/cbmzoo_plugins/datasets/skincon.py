"""Two sets of clinical skin photographs, with the 48 concepts that SkinCon's dermatologists added.

Daneshjou et al., NeurIPS Datasets and Benchmarks, 2022. They are described in the registry's
`datasets/skincon.toml`, `ddi.toml` and `fitzpatrick17k.toml`. The images must be applied for; the
public tables are downloaded if they are not found.
"""

import os
from pathlib import Path
from typing import Any

from filelock import FileLock

from cbmzoo._helpers.folders import cache_folder
from cbmzoo.data.image.paths import EXTENSIONS
from cbmzoo.data.sources.download import download, downloading, place
from cbmzoo.data.table.columns import Table
from cbmzoo.data.table.reader import read_described_table
from cbmzoo_plugins.datasets.listed import ListedTable, registry_facts

FINDING = {"merge": {"absent": ["0"], "present": ["1"]}}


class SkinCon(ListedTable):
    def facts(self) -> dict[str, Any]:
        shared = registry_facts("skincon")
        return shared | {"concepts": dict.fromkeys(shared["concepts"], FINDING)} | super().facts()

    def is_present(self, folder: Path) -> bool:
        names = (name for _, _, names in os.walk(folder, followlinks=True) for name in names)
        return any(name.rpartition(".")[2].lower() in EXTENSIONS for name in names)

    def table(self, folder: Path) -> Table:
        description, join = self.description, self.description.join
        assert join
        join = join.model_copy(update={"table": str(self._find(join.table, folder))})
        paths = {"table": str(self._find(str(description.table), folder)), "join": join}
        table = read_described_table(description.model_copy(update=paths), folder)
        # SkinCon's first release has no column of flags.
        (flag,) = description.drop
        return table if table.has(flag) else table.with_column(flag, [""] * len(table))

    def _find(self, name: str, folder: Path) -> Path:
        if name not in self.source:
            return folder / name
        homes = [folder, folder.parent / "skincon"]
        if shared := os.environ.get("CBMZOO_DATA"):
            homes.append(Path(shared, "skincon"))
        for home in homes:
            if (home / name).is_file():
                return (home / name).absolute()
        cache = cache_folder().absolute() / "data" / "skincon"
        cache.mkdir(parents=True, exist_ok=True)
        url = self.source[name]["folder"] + name
        with FileLock(cache / ".lock"):
            if not (cache / name).is_file():
                with downloading(cache, f"Put {url} in {folder}.") as scratch:
                    download(url, scratch / name, self.source[name]["sha256"])
                    place([name], scratch, cache)
        return cache / name


class Ddi(SkinCon):
    name = "ddi"
    access = (
        "Accept Stanford's research use agreement at https://ddi-dataset.github.io, and put "
        "ddi_metadata.csv and the images in {folder}, loose or in a subfolder."
    )

    def is_present(self, folder: Path) -> bool:
        return (folder / "ddi_metadata.csv").is_file() and super().is_present(folder)

    def table(self, folder: Path) -> Table:
        table, other_name = super().table(folder), "malignancy(malig=1)"
        if table.has(other_name) and not table.has(self.description.label):
            return table.with_column(self.description.label, table.column(other_name).cells)
        return table


class Fitzpatrick17k(SkinCon):
    name = "fitzpatrick17k"
    access = (
        "Ask for the images with the form at https://github.com/mattgroh/fitzpatrick17k, and put "
        "them in {folder}, named by their md5hash. With only some, add --skip-unusable."
    )
