"""Finds the image file that a table's cell names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from cbmzoo.data.image.volumes import SLIDE_SUFFIXES, VOLUMES, unsupported_reason
from cbmzoo.data.table.columns import Column
from cbmzoo.errors import CbmzooError, quoted

EXTENSIONS = {"png", "jpg", "jpeg", "tif", "tiff", "bmp", "gif", "webp", "dcm", "dicom"}
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


def without_extension(name: str) -> str:
    stem, _, extension = name.rpartition(".")
    return stem if stem and extension.lower() in EXTENSIONS else name


def find_images(column: Column, folder: Path, *, or_above: bool = False) -> list[Path | str]:
    """Each cell's file, or why it has none.

    With `or_above`, the paths start from the nearest of `folder` and its parents that has them.
    """
    example = next(filter(None, column.cells), "")
    # A slide that is small enough is read as any TIFF is, so the decoder judges those.
    is_slide = example.lower().endswith(SLIDE_SUFFIXES)
    if example and not is_slide and all(map(unsupported_reason, filter(None, column.cells))):
        raise CbmzooError(f"{column.place} names '{example}', and {unsupported_reason(example)}")
    above = folder.absolute().parents if or_above else ()
    for finder in [ImageFinder(folder), *(ImageFinder(parent, search=False) for parent in above)]:
        files: list[Path | str] = []
        errors = []
        for row, cell in enumerate(column.cells):
            try:
                missing = f"there is no image '{cell}'." if cell else "the cell is blank."
                files.append((finder.find(cell) if cell else None) or missing)
            except CbmzooError as error:
                files.append(str(error))
                errors.append(f"{column.at(row)}: {error}")
        if any(isinstance(file, Path) for file in files):
            return files
        if errors:
            raise CbmzooError(errors[0])
    raise CbmzooError(
        f"None of the images that {column.place} names, such as '{example}', is in {folder}. "
        "Give their folder with --data-dir."
    )


def walk_visible(folder: str | os.PathLike[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    """Like `os.walk`, but skips hidden folders, and follows links unless they lead back."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
        else:
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            yield parent, folders, names


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


class ImageFinder:
    """Finds a cell's file despite backslashes, letter case or a missing folder or extension."""

    def __init__(self, folder: Path, *, search: bool = True) -> None:
        self.folder, self.search = folder, search
        self._moved: dict[str, str] = {}

    def find(self, cell: str) -> Path | None:
        written = str(PurePosixPath(cell.replace("\\", "/")))
        if os.path.isfile(self.folder / written):  # noqa: PTH113 (never raises, unlike Path's)
            return self.folder / written
        if not self.search:
            return None
        wanted = _fold(written)
        matches = self._by_ending.get(wanted, [])
        matches = [path for path in matches if _is_full_path(path, wanted)] or matches
        if not matches and _ABSOLUTE.match(written):
            matches = self._from_another_machine(wanted)
        if len(matches) > 1:
            raise CbmzooError(f"'{cell}' could be {quoted(sorted(matches), 4)}. Write which one.")
        if not matches:
            self._refuse_other_kinds(cell, written)
        return self.folder / matches[0] if matches else None

    def _refuse_other_kinds(self, cell: str, written: str) -> None:
        """Refuses a cell that names a folder, or a volume without its folder or its suffix."""
        wanted = _fold(written)
        if os.path.isdir(self.folder / written) or f"{wanted}/" in self._by_ending:  # noqa: PTH112
            raise CbmzooError(
                f"'{cell}' is a folder, but a cell must name one image file. Write a row for each "
                "image, with the patient's id in another column; or a column for each view, as in "
                f"--image front,side. Is it a folder of slices? {VOLUMES}"
            )
        if volumes := self._by_ending.get(f"{wanted}.*"):
            raise CbmzooError(f"'{cell}' is {volumes[0]}, and {unsupported_reason(volumes[0])}")

    def _from_another_machine(self, wanted: str) -> list[str]:
        """Finds the file whose whole path below the folder is how the cell ends."""
        parts = wanted.split("/")
        for ending in ("/".join(parts[start:]) for start in range(1, len(parts))):
            if matches := [p for p in self._by_ending.get(ending, []) if _is_full_path(p, ending)]:
                other = self._moved.setdefault(matches[0], wanted)
                if other != wanted:
                    raise CbmzooError(
                        f"'{wanted}' and '{other}' would both be {matches[0]}. "
                        "Write the paths as they are on this machine."
                    )
                return matches
        return []

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Each file below the folder, under every ending of its path, with and without suffix.

        A folder's endings are followed by "/", and those of a volume without its suffix by ".*".
        """
        index = defaultdict(list)
        for parent, folders, names in walk_visible(self.folder):
            below = Path(parent).relative_to(self.folder).parts
            above = (self.folder.name, *below)
            spellings = {name: {name, without_extension(name)} for name in names}
            for name in filter(unsupported_reason, names):
                spellings[name].add(f"{PurePosixPath(name.removesuffix('.gz')).stem}.*")
            spellings |= {name: {f"{name}/"} for name in folders}
            for name, endings in spellings.items():
                path = "/".join((*below, name))
                for start in range(len(above) + 1):
                    for ending in endings:
                        index[_fold("/".join((*above[start:], ending)))].append(path)
        return index


def _is_full_path(path: str, wanted: str) -> bool:
    return wanted in (_fold(path), _fold(without_extension(path)))
