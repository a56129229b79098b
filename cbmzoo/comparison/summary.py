"""From the outcomes of all repeats to scores, intervals and paired differences."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from cbmzoo._helpers.text import collapse_caution, counted, without_paths
from cbmzoo.analysis.bootstrap import Bootstrap, Draws
from cbmzoo.analysis.interventions import Clinician, curve_of
from cbmzoo.analysis.results import Curve, Interval
from cbmzoo.analysis.scores import (
    OF_A_SCALE,
    OTHER_WAYS,
    commonest_share,
    concept_draws,
    concept_means,
    diagnosis_draws,
    diagnosis_intervals,
)
from cbmzoo.analysis.subgroups import subgroup_scores
from cbmzoo.comparison.outcome import Outcome
from cbmzoo.data.giveaways import guess_from_concepts
from cbmzoo.data.split import Split
from cbmzoo.reports.comparison_tables import COMPARED
from cbmzoo.reports.results import ConceptResults, Difference, MethodResults, Spread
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
        return {
            name: self.bootstrap.among(~np.isnan(own)).interval(self.bootstrap.mean(own))
            for name, own in right.items()
        }

    def methods(self, outcomes: Outcomes, reference: str) -> dict[str, MethodResults]:
        draws = {
            name: diagnosis_draws(self.bootstrap, [outcome.tested for outcome in own])
            for name, own in outcomes.items()
        }
        return {name: self._method(name, own, draws, reference) for name, own in outcomes.items()}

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
        draws: Mapping[str, dict[str, Draws]],
        reference: str,
    ) -> MethodResults:
        tested = [one.tested for one in outcomes]
        scores = diagnosis_intervals(self.bootstrap, draws[name], self.annotated)
        differences = {other: self._differences(draws[name], draws[other]) for other in draws}
        each = concept_draws(self.bootstrap, tested)
        means = self.bootstrap.among(self.annotated).intervals(concept_means(each.values()))
        leaks = [outcome.leakage for outcome in outcomes if outcome.leakage is not None]
        return MethodResults(
            accuracy=scores["accuracy"],
            balanced_accuracy=scores["balanced_accuracy"],
            f1=scores["f1"],
            auroc=scores["auroc"],
            calibration_error=scores["calibration_error"],
            versus={} if name == reference else differences[reference],
            ahead_of=[
                m for m, own in differences.items() if own["accuracy"]["verdict"] == "better"
            ],
            repeats=[outcome.accuracy for outcome in outcomes],
            concept_accuracy=means.get("accuracy"),
            concept_auroc=means.get("auroc"),
            concept_f1=means.get("f1"),
            concepts={c: self._concept(c, own, outcomes) for c, own in each.items()},
            **{score: scores.get(score) for score in OTHER_WAYS},
            curves=self._curves(outcomes),
            leakage=Spread(mean=fmean(leaks), min=min(leaks), max=max(leaks)) if leaks else None,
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
        differences = {}
        for score in COMPARED:
            interval = self.bootstrap.interval(own[score] - other[score], share=False)
            higher, lower = (interval["low"] or 0) > 0, (interval["high"] or 0) < 0
            better = lower if score == "calibration_error" else higher
            verdict = "better" if better else "worse" if higher or lower else None
            differences[score] = Difference(
                **interval, verdict=verdict or "no detectable difference"
            )
        return differences

    def _confusion(self, outcomes: Sequence[Outcome]) -> list[list[float]]:
        """The confusion matrix, in which a case that several repeats tested counts once."""
        _, case, repeats = np.unique(self.ids, return_inverse=True, return_counts=True)
        decided = np.concatenate([outcome.tested.predictions.decided for outcome in outcomes])
        matrix = np.zeros((len(self.schema.classes),) * 2)
        np.add.at(matrix, (self.labels, decided), 1 / repeats[case])
        return list(matrix.round(3).tolist())

    def _concept(
        self, name: str, draws: Mapping[str, Draws], outcomes: Sequence[Outcome]
    ) -> ConceptResults:
        truth = self.concepts[:, self.schema.names.index(name)]
        reliable = sum(outcome.config.concept_quality[name].reliable for outcome in outcomes)
        bootstrap = self.bootstrap.among(truth != UNKNOWN)
        return ConceptResults(
            n=len({self.ids[row] for row in np.flatnonzero(truth != UNKNOWN).tolist()}),
            majority_accuracy=commonest_share(truth),
            reliable=2 * reliable > len(outcomes),
            accuracy=bootstrap.interval(draws["accuracy"]),
            auroc=bootstrap.interval(draws["auroc"]),
            f1=bootstrap.interval(draws["f1"]),
            **{
                score: bootstrap.interval(draws[score], share=score == "within_one")
                if score in draws
                else None
                for score in OF_A_SCALE
            },
        )

    def _curves(self, outcomes: Sequence[Outcome]) -> dict[str, dict[str, Curve]]:
        curves: dict[str, dict[str, Curve]] = {}
        for title, policy in outcomes[0].curves if self.annotated.any() else ():
            right = np.concatenate([outcome.curves[title, policy] for outcome in outcomes])
            withheld = len(self.clinicians[title].withheld(self.schema))
            curves.setdefault(title, {})[policy] = curve_of(right, self.bootstrap, withheld)
        return curves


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
