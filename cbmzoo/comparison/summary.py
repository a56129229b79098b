"""From the outcomes of all repeats to scores, intervals and paired differences."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from cbmzoo._helpers.text import collapse_caution, counted, without_paths
from cbmzoo.analysis.correcting.interventions import Clinician, curve_of
from cbmzoo.analysis.explaining.effects import over_folds, state_effects
from cbmzoo.analysis.results.effects import Learnt
from cbmzoo.analysis.results.evaluation import ReaderScores
from cbmzoo.analysis.results.interventions import Curve
from cbmzoo.analysis.results.scores import DIAGNOSIS_SCORES, Difference, Interval, picked
from cbmzoo.analysis.scoring.assessment import (
    CONCEPT_MEANS,
    OF_A_SCALE,
    answers_of,
    common_schema,
    commonest_share,
    concept_draws,
    mean_concept_draws,
)
from cbmzoo.analysis.scoring.clinical import clinical_curves
from cbmzoo.analysis.scoring.diagnoses import Answers
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.analysis.scoring.reader_scores import reader_scores
from cbmzoo.analysis.scoring.subgroups import subgroup_scores
from cbmzoo.analysis.statistics.bootstrap import Bootstrap, Draws
from cbmzoo.comparison.outcome import Outcome
from cbmzoo.data.auditing.giveaways import guess_from_concepts
from cbmzoo.data.split import Split
from cbmzoo.reports.comparison_tables import COMPARED
from cbmzoo.reports.results import ConceptResults, MethodResults, Spread
from cbmzoo.schema import UNKNOWN

Outcomes = Mapping[str, Sequence[Outcome]]
"""Each method's outcome in each repeat."""


