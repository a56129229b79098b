"""From a model and annotated cases to predictions and scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cbmzoo._helpers.text import collapse_caution
from cbmzoo.analysis.results.scores import (
    MODEL_SCORES,
    ConceptScores,
    ReportedScores,
    Scenario,
    Scores,
    SingleCorrections,
    pick_fields,
)
from cbmzoo.analysis.scoring.diagnoses import Diagnoses
from cbmzoo.analysis.scoring.single_corrections import over_all, single_corrections
from cbmzoo.analysis.statistics.bootstrap import (
    Array,
    Bootstrap,
    Draws,
    mean_of,
    numbered,
    value_of,
)
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.model.cautions import failed_scores, unfitted_cases
from cbmzoo.model.config import Caveats
from cbmzoo.model.decision import Aim
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.model.risk import risk_class
from cbmzoo.nn.features import NO_FEATURES, Features
from cbmzoo.schema import UNKNOWN, Concept, Schema

ORDINAL_SCORES = ("mean_error", "within_one")
"""The scores that only an ordinal concept has."""
CONCEPT_MEANS = ("accuracy", "auroc", "f1", "calibration_error")
"""The scores that are also reported as a mean over the concepts."""
_CONCEPT_SCORES = (*CONCEPT_MEANS, "balanced_accuracy", *ORDINAL_SCORES)
_CORRECTED_SHARES = {Scenario.HALF_CORRECTED: 0.5, Scenario.CORRECTED: 1}


@dataclass(frozen=True, eq=False)
class Assessment:
    """A model's predictions for annotated cases, without corrections and with them."""

    cases: Cases
    features: Features
    predictions: Predictions
    """The uncorrected predictions, with the cases' names and truth."""
    majority_class: str
    scenarios: Mapping[Scenario, Predictions] = field(default_factory=dict)
    """The predictions under each further scenario that applies to the model and the cases."""
    positive: int | None = None
    """The class that sensitivity and specificity are about."""
    folds: Indices | None = None
    """Which model predicted each case, if several did."""
    aim: Aim | None = None
    """What the model's threshold for the `positive` class was chosen to reach."""
    unfitted: int = 0
    """How many of the cases are in a condition that the threshold was not chosen for."""
    single_corrections: SingleCorrections | None = None
    """What one correction does. It is measured only `in_full`."""

    @classmethod
    def of(cls, model: Model, cases: Cases, features: Features) -> Self:
        """Predicts `cases`, which are indexed by the model's own schema."""
        plain = model.from_features(features)
        plain = plain.with_inputs(cases.inputs, regions=model.config.image.regions)
        corrected = {
            scenario: model.from_features(features, random_corrections(cases.concepts, share))
            for scenario, share in _CORRECTED_SHARES.items()
            if model.has_concepts
        }
        return cls(
            cases,
            features,
            replace(plain, names=cases.ids, truth=cases),
            model.config.data.majority_class,
            corrected,
            model.config.decision.positive,
            aim=model.config.decision.aim,
            unfitted=int(model.unfitted(features).sum()),
        )

    @classmethod
    def in_full(cls, model: Model, cases: Cases, encode: Callable[[Cases], Features]) -> Self:
        """As `of`, and also with single corrections, and without any masks that the model uses."""
        features = encode(cases)
        singles = single_corrections(model, cases, features)
        masked = replace(cls.of(model, cases, features), single_corrections=singles)
        if not any(masked.predictions.marked):
            return masked
        maskless = model.from_features(encode(cases.without_regions()))
        return replace(masked, scenarios={**masked.scenarios, Scenario.MASKLESS: maskless})

    @classmethod
    def joined(cls, parts: Sequence[Self], among: Cases) -> Self:
        """Puts the folds' assessments together. `among` must contain all of their cases."""
        if len(parts) == 1:
            return parts[0]
        rows = {case: row for row, case in enumerate(among.ids)}
        scenarios = _joined_predictions(parts)
        plain = scenarios.pop(Scenario.UNCORRECTED)
        cases = replace(
            among.take(rows[case] for part in parts for case in part.cases.ids),
            schema=plain.schema,
            concepts=np.concatenate([part.cases.concepts for part in parts]),
        )
        return replace(
            parts[0],
            cases=cases,
            features=NO_FEATURES,
            predictions=replace(plain, names=cases.ids, truth=cases),
            scenarios=scenarios,
            folds=_folds(parts),
            unfitted=sum(part.unfitted for part in parts),
            single_corrections=over_all([part.single_corrections for part in parts]),
        )

    @property
    def corrected(self) -> Predictions | None:
        """The predictions with every known concept corrected. None if the model has no concepts."""
        return self.scenarios.get(Scenario.CORRECTED)

    def split_table(self, part: str, ids: Sequence[str]) -> Predictions:
        """The predictions for the cases with these `ids`, with `part` in their split column."""
        rows = {case: row for row, case in enumerate(self.cases.ids)}
        predictions = self.predictions.take([rows[case] for case in ids])
        return replace(predictions, ids={"split": [part] * len(ids)})

    @property
    def only_answer(self) -> str | None:
        """The class that was predicted for every case, although the cases are of several."""
        decided = self.predictions.decided
        collapsed = len(np.unique(decided)) == 1 < len(np.unique(self.cases.labels))
        return self.cases.schema.classes[decided[0]] if collapsed else None

    def scores(self) -> Scores:
        cases, classes = self.cases, self.cases.schema.classes
        bootstrap, diagnoses = Bootstrap.without_resamples(len(cases)), diagnoses_of([self])
        by_concept = concept_draws(bootstrap, [self])
        draws = diagnoses.draws(bootstrap) | mean_concept_draws(bootstrap, [self], by_concept)
        values = {name: value_of(score) for name, score in draws.items()}
        for name, interval in diagnoses.risk_scores(diagnoses.patients).items():
            values[name] = interval.mean
        concepts = {
            concept.name: _concept_scores(concept, truth, by_concept[concept.name])
            for concept, truth in zip(cases.schema.concepts, cases.concepts.T, strict=True)
            if concept.name in by_concept
        }
        return Scores(
            n=len(cases),
            **pick_fields(values, MODEL_SCORES),
            positive=None if self.positive is None else classes[self.positive],
            risk_of=None if diagnoses.risk_of is None else classes[diagnoses.risk_of],
            only_answer=self.only_answer,
            majority_class=self.majority_class,
            majority_accuracy=float(np.mean(cases.labels == classes.index(self.majority_class))),
            classes=diagnoses.by_class(),
            n_with_concepts=int(cases.annotated.sum()),
            concepts=concepts,
        )

    def reported(self, groups: Sequence[str], caveats: Caveats) -> ReportedScores:
        """The scores with intervals from resampling `groups`, which has one for each case."""
        bootstrap, diagnoses = Bootstrap(groups), diagnoses_of([self])
        intervals = diagnoses.intervals(bootstrap, diagnoses.draws(bootstrap))
        maskless = mean_concept_draws(bootstrap, [self], {})
        return ReportedScores(
            **self.scores(),
            folds=len(np.unique(diagnoses.folds)),
            intervals=intervals | bootstrap.intervals(maskless),
            bootstrap_over=caveats.unit,
            cautions=[
                *failed_scores(intervals, self.aim),
                *collapse_caution(self.only_answer),
                *unfitted_cases(self.unfitted, self.aim),
                *caveats.cautions,
            ],
            handling=list(caveats.handling),
            single_corrections=self.single_corrections,
        )


