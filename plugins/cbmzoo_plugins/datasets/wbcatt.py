"""White blood cells of five types, each with 11 morphological attributes.

Tsutsui, Pang and Wen, NeurIPS 2023. It is described in the registry's `datasets/wbcatt.toml`.
"""

from pathlib import Path

from cbmzoo.data.sources.download import download, downloading, place, unpack_zip
from cbmzoo_plugins.datasets.listed import ListedTable

IMAGES = "PBC_dataset_normal_DIB"


class Wbcatt(ListedTable):
    name = "wbcatt"

    @property
    def tables(self) -> list[str]:
        assert isinstance(self.description.table, dict)
        return list(self.description.table.values())

    def is_present(self, folder: Path) -> bool:
        return self._has_images(folder) and all((folder / name).is_file() for name in self.tables)

    def fetch(self, folder: Path, url: str | None) -> None:
        """Downloads the data. A mirror holds the three tables and `PBC_dataset_normal_DIB.zip`."""
        source, sha256, archive = self.source, self.source["sha256"], f"{IMAGES}.zip"
        mirror = f"{url.rstrip('/')}/" if url else None
        by_hand = (
            f"Put {', '.join(self.tables)} from {source['tables']} in {folder}, and unpack "
            f"{source['images']} there, so that {folder / IMAGES} exists."
        )
        with downloading(folder, by_hand) as scratch:
            for name in self.tables:
                download((mirror or source["tables"]) + name, scratch / name, sha256[name])
            if not self._has_images(folder):
                # The archive also holds three classes without attributes, and a stray file.
                listed = self.table(scratch).column(str(self.description.image)).cells
                address = mirror + archive if mirror else source["images"]
                download(address, scratch / archive, sha256[archive])
                unpack_zip(scratch / archive, listed, scratch)
                # One rename, so that an interruption cannot leave half of the images.
                (scratch / IMAGES).rename(folder / IMAGES)
            place(self.tables, scratch, folder)

    def _has_images(self, folder: Path) -> bool:
        return any((folder / IMAGES).glob("*"))
