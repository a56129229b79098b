"""Where a run goes. It appears atomically, and replaces earlier work only if the user asks.

While `NAME` trains, its state is in the file `NAME.resume` beside it.
"""

import glob
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cbmzoo._helpers.folders import lock_file, move_folder, staged_folder
from cbmzoo.errors import CbmzooError
from cbmzoo.runs.checkpoint import Checkpoint
from cbmzoo.runs.folder import is_run
from cbmzoo.runs.records import RUN_FACTS, read_json

log = logging.getLogger(__name__)
RunIdentity = Mapping[str, Any]
"""All that decides a run's result, as flat keys such as `train.lr`."""


@dataclass(frozen=True)
class Destination:
    folder: Path
    overwrite: bool
    resume: bool
    fixed: bool
    """Whether the user chose this folder. If not, it gets a number when it is taken."""

    @classmethod
    def choose(cls, out: str | Path | None, name: str, *, overwrite: bool, resume: bool) -> Self:
        """Chooses a run's folder, and refuses now what would fail when training ends."""
        folder = Path("runs", name) if out is None else Path(out).expanduser()
        if folder.is_symlink():
            folder = folder.resolve()
        if os.path.ismount(folder) or Path.cwd().is_relative_to(folder.resolve()):
            raise CbmzooError(f"A run cannot replace {folder} itself. Use --out {folder / name}.")
        chosen = cls(folder, overwrite, resume, fixed=out is not None or overwrite)
        if chosen.fixed:
            chosen._check_available()
        nearest = next(parent for parent in folder.absolute().parents if parent.exists())
        try:
            with staged_folder(nearest / name):
                return chosen
        except OSError as error:
            raise CbmzooError(
                f"Cannot write in {nearest}: {error.strerror}. Choose another --out."
            ) from None

    @property
    def checkpoint(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.resume")

    @property
    def folds(self) -> Path:
        """Where a final model's cross-validation runs are kept, until that model is saved."""
        return self.folder.with_name(f"{self.folder.name}.folds")

    def claim(self, identity: RunIdentity, held: ExitStack) -> Self:
        """Returns the destination to use, locked for this process until `held` closes."""
        if self.fixed:
            if not self._lock(held):
                raise CbmzooError(f"Another run is writing {self.folder}. Choose another --out.")
            return self._continued(identity) if self.resume else self
        if self.resume:
            earlier = [replace(self, folder=folder) for folder in self._earlier()]
            same = [run for run in earlier if identity in (run._unfinished(), run._finished())]
            for run in same or [run for run in earlier if run._unfinished()]:
                if run._lock(held):
                    return run._continued(identity)
            log.info("There is nothing to resume, so training starts at the beginning.")
        free = (replace(self, folder=folder) for folder in self._names() if not _is_taken(folder))
        return next(run for run in free if not run.has_progress() and run._lock(held))

    def check(self, identity: RunIdentity) -> None:
        """Refuses, without claiming the folder, a run that could not be resumed in it."""
        if self.resume:
            self._continued(identity)

    def is_finished(self, identity: RunIdentity) -> bool:
        return self.resume and self._finished() == identity

    def publish(self, write: Callable[[Path], None]) -> Path:
        """Has `write` fill a hidden folder, which then becomes the run with one rename."""
        with staged_folder(self.folder) as staged:
            write(staged)
            if self.overwrite and is_run(self.folder):
                self.folder.rename(self._replaced)
            for folder in self._names():
                try:
                    move_folder(staged, folder)
                    break
                except OSError:
                    if not _is_taken(folder):
                        self.tidy()
                        raise
        if folder != self.folder:
            log.warning("%s was taken during training, so this run is in %s.", self.folder, folder)
        self.tidy()
        self.checkpoint.unlink(missing_ok=True)
        return folder

    def tidy(self) -> None:
        """Finishes or undoes a replacement, and removes what a killed run was writing."""
        if self._replaced.is_dir() and not self.folder.exists():
            move_folder(self._replaced, self.folder)
        elif self._replaced.is_dir():
            # Only the run's own files are replaced. Whatever else the user keeps there stays.
            for path in self._replaced.iterdir():
                if not (self.folder / path.name).exists():
                    path.rename(self.folder / path.name)
            shutil.rmtree(self._replaced)
        for name in (self.folder.name, self.checkpoint.name):
            for path in self.folder.parent.glob(f".{glob.escape(name)}.{'?' * 12}.partial"):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def _check_available(self) -> None:
        if _is_taken(self.folder) and not is_run(self.folder):
            raise CbmzooError(f"{self.folder} exists and is not a run. Choose another --out.")
        if self.overwrite or self.resume:
            return
        if is_run(self.folder):
            raise CbmzooError(
                f"{self.folder} already holds a run. Choose another --out, or add --overwrite."
            )
        if self.has_progress():
            raise CbmzooError(
                f"A run into {self.folder} is unfinished. Add --resume to continue it, or "
                "--overwrite to start again."
            )

    def _continued(self, identity: RunIdentity) -> Self:
        unfinished = self._unfinished()
        earlier = unfinished or (None if self.overwrite else self._finished())
        if earlier is not None and earlier.get("format") != identity.get("format"):
            raise CbmzooError(
                f"Cannot resume {self.folder}, because another version of cbmzoo trained it. "
                "Choose another --out, or use --overwrite, and not --resume, to train it again."
            )
        if earlier is not None and earlier != identity:
            raise CbmzooError(
                f"Cannot resume {self.folder}, because {describe_changes(earlier, identity)}. "
                "Change that back, or choose another --out."
            )
        # State beside a finished run means that the interrupted run was to replace it.
        return replace(self, overwrite=self.overwrite or unfinished is not None)

    def _unfinished(self) -> RunIdentity | None:
        if not self.checkpoint.is_file():
            return None
        return Checkpoint.peek(self.checkpoint)[0]

    def _finished(self) -> RunIdentity | None:
        if not is_run(self.folder):
            return None
        return dict(read_json(self.folder / RUN_FACTS).get("identity", {}))

    def has_progress(self) -> bool:
        if not self.checkpoint.is_file():
            return False
        return Checkpoint.peek(self.checkpoint)[1].step > 0 or is_run(self.folds / "fold-0")

    def _lock(self, held: ExitStack) -> bool:
        try:
            held.enter_context(FileLock(lock_file(self.folder), timeout=0))
        except Timeout:
            return False
        self.tidy()
        return True

    @property
    def _replaced(self) -> Path:
        return self.folder.with_name(f".{self.folder.name}.replaced")

    def _names(self) -> Iterator[Path]:
        yield self.folder
        yield from (self.folder.with_name(f"{self.folder.name}-{n}") for n in count(2))

    def _earlier(self) -> list[Path]:
        """Runs under this default name, finished or not, the newest first."""
        name = self.folder.name
        paths = sorted(self.folder.parent.glob(f"{glob.escape(name)}*"), key=os.path.getmtime)
        names = dict.fromkeys(path.name.removesuffix(".resume") for path in reversed(paths))
        numbered = [n for n in names if n == name or n.removeprefix(f"{name}-").isdecimal()]
        return [self.folder.with_name(n) for n in numbered]


def describe_changes(earlier: RunIdentity, now: RunIdentity) -> str:
    def shown(identity: RunIdentity, key: str) -> str:
        return repr(identity[key]) if key in identity else "not set"

    changed = [key for key in {**now, **earlier} if earlier.get(key) != now.get(key)]
    return "; ".join(
        f"{key} have changed"
        if key.startswith("the ")
        else f"{key} was {shown(earlier, key)} and is now {shown(now, key)}"
        for key in changed[:8]
    )


def _is_taken(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
