"""Tests that take annotations away. The images, and so their features, stay as they are."""

from dataclasses import replace

import numpy as np
import torch

from cbmzoo.data.cases import Cases
from cbmzoo.data.split import Split
from cbmzoo.schema import UNKNOWN, Concept
from cbmzoo.stressing.interface import Bench, TrainingTest

MIN_ANNOTATED = 10


class FewerConcepts(TrainingTest):
    axis = "Concepts kept"

    def levels(self, cases: Cases) -> list[float]:
        total = len(cases.schema.concepts) if cases.annotated.any() else 0
        counts = {total, total // 2, total // 8, 2, 1}
        return sorted((count for count in counts if 0 < count <= total), reverse=True)

    def changed(self, split: Split, level: float, bench: Bench) -> Cases:
        cases = split.joined
        if level == len(cases.schema.concepts):
            return cases
        # A concept that no training case has is kept last.
        drawn = bench.rng.permutation(len(cases.schema.concepts))
        order = sorted(drawn, key=lambda g: (split.train.concepts[:, g] == UNKNOWN).all())
        kept = sorted(order[: int(level)])
        concepts = tuple(cases.schema.concepts[g] for g in kept)
        schema = cases.schema.model_copy(update={"concepts": concepts})
        return replace(cases, schema=schema, concepts=cases.concepts[:, kept])


class RandomConcepts(FewerConcepts):
    """Cuts a random direction into as many states as each kept concept has."""

    axis, is_control = "Random directions", True

    def changed(self, split: Split, level: float, bench: Bench) -> Cases:
        cases, training = super().changed(split, level, bench), slice(len(split.train))
        features = bench.features(cases).nan_to_num(0)
        features = features / features[training].std(0).clamp(min=1e-6)
        directions = bench.rng.normal(size=(features.shape[1], int(level)))
        projections = (features @ torch.tensor(directions).float()).numpy().T
        concepts, states = [], []
        for g, (values, size) in enumerate(zip(projections, cases.schema.sizes, strict=True)):
            concepts.append(Concept(name=f"direction {g + 1}", states=tuple(map(str, range(size)))))
            thresholds = np.quantile(values[training], np.arange(1, size) / size)
            states.append(np.digitize(values, thresholds))
        schema = cases.schema.model_copy(update={"concepts": tuple(concepts)})
        return replace(cases, schema=schema, concepts=np.column_stack(states))


class FewerLabels(TrainingTest):
    axis, unchanged = "Share of the cases with concepts", 1

    def levels(self, cases: Cases) -> list[float]:
        annotated = int(cases.annotated.sum())
        fewer = [share for share in (0.3, 0.1, 0.03) if share * annotated >= MIN_ANNOTATED]
        return [1, *(fewer or [0.5])] if annotated else []

    def changed(self, split: Split, level: float, bench: Bench) -> Cases:
        cases, concepts = split.joined, split.joined.concepts.copy()
        annotated = np.flatnonzero(cases.annotated[: len(cases) - len(split.test)])
        rows = bench.rng.permutation(annotated)
        concepts[rows[max(1, round(level * len(rows))) :]] = UNKNOWN
        return replace(cases, concepts=concepts)
