"""Trains every method of a comparison in every repeat, and keeps the outcome of each run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.analysis.correcting.interventions import Clinician, correctness
from cbmzoo.analysis.policy import Policy
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.analysis.scoring.leakage import leakage
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.comparison.setup import ComparisonSetup
from cbmzoo.errors import CbmzooError, WriteError
from cbmzoo.model.config import Config
from cbmzoo.model.effects import Effects
from cbmzoo.nn.features import NO_FEATURES
from cbmzoo.runs.destination import Destination
from cbmzoo.training.job import Job
from cbmzoo.training.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What a comparison keeps of one run, without its model."""

    config: Config
    tested: Assessment
    """The run's predictions for its test part, without the features."""
    accuracy: float
    curves: dict[tuple[str, str], Array]
    """By the clinician and the policy: whether each case is right after each correction."""
    leakage: float | None = None
    side_channel: bool = False
    """Whether some of the bottleneck's code belongs to no concept."""
    effects: Effects | None = None


Outcomes = Mapping[str, Sequence[Outcome]]
"""Each method's outcome in each repeat."""


def train_all(
    setup: ComparisonSetup,
    jobs: Mapping[str, Sequence[Job]],
    folder: Path,
    policies: Mapping[str, Policy],
    clinicians: Mapping[str, Clinician],
) -> tuple[Outcomes, dict[str, str]]:
    """Runs each method's `jobs`. Returns the outcomes, and why the other methods failed."""
    fabric, overwrite = setup.experiment.fabric, setup.arguments["overwrite"]
    failures: dict[str, str] = {}

    def checked(job: Job, out: Path) -> Destination:
        destination = Destination.choose(out, out.name, overwrite=overwrite, resume=not overwrite)
        job.check_aim()
        destination.check(job.identity)
        return destination

    def attempt(name: str, number: int) -> Outcome | str:
        if name in failures:
            return failures[name]
        log.info("%s, repeat %d of %d.", name, number + 1, len(setup.repeats))
        try:
            run = jobs[name][number].run(destinations[name, number], setup.arguments["on_epoch"])
            return on_rank_zero(fabric, lambda: _outcome(run, policies, clinicians, seed=number))
        except WriteError:  # No fault of the method's, so the report must not go on without it.
            raise
        except Exception as error:  # A plugin may raise anything.
            failures[name] = str(error) if isinstance(error, CbmzooError) else repr(error)
            return failures[name]

    # All are checked first, so that a folder with other runs is refused before anything changes.
    destinations = {}
    for variant in setup.variants:
        for number, job in enumerate(jobs[variant.name]):
            out = folder / "runs" / f"{variant.folder_name}-{number}"
            destinations[variant.name, number] = on_rank_zero(fabric, partial(checked, job, out))
    order = [(name, repeat.number) for repeat in setup.repeats for name in jobs]
    attempts = setup.run_all([partial(attempt, name, number) for name, number in order])
    outcomes: dict[str, list[Outcome]] = {name: [] for name in jobs}
    for (name, _), outcome in zip(order, attempts, strict=True):
        if name in outcomes and isinstance(outcome, Outcome):
            outcomes[name].append(outcome)
        elif name in outcomes:
            del outcomes[name]
            failures[name] = str(outcome)  # A worker process has noted it only in its own copy.
            log.warning("%s failed, and the others go on: %s", name, outcome)
    return outcomes, failures


def _outcome(
    run: Run, policies: Mapping[str, Policy], clinicians: Mapping[str, Clinician], seed: int
) -> Outcome:
    model, tested = run.model, run.tested
    assert tested is not None
    accuracy = run.metrics.test.accuracy or 0.0
    outcome = Outcome(model.config, replace(tested, features=NO_FEATURES), accuracy, {})
    if not model.has_concepts:
        return outcome
    hidden = model.predictor.hidden(tested.features)
    for title, clinician in clinicians.items():
        seeded = clinician.model_copy(update={"seed": seed})
        for name, policy in policies.items():
            if policy.applies_to(model):
                outcome.curves[title, name] = correctness(model, tested, hidden, policy, seeded)
    code = next(model.predictor.bottlenecks(hidden[:1], torch.tensor(model.known(None)))).code
    concept_width = sum(code[..., part].shape[-1] for part in model.network.concept_head.slices)
    return replace(
        outcome,
        leakage=leakage(model, tested.cases, hidden),
        side_channel=concept_width < code.shape[-1],
        effects=model.effects,
    )
