"""Maps of tumour-infiltrating lymphocytes in TCGA slides, labelled by cancer type.

Saltz et al., Cell Reports 23(1):181-193, 2018. The columns, the source and the credit are in the
registry's `datasets/til.toml`.
"""

import hashlib
from pathlib import Path

from cbmzoo.data.cases import digest
from cbmzoo.data.sources.download import DownloadError, download, downloading, place, unpack_tar
from cbmzoo.data.table.columns import Table
from cbmzoo.data.table.formats.files import read_table
from cbmzoo_plugins.datasets.listed import ListedTable


class Til(ListedTable):
    name = "til"

    def is_present(self, folder: Path) -> bool:
        # A download places the table last, so an interrupted one is never taken for complete.
        table = folder / str(self.description.table)
        return table.is_file() and any(folder.glob("[!.]*/**/*.png"))

    def fetch(self, folder: Path, url: str | None) -> None:
        table, inside = str(self.description.table), self.source["inside"]
        by_hand = (
            f"Get {self.source['url']} and copy `data` and `images` from its {inside} "
            f"into {folder}, so that {folder / table} exists."
        )
        with downloading(folder, by_hand) as scratch:
            archive = download(url or self.source["url"], scratch / "til.tar.gz")
            unpack_tar(archive, inside, scratch / "files")
            place([*self._verified_maps(scratch / "files"), table], scratch / "files", folder)

    def table(self, folder: Path) -> Table:
        table = super().table(folder)
        # In a TCGA barcode, such as TCGA-A2-A0CO, the second field is the contributing hospital.
        sites = [patient[5:7].upper() for patient in table.column("PatientID").cells]
        return table if table.has("site") else table.with_column("site", sites)

    def _verified_maps(self, folder: Path) -> list[str]:
        """Checks the maps by their content, because GitHub's archives change byte for byte."""
        table, column = folder / str(self.description.table), str(self.description.image)
        if _sha256(table) != self.source["table_sha256"]:
            raise DownloadError("the table in the archive is not the published one.")
        maps = sorted(read_table(table, [column]).column(column).cells)
        if digest([[name, _sha256(folder / name)] for name in maps]) != self.source["maps_sha256"]:
            raise DownloadError("the maps in the archive are not the published ones.")
        return maps


def _sha256(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
