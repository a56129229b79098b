"""BrEaST: ultrasound images of breast lesions, with masks and BI-RADS descriptors.

Pawłowska et al., Scientific Data 11:148, 2024. The facts are in the registry's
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
        base, workbook, images = url or source["url"], str(description.table), description.images
        by_hand = (
            f"Put {workbook} from {source['url']} in {folder}, and unpack {source['archive']} "
            f"there, so that {folder / images} exists."
        )
        with downloading(folder, by_hand) as scratch:
            for name in [workbook, *[source["archive"]] * (not self._has_images(folder))]:
                download(f"{base.rstrip('/')}/{name}", scratch / name, source["sha256"][name])
            if not self._has_images(folder):
                unpack_zip(scratch / source["archive"], None, scratch / "files")
                first = self.table(scratch).column(str(description.image)).cells[0]
                # One rename, so that an interruption cannot leave half of the images.
                for image in list((scratch / "files").rglob(first))[:1]:
                    image.parent.rename(folder / images)
                if not self._has_images(folder):
                    raise DownloadError(f"the archive lacks {first}.")
            place([workbook], scratch, folder)

    def table(self, folder: Path) -> Table:
        """Adds a column for each kind of margin, of which the workbook lists several in a cell."""
        table = super().table(folder)
        cells = [cell.lower() for cell in table.column("Margin").cells]
        listed = [cell.removeprefix("not circumscribed - ").split("&") for cell in cells]
        for margin in MARGINS:
            answers = [
                "" if is_no_value(cell) else "yes" if margin in own else "no"
                for cell, own in zip(cells, listed, strict=True)
            ]
            table = table.with_column(f"Margin_{margin}", answers)
        return table

    def _has_images(self, folder: Path) -> bool:
        return any((folder / self.description.images).glob("*"))
