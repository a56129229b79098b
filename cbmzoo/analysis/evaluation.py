"""Scoring a model on cases that it was not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cbmzoo.analysis.bootstrap import Bootstrap
from cbmzoo.analysis.scope import scope_of
from cbmzoo.analysis.scores import Scores, classification, concept_scores, label_scores
from cbmzoo.analysis.subgroups import subgroup_scores, subgroups_of
from cbmzoo.config import Caveats
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import DataLike
from cbmzoo.loading import as_model
from cbmzoo.model import Model
from cbmzoo.schema import UNKNOWN
from cbmzoo.text import collapse_caution


@dataclass(frozen=True)
class Assessment:
    cases: Cases
    probabilities: Tensor
    """[N, C] without corrections."""
    scores: Scores


def assess(
    model: Model, cases: Cases, features: Tensor, groups: Sequence[str] | None = None
) -> Assessment:
    """`cases` must be indexed by the model's own schema. With `groups`, there are intervals."""
    labels, concepts = torch.tensor(cases.labels), torch.tensor(cases.concepts)
    classes, states = model.infer(features, torch.full_like(concepts, UNKNOWN))
    correctable = model.has_concepts and (concepts != UNKNOWN).any()
    corrected = model.infer(features, concepts)[0] if correctable else None
    scores = label_scores(model.schema, classes, labels, model.config.data.majority_class)
    scores["corrected_accuracy"] = (
        None if corrected is None else classification(corrected, labels)["accuracy"]
    )
    if groups is not None:
        bootstrap = Bootstrap(groups)
        draws = bootstrap.classification(classes.numpy(), cases.labels)
        if corrected is not None:
            draws["corrected_accuracy"] = bootstrap.mean((corrected.argmax(1) == labels).numpy())
        scores["intervals"] = bootstrap.intervals(draws)
    return Assessment(cases, classes, scores | concept_scores(model.schema, states, concepts))


def with_caveats(scores: Scores, caveats: Caveats) -> Scores:
    """Scores with the sentences that must stay beside them."""
    return scores | {
        "bootstrap_over": caveats.unit,
        "cautions": [*collapse_caution(scores.get("only_answer")), *caveats.cautions],
        "handling": list(caveats.handling),
    }


def evaluate(
    model: Model | str | Path, dataset: DataLike | None = None, *, by: Sequence[str] = ()
) -> Scores:
    """Scores as `{"test": {...}, "subgroups": {...}, "dataset", "held_out", ...}`.

    On the data that the model was trained on, which is the default, only its test part is scored.
    Of other data, every case that the model is not known to have met is; `left_out` counts the
    rest, and `held_out` is False if any case is not of its test part. `by` names columns whose
    values get scores of their own; the default is the dataset's `subgroups`.
    """
    model = as_model(model)
    scope = scope_of(model, dataset)
    cases, columns = scope.cases, scope.source.subgroups(by, scope.everything)
    members = {column: subgroups_of(scope.everything, column) for column in columns}
    done = assess(model, cases, model.extractor.features(cases), scope.groups)
    rows = cases.ids, scope.groups, done.probabilities.numpy(), cases.labels
    return {
        "test": with_caveats(done.scores, scope.caveats),
        "subgroups": {column: subgroup_scores(own, *rows) for column, own in members.items()},
        "dataset": scope.source.name,
        "held_out": scope.held_out,
        "left_out": scope.left_out,
        "notes": scope.notes,
    }
