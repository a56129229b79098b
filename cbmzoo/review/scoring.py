"""`score_review`: what reviewers' answers changed, how well they diagnose, and how they agree."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, compress
from pathlib import Path

import numpy as np
from sklearn.metrics import cohen_kappa_score

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.results.review import (
    Agreement,
    PairScores,
    ReviewerDiagnoses,
    ReviewerScores,
    ReviewScores,
)
from cbmzoo.analysis.scoring.diagnoses import call_rates
from cbmzoo.analysis.statistics.bootstrap import Array, Bootstrap, Draws
from cbmzoo.data.inputs import View
from cbmzoo.hub.loading import ModelLike
from cbmzoo.model.risk import risk_class
from cbmzoo.review.cases import ReviewedCase, as_cases, share_a_patient, warn_of_lost_images
from cbmzoo.review.export import UNSIGNED, by_reviewer
from cbmzoo.review.journal import AnswerChange
from cbmzoo.review.journal_format import DIAGNOSIS, CaseInfo, Edit
from cbmzoo.review.location import existing_review
from cbmzoo.review.store import StudyReview

OWN_DIAGNOSIS = "(their own diagnosis)"


@checks_types
def score_review(model: ModelLike, review: str | Path | None = None) -> ReviewScores:
    """Scores each reviewer's corrections and own diagnoses, and the reviewers' agreement.

    Args:
        model: A `Model`, or whatever `load` takes.
        review: The review's folder. The default is the one that `serve` uses.
    """
    scorer = _Scorer(existing_review(model, review))
    pairs = [scorer.score_pair(*pair) for pair in combinations(scorer.cases, 2)]
    return ReviewScores(
        folder=str(scorer.journal.folder),
        reviewers={name: scorer.score_reviewer(name) for name in scorer.cases},
        pairs=[pair for pair in pairs if pair.concepts],
        positive=None if scorer.positive is None else scorer.schema.classes[scorer.positive],
        ordinal=[concept.name for concept in scorer.schema.concepts if concept.ordinal],
    )


class _Scorer:
    def __init__(self, review: StudyReview) -> None:
        self.model, self.journal, self.schema = review.model, review.journal, review.schema
        self.records, config = review.study.records, review.model.config
        positive = config.decision.positive
        self.positive = risk_class(config.classes, positive, config.data.majority_class)
        self.cases: dict[str, dict[str, ReviewedCase]] = defaultdict(dict)
        """The cases that each reviewer answered, by their keys."""
        self.diagnoses: dict[str, dict[str, AnswerChange]] = defaultdict(dict)
        infos = review.case_infos()
        for info in infos:
            for reviewer, case in by_reviewer(self.journal, info, self.schema):
                self.cases[reviewer][info.key] = case
            for reviewer, change in self._diagnoses_before_record(info.key).items():
                self.diagnoses[reviewer][info.key] = change
                self.cases.setdefault(reviewer, {})
        answered = set[str]().union(*self.cases.values(), *self.diagnoses.values())
        self.held_out = self._held_out([info for info in infos if info.key in answered])
        keys = [case.info.key for case in self.held_out]
        self.uncorrected = dict(zip(keys, self._predict(self.held_out), strict=True))

    def score_reviewer(self, reviewer: str) -> ReviewerScores:
        cases = self.cases[reviewer]
        scored = [case for key, case in cases.items() if key in self.uncorrected]
        last_edits = [self._last_edits(key, reviewer) for key in cases]
        before = after = change = None
        if scored:
            truth, uncorrected, bootstrap = self._baseline(scored)
            old = bootstrap.mean((truth == uncorrected).astype(float))
            new = bootstrap.mean((truth == self._predict(scored)).astype(float))
            before, after = bootstrap.interval(old), bootstrap.interval(new)
            change = bootstrap.difference(new - old)
        return ReviewerScores(
            cases=len(cases),
            answers=sum(len(case.corrections) for case in cases.values()),
            blind=sum(all(edit.blind for edit in edits) for edits in last_edits if edits),
            after_record=sum(any(edit.after_record for edit in edits) for edits in last_edits),
            scored=len(scored),
            before=before,
            after=after,
            change=change,
            diagnosis=self._score_diagnoses(self.diagnoses[reviewer], scored),
        )

    def score_pair(self, *pair: str) -> PairScores:
        first, second = (self.cases[reviewer] for reviewer in pair)
        shared = [(first[key], second[key]) for key in first if key in second]
        scores = {}
        for concept in self.schema.concepts:
            states = [[case.corrections.get(concept.name) for case in both] for both in shared]
            scores[concept.name] = _agreement(states, concept.states, is_ordinal=concept.ordinal)
        left, right = (self.diagnoses[reviewer] for reviewer in pair)
        classes = [[left[key].answer, right[key].answer] for key in left if key in right]
        scores[OWN_DIAGNOSIS] = _agreement(classes, self.schema.classes, is_ordinal=False)
        return PairScores(reviewers=list(pair), concepts={n: s for n, s in scores.items() if s})

    def _score_diagnoses(
        self, diagnoses: dict[str, AnswerChange], scored: Sequence[ReviewedCase]
    ) -> ReviewerDiagnoses | None:
        cases = [case for case in self.held_out if case.info.key in diagnoses]
        changes = [diagnoses[case.info.key] for case in cases]
        late = sum(case.info.key not in diagnoses for case in scored if case.diagnosis)
        blind = sum(change.edit.blind for change in changes)
        counts = {"n": len(cases), "blind": blind, "after_record": late}
        if not cases:
            return (
                ReviewerDiagnoses(**counts, reviewer={}, model={}, difference={}) if late else None
            )
        truth, uncorrected, bootstrap = self._baseline(cases)

        def draws(predicted: Array) -> dict[str, Draws]:
            rates = {"accuracy": (predicted == truth).astype(float)}
            if self.positive is not None:
                calls = call_rates(predicted, truth, self.positive)
                rates |= {name: calls[name] for name in ("sensitivity", "specificity")}
            return {name: bootstrap.mean(values) for name, values in rates.items()}

        reader = draws(np.array([self.schema.classes.index(str(c.answer)) for c in changes]))
        model = draws(uncorrected)
        return ReviewerDiagnoses(
            **counts,
            reviewer=bootstrap.intervals(reader),
            model=bootstrap.intervals(model),
            difference={name: bootstrap.difference(reader[name] - model[name]) for name in reader},
        )

    def _baseline(self, cases: Sequence[ReviewedCase]) -> tuple[Array, Array, Bootstrap]:
        """The true classes, the uncorrected model's, and a bootstrap over the cases' patients."""
        truth = np.array([self.schema.classes.index(str(case.info.recorded)) for case in cases])
        uncorrected = np.array([self.uncorrected[case.info.key] for case in cases])
        return truth, uncorrected, Bootstrap([case.info.group or case.info.key for case in cases])

    def _diagnoses_before_record(self, key: str) -> dict[str, AnswerChange]:
        """Each reviewer's own diagnosis of a case, as it stood until they were shown the record.

        Leaving out the diagnoses that were changed afterwards would leave out mostly wrong ones.
        """
        unsigned = self.journal.unsigned.get(key, {}).get(DIAGNOSIS)
        last = {UNSIGNED: AnswerChange(Edit(case=key), unsigned)}
        for reviewer in self.journal.answers_by_reviewer(key):
            for change in self.journal.history(key, reviewer, DIAGNOSIS):
                if not change.edit.after_record:
                    last[reviewer] = change
        return {name: c for name, c in last.items() if c.answer in self.schema.classes}

    def _last_edits(self, key: str, reviewer: str) -> list[Edit]:
        """The edit that last changed each of a reviewer's answers about a case, or took it back."""
        questions = {question for edit in self.journal.edits[key] for question in edit.changes}
        histories = (self.journal.history(key, reviewer, question) for question in questions)
        return [history[-1].edit for history in histories if history]

    def _held_out(self, infos: Sequence[CaseInfo]) -> list[ReviewedCase]:
        """The cases with a recorded diagnosis whose image and patient were not trained on."""
        cases, lost = list[ReviewedCase](), list[ReviewedCase]()
        per_case = self.model.config.image.per_case
        for info in infos:
            if info.recorded in self.schema.classes and len(info.views) == per_case:
                case = ReviewedCase.of(info, {}, self.schema, self.journal.folder)
                (cases if case.image_state == "intact" else lost).append(case)
        warn_of_lost_images(lost)
        if not (cases and self.records):
            return [case for case in cases if case.info.source != "training"]
        table = as_cases(cases, self.schema)
        is_test = np.array(list(map(self.records.tested.has, table.inputs.identities)))
        return list(compress(cases, is_test | ~share_a_patient(table, self.records.used)))

    def _predict(self, cases: Sequence[ReviewedCase]) -> list[int]:
        """The model's diagnosis of each case, given its corrections and boxes."""
        if not cases:
            return []
        model = self.model
        if not model.config.image.regions:
            cases = [replace(c, views=tuple(View(view.image) for view in c.views)) for c in cases]
        features = model.encoder.encode(as_cases(cases, model.schema).inputs)
        corrections = [case.corrections if model.has_concepts else {} for case in cases]
        return list(model.from_features(features, model.known(corrections, len(cases))).decided)


def _agreement(
    pairs: Sequence[Sequence[object]], states: Sequence[str], *, is_ordinal: bool
) -> Agreement | None:
    """How two reviewers agree in the `pairs` of answers that both of them gave."""
    if not len(both := np.array([pair for pair in pairs if all(pair)])):
        return None
    # Kappa is undefined if both always gave one and the same answer.
    with warnings.catch_warnings(action="ignore"):
        weights = "quadratic" if is_ordinal else None
        kappa = float(cohen_kappa_score(*both.T, labels=list(states), weights=weights))
    share = float(np.mean(both[:, 0] == both[:, 1]))
    return Agreement(n=len(both), share=share, kappa=None if np.isnan(kappa) else kappa)
