"""`score_review`: what real reviewers' answers changed, and how far the reviewers agree."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import cohen_kappa_score

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.bootstrap import Bootstrap
from cbmzoo.analysis.results import Agreement, PairScores, ReviewerScores, ReviewScores
from cbmzoo.data.checks import identity_of
from cbmzoo.data.image.decoding import extremes_of
from cbmzoo.data.image.intensity import joint_extremes
from cbmzoo.data.inputs import Images, View
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.model import Model
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.location import existing_review
from cbmzoo.runs.records import DIGEST_LENGTH, Records

UNSIGNED, OWN_DIAGNOSIS = "(not recorded)", "(their own diagnosis)"


@checks_types
def score_review(model: ModelLike, review: str | Path | None = None) -> ReviewScores:
    """Measures a model's accuracy before and after each reviewer's answers, and their agreement.

    Args:
        model: A `Model`, or whatever `load` takes.
        review: The review's folder. The default is the one that `serve` uses.
    """
    model = as_model(model)
    store, each = existing_review(model, review), dict[str, dict[str, ReviewedCase]]()
    journal = store.journal
    for key, subject in journal.subjects.items():
        signed = {UNSIGNED: journal.unsigned.get(key, {})} | journal.answers(key)
        for reviewer, answers in signed.items():
            if (case := ReviewedCase.of(subject, answers, model.schema, store.folder)).is_answered:
                each.setdefault(reviewer, {})[key] = case
    records = Records.read(model.folder)

    def is_fair(case: ReviewedCase) -> bool:
        """Whether its diagnosis is recorded, and the model did not learn from it."""
        subject = case.subject
        is_whole = len(case.views) == model.config.image.per_case
        if (
            not is_whole
            or subject.source == "training"
            or subject.recorded not in model.schema.classes
        ):
            return False
        names = subject.key, identity_of(case.image).pixel_digest
        return not (records and {name[:DIGEST_LENGTH] for name in names} & records.used.digests)

    return ReviewScores(
        folder=str(store.folder),
        reviewers={
            name: ReviewerScores(
                cases=len(own),
                answers=sum(len(case.corrections) for case in own.values()),
                blind=sum(
                    any(e.blind for e in journal.standing(key, name).values()) for key in own
                ),
                **_before_and_after(model, list(filter(is_fair, own.values()))),
            )
            for name, own in each.items()
        },
        pairs=[
            PairScores(reviewers=[first, second], concepts=agreed)
            for first, second in combinations(each, 2)
            if (agreed := _agreement(each[first], each[second], model.schema.names))
        ],
    )


def _before_and_after(model: Model, cases: Sequence[ReviewedCase]) -> dict[str, Any]:
    if not cases:
        return {"scored": 0, "before": None, "after": None, "change": None}

    extremes = joint_extremes(extremes_of(v.image) for c in cases for v in c.views if v.image)

    def is_right(shown: Sequence[ReviewedCase]) -> np.ndarray:
        regions = model.config.image.regions
        inputs = Images(
            [case.image for case in shown],
            [tuple(view if regions else View(view.image) for view in c.views) for c in shown],
            given={
                g.name: [c.subject.given.get(g.name, "") for c in shown] for g in model.schema.given
            },
            extremes=extremes,
        )
        known = model.known(
            [c.corrections if model.has_concepts else {} for c in shown], len(shown)
        )
        decided = model.from_features(model.encoder.encode(inputs), known).decided
        truth = [model.schema.classes.index(str(case.subject.recorded)) for case in shown]
        return np.asarray(decided == truth, float)

    untouched = [ReviewedCase.of(c.subject, {}, model.schema, Path()) for c in cases]
    before, after = is_right(untouched), is_right(cases)
    bootstrap = Bootstrap([case.subject.group or case.subject.key for case in cases])
    change = bootstrap.difference(bootstrap.mean(after) - bootstrap.mean(before))
    return {
        "scored": len(cases),
        "before": bootstrap.mean_interval(before),
        "after": bootstrap.mean_interval(after),
        "change": change,
    }


def _agreement(
    first: Mapping[str, ReviewedCase], second: Mapping[str, ReviewedCase], names: Sequence[str]
) -> dict[str, Agreement]:
    shared = [(first[key], second[key]) for key in first if key in second]
    columns = {name: [[c.corrections.get(name) for c in pair] for pair in shared] for name in names}
    columns[OWN_DIAGNOSIS] = [[case.diagnosis for case in pair] for pair in shared]
    found = {}
    for name, pairs in columns.items():
        if len(both := np.array([pair for pair in pairs if all(pair)])):
            # Kappa is undefined if both always gave the same one answer.
            with warnings.catch_warnings(action="ignore"):
                kappa = float(cohen_kappa_score(*both.T))
            share = float(np.mean(both[:, 0] == both[:, 1]))
            found[name] = Agreement(
                n=len(both), share=share, kappa=None if np.isnan(kappa) else kappa
            )
    return found
