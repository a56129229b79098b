"""What one true correction does to a diagnosis, when nothing else is corrected."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cbmzoo.analysis.policy import Situation
from cbmzoo.analysis.results.scores import SingleCorrections
from cbmzoo.data.cases import Cases
from cbmzoo.model.config import CorrectionCounts
from cbmzoo.model.model import Model
from cbmzoo.nn.features import Features
from cbmzoo.schema import UNKNOWN

MOST_PREDICTIONS = 100_000
"""If the corrections would take more, only some of the cases are tried, evenly through them."""
ROUNDING = 1e-5
"""A probability that moves by less has not moved."""


def single_corrections(model: Model, cases: Cases, features: Features) -> SingleCorrections | None:
    """Tries each known concept of each case alone, against the directions in the cases' schema."""
    rows, schema = np.flatnonzero(cases.annotated), cases.schema
    if not (model.has_concepts and len(rows)):
        return None
    per_case = sum(1 + len(concept.states) * bool(concept.suggests) for concept in schema.concepts)
    count = min(len(rows), MOST_PREDICTIONS // per_case)
    rows = rows[np.linspace(0, len(rows) - 1, count, dtype=int)]
    truth, labels = torch.tensor(cases.concepts[rows]), cases.labels[rows]
    hidden, unknown = model.predictor.hidden(features[rows]), torch.full_like(truth, UNKNOWN)
    before = model.predictor.from_hidden(hidden, unknown)
    situation = Situation(model, hidden, unknown, *before, torch.zeros(truth.shape))
    decision, cuts = model.config.decision, model.cuts(hidden)
    was_right = decision.of(before.classes, cuts) == labels
    turned, declared, wrong_way = np.zeros(count, bool), 0, 0
    for position, (concept, states) in enumerate(zip(schema.concepts, truth.T, strict=True)):
        known, after = (states != UNKNOWN).nonzero()[:, 0], before.classes.clone()
        after[known] = situation.what_if(known, torch.full_like(known, position), states[known])
        turned |= (decision.of(after, cuts) == labels) != was_right
        if concept.suggests:
            declared += len(known)
            wrong_way += int(_goes_wrong(situation, cases, position, known, states[known]).sum())
    counts = CorrectionCounts(
        n=int((truth != UNKNOWN).sum()),
        declared=declared,
        wrong_way=wrong_way,
        right=int(was_right.sum()),
        spoiled=int((turned & was_right).sum()),
        wrong=int((~was_right).sum()),
        mended=int((turned & ~was_right).sum()),
    )
    promised = model.schema.declarations if model.config.is_monotone else []
    guaranteed = bool(schema.declarations) and set(schema.declarations) <= set(promised)
    return SingleCorrections.of(counts.model_dump(), guaranteed=guaranteed)


def _goes_wrong(
    situation: Situation, cases: Cases, position: int, rows: Tensor, truth: Tensor
) -> Tensor:
    """Whether setting a concept of `rows` [M] to its `truth` [M] goes against a declaration.

    It does if it gives less than a state that ranks lower, or more than one that ranks higher. The
    top state must also give no less than no correction does, and the bottom one no more.
    """
    concept, wrong = cases.schema.concepts[position], torch.zeros(len(rows), dtype=torch.bool)
    outcomes = [
        situation.what_if(rows, torch.full_like(rows, position), torch.full_like(rows, state))
        for state in range(len(concept.states))
    ]
    by_state = torch.stack(outcomes, dim=1)
    for suggestion in concept.suggests:
        label = cases.schema.classes.index(suggestion.diagnosis)
        risks = by_state[..., label]
        entered, ranks = risks.gather(1, truth[:, None]), torch.tensor(suggestion.ranks(concept))
        wrong |= ((ranks[truth, None] - ranks).sign() * (entered - risks) < -ROUNDING).any(1)
        moved = entered[:, 0] - situation.classes[rows, label]
        wrong |= torch.tensor(suggestion.signs(concept))[truth] * moved < -ROUNDING
    return wrong


def over_all(parts: Sequence[SingleCorrections | None]) -> SingleCorrections | None:
    """Adds up the counts of several folds or repeats."""
    if not (counted := [part for part in parts if part]):
        return None
    totals = {name: sum(part[name] for part in counted) for name in CorrectionCounts.model_fields}
    return SingleCorrections.of(totals, guaranteed=all(part.guaranteed for part in counted))
