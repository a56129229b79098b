"""The training cases that a model finds most like a new one. They never leave this machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch.nn import functional

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.evaluating.scored_cases import training_cases
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import DataLike
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.model import Model
from cbmzoo.nn.features import Features


@dataclass(frozen=True)
class SimilarCase:
    """Holds a training case as its table records it.

    Attributes:
        id: Its name in that table.
        image: Its image file, or its first. None for a vector.
        label: Its diagnosis.
        concepts: The states of those of its concepts that are known.
        similarity: The cosine between the two cases' standardised features, from -1 to 1.
    """

    id: str
    image: str | None
    label: str
    concepts: dict[str, str]
    similarity: float


class Neighbours:
    """Searches `cases` by the backbone's features. The heads would be biased by their labels."""

    def __init__(self, model: Model, cases: Cases) -> None:
        self.model, self.cases = model, cases
        scaled = model.predictor.scaled(model.encoder.encode(cases.inputs))
        self.directions = functional.normalize(scaled)

    def nearest(self, features: Features, count: int, but: str | None = None) -> list[SimilarCase]:
        """The nearest cases to `features`, at most one per group, none from group `but`."""
        direction = functional.normalize(self.model.predictor.scaled(features))[0]
        cosines, cases = (self.directions @ direction).numpy(), self.cases
        rows: dict[str, int] = {}
        for row in np.argsort(-cosines, kind="stable").tolist():
            if len(rows) < count and cases.groups[row] != but:
                rows.setdefault(cases.groups[row], row)
        return [
            SimilarCase(
                cases.ids[row],
                str(Path(cases.images[row])) if cases.images else None,
                cases.schema.classes[cases.labels[row]],
                cases.schema.decode(cases.concepts[row].tolist()),
                float(cosines[row]),
            )
            for row in rows.values()
        ]


@checks_types
def similar_cases(
    model: ModelLike,
    image: Any,
    count: int = 5,
    *,
    mask: Any = None,
    dataset: DataLike | None = None,
) -> list[SimilarCase]:
    """Finds the training cases that are most like a case, each from a different patient.

    `model`, `image` and `mask` are those of `explain`.

    Args:
        count: How many to return, the most similar first.
        dataset: The training data, if it is not where the model's run folder says.
    """
    if count < 1:
        raise CbmzooError(f"Ask for at least one similar case, not {count}.")
    model = as_model(model)
    features = model.encode(model.read(image, mask))
    return Neighbours(model, training_cases(model, dataset)).nearest(features, count)
