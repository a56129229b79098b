"""The folder of a comparison: claiming it, and writing a report without losing the last one."""

import json
import logging
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import nn

from cbmzoo._helpers.folders import write_whole
from cbmzoo._helpers.record import Record
from cbmzoo.data.cases import digest
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.words import neutral_names, rare_words
from cbmzoo.nn.interfaces import weights_digest
from cbmzoo.reports.comparison_files import FIGURES
from cbmzoo.reports.withholding import without_rare_words
from cbmzoo.training.experiment import Experiment

log = logging.getLogger(__name__)
MARKER, EARLIER = ".cbmzoo-comparison", "earlier"
_OWN_NAMES = {"report", "results", "runs", "stress", "measured", *FIGURES}


def default_folder(
    kind: str, experiment: Experiment, changes: Mapping[str, Any], seed: int
) -> Path:
    """A folder named after all that the runs share, so that the same command finds it again."""
    cases, split = experiment.cases, experiment.split_options(0)
    shared = [cases.fingerprint, cases.concepts.tolist(), experiment.recipe.model_dump()]
    shared += filter(
        None, [cases.further_digest, experiment.decision.model_dump(exclude_none=True)]
    )
    plain = {k: weights_digest(v) if isinstance(v, nn.Module) else v for k, v in changes.items()}
    facts = [[*shared, split.model_dump(), seed], repr(plain), experiment.fabric.world_size]
    return Path("runs", f"{kind}-{experiment.source.name}-{digest(facts)[:6]}")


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


def shareable[Results: Record](
    results: Results, experiment: Experiment, *, allow_rare: bool
) -> Results:
    """A report's results, without the words of a user's own data that hardly any patients have."""
    if allow_rare or experiment.source.is_listed:
        return results
    cases = experiment.cases
    return without_rare_words(results, neutral_names(cases.schema, rare_words(cases)))


def write_outputs(folder: Path, files: Mapping[str, bytes], *, keep_earlier: bool) -> None:
    """Writes a report's files. An empty one is removed."""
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
