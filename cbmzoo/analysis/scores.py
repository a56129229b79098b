"""From predictions and the truth to scores. `Bootstrap.classification` does all the arithmetic."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cbmzoo._helpers.text import collapse_caution
from cbmzoo.analysis.bootstrap import Array, Bootstrap, Draws, mean_of, value_of
from cbmzoo.analysis.results import ClassScores, ConceptScores, Interval, ReportedScores, Scores
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.model.config import Caveats
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.schema import UNKNOWN, Concept, Schema

_OF_A_CLASSIFIER = ("accuracy", "balanced_accuracy", "f1", "auroc")
OF_A_SCALE = ("mean_error", "within_one")
OTHER_WAYS = (
    "corrected_accuracy",
    "corrected_auroc",
    "maskless_accuracy",
    "maskless_auroc",
    "maskless_concept_auroc",
)
CONCEPT_MEANS = ("accuracy", "auroc", "f1")


@dataclass(frozen=True, eq=False)
class Assessment:
    """A model's predictions for annotated cases, without corrections and with all of them."""

    cases: Cases
    features: Tensor
    predictions: Predictions
    corrected: Predictions | None
    """The predictions with every known concept corrected. None if the model has no concepts."""
    majority_class: str
    maskless: Predictions | None = None
    """The predictions without the cases' masks, if the model uses any."""

    @classmethod
    def of(cls, model: Model, cases: Cases, features: Tensor) -> Self:
        """Predicts `cases`, which are indexed by the model's own schema."""
        plain = model.from_features(features)
        plain = plain.of_inputs(cases.inputs, regions=model.config.image.regions)
        corrected = model.from_features(features, cases.concepts) if model.has_concepts else None
        predictions = replace(plain, names=cases.ids, truth=cases)
        return cls(cases, features, predictions, corrected, model.config.data.majority_class)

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
        schema = _common_schema([one.cases.schema for one in parts])
        cases = replace(
            among.take(rows[case] for one in parts for case in one.cases.ids),
            schema=schema,
            concepts=np.concatenate([one.cases.concepts for one in parts]),
        )
        plain = Predictions.joined([one.predictions for one in parts], schema)
        plain = plain.of_inputs(cases.inputs, regions=bool(parts[0].predictions.marked))
        corrected = [one.corrected for one in parts if one.corrected]
        maskless = [one.maskless or one.predictions for one in parts]
        return cls(
            cases,
            torch.empty(0),
            replace(plain, names=cases.ids, truth=cases),
            Predictions.joined(corrected, schema) if corrected else None,
            parts[0].majority_class,
            Predictions.joined(maskless, schema) if any(one.maskless for one in parts) else None,
        )

    def named(self, part: str, ids: Sequence[str]) -> Predictions:
        """The predictions of the cases with these `ids`, as a table that calls them `part`."""
        places, own = {case: row for row, case in enumerate(self.cases.ids)}, self.predictions
        rows = [places[case] for case in ids]
        arrays = own.classes[rows], own.states[rows], own.known[rows], own.decided[rows]
        cases = self.cases.take(rows)
        some = Predictions(own.schema, ids, *arrays).of_inputs(
            cases.inputs, regions=bool(own.marked)
        )
        return replace(some, ids={"split": [part] * len(ids)}, truth=cases)

    @property
    def only_answer(self) -> str | None:
        """The class that was named for every case, although the cases are of several."""
        decided = self.predictions.decided
        collapsed = len(np.unique(decided)) == 1 < len(np.unique(self.cases.labels))
        return self.cases.schema.classes[decided[0]] if collapsed else None

    def scores(self) -> Scores:
        cases, once = self.cases, Bootstrap.without_resamples(len(self.cases))
        diagnosis, classes = diagnosis_draws(once, [self]), cases.schema.classes
        each = concept_draws(once, [self])
        counts = np.bincount(cases.labels, minlength=len(classes)).tolist()
        recalls = once.recalls(self.predictions.decided, cases.labels, len(classes))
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
        means = concept_means(each.values())
        return Scores(
            n=len(cases),
            **{
                name: value_of(diagnosis[name]) for name in (*_OF_A_CLASSIFIER, "calibration_error")
            },
            only_answer=self.only_answer,
            majority_class=self.majority_class,
            majority_accuracy=counts[classes.index(self.majority_class)] / len(cases),
            classes={
                name: ClassScores(n=count, recall=value_of(recall))
                for name, count, recall in zip(classes, counts, recalls, strict=True)
            },
            n_with_concepts=int(cases.annotated.sum()),
            **{name: value_of(diagnosis.get(name)) for name in OTHER_WAYS},
            **{f"concept_{name}": value_of(means.get(name)) for name in CONCEPT_MEANS},
            concepts=concepts,
        )

    def reported(self, groups: Sequence[str], caveats: Caveats) -> ReportedScores:
        """The scores with intervals from resampling `groups`, which has one for each case."""
        bootstrap = Bootstrap(groups)
        return ReportedScores(
            **self.scores(),
            intervals=diagnosis_intervals(
                bootstrap, diagnosis_draws(bootstrap, [self]), self.cases.annotated
            ),
            bootstrap_over=caveats.unit,
            cautions=[*collapse_caution(self.only_answer), *caveats.cautions],
            handling=list(caveats.handling),
        )


