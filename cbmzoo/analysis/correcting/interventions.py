"""Accuracy as a simulated clinician corrects one concept after another."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.options import Options
from cbmzoo._helpers.progress import progress
from cbmzoo._helpers.text import collapse_caution
from cbmzoo.analysis.evaluating.scored_cases import cases_to_score
from cbmzoo.analysis.policy import Policy, Situation, Truth
from cbmzoo.analysis.results.interventions import Band, Curve, Interventions
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.analysis.statistics.bootstrap import Array, Bootstrap
from cbmzoo.data.auditing.giveaways import find_giveaways, group_folds
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import DataLike
from cbmzoo.errors import CbmzooError, find_name, quoted
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.model import Model
from cbmzoo.nn.features import Features
from cbmzoo.schema import UNKNOWN, Schema

DEFAULT_POLICY, MOST_SINGLE_STEPS = "random", 128


class Clinician(Options):
    withhold: tuple[str, ...] = ()
    """Concepts that are never corrected."""
    error_rate: float = Field(0.0, ge=0, le=1)
    """The chance that an answer is one of the wrong states, each as likely as the others."""
    orders: int = Field(10, ge=1, le=1000)
    """How many times each case is simulated, if the policy or the errors are random."""
    seed: int = Field(0, ge=0)

    def withheld(self, schema: Schema) -> list[int]:
        return sorted({find_name("concept", name, schema.names) for name in self.withhold})

    def answers(self, cases: Cases, rng: np.random.Generator) -> Tensor:
        """The clinician's answers [N, G], -1 where the truth is unknown or withheld."""
        truth, sizes = cases.concepts, np.array(cases.schema.sizes)
        errs, shift = rng.random((2, *truth.shape))
        wrong = (truth + 1 + (shift * (sizes - 1)).astype(np.int64)) % sizes
        answers = np.where((errs < self.error_rate) & (truth != UNKNOWN), wrong, truth)
        answers[:, self.withheld(cases.schema)] = UNKNOWN
        return torch.from_numpy(answers)


def measured_steps(concepts: int) -> list[int]:
    """After how many corrections a curve is measured. With many concepts, the steps grow."""
    if concepts <= MOST_SINGLE_STEPS:
        return list(range(concepts + 1))
    growing, even = np.geomspace(1, concepts, 13), np.linspace(0, concepts, 9)
    return sorted({round(step) for step in [*growing.tolist(), *even.tolist()]})


def correctness(
    model: Model, tested: Assessment, hidden: Features, policy: Policy, clinician: Clinician
) -> Array:
    """[N, G + 1]: how often each case is right after 0, 1, ..., G corrections.

    `hidden` is the neck's output for the cases. A case that runs out of concepts to correct keeps
    its last diagnosis, and one that has none at all is NaN.
    """
    cases, initial, decision = tested.cases, tested.predictions, model.config.decision
    labels, unknown = torch.tensor(cases.labels), torch.full(cases.concepts.shape, UNKNOWN)
    orders = clinician.orders if policy.is_random or clinician.error_rate else 1
    right = np.zeros((len(cases), unknown.shape[1] + 1))
    steps, cuts = measured_steps(unknown.shape[1]), model.cuts(hidden)
    right[:, 0] = orders * (initial.decided == cases.labels)
    for order in progress(range(orders), "Correcting concepts", "order"):
        rng = np.random.default_rng([clinician.seed, order])
        noise = torch.from_numpy(rng.random(unknown.shape))
        answers = clinician.answers(cases, rng)
        known = unknown.clone()
        classes, states = torch.tensor(initial.classes), torch.tensor(initial.states)
        for before, step in progress(list(pairwise(steps)), "In this order", "step"):
            remaining = (answers != UNKNOWN) & (known == UNKNOWN)
            rows = remaining.any(1).nonzero()[:, 0]
            if len(rows):
                truth = Truth(answers[rows], labels[rows]) if policy.sees_truth else None
                seen = hidden[rows], known[rows], classes[rows], states[rows], noise[rows]
                ranks = policy.priorities(Situation(model, *seen, truth)).nan_to_num()
                ranks = ranks.masked_fill(~remaining[rows], -torch.inf)
                chosen = ranks.argsort(dim=1, descending=True, stable=True)[:, : step - before]
                known[rows[:, None], chosen] = answers[rows[:, None], chosen]
                classes[rows], states[rows] = model.predictor.from_hidden(hidden[rows], known[rows])
            right[:, step] += decision.of(classes, cuts) == cases.labels
    right = np.array([np.interp(range(len(row)), steps, row[steps]) for row in right])
    return np.where(cases.annotated[:, None], right / orders, np.nan)


