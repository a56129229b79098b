"""Temporary folders for patients' data, which are removed even if the process is killed."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_LOCK, _NOT_LOCKED_YET = ".in-use", ".starting"
# A process that removes the folder when its stdin closes, as it does however this process ends.
_CLEANER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def scratch_folder(purpose: str, parent: Path | None = None) -> Iterator[Path]:
    """Yields a private folder in the system's temporary folder, or a hidden one in `parent`."""
    from filelock import FileLock  # Importing it above would slow `--help` down.

    remove_abandoned_scratch(parent)
    folder = Path(tempfile.mkdtemp(prefix=f"{_prefix(parent)}{purpose}-", dir=parent)).absolute()
    command = [sys.executable, "-I", "-c", _CLEANER, str(folder)]
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        cleaner = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        # A fork of this process would keep the cleaner's input open, so it is not waited for.
        stack.callback(stack.enter_context(cleaner).kill)
        (folder / _NOT_LOCKED_YET).touch()
        stack.enter_context(FileLock(folder / _LOCK))
        (folder / _NOT_LOCKED_YET).unlink()
        # Empties the folder while the cleaner can still take over.
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def remove_abandoned_scratch(parent: Path | None = None) -> None:
    """Removes the folders whose cleaner died too, as in a power cut or a cancelled cluster job."""
    with suppress(OSError):
        for lock in (parent or Path(tempfile.gettempdir())).glob(f"{_prefix(parent)}*/{_LOCK}"):
            if _is_abandoned(lock):
                shutil.rmtree(lock.parent, ignore_errors=True)


def _is_abandoned(lock: Path) -> bool:
    from filelock import FileLock

    with suppress(OSError), FileLock(lock, timeout=0):
        return not lock.with_name(_NOT_LOCKED_YET).exists()
    return False


def _prefix(parent: Path | None) -> str:
    return "cbmzoo-" if parent is None else ".cbmzoo-"
