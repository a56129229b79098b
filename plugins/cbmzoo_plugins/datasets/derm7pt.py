"""Dermoscopy images with the criteria of the seven-point checklist.

Kawahara et al., IEEE JBHI 23(2):538-546, 2019. It is described in the registry's
`datasets/derm7pt.toml`.
"""

from pathlib import Path

from cbmzoo.data.cases import Cases
from cbmzoo.data.table.columns import Table
from cbmzoo.data.table.formats.files import read_table
from cbmzoo.errors import CbmzooError
from cbmzoo_plugins.datasets.listed import ListedTable

RELEASE = "release_v0"


class Derm7pt(ListedTable):
    name = "derm7pt"
    access = f"Apply at https://derm.cs.sfu.ca, and unpack it so that {{folder}}/{RELEASE} exists."

    def is_present(self, folder: Path) -> bool:
        return (_release(folder) / str(self.description.table)).is_file()

    def load(self, folder: Path) -> Cases:
        return super().load(_release(folder))

    def table(self, folder: Path) -> Table:
        """Reads the table, with the official split, whose files list its rows counted from 0."""
        table = super().table(folder)
        parts = [""] * len(table)
        for part in ("train", "valid", "test"):
            listed = read_table(folder / f"meta/{part}_indexes.csv", ["indexes"]).column("indexes")
            for row, cell in enumerate(listed.cells):
                if not cell.isdecimal() or int(cell) >= len(table) or parts[int(cell)]:
                    raise CbmzooError(
                        f"{listed.at(row)}: '{cell}' repeats a position, or is outside the "
                        f"{len(table):,} rows of {table.name}. Use both files as published."
                    )
                parts[int(cell)] = part
        return table.with_column("part", parts)


def _release(folder: Path) -> Path:
    return folder / RELEASE if (folder / RELEASE).is_dir() else folder
