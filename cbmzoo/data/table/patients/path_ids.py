"""Patients' ids inside the images' paths: in a folder's name, or in the file's."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from cbmzoo.data.cases import Indices
from cbmzoo.data.image.paths import without_extension
from cbmzoo.data.table.patients.identifiers import holds_dates, label_agreement, looks_like_ids
from cbmzoo.errors import CbmzooError

FOLDER, FILENAME = "folder", "filename"
"""What `--group` takes in place of a column."""
_MOST_PARTS = 8


def ids_in_paths(word: str, paths: Sequence[str], labels: Indices) -> list[str]:
    """The patient of each path, for `--group folder` or `--group filename`."""
    choices = [cells for cells in candidates(word, paths) if all(cells) and not holds_dates(cells)]
    fitting = [cells for cells in choices if looks_like_ids(word, cells, labels)]
    # With few patients nothing looks like an id, so the first part that recurs is used.
    fitting = fitting or [cells for cells in choices if 1 < len(set(cells)) < len(cells)][:1]
    if not fitting:
        raise CbmzooError(
            f"--group {word} finds no part of paths such as {paths[0]} that several images share. "
            "Group by the patients' column instead. If each image is of another patient, leave "
            "--group out."
        )
    return max(fitting, key=lambda c: (round(label_agreement(c, labels) * 3), -len(set(c))))


def suggests_ids(word: str, paths: Sequence[str], labels: Indices) -> bool:
    if word == FOLDER and any(looks_like_ids(word, cells, labels) for cells in _folders(paths)):
        return True
    return any(is_shared_id(cells, labels) for cells in candidates(word, paths))


def is_shared_id(cells: Sequence[str], labels: Indices) -> bool:
    """Whether ids are shared by related cases. For a piece of a name, the labels must agree."""
    numbered = any(map(str.isdigit, cells[0]))
    return numbered and looks_like_ids("", cells, labels) and label_agreement(cells, labels) > 0.3


def candidates(word: str, paths: Sequence[str]) -> Iterator[list[str]]:
    """Every way to cut an id out of the paths, the likeliest first."""
    if word == FILENAME:
        yield from pieces([without_extension(PurePosixPath(path).name) for path in paths])
        return
    levels = list(_folders(paths))
    yield from levels
    for names in levels:
        if len(set(names)) > 1:
            yield from pieces(names)


def pieces(names: Sequence[str]) -> Iterator[list[str]]:
    """Cuts names like `P01_left_2`: without the last part, to the first parts, and each alone."""
    parts = [re.findall(r"[\W_]*[^\W_]+", name) for name in names]
    if max(map(len, parts)) == 1:
        # A letter may follow the id without a separator, as in 0001a and 0001b.
        parts = [re.findall(r"\D*\d+|\D+", name) for name in names]
    most = min(max(map(len, parts)), _MOST_PARTS)
    cuts = [slice(-1), *map(slice, range(1, most)), *(slice(n, n + 1) for n in range(1, most))]
    if most > 1:
        for cut in cuts:
            yield ["".join(words[cut] or words).strip("_-. ") for words in parts]


def _folders(paths: Sequence[str]) -> Iterator[list[str]]:
    """The folders' names at each level, counted from the top and, if that differs, from below."""
    parts = [PurePosixPath(path).parts[:-1] for path in paths]
    depths = set(map(len, parts))
    for level in range(-max(depths) if len(depths) > 1 else 0, max(depths)):
        yield [names[level] if -len(names) <= level < len(names) else "" for names in parts]