def diagnosis_draws(bootstrap: Bootstrap, assessments: Sequence[Assessment]) -> dict[str, Draws]:
    """The diagnosis's scores over the cases of `assessments`, one after another."""
    labels = np.concatenate([one.cases.labels for one in assessments])
    draws = _classified(bootstrap, [one.predictions for one in assessments], labels)
    annotated = np.concatenate([one.cases.annotated for one in assessments])
    others = {}
    if annotated.any() and (corrected := [one.corrected for one in assessments if one.corrected]):
        others["corrected"] = corrected, np.where(annotated, labels, UNKNOWN)
    if any(one.maskless for one in assessments):
        others["maskless"] = [one.maskless or one.predictions for one in assessments], labels
        blind = [replace(one, predictions=one.maskless or one.predictions) for one in assessments]
        if means := concept_means(concept_draws(bootstrap, blind).values()):
            draws["maskless_concept_auroc"] = means["auroc"]
    for way, (parts, truth) in others.items():
        own = _classified(bootstrap, parts, truth)
        draws |= {f"{way}_{name}": own[name] for name in ("accuracy", "auroc")}
    return draws


def diagnosis_intervals(
    bootstrap: Bootstrap, draws: Mapping[str, Draws], annotated: Array
) -> dict[str, Interval]:
    """The intervals of `diagnosis_draws`. Corrected scores rest on the `annotated` cases alone."""
    some = bootstrap.among(annotated)
    return {
        name: (some if "corrected" in name or "concept" in name else bootstrap).interval(own)
        for name, own in draws.items()
    }


def _classified(
    bootstrap: Bootstrap, parts: Sequence[Predictions], truth: Indices
) -> dict[str, Draws]:
    classes = np.concatenate([one.classes for one in parts])
    return bootstrap.classification(classes, np.concatenate([one.decided for one in parts]), truth)


def concept_draws(
    bootstrap: Bootstrap, assessments: Sequence[Assessment]
) -> dict[str, dict[str, Draws]]:
    """Each concept's scores over the cases of `assessments`. Empty if the model has none."""
    schema, each = _common_schema([one.cases.schema for one in assessments]), {}
    predictions = Predictions.joined([one.predictions for one in assessments], schema)
    truths = np.concatenate([one.cases.concepts for one in assessments]).T
    for (concept, probs), truth in zip(predictions.concepts, truths, strict=False):
        each[concept.name] = bootstrap.classification(probs, probs.argmax(1), truth)
        if concept.ordinal:
            steps = np.where(truth == UNKNOWN, np.nan, np.abs(probs.argmax(1) - truth))
            near = np.where(truth == UNKNOWN, np.nan, steps <= 1)
            each[concept.name] |= {
                "mean_error": bootstrap.mean(steps),
                "within_one": bootstrap.mean(near),
            }
    return each


def _common_schema(schemas: Sequence[Schema]) -> Schema:
    """Each split fits a numeric concept's bins anew. Where they differ, they go by their number."""
    concepts = []
    for own in zip(*(schema.concepts for schema in schemas), strict=True):
        bins = tuple(f"bin {n + 1}" for n in range(max(len(one.states) for one in own)))
        numbered = Concept(name=own[0].name, states=bins, ordered=True)
        concepts.append(own[0] if len(set(own)) == 1 else numbered)
    return schemas[0].model_copy(update={"concepts": tuple(concepts)})


def concept_means(each: Iterable[Mapping[str, Draws]]) -> dict[str, Draws]:
    """Averages over the concepts, except those with one true state, which are always right."""
    varied = [draws for draws in each if not np.isnan(draws["auroc"][0])]
    return {
        name: mean_of(np.array([own[name] for own in varied])) for name in CONCEPT_MEANS if varied
    }


def commonest_share(truth: Array) -> float | None:
    """The accuracy of always naming the commonest of the known states."""
    known = truth[truth != UNKNOWN]
    return float(np.bincount(known).max() / len(known)) if len(known) else None


def _counts(truth: Array, states: int) -> list[int]:
    return list(np.bincount(truth[truth != UNKNOWN], minlength=states).tolist())
