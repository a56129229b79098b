"""A final model: five folds give the scores, and then one more run learns from every case."""

import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.data.split import FOLDS, Split
from cbmzoo.finishing.calibration import Trial
from cbmzoo.model.model import Model
from cbmzoo.runs.destination import Destination
from cbmzoo.training.fitting import Fitting
from cbmzoo.training.job import Job
from cbmzoo.training.reduced import reduced_features
from cbmzoo.training.run import OnEpoch, Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinalJob(Job):
    """The folds are whole runs in `NAME.folds` until the model is saved, so that they resume."""

    folds: list[Run] = field(default_factory=list)

    @cached_property
    def split(self) -> Split:
        return self.experiment.drawn(None)

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"final": True} | self._fold(0).identity

    def _fold(self, number: int) -> Job:
        return Job(self.experiment, self.method, self.settings, self.seed, number, self.backbone)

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

        on_rank_zero(self.experiment.fabric, remove)

    def check_aim(self) -> None:
        for number in range(FOLDS):
            self._fold(number).check_aim()

    def _trials(self, model: Model, fitting: Fitting) -> list[Trial]:
        # If nothing was held out of this model, the folds' models and their test cases stand in.
        return super()._trials(model, fitting) or list(map(self._trial_of, self.folds))

    def _trial_of(self, fold: Run) -> Trial:
        assert fold.tested is not None
        encoder, cases, features = fold.model.encoder, fold.tested.cases, fold.tested.features
        encode = partial(self.experiment.features, encoder)
        return Trial(
            fold.model, cases, features, reduced_features(encoder, cases, features, encode)
        )

    def _tested(self, model: Model) -> list[Assessment]:
        return [run.tested for run in self.folds if run.tested]
