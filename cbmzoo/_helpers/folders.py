"""Where cbmzoo keeps its files, and how files and folders are written atomically."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

import platformdirs

from cbmzoo._helpers.scratch import scratch_folder
from cbmzoo.errors import CbmzooError, WriteError

CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
"""The files of a saved model. Whatever else a run folder holds is private."""
PICTURE_SUFFIXES = (".png", ".pdf", ".svg")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_folder() -> Path:
    override = os.environ.get("CBMZOO_CACHE")
    return Path(override).expanduser() if override else platformdirs.user_cache_path("cbmzoo")


def lock_file(guarded: Path) -> Path:
    """Creates the lock file for a path. It is in the cache, to keep users' folders clean."""
    path = cache_folder() / "locks" / hashlib.sha256(os.fsencode(guarded.resolve())).hexdigest()
    with writing_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return path


@contextmanager
def writing_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = (
            f"Cannot write to the cache in {cache_folder()}: {error.strerror}. Set the environment "
            "variable CBMZOO_CACHE to a folder that you can write to, and that has room."
        )
        raise WriteError(error.errno, error.strerror, message) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk into an error that names `path`, which the system's error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM or isinstance(error, WriteError):
            raise
        message = f"Cannot write {path}: {error.strerror}. Make room on that disk, and try again."
        raise WriteError(error.errno, error.strerror, message) from None


def registry_folder(kind: str) -> Path:
    return Path(str(files("cbmzoo_registry"))) / kind


def _temporary_name(path: Path) -> Path:
    """A hidden name beside `path`, so that a rename never crosses file systems."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to fill and rename to `folder`. If not renamed, it is removed."""
    staged = _temporary_name(folder)
    try:
        with writing(folder):
            staged.mkdir(parents=True)
            yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def move_folder(source: Path, target: Path) -> None:
    """Renames a folder. An empty `target` is removed first, as Windows requires."""
    with suppress(OSError):
        target.rmdir()
    source.rename(target)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to fill, which replaces `path` only if the block ends without an error.

    The file is in a scratch folder beside `path`, so a kill during a long write leaves nothing.
    """
    with writing(path), scratch_folder("output", path.parent) as scratch:
        yield (partial := scratch / "partial")
        partial.replace(path)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Writes a file atomically. If `durable`, it is also synced, to survive a power cut."""
    partial = _temporary_name(path)
    try:
        with writing(path):
            with partial.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_output(path: str | Path, suffixes: Sequence[str], *, overwrite: bool) -> Path:
    """Refuses a path that has the wrong suffix, is not writable, or exists without `overwrite`."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        choices = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
        raise CbmzooError(f"Cannot save {path}. End its name in {choices}.")
    if path.exists() and (path.is_dir() or not overwrite):
        raise CbmzooError(f"{path} exists already. Choose another name, or add --overwrite.")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise CbmzooError(f"Cannot write in {nearest}. Choose another name.")
    return path
