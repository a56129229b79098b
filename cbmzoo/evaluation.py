"""Scoring a model on cases that it was not trained on."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.source import Data, locate
from cbmzoo.data.split import draw_split
from cbmzoo.errors import CbmzooError
from cbmzoo.model import Model, load
from cbmzoo.schema import UNKNOWN
from cbmzoo.scores import Scores, classification, concept_scores, label_scores

log = logging.getLogger(__name__)
RUN_FACTS = "run.json"


@dataclass(frozen=True)
class Assessment:
    cases: Cases
    probabilities: Tensor
    """[N, C] without corrections."""
    scores: Scores


def assess(model: Model, cases: Cases) -> Assessment:
    """`cases` must be indexed by the model's own schema."""
    features = model.extractor.features(cases)
    labels, concepts = torch.tensor(cases.labels), torch.tensor(cases.concepts)
    classes, states = model.infer(features, torch.full_like(concepts, UNKNOWN))
    corrected = None
    if model.has_concepts and (concepts != UNKNOWN).any():
        corrected = classification(model.infer(features, concepts)[0], labels)["accuracy"]
    scores = label_scores(model.schema, classes, labels, model.config.data.majority_class)
    scores |= {"corrected_accuracy": corrected} | concept_scores(model.schema, states, concepts)
    return Assessment(cases, classes, scores)


def evaluate(model: Model | str | Path, dataset: str | Data | None = None) -> Scores:
    """Scores as `{"test": {...}, "dataset": name, "held_out": bool, "notes": [...]}`.

    On the data that the model was trained on, which is the default, only its test part is scored.
    On other data every case is, and `held_out` is False.
    """
    model = model if isinstance(model, Model) else load(model)
    trained = model.config.data
    data = Data(dataset or trained.name) if not isinstance(dataset, Data) else dataset
    if dataset is None and model.folder and (model.folder / RUN_FACTS).is_file():
        folder = Path(json.loads((model.folder / RUN_FACTS).read_bytes())["data_dir"])
        data = replace(data, data_dir=folder if folder.is_dir() else None)
    source = locate(data)
    cases, notes = source.cases(), list(source.dataset.about.notes)
    held_out = cases.fingerprint == trained.fingerprint
    if held_out:
        if data.group not in (None, trained.split.group):
            raise CbmzooError(
                f"This model's test part was not drawn by '{data.group}'. Leave --group out, "
                "or train again with it."
            )
        cases = draw_split(cases, trained.split).test
        if digest(list(cases.ids)) != trained.test_digest:
            raise CbmzooError(
                "The model's test part cannot be drawn again from this data, so its scores could "
                "include training cases. Use the data, and the scikit-learn, that trained it."
            )
    else:
        notes.append(
            f"This is not the data that the model was trained on, so all {len(cases):,} cases "
            "are scored. Their overlap with the training data is unknown."
        )
    scores = assess(model, cases.in_terms_of(model.schema).sorted()).scores
    return {"test": scores, "dataset": source.name, "held_out": held_out, "notes": notes}
