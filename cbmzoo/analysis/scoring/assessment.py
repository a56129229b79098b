"""From a model and annotated cases to predictions and scores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cbmzoo._helpers.text import collapse_caution
from cbmzoo.analysis.results.scores import (
    DIAGNOSIS_SCORES,
    ConceptScores,
    Interval,
    ReportedScores,
    Scores,
)
from cbmzoo.analysis.scoring.diagnoses import Answers
from cbmzoo.analysis.statistics.bootstrap import Array, Bootstrap, Draws, mean_of, value_of
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.model.cautions import failed_scores, unfitted_cases
from cbmzoo.model.config import Caveats
from cbmzoo.model.decision import Aim
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.model.risk import risk_class
from cbmzoo.schema import UNKNOWN, Concept, Schema

_OF_A_CLASSIFIER = ("accuracy", "balanced_accuracy", "f1", "auroc", "calibration_error")
OF_A_SCALE = ("mean_error", "within_one")
CONCEPT_MEANS = ("accuracy", "auroc", "f1", "calibration_error")


@dataclass(frozen=True, eq=False)
class Assessment:
    """A model's predictions for annotated cases, without corrections and with them."""

    cases: Cases
    features: Tensor
    predictions: Predictions
    corrected: Predictions | None
    """The predictions with every known concept corrected. None if the model has no concepts."""
    majority_class: str
    maskless: Predictions | None = None
    """The predictions without the cases' masks, if the model uses any."""
    half_corrected: Predictions | None = None
    """The predictions with a random half of each case's known concepts corrected."""
    positive: int | None = None
    """The class that sensitivity and specificity are about."""
    folds: Indices | None = None
    """Which model predicted each case, if several did."""
    aim: Aim | None = None
    """What the model's threshold for the `positive` class was chosen to reach."""
    unfitted: int = 0
    """How many of the cases are in a condition that it was not chosen for."""

    @classmethod
    def of(cls, model: Model, cases: Cases, features: Tensor) -> Self:
        """Predicts `cases`, which are indexed by the model's own schema."""
        plain = model.from_features(features)
        plain = plain.of_inputs(cases.inputs, regions=model.config.image.regions)
        half, corrected = (
            model.from_features(features, some_corrections(cases.concepts, share))
            if model.has_concepts
            else None
            for share in (0.5, 1)
        )
        predictions, config = replace(plain, names=cases.ids, truth=cases), model.config
        majority, positive = config.data.majority_class, config.decision.positive
        return cls(
            cases,
            features,
            predictions,
            corrected,
            majority,
            None,
            half,
            positive,
            aim=config.decision.aim,
            unfitted=int(model.unfitted(features).sum()),
        )

    @classmethod
    def both_ways(cls, model: Model, cases: Cases, encode: Callable[[Cases], Tensor]) -> Self:
        """As `of`. Where the model uses masks and the cases have some, it goes without them too."""
        done = cls.of(model, cases, encode(cases))
        if not any(done.predictions.marked):
            return done
        return replace(done, maskless=model.from_features(encode(cases.without_regions())))

    @classmethod
    def joined(cls, parts: Sequence[Self], among: Cases) -> Self:
        """Puts the folds' assessments together. All their cases are `among` those."""
        if len(parts) == 1:
            return parts[0]
        rows = {case: row for row, case in enumerate(among.ids)}
        schema = common_schema([one.cases.schema for one in parts])
        cases = replace(
            among.take(rows[case] for one in parts for case in one.cases.ids),
            schema=schema,
            concepts=np.concatenate([one.cases.concepts for one in parts]),
        )
        plain = Predictions.joined([one.predictions for one in parts], schema)
        ways = _other_ways(parts, schema)
        return cls(
            cases,
            torch.empty(0),
            replace(plain, names=cases.ids, truth=cases),
            ways.get("corrected_"),
            parts[0].majority_class,
            ways.get("maskless_"),
            ways.get("half_corrected_"),
            parts[0].positive,
            _folds(parts),
            parts[0].aim,
            sum(part.unfitted for part in parts),
        )

    def named(self, part: str, ids: Sequence[str]) -> Predictions:
        """The predictions of the cases with these `ids`, as a table that calls them `part`."""
        places = {case: row for row, case in enumerate(self.cases.ids)}
        rows = [places[case] for case in ids]
        return replace(self.predictions.take(rows), ids={"split": [part] * len(ids)})

    @property
    def only_answer(self) -> str | None:
        """The class that was named for every case, although the cases are of several."""
        decided = self.predictions.decided
        collapsed = len(np.unique(decided)) == 1 < len(np.unique(self.cases.labels))
        return self.cases.schema.classes[decided[0]] if collapsed else None

    def scores(self) -> Scores:
        cases, once = self.cases, Bootstrap.without_resamples(len(self.cases))
        answers, classes = answers_of([self]), cases.schema.classes
        each = concept_draws(once, [self])
        draws = answers.draws(once) | mean_concept_draws(once, [self], each)
        values = {name: value_of(own) for name, own in draws.items()}
        values |= {name: own["mean"] for name, own in answers.risk_scores(answers.patients).items()}
        counts = np.bincount(cases.labels, minlength=len(classes)).tolist()
        concepts = {
            concept.name: ConceptScores(
                n=int((truth != UNKNOWN).sum()),
                **{name: value_of(each[concept.name][name]) for name in _OF_A_CLASSIFIER},
                **{name: value_of(each[concept.name].get(name)) for name in OF_A_SCALE},
                majority_accuracy=commonest_share(truth),
                counts=dict(zip(concept.states, _counts(truth, len(concept.states)), strict=True)),
            )
            for concept, truth in zip(cases.schema.concepts, cases.concepts.T, strict=True)
            if concept.name in each
        }
        return Scores(
            n=len(cases),
            **{name: values.get(name) for name in DIAGNOSIS_SCORES},
            positive=None if self.positive is None else classes[self.positive],
            risk_of=None if answers.risk_of is None else classes[answers.risk_of],
            only_answer=self.only_answer,
            majority_class=self.majority_class,
            majority_accuracy=counts[classes.index(self.majority_class)] / len(cases),
            classes=answers.by_class(),
            n_with_concepts=int(cases.annotated.sum()),
            **{f"concept_{name}": values.get(f"concept_{name}") for name in CONCEPT_MEANS},
            maskless_concept_auroc=values.get("maskless_concept_auroc"),
            concepts=concepts,
        )

    def reported(self, groups: Sequence[str], caveats: Caveats) -> ReportedScores:
        """The scores with intervals from resampling `groups`, which has one for each case."""
        bootstrap, answers = Bootstrap(groups), answers_of([self])
        intervals: dict[str, Interval] = answers.intervals(bootstrap, answers.draws(bootstrap))
        blind = mean_concept_draws(bootstrap, [self], {})
        return ReportedScores(
            **self.scores(),
            folds=len(np.unique(answers.folds)),
            intervals=intervals | bootstrap.intervals(blind),
            bootstrap_over=caveats.unit,
            cautions=[
                *failed_scores(intervals, self.aim),
                *collapse_caution(self.only_answer),
                *unfitted_cases(self.unfitted, self.aim),
                *caveats.cautions,
            ],
            handling=list(caveats.handling),
        )


