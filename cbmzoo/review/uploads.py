"""A folder for uploaded images that does not outlive the server."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX, _LOCK = "cbmzoo-uploads-", ".in-use"
# The cleaner's input ends when the server does, even if the server is killed.
_CLEANER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def upload_folder() -> Iterator[Path]:
    """A private folder for uploads, which is removed however the server ends."""
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    command = [sys.executable, "-I", "-c", _CLEANER, str(folder)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True),
        FileLock(folder / _LOCK),
    ):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned() -> None:
    """Removes the uploads that a server left behind, as after a power cut."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(Timeout, OSError):
            with FileLock(lock, timeout=0):
                pass
            shutil.rmtree(lock.parent)
