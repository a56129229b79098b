"""Accuracy as a simulated clinician corrects one concept after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from cbmzoo import plugins
from cbmzoo.analysis.bootstrap import Array, Bootstrap, Interval
from cbmzoo.analysis.policy import Policy, Situation, Truth
from cbmzoo.analysis.scope import scope_of
from cbmzoo.analysis.scores import only_answer
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import DataLike
from cbmzoo.data.giveaways import find_giveaways, group_folds
from cbmzoo.errors import CbmzooError, find_name, quoted
from cbmzoo.loading import as_model
from cbmzoo.model import Model
from cbmzoo.options import Options
from cbmzoo.progress import progress
from cbmzoo.schema import UNKNOWN, Schema
from cbmzoo.text import collapse_caution

DEFAULT_POLICY = "random"


class Clinician(Options):
    withhold: tuple[str, ...] = ()
    """Concepts that are never corrected."""
    error_rate: float = Field(0.0, ge=0, le=1)
    """The chance that an answer is one of the wrong states, each as likely as the others."""
    orders: int = Field(10, ge=1, le=1000)
    """How often each case is gone through, where chance plays a part."""
    seed: int = Field(0, ge=0)

    def withheld(self, schema: Schema) -> list[int]:
        return sorted({find_name("concept", name, schema.names) for name in self.withhold})

    def answers(self, cases: Cases, rng: np.random.Generator) -> Tensor:
        """[N, G], unknown where the truth is unknown or withheld."""
        truth, sizes = cases.concepts, np.array(cases.schema.sizes)
        errs, shift = rng.random((2, *truth.shape))
        wrong = (truth + 1 + (shift * (sizes - 1)).astype(np.int64)) % sizes
        answers = np.where((errs < self.error_rate) & (truth != UNKNOWN), wrong, truth)
        answers[:, self.withheld(cases.schema)] = UNKNOWN
        return torch.from_numpy(answers)


def correctness(
    model: Model, cases: Cases, features: Tensor, policy: Policy, clinician: Clinician
) -> Array:
    """[N, G + 1]: how often each case is right after 0, 1, ..., G corrections.

    A case that runs out of concepts to correct keeps its last diagnosis.
    """
    hidden, labels = model.neck(features), torch.tensor(cases.labels)
    unknown = torch.full(cases.concepts.shape, UNKNOWN)
    first_classes, first_states = model.infer_from_neck(hidden, unknown)
    assert first_states is not None
    orders = clinician.orders if policy.is_random or clinician.error_rate else 1
    right = torch.zeros(len(cases), unknown.shape[1] + 1, dtype=torch.float64)
    right[:, 0] = orders * (first_classes.argmax(1) == labels)
    for order in progress(range(orders), "Correcting concepts", "order"):
        rng = np.random.default_rng([clinician.seed, order])
        lots, answers = torch.from_numpy(rng.random(unknown.shape)), clinician.answers(cases, rng)
        known, classes, states = unknown.clone(), first_classes.clone(), first_states.clone()
        for step in progress(range(1, right.shape[1]), "In this order", "step"):
            remaining = (answers != UNKNOWN) & (known == UNKNOWN)
            rows = remaining.any(1).nonzero()[:, 0]
            if len(rows):
                truth = Truth(answers[rows], labels[rows]) if policy.sees_truth else None
                seen = hidden[rows], known[rows], classes[rows], states[rows], lots[rows]
                ranks = policy.priorities(Situation(model, *seen, truth)).nan_to_num()
                chosen = ranks.masked_fill(~remaining[rows], -torch.inf).argmax(1)
                known[rows, chosen] = answers[rows, chosen]
                classes[rows], updated = model.infer_from_neck(hidden[rows], known[rows])
                assert updated is not None
                states[rows] = updated
            right[:, step] += classes.argmax(1) == labels
    return (right / orders).numpy()


@dataclass(frozen=True)
class Curve:
    accuracy: list[float]
    low: list[float | None]
    high: list[float | None]
    correctable: int
    """The concepts that are not withheld. The curve is level after this many corrections."""
    area: Interval
    """The mean height of the curve, up to `correctable`."""
    benefit: Interval
    """That area, less the accuracy without corrections."""

    @classmethod
    def of(cls, right: Array, bootstrap: Bootstrap, withheld: int) -> "Curve":
        correctable = right.shape[1] - 1 - withheld
        draws = np.array([bootstrap.mean(column) for column in right.T])
        area = (
            np.trapezoid(draws[: correctable + 1], axis=0) / correctable
            if correctable
            else draws[0]
        )
        points = [bootstrap.interval(row) for row in draws]
        return cls(
            draws[:, 0].tolist(),
            [point["low"] for point in points],
            [point["high"] for point in points],
            correctable,
            bootstrap.interval(area),
            bootstrap.interval(area - draws[0], share=False),
        )


def find_policies(names: Sequence[str]) -> dict[str, Policy]:
    entries = [
        plugins.find("policy", name) for name in ([names] if isinstance(names, str) else names)
    ]
    return {entry.name: entry.load()() for entry in entries}


def intervene(
    model: Model | str | Path,
    dataset: DataLike | None = None,
    *,
    policies: Sequence[str] = (),
    withhold: Sequence[str] = (),
    error_rate: float = 0.0,
    orders: int = 10,
    seed: int = 0,
) -> dict[str, Any]:
    """Curves on the cases that `evaluate` would score, as `cbmzoo intervene --json` prints them."""
    chosen, model = find_policies(policies or [DEFAULT_POLICY]), as_model(model)
    clinician = Clinician.parse(
        {"withhold": withhold, "error_rate": error_rate, "orders": orders, "seed": seed},
        "for the interventions",
    )
    model.need_concepts()
    withheld = [model.schema.names[position] for position in clinician.withheld(model.schema)]
    for name, policy in chosen.items():
        if not policy.applies_to(model):
            method = model.config.method.name
            raise CbmzooError(f"The policy '{name}' does not work with {method}. Choose another.")
    scope = scope_of(model, dataset)
    cases, bootstrap, notes = scope.cases, Bootstrap(scope.groups), list(scope.notes)
    if (cases.concepts == UNKNOWN).all():
        raise CbmzooError("This data knows none of the model's concepts, so none can be corrected.")
    features = model.extractor.features(cases)
    curves = {
        name: Curve.of(
            correctness(model, cases, features, policy, clinician), bootstrap, len(withheld)
        )
        for name, policy in chosen.items()
    }
    classes, _ = model.infer(features, torch.full(cases.concepts.shape, UNKNOWN))
    answer = only_answer(model.schema, classes.argmax(1).numpy(), cases.labels)
    giveaways = find_giveaways(scope.everything, group_folds(scope.everything.groups))
    if open_ := [name for found in giveaways for name in found.concepts if name not in withheld]:
        notes.append(
            f"Correcting {quoted(open_)} gives the label away. --withhold leaves them out."
        )
    return {
        "curves": {name: curve.accuracy for name, curve in curves.items()},
        "bands": {name: {"low": curve.low, "high": curve.high} for name, curve in curves.items()},
        "areas": {name: curve.area for name, curve in curves.items()},
        "oracles": [name for name, policy in chosen.items() if policy.sees_truth],
        "n": len(cases),
        "withheld": withheld,
        "error_rate": clinician.error_rate,
        "dataset": scope.source.name,
        "held_out": scope.held_out,
        "left_out": scope.left_out,
        "bootstrap_over": scope.caveats.unit,
        "cautions": [*collapse_caution(answer), *scope.caveats.cautions],
        "handling": list(scope.caveats.handling),
        "notes": notes,
    }