def random_corrections(truth: Indices, share: float) -> Indices:
    """A random `share` of each case's known concepts [N, G]. It includes any smaller share."""
    rng, known = np.random.default_rng(0), truth != UNKNOWN
    ranks = np.where(known, rng.random(truth.shape), 2).argsort(1).argsort(1)
    # A share that falls between two counts is rounded at random, so it is right on average.
    counts = np.floor(share * known.sum(1) + rng.random(len(truth)))
    return np.where(ranks < counts[:, None], truth, UNKNOWN)


def diagnoses_of(parts: Sequence[Assessment]) -> Diagnoses:
    """The diagnoses of all `parts`, one after another. A case may be in several."""
    first, predictions = parts[0], _joined_predictions(parts)
    annotated = np.concatenate([part.cases.annotated for part in parts])
    if not annotated.all():
        predictions[Scenario.ANNOTATED] = predictions[Scenario.UNCORRECTED]
    return Diagnoses(
        numbered([case for part in parts for case in part.cases.ids]),
        numbered([person for part in parts for person in part.cases.people]),
        np.concatenate([part.cases.labels for part in parts]),
        annotated,
        _folds(parts),
        predictions,
        first.positive,
        risk_class(first.cases.schema.classes, first.positive, first.majority_class),
    )


def _joined(parts: Sequence[Assessment], scenario: Scenario) -> Predictions:
    """All `parts`' predictions. A part that has no masks to leave out gives its ordinary ones."""
    schema = common_schema([part.cases.schema for part in parts])
    return Predictions.joined([p.scenarios.get(scenario, p.predictions) for p in parts], schema)


