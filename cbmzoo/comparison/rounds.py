"""Runs every contender of a comparison in every repeat, and keeps the outcomes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.analysis.correcting.interventions import Clinician
from cbmzoo.analysis.policy import Policy
from cbmzoo.comparison.contenders import Contender
from cbmzoo.comparison.outcome import Outcome, outcome_of
from cbmzoo.data.split import FOLDS, Split
from cbmzoo.errors import CbmzooError, WriteError
from cbmzoo.runs.destination import Destination
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.job import Job
from cbmzoo.training.run import OnEpoch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rounds:
    """What all runs of a comparison share."""

    experiment: Experiment
    repeats: int
    seed: int
    policies: Mapping[str, Policy]
    clinicians: Mapping[str, Clinician]
    on_epoch: OnEpoch | None

    @property
    def folds_and_seeds(self) -> list[tuple[int, int]]:
        return self.experiment.repeats(self.repeats, self.seed)

    @property
    def all_folds(self) -> bool:
        return len({fold for fold, _ in self.folds_and_seeds}) == FOLDS

    @property
    def splits(self) -> list[Split]:
        return [self.experiment.split(fold) for fold, _ in self.folds_and_seeds]

    def run(
        self, contenders: Sequence[Contender], folder: Path, *, overwrite: bool
    ) -> tuple[dict[str, list[Outcome]], dict[str, str]]:
        """Trains each method. Returns the outcomes of those that finish, and why others failed."""
        # A folder that holds other runs is refused whole, before anything in it has changed.
        planned = {one.name: self._plan(one, folder, overwrite) for one in contenders}
        tasks = [(name, number) for number in range(self.repeats) for name in planned]
        failures = dict[str, str]()

        def attempt(name: str, number: int) -> Outcome | str:
            try:
                return failures.get(name) or self._run(name, number, *planned[name][number])
            except WriteError:  # No fault of the method's, so the report must not go on without it.
                raise
            except Exception as error:  # A plugin may raise anything.
                failures[name] = str(error) if isinstance(error, CbmzooError) else repr(error)
                return failures[name]

        works = [partial(attempt, *task) for task in tasks]
        done = self.experiment.do_all(works, [one.settings for one in contenders], self.on_epoch)
        outcomes: dict[str, list[Outcome]] = {name: [] for name in planned}
        for (name, _), outcome in zip(tasks, done, strict=True):
            if name in outcomes and isinstance(outcome, Outcome):
                outcomes[name].append(outcome)
            elif name in outcomes:
                del outcomes[name]
                failures[name] = str(outcome)
                log.warning("%s failed, and the others go on: %s", name, outcome)
        return outcomes, failures

    def _plan(
        self, contender: Contender, folder: Path, overwrite: bool
    ) -> list[tuple[Job, Destination]]:
        def checked(job: Job, out: Path) -> Destination:
            destination = Destination.choose(
                out, out.name, overwrite=overwrite, resume=not overwrite
            )
            job.check_aim()
            job.check(destination)
            return destination

        planned = []
        for number, (fold, seed) in enumerate(self.folds_and_seeds):
            job = Job(self.experiment, contender.method, contender.settings, seed, fold)
            out = folder / "runs" / f"{contender.folder_name}-{number}"
            planned.append((job, on_rank_zero(self.experiment.fabric, partial(checked, job, out))))
        return planned

    def _run(self, name: str, number: int, job: Job, destination: Destination) -> Outcome:
        log.info("%s, repeat %d of %d.", name, number + 1, self.repeats)
        run = job.run(destination, self.on_epoch)
        clinicians = {k: v.model_copy(update={"seed": number}) for k, v in self.clinicians.items()}
        return on_rank_zero(
            self.experiment.fabric, lambda: outcome_of(run, self.policies, clinicians)
        )
