"""`score_review`: what real reviewers' answers changed, how they diagnose, and how they agree."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, compress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import cohen_kappa_score

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.results.review import (
    Agreement,
    DiagnosisScores,
    PairScores,
    ReviewerScores,
    ReviewScores,
)
from cbmzoo.analysis.scoring.diagnoses import call_rates
from cbmzoo.analysis.statistics.bootstrap import Array, Bootstrap, Draws
from cbmzoo.data.inputs import View
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.model import Model
from cbmzoo.model.risk import risk_class
from cbmzoo.review.answer_table import UNSIGNED, by_reviewer
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.as_cases import as_cases, share_a_patient, warn_of_lost_images
from cbmzoo.review.journal import Journal, Step
from cbmzoo.review.lines import DIAGNOSIS, Entry
from cbmzoo.review.location import existing_review
from cbmzoo.runs.records import Records
from cbmzoo.schema import Schema

OWN_DIAGNOSIS = "(their own diagnosis)"


@checks_types
def score_review(model: ModelLike, review: str | Path | None = None) -> ReviewScores:
    """Scores each reviewer's corrections and own diagnoses, and the reviewers' agreement.

    Args:
        model: A `Model`, or whatever `load` takes.
        review: The review's folder. The default is the one that `serve` uses.
    """
    model = as_model(model)
    store, schema, config = existing_review(model, review), model.schema, model.config
    journal, subjects = store.journal, store.subjects
    each, diagnosed = dict[str, dict[str, ReviewedCase]](), dict[str, dict[str, Step]]()
    for subject in subjects:
        for reviewer, case in by_reviewer(journal, subject, schema):
            each.setdefault(reviewer, {})[subject.key] = case
        for reviewer, step in _diagnoses_before_record(journal, subject.key, schema):
            diagnosed.setdefault(reviewer, {})[subject.key] = step
            each.setdefault(reviewer, {})
    answered = set[str]().union(*each.values(), *diagnosed.values())
    fair = _new_to_the_model(
        model, [ReviewedCase.of(s, {}, schema, store.folder) for s in subjects if s.key in answered]
    )
    unaided = dict(zip((case.subject.key for case in fair), _diagnoses(model, fair), strict=True))
    positive = risk_class(config.classes, config.decision.positive, config.data.majority_class)

    def scores(reviewer: str, cases: Mapping[str, ReviewedCase]) -> ReviewerScores:
        scored = [case for key, case in cases.items() if key in unaided]
        changes = [_last_changes(journal, key, reviewer) for key in cases]
        own = diagnosed.get(reviewer, {})
        too_late = sum(bool(case.diagnosis) and case.subject.key not in own for case in scored)
        return ReviewerScores(
            cases=len(cases),
            answers=sum(len(case.corrections) for case in cases.values()),
            blind=sum(bool(last) and all(entry.blind for entry in last) for last in changes),
            after_record=sum(any(entry.after_record for entry in last) for last in changes),
            **_before_and_after(model, scored, unaided),
            diagnosis=_own_diagnoses(own, too_late, fair, unaided, schema, positive),
        )

    def agreement(pair: Sequence[str]) -> dict[str, Agreement]:
        first, second = (diagnosed.get(reviewer, {}) for reviewer in pair)
        both = [[str(first[key].answer), str(second[key].answer)] for key in first if key in second]
        found = _concept_agreement(each[pair[0]], each[pair[1]], schema)
        found[OWN_DIAGNOSIS] = _agreed(both, schema.classes, is_ordinal=False)
        return {name: agreed for name, agreed in found.items() if agreed}

    return ReviewScores(
        folder=str(store.folder),
        reviewers={name: scores(name, cases) for name, cases in each.items()},
        pairs=[
            PairScores(reviewers=list(pair), concepts=agreed)
            for pair in combinations(each, 2)
            if (agreed := agreement(pair))
        ],
        positive=None if positive is None else schema.classes[positive],
        ordinal=[concept.name for concept in schema.concepts if concept.ordinal],
    )


def _diagnoses_before_record(
    journal: Journal, case: str, schema: Schema
) -> Iterator[tuple[str, Step]]:
    """Each reviewer's own diagnosis, as it stood until they were shown the record.

    To leave out those that were changed afterwards would leave out mostly wrong ones.
    """
    if (unsigned := journal.unsigned.get(case, {}).get(DIAGNOSIS)) in schema.classes:
        yield UNSIGNED, Step(Entry(case=case), unsigned)
    for reviewer in journal.answers(case):
        steps = [s for s in journal.history(case, reviewer, DIAGNOSIS) if not s.entry.after_record]
        if steps and steps[-1].answer in schema.classes:
            yield reviewer, steps[-1]


def _last_changes(journal: Journal, case: str, reviewer: str) -> list[Entry]:
    """The entry that last changed each of a reviewer's answers about a case, or took it back."""
    abouts = {about for entry in journal.entries.get(case, []) for about in entry.changes}
    histories = (journal.history(case, reviewer, about) for about in abouts)
    return [history[-1].entry for history in histories if history]