def curve_of(right: Array, bootstrap: Bootstrap, withheld: int) -> Curve:
    """Makes a curve from the result of `correctness`. `withheld` concepts were never corrected."""
    correctable, draws = right.shape[1] - 1 - withheld, [bootstrap.mean(step) for step in right.T]
    area = draws[0]
    if correctable:
        area = bootstrap.mean(np.trapezoid(right[:, : correctable + 1], axis=1) / correctable)
    points = [bootstrap.interval(step) for step in draws]
    return Curve(
        accuracy=[step[0] for step in draws],
        low=[point.low for point in points],
        high=[point.high for point in points],
        correctable=correctable,
        area=bootstrap.interval(area),
        benefit=bootstrap.interval(area - draws[0]),
    )


def find_policies(names: str | Sequence[str]) -> dict[str, Policy]:
    names = [names] if isinstance(names, str) else names
    entries = [plugins.find("policy", name) for name in names]
    return {entry.name: entry.load()() for entry in entries}


@checks_types
def intervene(
    model: ModelLike,
    dataset: DataLike | None = None,
    *,
    policies: str | Sequence[str] = (),
    withhold: Sequence[str] = (),
    error_rate: float = 0.0,
    orders: int = 10,
    seed: int = 0,
) -> Interventions:
    """Measures the accuracy as a simulated clinician corrects one concept after another.

    Args:
        model: A `Model`, or whatever `load` takes.
        dataset: The data. The same cases are scored as in `evaluate`.
        policies: Which concept to correct next, such as "uncertainty". The default is "random".
        withhold: Concepts that are never corrected.
        error_rate: The share of corrections that are wrong, from 0 to 1.
        orders: How many random orders each case is corrected in.
        seed: Seeds those orders and errors.
    """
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
    scored = cases_to_score(model, dataset)
    cases, bootstrap, notes = scored.cases, Bootstrap(scored.groups), list(scored.notes)
    if (cases.concepts == UNKNOWN).all():
        raise CbmzooError("This data knows none of the model's concepts, so none can be corrected.")
    tested = Assessment.of(model, cases, model.encoder.encode(cases.inputs))
    hidden = model.predictor.hidden(tested.features)
    curves = {}
    for name, policy in chosen.items():
        right = correctness(model, tested, hidden, policy, clinician)
        curves[name] = curve_of(right, bootstrap, len(withheld))
    giveaways = find_giveaways(scored.everything, group_folds(scored.everything.groups))
    if names := [name for g in giveaways for name in g.concepts if name not in withheld]:
        notes.append(
            f"Correcting {quoted(names)} gives the label away. --withhold leaves them out."
        )
    return Interventions(
        curves={name: curve.accuracy for name, curve in curves.items()},
        bands={name: Band(low=curve.low, high=curve.high) for name, curve in curves.items()},
        areas={name: curve.area for name, curve in curves.items()},
        measured=measured_steps(len(model.schema.concepts)),
        oracles=[name for name, policy in chosen.items() if policy.sees_truth],
        n=int(cases.annotated.sum()),
        withheld=withheld,
        error_rate=clinician.error_rate,
        dataset=scored.source.name,
        held_out=scored.held_out,
        left_out=scored.left_out,
        bootstrap_over=scored.caveats.unit,
        cautions=[*collapse_caution(tested.only_answer), *scored.caveats.cautions],
        handling=list(scored.caveats.handling),
        notes=notes,
    )