def some_corrections(truth: Indices, share: float) -> Indices:
    """A random `share` of each case's known concepts [N, G]. A larger one holds the smaller."""
    rng, known = np.random.default_rng(0), truth != UNKNOWN
    ranks = np.where(known, rng.random(truth.shape), 2).argsort(1).argsort(1)
    # A share that falls between two counts is rounded at random, so it is right on average.
    counts = np.floor(share * known.sum(1) + rng.random(len(truth)))
    return np.where(ranks < counts[:, None], truth, UNKNOWN)


def answers_of(parts: Sequence[Assessment]) -> Answers:
    """The diagnoses of all `parts`, one after another. A case may be in several."""
    schema = common_schema([one.cases.schema for one in parts])
    ways = {"": Predictions.joined([one.predictions for one in parts], schema)}
    ids = [case for one in parts for case in one.cases.ids]
    people = [person for one in parts for person in one.cases.people]
    annotated = np.concatenate([one.cases.annotated for one in parts])
    if not annotated.all():
        ways["annotated_"] = ways[""]
    return Answers(
        np.unique(ids, return_inverse=True)[1],
        np.unique(people, return_inverse=True)[1],
        np.concatenate([one.cases.labels for one in parts]),
        annotated,
        _folds(parts),
        ways | _other_ways(parts, schema),
        parts[0].positive,
        risk_class(schema.classes, parts[0].positive, parts[0].majority_class),
    )


