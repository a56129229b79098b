"""What a comparison keeps of one run, once its model is put away."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from cbmzoo.analysis.bootstrap import Array
from cbmzoo.analysis.interventions import Clinician, correctness
from cbmzoo.analysis.leakage import leakage
from cbmzoo.analysis.policy import Policy
from cbmzoo.config import Config
from cbmzoo.runs import Run
from cbmzoo.schema import UNKNOWN

CurveKey = tuple[str, str]
"""A set of curves, and a policy."""


@dataclass(frozen=True)
class Outcome:
    """All arrays have a row for each case of the run's test part."""

    config: Config
    probabilities: Array
    states: list[Array]
    """Each concept's probabilities. Empty if the model has no concepts."""
    corrected: Array | None
    """Whether the diagnosis is right with every concept corrected."""
    curves: dict[CurveKey, Array]
    leakage: float | None
    side_channel: bool
    """Some of the code belongs to no concept."""


def outcome_of(
    run: Run, policies: Mapping[str, Policy], clinicians: Mapping[str, Clinician]
) -> Outcome:
    model, test = run.model, run.split.test
    features, truth = model.extractor.features(test), torch.tensor(test.concepts)
    classes, states = model.infer(features, torch.full_like(truth, UNKNOWN))
    if states is None:
        return Outcome(model.config, classes.numpy(), [], None, {}, None, side_channel=False)
    curves = {
        (title, name): correctness(model, test, features, policy, clinician)
        for title, clinician in clinicians.items()
        for name, policy in policies.items()
        if policy.applies_to(model)
    }
    code = next(model.bottlenecks(model.neck(features[:1]), truth[:1])).code
    owned = sum(code[..., own].shape[-1] for own in model.network.concept_head.slices)
    return Outcome(
        model.config,
        classes.numpy(),
        [block.numpy() for block in states.split(model.schema.sizes, dim=1)],
        model.infer(features, truth)[0].argmax(1).numpy() == test.labels,
        curves,
        leakage(model, test, features),
        side_channel=owned < code.shape[-1],
    )
