"""The folder of a comparison: claiming it, and writing a report without losing the last one."""

import json
import logging
import shutil
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from cbmzoo._helpers.folders import write_whole
from cbmzoo.errors import CbmzooError
from cbmzoo.reports.comparison_files import FIGURES, report_files
from cbmzoo.reports.results import ComparisonResults

log = logging.getLogger(__name__)
MARKER, EARLIER = ".cbmzoo-comparison", "earlier"
_OWN_NAMES = {"report", "results", "runs", *FIGURES}


def claim_folder(folder: Path, held: ExitStack) -> set[str]:
    """Takes the folder until `held` closes, and returns the methods of the report that is in it.

    Refuses a folder in which somebody else's file would be replaced.
    """
    if folder.exists() and not (folder / MARKER).exists():
        present = list(folder.iterdir()) if folder.is_dir() else [folder]
        if clashes := [p for p in present if p.stem in _OWN_NAMES or p == folder]:
            raise CbmzooError(f"{clashes[0]} is not from a comparison. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise CbmzooError(
            f"Another comparison is writing {folder}. Wait for it, or choose another --out."
        ) from None
    (folder / MARKER).touch()
    with suppress(OSError, ValueError, KeyError):
        return set(json.loads((folder / "results.json").read_bytes())["methods"])
    return set()


def write_outputs(folder: Path, results: ComparisonResults, *, keep_earlier: bool) -> None:
    """Writes the report's files. All are made before the first is replaced."""
    files = report_files(results)
    earlier = [folder / name for name in files if (folder / name).is_file()]
    before = folder / "results.json"
    if keep_earlier and before.is_file() and before.read_bytes() != files[before.name]:
        kept = next(path for n in count(1) if not (path := folder / EARLIER / str(n)).exists())
        kept.mkdir(parents=True)
        for path in earlier:
            shutil.copy2(path, kept)
        log.info("The earlier report is kept in %s.", kept)
    for name, content in files.items():
        if content:
            write_whole(folder / name, content)
        else:
            (folder / name).unlink(missing_ok=True)
