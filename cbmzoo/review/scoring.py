"""`score_review`: what real reviewers' answers changed, how they diagnose, and how they agree."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, compress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import cohen_kappa_score

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.answers import call_rates
from cbmzoo.analysis.bootstrap import Array, Bootstrap, Draws
from cbmzoo.analysis.review_results import (
    Agreement,
    DiagnosisScores,
    PairScores,
    ReviewerScores,
    ReviewScores,
)
from cbmzoo.data.inputs import View
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.model import Model
from cbmzoo.model.risk import risk_class
from cbmzoo.review.answer_table import by_reviewer
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.as_cases import as_cases, share_a_patient, warn_of_lost_images
from cbmzoo.review.journal import Journal
from cbmzoo.review.lines import DIAGNOSIS, Entry, Subject
from cbmzoo.review.location import existing_review
from cbmzoo.review.own_cases import OwnCases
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
    each, own_cases = dict[str, dict[str, ReviewedCase]](), OwnCases(model)
    untouched: dict[str, ReviewedCase] = {}
    for stored in store.subjects:
        subject = _found_again(stored, store.folder, own_cases)
        for reviewer, case in by_reviewer(store.journal, subject, schema):
            each.setdefault(reviewer, {})[subject.key] = case
            untouched[subject.key] = ReviewedCase.of(subject, {}, schema, store.folder)
    fair = _new_to_the_model(model, list(untouched.values()))
    unaided = dict(zip((case.subject.key for case in fair), _diagnoses(model, fair), strict=True))
    positive = risk_class(config.classes, config.decision.positive, config.data.majority_class)

    def scores(reviewer: str, cases: Mapping[str, ReviewedCase]) -> ReviewerScores:
        scored = [case for key, case in cases.items() if key in unaided]
        return ReviewerScores(
            cases=len(cases),
            answers=sum(len(case.corrections) for case in cases.values()),
            blind=sum(_is_blind(store.journal, key, reviewer) for key in cases),
            **_before_and_after(model, scored, unaided),
            diagnosis=_own_diagnoses(store.journal, reviewer, scored, unaided, schema, positive),
        )

    return ReviewScores(
        folder=str(store.folder),
        reviewers={name: scores(name, cases) for name, cases in each.items()},
        pairs=[
            PairScores(reviewers=[first, second], concepts=agreed)
            for first, second in combinations(each, 2)
            if (agreed := _agreement(each[first], each[second], schema))
        ],
        positive=None if positive is None else schema.classes[positive],
        ordinal=[concept.name for concept in schema.concepts if concept.ordinal],
    )


def _found_again(subject: Subject, folder: Path, own_cases: OwnCases) -> Subject:
    """The case as the model's own table has it now, if its image has moved."""
    has_moved = subject.recorded and not (folder / subject.image).exists()
    own = own_cases.with_key(subject.key) if has_moved else None
    return own.subject if own else subject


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
    journal: Journal,
    reviewer: str,
    cases: Sequence[ReviewedCase],
    unaided: Mapping[str, int],
    schema: Schema,
    positive: int | None,
) -> DiagnosisScores | None:
    def entry_of(case: ReviewedCase) -> Entry:
        entries = reversed(journal.standing(case.subject.key, reviewer).values())
        return next((e for e in entries if DIAGNOSIS in e.changes), Entry(case=case.subject.key))

    if not (diagnosed := [case for case in cases if case.diagnosis]):
        return None
    cases = [case for case in diagnosed if not entry_of(case).after_record]
    counts = {
        "n": len(cases),
        "blind": sum(entry_of(case).blind for case in cases),
        "after_record": len(diagnosed) - len(cases),
    }
    if not cases:
        return DiagnosisScores(**counts, reviewer={}, model={}, difference={})
    truth, bootstrap = _recorded(cases, schema), _over_patients(cases)

    def draws(decided: Array) -> dict[str, Draws]:
        rates = {"accuracy": (decided == truth).astype(float)}
        if positive is not None:
            calls = call_rates(decided, truth, positive)
            rates |= {name: calls[name] for name in ("sensitivity", "specificity")}
        return {name: bootstrap.mean(values) for name, values in rates.items()}

    theirs = draws(np.array([schema.classes.index(str(case.diagnosis)) for case in cases]))
    models = draws(np.array([unaided[case.subject.key] for case in cases]))
    return DiagnosisScores(
        **counts,
        reviewer=bootstrap.intervals(theirs),
        model=bootstrap.intervals(models),
        difference={name: bootstrap.difference(theirs[name] - models[name]) for name in theirs},
    )


def _is_blind(journal: Journal, case: str, reviewer: str) -> bool:
    """Whether all that shaped a reviewer's answers about a case was done blind."""
    entries, standing = journal.entries.get(case, []), journal.standing(case, reviewer).values()
    blind_places = {place for place, entry in enumerate(entries) if entry.blind}
    undoing = [e for e in entries if e.reviewer == reviewer and e.undoes in blind_places]
    return bool(standing) and all(entry.blind for entry in [*standing, *undoing])


def _recorded(cases: Sequence[ReviewedCase], schema: Schema) -> Array:
    return np.array([schema.classes.index(str(case.subject.recorded)) for case in cases])


def _over_patients(cases: Sequence[ReviewedCase]) -> Bootstrap:
    return Bootstrap([case.subject.group or case.subject.key for case in cases])


def _agreement(
    first: Mapping[str, ReviewedCase], second: Mapping[str, ReviewedCase], schema: Schema
) -> dict[str, Agreement]:
    shared = [(first[key], second[key]) for key in first if key in second]
    found = {}
    for concept in schema.concepts:
        pairs = [[case.corrections.get(concept.name) for case in pair] for pair in shared]
        found[concept.name] = _agreed(pairs, concept.states, is_ordinal=concept.ordinal)
    diagnoses = [[case.diagnosis for case in pair] for pair in shared]
    found[OWN_DIAGNOSIS] = _agreed(diagnoses, schema.classes, is_ordinal=False)
    return {name: agreement for name, agreement in found.items() if agreement}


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
