"""Downloads that leave either verified files or nothing."""

import logging
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pooch

from cbmzoo.errors import CbmzooError

log = logging.getLogger(__name__)
RETRIES = 2
MAX_UNPACKED_BYTES = 4 * 2**30
_BROKEN_ARCHIVE = (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


class DownloadError(Exception):
    """Why a download cannot be used. `downloading` adds what to do about it."""


@contextmanager
def downloading(folder: Path, by_hand: str) -> Iterator[Path]:
    """A scratch folder inside `folder`. A failure within the block ends in the `by_hand` advice.

    The caller holds the dataset's lock, so what is found there is left from a killed download.
    """
    scratch = folder / ".download"
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        yield scratch
    except (DownloadError, OSError, ValueError, *_BROKEN_ARCHIVE) as error:
        raise CbmzooError(
            f"The download failed: {error}\n"
            f"Run the command again, or place the files by hand. {by_hand}\n"
            "To try cbmzoo without any download, use --dataset demo."
        ) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def download(url: str, path: Path, sha256: str | None = None) -> Path:
    log.info("Downloading %s", url)
    source = pooch.Pooch(path.parent, "", {path.name: sha256}, {path.name: url}, RETRIES)
    pooch.get_logger().setLevel("WARNING")
    source.fetch(path.name, downloader=pooch.HTTPDownloader(progressbar=True, chunk_size=2**16))
    return path


def unpack_tar(archive: Path, inside: str, target: Path) -> None:
    """Unpack the plain files below the archive's `<top folder>/<inside>` into `target`."""
    unpacked = 0
    with tarfile.open(archive) as tar:
        for member in tar:
            name = member.name.partition("/")[2]
            if member.isfile() and name.startswith(inside):
                unpacked += member.size
                if unpacked > MAX_UNPACKED_BYTES:
                    raise DownloadError("the archive is far larger than the dataset.")
                tar.extract(member.replace(name=name.removeprefix(inside)), target, filter="data")


def unpack_zip(archive: Path, names: Sequence[str] | None, target: Path) -> None:
    """Unpack the named files, or all. `ZipFile.extract` keeps them inside `target`."""
    with zipfile.ZipFile(archive) as bundle:
        members = {member.filename: member for member in bundle.infolist()}
        names = list(members) if names is None else names
        if lacking := [name for name in names if name not in members]:
            raise DownloadError(f"the archive lacks {lacking[0]}.")
        if sum(members[name].file_size for name in names) > MAX_UNPACKED_BYTES:
            raise DownloadError("the archive is far larger than the dataset.")
        bundle.extractall(target, names)


def place(names: Sequence[str], source: Path, folder: Path) -> None:
    """Move files into `folder` in the given order. A file that is already there stays."""
    for name in names:
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).rename(folder / name)
