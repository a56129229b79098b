"""What a comparison keeps of one run, once its model is put away."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from cbmzoo.analysis.correcting.interventions import Clinician, correctness
from cbmzoo.analysis.policy import Policy
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.analysis.scoring.leakage import leakage
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.model.config import Config
from cbmzoo.model.effects import Effects
from cbmzoo.training.run import Run


@dataclass(frozen=True)
class Outcome:
    config: Config
    tested: Assessment
    """The run's own predictions for its test part, without the features."""
    accuracy: float
    curves: dict[tuple[str, str], Array]
    """By the clinician and the policy: whether each case is right after each correction."""
    leakage: float | None
    side_channel: bool
    """Whether some of the code belongs to no concept."""
    effects: Effects | None = None


def outcome_of(
    run: Run, policies: Mapping[str, Policy], clinicians: Mapping[str, Clinician]
) -> Outcome:
    model, tested, accuracy = run.model, run.tested, run.metrics.test.accuracy or 0.0
    assert tested is not None
    kept = replace(tested, features=torch.empty(0))
    if not model.has_concepts:
        return Outcome(model.config, kept, accuracy, {}, None, side_channel=False)
    hidden = model.predictor.hidden(tested.features)
    curves = {
        (title, name): correctness(model, tested, hidden, policy, clinician)
        for title, clinician in clinicians.items()
        for name, policy in policies.items()
        if policy.applies_to(model)
    }
    code = next(model.predictor.bottlenecks(hidden[:1], torch.tensor(model.known(None)))).code
    owned = sum(code[..., own].shape[-1] for own in model.network.concept_head.slices)
    leaked = leakage(model, tested.cases, hidden)
    return Outcome(
        model.config, kept, accuracy, curves, leaked, owned < code.shape[-1], model.effects
    )