def _other_ways(parts: Sequence[Assessment], schema: Schema) -> dict[str, Predictions]:
    blind = any(one.maskless for one in parts)
    ways = {
        "half_corrected_": [one.half_corrected for one in parts if one.half_corrected],
        "corrected_": [one.corrected for one in parts if one.corrected],
        "maskless_": [one.maskless or one.predictions for one in parts if blind],
    }
    return {way: Predictions.joined(own, schema) for way, own in ways.items() if own}


def _folds(parts: Sequence[Assessment]) -> Indices:
    if len(parts) == 1 and parts[0].folds is not None:
        return parts[0].folds
    return np.repeat(np.arange(len(parts)), [len(one.cases) for one in parts])


def mean_concept_draws(
    bootstrap: Bootstrap, parts: Sequence[Assessment], each: Mapping[str, Mapping[str, Draws]]
) -> dict[str, Draws]:
    """The means of `each` concept's scores, and the concepts' AUROC without the masks."""
    draws = {f"concept_{name}": own for name, own in _concept_means(each.values()).items()}
    if any(one.maskless for one in parts):
        blind = [replace(one, predictions=one.maskless or one.predictions) for one in parts]
        if means := _concept_means(concept_draws(bootstrap, blind).values()):
            draws["maskless_concept_auroc"] = means["auroc"]
    return draws


def concept_draws(
    bootstrap: Bootstrap, assessments: Sequence[Assessment]
) -> dict[str, dict[str, Draws]]:
    """Each concept's scores over the cases of `assessments`. Empty if the model has none."""
    schema, each = common_schema([one.cases.schema for one in assessments]), {}
    predictions = Predictions.joined([one.predictions for one in assessments], schema)
    truths = np.concatenate([one.cases.concepts for one in assessments]).T
    for (concept, probs), truth in zip(predictions.concepts, truths, strict=False):
        each[concept.name] = bootstrap.classification(probs, probs.argmax(1), truth)
        each[concept.name]["calibration_error"] = bootstrap.calibration_error(probs, truth)
        if concept.ordinal:
            steps = np.where(truth == UNKNOWN, np.nan, np.abs(probs.argmax(1) - truth))
            near = np.where(truth == UNKNOWN, np.nan, steps <= 1)
            each[concept.name] |= {
                "mean_error": bootstrap.mean(steps),
                "within_one": bootstrap.mean(near),
            }
    return each


def common_schema(schemas: Sequence[Schema]) -> Schema:
    """Each split fits a numeric concept's bins anew. Where they differ, they go by their number."""
    concepts = []
    for own in zip(*(schema.concepts for schema in schemas), strict=True):
        bins = tuple(f"bin {n + 1}" for n in range(max(len(one.states) for one in own)))
        numbered = Concept(name=own[0].name, states=bins, ordered=True)
        concepts.append(own[0] if len(set(own)) == 1 else numbered)
    return schemas[0].model_copy(update={"concepts": tuple(concepts)})


def _concept_means(each: Iterable[Mapping[str, Draws]]) -> dict[str, Draws]:
    """Averages over the concepts, except those with one true state, which are always right."""
    varied = [draws for draws in each if not np.isnan(draws["auroc"][0])]
    # The AUROC and the F1 hang on each concept's rare states, which different patients have.
    return {
        name: mean_of([own[name] for own in varied], same_patients=name not in ("auroc", "f1"))
        for name in CONCEPT_MEANS
        if varied
    }


def commonest_share(truth: Array) -> float | None:
    """The accuracy of always naming the commonest of the known states."""
    known = truth[truth != UNKNOWN]
    return float(np.bincount(known).max() / len(known)) if len(known) else None


def _counts(truth: Array, states: int) -> list[int]:
    return list(np.bincount(truth[truth != UNKNOWN], minlength=states).tolist())
