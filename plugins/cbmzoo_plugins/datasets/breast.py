"""BrEaST: ultrasound images of breast lesions, with masks and BI-RADS descriptors.

Pawłowska et al., Scientific Data 11:148, 2024. It is described in the registry's
`datasets/breast.toml`.
"""

from pathlib import Path

from cbmzoo.data.sources.download import DownloadError, download, downloading, place, unpack_zip
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Table
from cbmzoo_plugins.datasets.listed import ListedTable

MARGINS = ("circumscribed", "angular", "indistinct", "microlobulated", "spiculated")


class Breast(ListedTable):
    name = "breast"

    def is_present(self, folder: Path) -> bool:
        return self._has_images(folder) and (folder / str(self.description.table)).is_file()

    def fetch(self, folder: Path, url: str | None) -> None:
        """Downloads the data. A mirror holds the workbook and the archive, under their names."""
        source, description = self.source, self.description
        workbook, archive, images = str(description.table), source["archive"], description.images
        base = (url or source["url"]).rstrip("/")
        by_hand = (
            f"Put {workbook} from {source['url']} in {folder}, and unpack {archive} there, so "
            f"that {folder / images} exists."
        )
        with downloading(folder, by_hand) as scratch:
            download(f"{base}/{workbook}", scratch / workbook, source["sha256"][workbook])
            if not self._has_images(folder):
                download(f"{base}/{archive}", scratch / archive, source["sha256"][archive])
                unpack_zip(scratch / archive, None, scratch / "files")
                first = self.table(scratch).column(str(description.image)).cells[0]
                if not (image := next((scratch / "files").rglob(first), None)):
                    raise DownloadError(f"the archive lacks {first}.")
                # One rename, so that an interruption cannot leave half of the images.
                image.parent.rename(folder / images)
            place([workbook], scratch, folder)

    def table(self, folder: Path) -> Table:
        """Adds a column for each kind of margin, of which the workbook lists several in a cell."""
        table = super().table(folder)
        cells = [cell.lower() for cell in table.column("Margin").cells]
        listed = [cell.removeprefix("not circumscribed - ").split("&") for cell in cells]
        for margin in MARGINS:
            answers = [
                "" if is_no_value(cell) else "yes" if margin in margins else "no"
                for cell, margins in zip(cells, listed, strict=True)
            ]
            table = table.with_column(f"Margin_{margin}", answers)
        return table

    def _has_images(self, folder: Path) -> bool:
        return any((folder / self.description.images).glob("*"))
