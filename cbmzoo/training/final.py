"""A final model: five folds give the scores, and then one more run learns from every case."""

import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from statistics import geometric_mean
from typing import Any

import torch

from cbmzoo._helpers.team import on_first
from cbmzoo.analysis.scores import Assessment
from cbmzoo.data.split import FOLDS, Split, whole_split
from cbmzoo.model.model import Model
from cbmzoo.runs.destination import Destination
from cbmzoo.training.fitting import Fitting
from cbmzoo.training.job import Job
from cbmzoo.training.run import OnEpoch, Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinalJob(Job):
    """The folds are whole runs in `NAME.folds` until the model is saved, so that they resume."""

    folds: list[Run] = field(default_factory=list)

    @cached_property
    def split(self) -> Split:
        return whole_split(self.experiment.cases, self.experiment.split_options(0))

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"final": True} | self._fold(0).identity

    def _fold(self, number: int) -> Job:
        return Job(self.experiment, self.method, self.settings, self.seed, number)

    def _before(self, place: Destination, on_epoch: OnEpoch | None) -> None:
        for number in range(FOLDS):
            log.info("Fold %d of %d, for the scores.", number + 1, FOLDS)
            again = not place.resume
            own = Destination(place.folds / f"fold-{number}", again, not again, fixed=True)
            self.folds.append(self._fold(number).run(own, on_epoch))
        log.info("The final model, on all %s cases.", f"{len(self.split.train):,}")

    def _after(self, place: Destination) -> None:
        def remove() -> None:
            for number in range(FOLDS):
                shutil.rmtree(place.folds / f"fold-{number}", ignore_errors=True)
            with suppress(OSError):
                place.folds.rmdir()

        on_first(self.experiment.fabric, remove)

    def _validated(self, model: Model, fitting: Fitting) -> list[Assessment]:
        if fitting.held_out:
            return super()._validated(model, fitting)
        # Nothing was held out of this model, so it takes the calibration of those in the folds.
        others = [run.model for run in self.folds]
        model.revise(temperature=geometric_mean(one.config.temperature for one in others))
        if given := model.network.given:
            weights = [one.network.get_buffer("given.weight") for one in others]
            given.weight.copy_(torch.stack(weights).mean(0))
        return self._tested(model)

    def _tested(self, model: Model) -> list[Assessment]:
        return [run.tested for run in self.folds if run.tested]
