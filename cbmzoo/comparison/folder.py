"""The folder of a report: claiming it, and writing the report without losing the last one."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from torch import nn

from cbmzoo._helpers.folders import write_atomically
from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.comparison.setup import ComparisonSetup
from cbmzoo.data.cases import digest
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.words import neutral_names, rare_words
from cbmzoo.nn.interfaces import weights_digest
from cbmzoo.reports.comparison_files import FIGURES, report_files
from cbmzoo.reports.results import ComparisonResults, StressResults
from cbmzoo.reports.withholding import without_rare_words

log = logging.getLogger(__name__)
_MARKER = ".cbmzoo-comparison"
_RESERVED_NAMES = {"report", "results", "runs", "stress", "measured", *FIGURES}


@contextmanager
def claimed_folder(setup: ComparisonSetup) -> Iterator[Path]:
    """Yields the report's folder, which no other comparison can write to meanwhile."""
    out = setup.arguments["out"]
    folder = Path(out).expanduser() if out else _default_folder(setup)
    with ExitStack() as stack:
        on_rank_zero(setup.experiment.fabric, lambda: _claim(folder, stack))
        yield folder


def _default_folder(setup: ComparisonSetup) -> Path:
    """A folder named after all that the runs share, so that the same command finds it again."""
    experiment, cases = setup.experiment, setup.experiment.cases
    shared = [cases.fingerprint, cases.concepts.tolist(), experiment.recipe.model_dump()]
    shared += [cases.extras_digest, experiment.decision.model_dump()]
    shared += [experiment.split_options(0).model_dump(), setup.arguments["seed"]]
    changes = {
        key: weights_digest(value) if isinstance(value, nn.Module) else value
        for key, value in setup.changes.items()
    }
    key = digest([shared, repr(changes), experiment.fabric.world_size])
    return Path("runs", f"{setup.function.__name__}-{experiment.source.name}-{key[:6]}")


def _claim(folder: Path, stack: ExitStack) -> None:
    """Locks the folder until `stack` closes, unless a report would replace someone else's file."""
    if folder.exists() and not (folder / _MARKER).exists():
        paths = list(folder.iterdir()) if folder.is_dir() else [folder]
        if clashes := [path for path in paths if path.stem in _RESERVED_NAMES or path == folder]:
            raise CbmzooError(f"{clashes[0]} is not from a comparison. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise CbmzooError(
            f"Another comparison is writing {folder}. Wait for it, or choose another --out."
        ) from None
    (folder / _MARKER).touch()


def reported_methods(folder: Path) -> set[str]:
    """The methods of the report that is in the folder already, if any."""
    with suppress(OSError, ValueError, KeyError):
        return set(json.loads((folder / "results.json").read_bytes())["methods"])
    return set()


def write_report[Results: ComparisonResults | StressResults](
    setup: ComparisonSetup, folder: Path, results: Results
) -> Results:
    """Writes the report, and returns the results as it has them.

    In a user's own data, words that hardly any patients have get neutral names. An earlier report
    with other results is copied to `earlier/` first.
    """
    cases = setup.experiment.cases
    if not (setup.arguments["allow_rare"] or setup.experiment.source.is_listed):
        results = without_rare_words(results, neutral_names(cases.schema, rare_words(cases)))
    files = report_files(results)
    previous = folder / "results.json"
    differs = previous.is_file() and previous.read_bytes() != files[previous.name]
    if differs and not setup.arguments.get("overwrite"):
        backup = next(path for n in count(1) if not (path := folder / "earlier" / str(n)).exists())
        backup.mkdir(parents=True)
        for name in files:
            if (folder / name).is_file():
                shutil.copy2(folder / name, backup)
        log.info("The earlier report is kept in %s.", backup)
    for name, content in files.items():
        if content:
            write_atomically(folder / name, content)
        else:
            (folder / name).unlink(missing_ok=True)
    return results
