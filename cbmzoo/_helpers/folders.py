"""Where cbmzoo keeps things, and how a folder appears whole or not at all."""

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
    moved = os.environ.get("CBMZOO_CACHE")
    return Path(moved).expanduser() if moved else platformdirs.user_cache_path("cbmzoo")


def lock_file(guarded: Path) -> Path:
    """Names a path's lock. It is in the cache, so that none is left beside what it guards."""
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
    """Names `path` if the disk fills up, which the system's own error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM or isinstance(error, WriteError):
            raise
        message = f"Cannot write {path}: {error.strerror}. Make room on that disk, and try again."
        raise WriteError(error.errno, error.strerror, message) from None


def registry_folder(kind: str) -> Path:
    return Path(str(files("cbmzoo_registry"))) / kind


def temporary_name(path: Path) -> Path:
    """A hidden name beside `path`, so that a rename never crosses file systems."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder to fill and then rename to `folder`. What is not renamed is removed."""
    staged = temporary_name(folder)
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


def write_whole(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replaces a file with all of `content` or not at all. `durable` outlasts a power cut."""
    partial = temporary_name(path)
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
    """Refuses a file that has another suffix, cannot be made, or would be replaced unasked."""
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
