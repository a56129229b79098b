"""A final model: five folds give the scores, and then one more run is trained on every case."""

import logging
import shutil
from contextlib import suppress
from functools import cached_property
from typing import Any

from cbmzoo.data.split import FOLDS, Split
from cbmzoo.runs.destination import Destination
from cbmzoo.training.job import Job
from cbmzoo.training.run import OnEpoch, Run

log = logging.getLogger(__name__)


class FinalJob(Job):
    """The folds are whole runs in `NAME.folds` until the model is saved, so that they resume."""

    @cached_property
    def split(self) -> Split:
        return self.experiment.draw_split_of(None)

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"final": True} | self._fold(0).identity

    def _fold(self, number: int) -> Job:
        return Job(self.experiment, self.method, self.settings, self.seed, number, self.backbone)

    def check_aim(self) -> None:
        for number in range(FOLDS):
            self._fold(number).check_aim()

    def _run_folds(self, destination: Destination, on_epoch: OnEpoch | None) -> list[Run]:
        runs, resume = [], destination.resume
        for number in range(FOLDS):
            log.info("Fold %d of %d, for the scores.", number + 1, FOLDS)
            folder = destination.folds / f"fold-{number}"
            of_fold = Destination(folder, overwrite=not resume, resume=resume, fixed=True)
            runs.append(self._fold(number).run(of_fold, on_epoch))
        log.info("The final model, on all %s cases.", f"{len(self.split.train):,}")
        return runs

    def _remove_folds(self, destination: Destination) -> None:
        for number in range(FOLDS):
            shutil.rmtree(destination.folds / f"fold-{number}", ignore_errors=True)
        with suppress(OSError):
            destination.folds.rmdir()
