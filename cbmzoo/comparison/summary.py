"""From the outcomes of all repeats to scores, intervals and paired differences."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from cbmzoo._helpers.text import collapse_caution, counted, without_paths
from cbmzoo.analysis.correcting.interventions import Clinician, curve_of
from cbmzoo.analysis.explaining.effects import over_folds, state_effects
from cbmzoo.analysis.results.effects import Learnt
from cbmzoo.analysis.results.interventions import Curve
from cbmzoo.analysis.results.scores import (
    MODEL_SCORES,
    Difference,
    Interval,
    Scenario,
    pick_fields,
)
from cbmzoo.analysis.scoring.assessment import (
    CONCEPT_MEANS,
    ORDINAL_SCORES,
    common_schema,
    concept_draws,
    diagnoses_of,
    majority_share,
    mean_concept_draws,
)
from cbmzoo.analysis.scoring.clinical import clinical_curves
from cbmzoo.analysis.scoring.single_corrections import over_all
from cbmzoo.analysis.scoring.subgroups import subgroup_scores
from cbmzoo.analysis.statistics.bootstrap import Bootstrap, Draws
from cbmzoo.comparison.outcomes import Outcome, Outcomes
from cbmzoo.comparison.setup import ComparisonSetup
from cbmzoo.data.auditing.giveaways import guess_from_concepts
from cbmzoo.reports.comparison_tables import COMPARED
from cbmzoo.reports.results import ConceptResults, MeanAndRange, MethodResults
from cbmzoo.schema import UNKNOWN


class Summary:
    """Scores the test parts of all repeats together, under one bootstrap."""

    def __init__(
        self,
        setup: ComparisonSetup,
        outcomes: Outcomes,
        subgroups: Mapping[str, Mapping[str, str]],
        clinicians: Mapping[str, Clinician],
    ) -> None:
        self.setup, self.outcomes = setup, outcomes
        self.subgroups, self.clinicians = subgroups, clinicians
        self.bootstrap = setup.bootstrap
        self.schema = setup.splits[0].test.schema
        self.labels = np.concatenate([split.test.labels for split in setup.splits])
        self.concepts = np.concatenate([split.test.concepts for split in setup.splits])
        self.annotated = (self.concepts != UNKNOWN).any(1)
        self.answers = {
            name: diagnoses_of([run.tested for run in runs]) for name, runs in outcomes.items()
        }
        self.draws = {name: self.answers[name].draws(self.bootstrap) for name in outcomes}

    def baselines(self) -> dict[str, Interval]:
        """The accuracy of the commonest class, and of the true concepts without any image."""
        splits = self.setup.splits
        majority = [np.full(len(s.test), np.bincount(s.train.labels).argmax()) for s in splits]
        # The repeats on an official split all have the same test part.
        distinct = {id(split): split for split in splits}
        guesses = {key: guess_from_concepts(split) for key, split in distinct.items()}
        guessed = np.concatenate([guesses[id(split)] for split in splits])
        correct = {
            "majority": (np.concatenate(majority) == self.labels).astype(float),
            "true_concepts": np.where(guessed == UNKNOWN, np.nan, guessed == self.labels),
        }
        if self.annotated.any() and not self.annotated.all():
            correct["annotated_majority"] = np.where(self.annotated, correct["majority"], np.nan)
        return {name: self.bootstrap.mean_interval(values) for name, values in correct.items()}

    def collapses(self) -> list[str]:
        """A sentence for each method that, in any repeat, predicted one class for every case."""
        sentences = []
        for name, runs in self.outcomes.items():
            answers = [run.tested.only_answer for run in runs]
            for answer in dict.fromkeys(answers):
                subject = f"In {answers.count(answer)} of {counted(len(runs), 'repeat')}, {name}"
                sentences += collapse_caution(answer, subject)
        return sentences

    def method(self, name: str, reference: str) -> MethodResults:
        runs, answers, bootstrap = self.outcomes[name], self.answers[name], self.bootstrap
        tested = [run.tested for run in runs]
        versus = paired_differences(bootstrap, self.draws, name, COMPARED)
        by_concept = concept_draws(bootstrap, tested)
        scores = answers.intervals(bootstrap, self.draws[name])
        scores |= bootstrap.intervals(mean_concept_draws(bootstrap, tested, by_concept))
        return MethodResults(
            **pick_fields(scores, MODEL_SCORES),
            versus=versus.get(reference, {}),
            ahead_of=[m for m, gaps in versus.items() if gaps["accuracy"]["verdict"] == "better"],
            repeats=[run.accuracy for run in runs],
            concepts={c: self._concept(c, draws, name) for c, draws in by_concept.items()},
            gains=self._gains(self.draws[name]),
            single_corrections=over_all([part.single_corrections for part in tested]),
            threshold=mean_and_range(run.config.decision.threshold for run in runs),
            classes=answers.by_class(),
            clinical=clinical_curves(answers),
            curves=self._curves(runs),
            leakage=mean_and_range(run.leakage for run in runs),
            side_channel=runs[0].side_channel,
            confusion=self._confusion(runs),
            subgroups={
                column: subgroup_scores(members, tested, self.setup.test_groups)
                for column, members in self.subgroups.items()
            },
            settings=_settings(runs[0]),
        )

    def _gains(self, draws: Mapping[str, Draws]) -> dict[str, Difference]:
        before = Scenario.UNCORRECTED if self.annotated.all() else Scenario.ANNOTATED
        after = Scenario.CORRECTED
        return {
            score: self.bootstrap.difference(draws[after.key(score)] - draws[before.key(score)])
            for score in ("accuracy", "auroc")
            if after.key(score) in draws
        }

    def _confusion(self, runs: Sequence[Outcome]) -> list[list[float]]:
        """The confusion matrix, in which a case that several repeats tested counts once."""
        _, case, repeats = np.unique(self.setup.test_ids, return_inverse=True, return_counts=True)
        decided = np.concatenate([run.tested.predictions.decided for run in runs])
        matrix = np.zeros((len(self.schema.classes),) * 2)
        np.add.at(matrix, (self.labels, decided), 1 / repeats[case])
        return list(matrix.round(3).tolist())

    def _concept(self, name: str, draws: dict[str, Draws], method: str) -> ConceptResults:
        runs = self.outcomes[method]
        truth = self.concepts[:, self.schema.names.index(name)]
        reliable = sum(run.config.concept_quality[name].reliable for run in runs)
        return ConceptResults(
            n=len(set(compress(self.setup.test_ids, truth != UNKNOWN))),
            majority_accuracy=majority_share(truth),
            reliable=2 * reliable > len(runs),
            **pick_fields(self.bootstrap.intervals(draws), [*CONCEPT_MEANS, *ORDINAL_SCORES]),
        )

    def _curves(self, runs: Sequence[Outcome]) -> dict[str, dict[str, Curve]]:
        if not self.annotated.any():
            return {}
        curves: dict[str, dict[str, Curve]] = {}
        for title, policy in runs[0].curves:
            correct = np.concatenate([run.curves[title, policy] for run in runs])
            withheld = len(self.clinicians[title].withheld(self.schema))
            curves.setdefault(title, {})[policy] = curve_of(correct, self.bootstrap, withheld)
        return curves


def paired_differences(
    bootstrap: Bootstrap, draws: Mapping[str, Mapping[str, Draws]], name: str, scores: Sequence[str]
) -> dict[str, dict[str, Difference]]:
    """How the method `name` differs from each other one in `draws`, in those `scores` both have."""
    return {
        other: {
            score: bootstrap.difference(
                draws[name][score] - draws[other][score],
                lower_is_better=score == "calibration_error",
            )
            for score in scores
            if score in draws[name] and score in draws[other]
        }
        for other in draws
        if other != name
    }


def effects_over_repeats(runs: Sequence[Outcome], positive: str | None) -> Learnt | None:
    """One method's concept effects, without the states that too few patients have to be named."""
    folds = [(run.config.vocabulary, run.effects) for run in runs if run.effects]
    if not folds:
        return None
    schema = common_schema([vocabulary for vocabulary, _ in folds])
    effects = [e for e in state_effects(over_folds(folds, schema), schema) if e.low is not None]
    return Learnt(
        effects=effects,
        classes=list(schema.classes),
        positive=positive,
        guaranteed=runs[0].config.has_guarantee,
        neutral_names={},
    )


def mean_and_range(values: Iterable[float | None]) -> MeanAndRange | None:
    known = [value for value in values if value is not None]
    return MeanAndRange(mean=fmean(known), min=min(known), max=max(known)) if known else None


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