def _joined_predictions(parts: Sequence[Assessment]) -> dict[Scenario, Predictions]:
    scenarios = {Scenario.UNCORRECTED}.union(*(part.scenarios for part in parts))
    return {scenario: _joined(parts, scenario) for scenario in Scenario if scenario in scenarios}


def _folds(parts: Sequence[Assessment]) -> Indices:
    if len(parts) == 1 and parts[0].folds is not None:
        return parts[0].folds
    return np.repeat(np.arange(len(parts)), [len(part.cases) for part in parts])


def concept_draws(
    bootstrap: Bootstrap, parts: Sequence[Assessment], scenario: Scenario = Scenario.UNCORRECTED
) -> dict[str, dict[str, Draws]]:
    """Each concept's scores over the cases of all `parts`. Empty if the model has no concepts."""
    truths, by_concept = np.concatenate([part.cases.concepts for part in parts]).T, {}
    for (concept, probs), truth in zip(_joined(parts, scenario).concepts, truths, strict=False):
        scores = by_concept[concept.name] = bootstrap.classification(probs, probs.argmax(1), truth)
        scores["calibration_error"] = bootstrap.calibration_error(probs, truth)
        if concept.ordinal:
            steps = np.where(truth == UNKNOWN, np.nan, np.abs(probs.argmax(1) - truth))
            scores["mean_error"] = bootstrap.mean(steps)
            scores["within_one"] = bootstrap.mean(np.where(truth == UNKNOWN, np.nan, steps <= 1))
    return by_concept


def mean_concept_draws(
    bootstrap: Bootstrap, parts: Sequence[Assessment], by_concept: Mapping[str, Mapping[str, Draws]]
) -> dict[str, Draws]:
    """The means of the scores `by_concept`, and the mean concept AUROC without the masks."""
    draws = _concept_means(by_concept)
    if any(Scenario.MASKLESS in part.scenarios for part in parts):
        maskless = _concept_means(concept_draws(bootstrap, parts, Scenario.MASKLESS))
        if maskless:
            draws[Scenario.MASKLESS.key("concept_auroc")] = maskless["concept_auroc"]
    return draws


def _concept_means(by_concept: Mapping[str, Mapping[str, Draws]]) -> dict[str, Draws]:
    """Averages over the concepts, except those with one true state, which are always right."""
    varied = [scores for scores in by_concept.values() if not np.isnan(scores["auroc"][0])]
    # The AUROC and the F1 depend on each concept's rare states, which different patients have.
    return {
        f"concept_{name}": mean_of(
            [scores[name] for scores in varied], same_patients=name not in ("auroc", "f1")
        )
        for name in CONCEPT_MEANS
        if varied
    }


def _concept_scores(concept: Concept, truth: Array, draws: Mapping[str, Draws]) -> ConceptScores:
    counts = np.bincount(truth[truth != UNKNOWN], minlength=len(concept.states)).tolist()
    return ConceptScores(
        n=sum(counts),
        **{name: value_of(draws.get(name)) for name in _CONCEPT_SCORES},
        majority_accuracy=majority_share(truth),
        counts=dict(zip(concept.states, counts, strict=True)),
    )


def common_schema(schemas: Sequence[Schema]) -> Schema:
    """One schema for several splits. Where they binned a concept differently, bins are numbered."""
    concepts = []
    for versions in zip(*(schema.concepts for schema in schemas), strict=True):
        concept = versions[0]
        if len(set(versions)) > 1:
            bins = tuple(f"bin {n + 1}" for n in range(max(len(v.states) for v in versions)))
            concept = Concept(
                name=concept.name, states=bins, ordered=True, suggests=concept.suggests
            )
        concepts.append(concept)
    return schemas[0].model_copy(update={"concepts": tuple(concepts)})


def majority_share(truth: Array) -> float | None:
    """The accuracy of always predicting the commonest of the known states."""
    known = truth[truth != UNKNOWN]
    return float(np.bincount(known).max() / len(known)) if len(known) else None
