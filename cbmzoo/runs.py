"""The run folder: a saved model, plus the records that name cases and must stay private."""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

from cbmzoo.card import model_card
from cbmzoo.data.split import Split
from cbmzoo.errors import CbmzooError
from cbmzoo.evaluation import RUN_FACTS, Assessment
from cbmzoo.folders import staging, temporary_name
from cbmzoo.model import CONFIG, WEIGHTS, Model
from cbmzoo.scores import Scores
from cbmzoo.text import write_csv

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path
    model: Model
    metrics: Scores
    """`{"val": {...}, "test": {...}}`, as in `metrics.json`."""
    split: Split


@dataclass(frozen=True)
class Destination:
    folder: Path
    overwrite: bool
    chosen_by_user: bool

    @classmethod
    def choose(cls, out: str | Path | None, name: str, overwrite: bool) -> Self:
        """Refuses before training starts whatever would fail when it ends."""
        folder = Path("runs", name) if out is None else Path(out).expanduser()
        if folder.is_symlink():
            folder = folder.resolve()
        if os.path.ismount(folder) or Path.cwd().is_relative_to(folder.resolve()):
            raise CbmzooError(f"A run cannot replace {folder} itself. Use --out {folder / name}.")
        if _is_taken(folder) and (out is not None or overwrite):
            if not _is_run(folder):
                raise CbmzooError(f"{folder} exists and is not a run. Choose another --out.")
            if not overwrite:
                raise CbmzooError(
                    f"{folder} already holds a run. Choose another --out, or add --overwrite."
                )
        nearest = next(parent for parent in folder.absolute().parents if parent.exists())
        try:
            with staging(nearest / name):
                return cls(folder, overwrite, out is not None)
        except OSError as error:
            raise CbmzooError(
                f"Cannot write in {nearest}: {error.strerror}. Choose another --out."
            ) from None

    def save(
        self,
        model: Model,
        split: Split,
        assessments: Mapping[str, Assessment],
        history: Sequence[Mapping[str, Any]],
        facts: Mapping[str, Any],
    ) -> Run:
        """Everything is written under a hidden name, and appears with one rename."""
        metrics = {part: assessment.scores for part, assessment in assessments.items()}
        with staging(self.folder) as staged:
            model.write(staged)
            card = model_card(model.config, metrics["test"])
            (staged / "README.md").write_text(card, encoding="utf-8")
            for name, content in [("metrics.json", metrics), (RUN_FACTS, facts)]:
                (staged / name).write_text(json.dumps(content, indent=2) + "\n")
            _write_tables(staged, split, assessments, history)
            for path in staged.iterdir():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            model.folder = self._publish(staged)
        return Run(model.folder, model, metrics, split)

    def _publish(self, staged: Path) -> Path:
        if self.overwrite and _is_run(self.folder):
            _replace_run(self.folder, staged)
            return self.folder
        for folder in self._names():
            try:
                staged.rename(folder)
                break
            except OSError:
                if not _is_taken(folder):
                    raise
        if folder != self.folder and self.chosen_by_user:
            log.warning("%s was taken during training, so this run is in %s.", self.folder, folder)
        return folder

    def _names(self) -> Iterator[Path]:
        yield self.folder
        yield from (self.folder.with_name(f"{self.folder.name}-{n}") for n in count(2))


def _is_taken(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))


def _is_run(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (CONFIG, WEIGHTS, RUN_FACTS))


def _replace_run(folder: Path, staged: Path) -> None:
    """Only the run's own files are replaced. Whatever else the user keeps there stays."""
    own = {path.name for path in staged.iterdir()}
    old = folder.rename(temporary_name(folder))
    try:
        staged.rename(folder)
    except BaseException:
        old.rename(folder)
        raise
    for path in old.iterdir():
        if path.name not in own:
            path.rename(folder / path.name)
    shutil.rmtree(old)


def _write_tables(
    folder: Path,
    split: Split,
    assessments: Mapping[str, Assessment],
    history: Sequence[Mapping[str, Any]],
) -> None:
    members = [(i, split.groups[i], name) for name, part in split.parts.items() for i in part.ids]
    write_csv(folder / "split.csv", ["id", "group", "split"], sorted(members))

    classes = split.test.schema.classes
    write_csv(
        folder / "predictions.csv",
        ["id", "split", "label", "predicted", *(f"p({name})" for name in classes)],
        (
            [case, part, classes[label], classes[int(row.argmax())], *row.numpy()]
            for part, done in assessments.items()
            for case, label, row in zip(
                done.cases.ids, done.cases.labels, done.probabilities, strict=True
            )
        ),
    )

    columns = list(dict.fromkeys(key for record in history for key in record))
    rows = ([record.get(key, "") for key in columns] for record in history)
    write_csv(folder / "history.csv", columns, rows)