class Summary:
    """Scores the test parts of all repeats together, under one bootstrap."""

    def __init__(
        self,
        splits: Sequence[Split],
        subgroups: Mapping[str, Mapping[str, str]],
        clinicians: Mapping[str, Clinician],
    ) -> None:
        self.splits, self.subgroups, self.clinicians = splits, subgroups, clinicians
        self.schema = splits[0].test.schema
        self.ids = [case for split in splits for case in split.test.ids]
        self.groups = [split.groups[case] for split in splits for case in split.test.ids]
        self.labels = np.concatenate([split.test.labels for split in splits])
        self.concepts = np.concatenate([split.test.concepts for split in splits])
        self.annotated = (self.concepts != UNKNOWN).any(1)
        self.bootstrap = Bootstrap(self.groups)

    def baselines(self) -> dict[str, Interval]:
        """The accuracy of the commonest class, and of the true concepts without any image."""
        majority = [np.full(len(s.test), np.bincount(s.train.labels).argmax()) for s in self.splits]
        # The repeats on an official split all have the same test part.
        distinct = {id(split): split for split in self.splits}
        guessed = {key: guess_from_concepts(split) for key, split in distinct.items()}
        guesses = {"majority": majority, "true_concepts": [guessed[id(s)] for s in self.splits]}
        joined = {name: np.concatenate(own) for name, own in guesses.items()}
        right = {k: np.where(v == UNKNOWN, np.nan, v == self.labels) for k, v in joined.items()}
        if self.annotated.any() and not self.annotated.all():
            right["annotated_majority"] = np.where(self.annotated, right["majority"], np.nan)
        return {name: self.bootstrap.mean_interval(own) for name, own in right.items()}

    def methods(self, outcomes: Outcomes, reference: str) -> dict[str, MethodResults]:
        answers = _answers(outcomes)
        draws = {name: own.draws(self.bootstrap) for name, own in answers.items()}
        return {
            name: self._method(name, own, answers[name], draws, reference)
            for name, own in outcomes.items()
        }

    def against(self, reader: Reader, outcomes: Outcomes) -> ReaderScores | None:
        return reader_scores(reader, self.ids, self.groups, _answers(outcomes))

    def collapses(self, outcomes: Outcomes) -> list[str]:
        """A sentence for each method that, in any repeat, named one class for every case."""
        sentences = []
        for name, own in outcomes.items():
            answers = [outcome.tested.only_answer for outcome in own]
            for answer in dict.fromkeys(answers):
                who = f"In {answers.count(answer)} of {counted(len(own), 'repeat')}, {name}"
                sentences += collapse_caution(answer, who)
        return sentences

    def _method(
        self,
        name: str,
        outcomes: Sequence[Outcome],
        answers: Answers,
        draws: Mapping[str, dict[str, Draws]],
        reference: str,
    ) -> MethodResults:
        tested = [one.tested for one in outcomes]
        differences = {other: self._differences(draws[name], draws[other]) for other in draws}
        each = concept_draws(self.bootstrap, tested)
        scores = answers.intervals(self.bootstrap, draws[name])
        scores |= self.bootstrap.intervals(mean_concept_draws(self.bootstrap, tested, each))
        of_concepts = [*(f"concept_{score}" for score in CONCEPT_MEANS), "maskless_concept_auroc"]
        return MethodResults(
            **picked(scores, [*DIAGNOSIS_SCORES, *of_concepts]),
            versus={} if name == reference else differences[reference],
            ahead_of=[
                m for m, own in differences.items() if own["accuracy"]["verdict"] == "better"
            ],
            repeats=[outcome.accuracy for outcome in outcomes],
            concepts={c: self._concept(c, own, outcomes) for c, own in each.items()},
            gains=self._gains(draws[name]),
            threshold=_spread(outcome.config.decision.threshold for outcome in outcomes),
            classes=answers.by_class(),
            clinical=clinical_curves(answers),
            curves=self._curves(outcomes),
            leakage=_spread(outcome.leakage for outcome in outcomes),
            side_channel=outcomes[0].side_channel,
            confusion=self._confusion(outcomes),
            subgroups={
                column: subgroup_scores(members, tested, self.groups)
                for column, members in self.subgroups.items()
            },
            settings=_settings(outcomes[0]),
        )

    def _differences(
        self, own: Mapping[str, Draws], other: Mapping[str, Draws]
    ) -> dict[str, Difference]:
        return {
            score: self.bootstrap.difference(
                own[score] - other[score], lower_is_better=score == "calibration_error"
            )
            for score in COMPARED
        }

    def _gains(self, draws: Mapping[str, Draws]) -> dict[str, Difference]:
        before = "" if self.annotated.all() else "annotated_"
        return {
            score: self.bootstrap.difference(draws[f"corrected_{score}"] - draws[before + score])
            for score in ("accuracy", "auroc")
            if f"corrected_{score}" in draws
        }

    def _confusion(self, outcomes: Sequence[Outcome]) -> list[list[float]]:
        """The confusion matrix, in which a case that several repeats tested counts once."""
        _, case, repeats = np.unique(self.ids, return_inverse=True, return_counts=True)
        decided = np.concatenate([outcome.tested.predictions.decided for outcome in outcomes])
        matrix = np.zeros((len(self.schema.classes),) * 2)
        np.add.at(matrix, (self.labels, decided), 1 / repeats[case])
        return list(matrix.round(3).tolist())

    def _concept(
        self, name: str, draws: dict[str, Draws], outcomes: Sequence[Outcome]
    ) -> ConceptResults:
        truth = self.concepts[:, self.schema.names.index(name)]
        reliable = sum(outcome.config.concept_quality[name].reliable for outcome in outcomes)
        scores = self.bootstrap.intervals(draws)
        return ConceptResults(
            n=len({self.ids[row] for row in np.flatnonzero(truth != UNKNOWN).tolist()}),
            majority_accuracy=commonest_share(truth),
            reliable=2 * reliable > len(outcomes),
            **picked(scores, [*CONCEPT_MEANS, *OF_A_SCALE]),
        )

    def _curves(self, outcomes: Sequence[Outcome]) -> dict[str, dict[str, Curve]]:
        curves: dict[str, dict[str, Curve]] = {}
        for title, policy in outcomes[0].curves if self.annotated.any() else ():
            right = np.concatenate([outcome.curves[title, policy] for outcome in outcomes])
            withheld = len(self.clinicians[title].withheld(self.schema))
            curves.setdefault(title, {})[policy] = curve_of(right, self.bootstrap, withheld)
        return curves


def learnt_over(outcomes: Sequence[Outcome], positive: str | None) -> Learnt | None:
    """One method's effects over its repeats. A report must not name the states of few patients."""
    each = [(one.config.vocabulary, one.effects) for one in outcomes if one.effects]
    if not each:
        return None
    schema = common_schema([own for own, _ in each])
    effects = [e for e in state_effects(over_folds(each, schema), schema) if e.low is not None]
    return Learnt(
        effects=effects, classes=list(schema.classes), positive=positive, neutral_names={}
    )


def _answers(outcomes: Outcomes) -> dict[str, Answers]:
    return {name: answers_of([one.tested for one in own]) for name, own in outcomes.items()}


def _spread(values: Iterable[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    return Spread(mean=fmean(known), min=min(known), max=max(known)) if known else None


def _settings(outcome: Outcome) -> dict[str, Any]:
    config = outcome.config
    sections = {
        "method": config.method.options,
        "backbone": {"name": config.backbone.name, "origin": config.backbone_origin}
        | config.backbone.options,
        **config.model_dump(mode="json", include={"image", "neck", "train"}),
    }
    return {
        f"{section}.{key}": without_paths(value)
        for section, options in sections.items()
        for key, value in options.items()
        if value not in (None, {})
    }