def _new_to_the_model(model: Model, cases: Sequence[ReviewedCase]) -> list[ReviewedCase]:
    """The cases with a recorded diagnosis, whose image and patient the model has not learnt."""
    per_case, records = model.config.image.per_case, Records.read(model.folder)
    cases = [
        case
        for case in cases
        if case.subject.recorded in model.schema.classes and len(case.views) == per_case
    ]
    is_there = np.array([case.image_state == "there" for case in cases], bool)
    warn_of_lost_images(list(compress(cases, ~is_there)))
    cases = list(compress(cases, is_there))
    if not (cases and records):
        return [case for case in cases if case.subject.source != "training"]
    table = as_cases(cases, model.schema)
    is_tested = np.array([records.tested.has(one) for one in table.inputs.identities])
    return list(compress(cases, is_tested | ~share_a_patient(table, records.used)))


def _diagnoses(model: Model, cases: Sequence[ReviewedCase]) -> list[int]:
    """The model's diagnosis of each case, given its corrections and boxes."""
    if not cases:
        return []
    if not model.config.image.regions:
        cases = [replace(c, views=tuple(View(view.image) for view in c.views)) for c in cases]
    features = model.encoder.encode(as_cases(cases, model.schema).inputs)
    known = model.known([c.corrections if model.has_concepts else {} for c in cases], len(cases))
    return list(model.from_features(features, known).decided)


def _before_and_after(
    model: Model, cases: Sequence[ReviewedCase], unaided: Mapping[str, int]
) -> dict[str, Any]:
    if not cases:
        return {"scored": 0, "before": None, "after": None, "change": None}
    truth, bootstrap = _recorded(cases, model.schema), _over_patients(cases)
    before, after = (
        bootstrap.mean((truth == decided).astype(float))
        for decided in ([unaided[case.subject.key] for case in cases], _diagnoses(model, cases))
    )
    return {
        "scored": len(cases),
        "before": bootstrap.interval(before),
        "after": bootstrap.interval(after),
        "change": bootstrap.difference(after - before),
    }


def _own_diagnoses(
    diagnosed: Mapping[str, Step],
    too_late: int,
    fair: Sequence[ReviewedCase],
    unaided: Mapping[str, int],
    schema: Schema,
    positive: int | None,
) -> DiagnosisScores | None:
    cases = [case for case in fair if case.subject.key in diagnosed]
    steps = [diagnosed[case.subject.key] for case in cases]
    counts = {"n": len(cases), "blind": sum(s.entry.blind for s in steps), "after_record": too_late}
    if not (cases or too_late):
        return None
    if not cases:
        return DiagnosisScores(**counts, reviewer={}, model={}, difference={})
    truth, bootstrap = _recorded(cases, schema), _over_patients(cases)

    def draws(decided: Array) -> dict[str, Draws]:
        rates = {"accuracy": (decided == truth).astype(float)}
        if positive is not None:
            calls = call_rates(decided, truth, positive)
            rates |= {name: calls[name] for name in ("sensitivity", "specificity")}
        return {name: bootstrap.mean(values) for name, values in rates.items()}

    theirs = draws(np.array([schema.classes.index(str(step.answer)) for step in steps]))
    models = draws(np.array([unaided[case.subject.key] for case in cases]))
    return DiagnosisScores(
        **counts,
        reviewer=bootstrap.intervals(theirs),
        model=bootstrap.intervals(models),
        difference={name: bootstrap.difference(theirs[name] - models[name]) for name in theirs},
    )


def _recorded(cases: Sequence[ReviewedCase], schema: Schema) -> Array:
    return np.array([schema.classes.index(str(case.subject.recorded)) for case in cases])


def _over_patients(cases: Sequence[ReviewedCase]) -> Bootstrap:
    return Bootstrap([case.subject.group or case.subject.key for case in cases])


def _concept_agreement(
    first: Mapping[str, ReviewedCase], second: Mapping[str, ReviewedCase], schema: Schema
) -> dict[str, Agreement | None]:
    shared = [(first[key], second[key]) for key in first if key in second]
    found = {}
    for concept in schema.concepts:
        pairs = [[case.corrections.get(concept.name) for case in pair] for pair in shared]
        found[concept.name] = _agreed(pairs, concept.states, is_ordinal=concept.ordinal)
    return found


def _agreed(
    pairs: Sequence[Sequence[str | None]], states: Sequence[str], *, is_ordinal: bool
) -> Agreement | None:
    if not len(both := np.array([pair for pair in pairs if all(pair)])):
        return None
    # Kappa is undefined if both always gave the same one answer.
    with warnings.catch_warnings(action="ignore"):
        weights = "quadratic" if is_ordinal else None
        kappa = float(cohen_kappa_score(*both.T, labels=list(states), weights=weights))
    share = float(np.mean(both[:, 0] == both[:, 1]))
    return Agreement(n=len(both), share=share, kappa=None if np.isnan(kappa) else kappa)
