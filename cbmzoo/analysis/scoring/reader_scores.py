"""Scores a reader's own answers, and each method beside them, on the cases that were answered."""

from collections.abc import Mapping, Sequence

import numpy as np

from cbmzoo.analysis.results.evaluation import ReaderCut, ReaderScores
from cbmzoo.analysis.results.scores import Difference
from cbmzoo.analysis.scoring.clinical import clinical_curves
from cbmzoo.analysis.scoring.diagnoses import Diagnoses, call_rates
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.analysis.statistics.bootstrap import Array, Bootstrap, Draws
from cbmzoo.schema import UNKNOWN

MOST_CUTS = 12
_CUT_SCORES = ("sensitivity", "specificity")


def reader_scores(
    reader: Reader, ids: Sequence[str], groups: Sequence[str], methods: Mapping[str, Diagnoses]
) -> ReaderScores | None:
    """`ids` and `groups` have one entry for each row of the `methods`. None without any answer."""
    rows = [row for row, case in enumerate(ids) if reader.answers[case] != UNKNOWN]
    if not rows:
        return None
    answers = np.array([reader.answers[ids[row]] for row in rows])
    bootstrap = Bootstrap([groups[row] for row in rows])
    answered = {name: method.take(rows).only_uncorrected() for name, method in methods.items()}
    method_draws = {name: method.draws(bootstrap) for name, method in answered.items()}
    first = next(iter(answered.values()))
    is_positive = (first.labels == first.positive).astype(int)

    def means(rates: Mapping[str, Array]) -> dict[str, Draws]:
        return {score: bootstrap.mean(values) for score, values in rates.items()}

    def versus(scores: Mapping[str, Draws]) -> dict[str, dict[str, Difference]]:
        return {
            name: {score: bootstrap.difference(draws[score] - scores[score]) for score in scores}
            for name, draws in method_draws.items()
        }

    def cut(step: int) -> ReaderCut:
        rates = call_rates(answers >= step, is_positive, 1)
        scores = means({score: rates[score] for score in _CUT_SCORES})
        intervals = bootstrap.intervals(scores)
        return ReaderCut(at_least=reader.steps[step], **intervals, versus=versus(scores))

    def auroc(risk: Array) -> Draws:
        return bootstrap.auroc(np.column_stack([-risk, risk]), is_positive, first.folds)

    cuts = []
    if len(reader.steps) == 2:
        # One point of a ROC curve has no fair AUROC, so it is compared with the models' own point.
        scores = means(call_rates(answers, is_positive, 1))
    elif reader.steps:
        scores = {"auroc": auroc(answers)}
        # The scale speaks of the positive class alone, so a mean over the classes would not match.
        for name, method in answered.items():
            method_draws[name]["auroc"] = auroc(method.uncorrected.classes[:, first.positive])
        if len(steps := np.unique(answers)[1:].tolist()) <= MOST_CUTS:
            cuts = [cut(step) for step in steps]
    else:
        scores = means({"accuracy": (answers == first.labels).astype(float)})
        if first.positive is not None:
            scores |= means(call_rates(answers, first.labels, first.positive))

    count, shown = len({ids[row] for row in rows}), [*scores, *(_CUT_SCORES if cuts else ())]
    return ReaderScores(
        column=reader.column,
        n=count,
        unanswered=len(set(ids)) - count,
        scores=bootstrap.intervals(scores),
        cuts=cuts,
        versus=versus(scores),
        methods={
            name: {score: bootstrap.interval(draws[score]) for score in shown}
            for name, draws in method_draws.items()
        },
        clinical={
            name: clinical_curves(method)["uncorrected"] for name, method in answered.items()
        },
    )
