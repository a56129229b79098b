"""From predictions and the truth to scores. `Bootstrap.classification` does all the arithmetic."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cbmzoo._helpers.text import collapse_caution
from cbmzoo.analysis.bootstrap import Array, Bootstrap, Draws, mean_of, value_of
from cbmzoo.analysis.results import ClassScores, ConceptScores, ReportedScores, Scores
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.model.config import Caveats
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.schema import UNKNOWN

_OF_A_CLASSIFIER = ("accuracy", "balanced_accuracy", "f1", "auroc")
CONCEPT_MEANS = ("accuracy", "auroc", "f1")


@dataclass(frozen=True, eq=False)
class Assessment:
    """A model's predictions for annotated cases, without corrections and with all of them."""

    cases: Cases
    features: Tensor
    predictions: Predictions
    corrected: Indices | None
    """Each case's diagnosis with every known concept corrected. None if there are none."""
    majority_class: str

    @classmethod
    def of(
        cls, model: Model, cases: Cases, features: Tensor, part: str | None = None
    ) -> "Assessment":
        """Predicts `cases`, indexed by the model's own schema. `part` names them in the table."""
        predictions = model.from_features(features).of_cases(cases, part)
        correctable = model.has_concepts and (cases.concepts != UNKNOWN).any()
        corrected = model.from_features(features, cases.concepts).decided if correctable else None
        return cls(cases, features, predictions, corrected, model.config.data.majority_class)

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
            corrected_accuracy=value_of(diagnosis.get("corrected_accuracy")),
            **{f"concept_{name}": value_of(means.get(name)) for name in CONCEPT_MEANS},
            concepts=concepts,
        )

    def reported(self, groups: Sequence[str], caveats: Caveats) -> ReportedScores:
        """The scores with intervals from resampling `groups`, which has one for each case."""
        bootstrap = Bootstrap(groups)
        return ReportedScores(
            **self.scores(),
            intervals=bootstrap.intervals(diagnosis_draws(bootstrap, [self])),
            bootstrap_over=caveats.unit,
            cautions=[*collapse_caution(self.only_answer), *caveats.cautions],
            handling=list(caveats.handling),
        )


def diagnosis_draws(bootstrap: Bootstrap, assessments: Sequence[Assessment]) -> dict[str, Draws]:
    """The diagnosis's scores over the cases of `assessments`, one after another."""
    labels = np.concatenate([one.cases.labels for one in assessments])
    classes = np.concatenate([one.predictions.classes for one in assessments])
    decided = np.concatenate([one.predictions.decided for one in assessments])
    draws = bootstrap.classification(classes, decided, labels)
    if any(one.corrected is not None for one in assessments):
        # Where no concept is known, there is nothing to correct.
        after = [o.predictions.decided if o.corrected is None else o.corrected for o in assessments]
        draws["corrected_accuracy"] = bootstrap.mean(np.concatenate(after) == labels)
    return draws


def concept_draws(
    bootstrap: Bootstrap, assessments: Sequence[Assessment]
) -> dict[str, dict[str, Draws]]:
    """Each concept's scores over the cases of `assessments`. Empty if the model has none."""
    each = {}
    for position, (concept, _) in enumerate(assessments[0].predictions.concepts):
        # Each split fits a numeric concept's bins anew, and may end up with fewer.
        blocks = [one.predictions.concepts[position][1] for one in assessments]
        width = max(block.shape[1] for block in blocks)
        probs = np.concatenate([np.pad(b, [(0, 0), (0, width - b.shape[1])]) for b in blocks])
        truth = np.concatenate([one.cases.concepts[:, position] for one in assessments])
        each[concept.name] = bootstrap.classification(probs, probs.argmax(1), truth)
    return each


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
