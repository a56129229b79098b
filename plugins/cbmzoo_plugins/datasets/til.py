"""Maps of tumour-infiltrating lymphocytes in TCGA slides, labelled by cancer type.

Saltz et al., Cell Reports 23(1):181-193, 2018. The columns, the source and the credit are in the
registry's `datasets/til.toml`.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.description import Description, read_cases
from cbmzoo.data.download import DownloadError, download, downloading, place, unpack_tar
from cbmzoo.data.source import About, Dataset
from cbmzoo.data.tables import read_table
from cbmzoo.folders import registry_folder
from cbmzoo.options import read_toml

FACTS = read_toml(registry_folder("datasets") / "til.toml")


class Til(Dataset):
    about = About(**FACTS["about"])
    recipe = "til"
    description = Description(**FACTS["description"])
    source: dict[str, str] = FACTS["source"]

    def is_present(self, folder: Path) -> bool:
        # A download places the table last, so an interrupted one is never taken for complete.
        return (folder / self.description.table).is_file() and any(folder.glob("[!.]*/**/*.png"))

    def fetch(self, folder: Path, url: str | None) -> None:
        table, inside, url = (
            self.description.table,
            self.source["inside"],
            url or self.source["url"],
        )
        by_hand = (
            f"Get {self.source['url']} and copy `data` and `images` from its {inside} "
            f"into {folder}, so that {folder / table} exists."
        )
        with downloading(folder, by_hand) as scratch:
            unpack_tar(download(url, scratch / "til.tar.gz"), inside, scratch / "files")
            place([*self._verified_maps(scratch / "files"), table], scratch / "files", folder)

    def load(self, folder: Path) -> Cases:
        cases = read_cases(self.description, folder)
        # In a TCGA barcode, such as TCGA-A2-A0CO, the second field is the contributing hospital.
        sites = [patient[5:7].upper() for patient in cases.groups]
        return replace(cases, columns={"site": sites, self.description.group: cases.groups})

    def _verified_maps(self, folder: Path) -> list[str]:
        """GitHub's archives are not stable byte for byte, so it is the content that is checked."""
        table, column = folder / self.description.table, self.description.image
        if _sha256(table) != self.source["table_sha256"]:
            raise DownloadError("the table in the archive is not the published one.")
        maps = sorted(read_table(table, [column]).column(column))
        if digest([[name, _sha256(folder / name)] for name in maps]) != self.source["maps_sha256"]:
            raise DownloadError("the maps in the archive are not the published ones.")
        return maps


def _sha256(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
