"""Finds the file that a table's cell means."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from cbmzoo.errors import CbmzooError, quoted

EXTENSIONS = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"}


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


class ImageFinder:
    """Forgives backslashes, letter case, and a missing folder or extension, but never guesses."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, cell: str) -> Path | None:
        written = PurePosixPath(cell.replace("\\", "/"))
        if os.path.isfile(self.folder / written):  # noqa: PTH113 (never raises, unlike Path's)
            return self.folder / written
        wanted = _fold(str(written))
        matches = self._by_ending.get(wanted, [])
        whole = [path for path in matches if _fold(path) == wanted]
        matches = whole or matches
        if len(matches) > 1:
            raise CbmzooError(f"'{cell}' could be {quoted(sorted(matches), 4)}. Write which one.")
        return self.folder / matches[0] if matches else None

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Each image below the folder, under every ending of its path, with and without suffix."""
        index = defaultdict(list)
        for parent, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            above = Path(parent).relative_to(self.folder).parts
            for name in names:
                stem, dot, suffix = name.rpartition(".")
                if (dot + suffix).lower() in EXTENSIONS:
                    path = "/".join((*above, name))
                    for start in range(len(above) + 1):
                        index[_fold("/".join((*above[start:], name)))].append(path)
                        index[_fold("/".join((*above[start:], stem)))].append(path)
        return index
