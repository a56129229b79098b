"""Three tasks on plain vectors, from Espinosa Zarlenga et al., "Concept Embedding Models", 2022.

They follow the authors' code, down to the order of the random draws. Where the paper gives the
label of `trig` as t1 + t2 > 0, the code has t1 + t2 + t3 > 1, and only that fits its results.
"""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.cases import Cases
from cbmzoo.data.dataset import About, Dataset
from cbmzoo.schema import Concept, Schema

SIZES = {"train": 2100, "test": 600, "val": 300}
Draw = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]
"""Inputs [N, D], concepts [N, G] and labels [N]."""


class Task(Dataset):
    about = About(
        licence="CC0-1.0 (generated here)",
        citation="Espinosa Zarlenga et al., Concept Embedding Models, NeurIPS 2022.",
        notes=("This data is synthetic: vectors of numbers, not images.",),
        synthetic=True,
    )
    recipe = "synthetic"

    @abstractmethod
    def draw(self, rng: np.random.RandomState, count: int) -> Draw: ...

    def is_present(self, folder: Path) -> bool:
        return True

    def load(self, folder: Path) -> Cases:
        rng = np.random.RandomState(42)
        draws = [self.draw(rng, count) for count in SIZES.values()]
        inputs, concepts, labels = map(np.concatenate, zip(*draws, strict=True))
        parts = [part for part, count in SIZES.items() for _ in range(count)]
        ids = [f"{row:04}" for row in range(len(parts))]
        named = [Concept(name=f"c{g + 1}", states=("0", "1")) for g in range(concepts.shape[1])]
        return Cases(
            Schema(concepts=tuple(named), classes=("0", "1")),
            ids=ids,
            labels=labels.astype(np.int64),
            concepts=concepts.astype(np.int64),
            groups=ids,
            parts=parts,
            vectors=inputs.astype(np.float32),
        )


class Xor(Task):
    def draw(self, rng: np.random.RandomState, count: int) -> Draw:
        u = rng.uniform(0, 1, (count, 2))
        return u, u > 0.5, (u[:, 0] > 0.5) ^ (u[:, 1] > 0.5)


class Trig(Task):
    def draw(self, rng: np.random.RandomState, count: int) -> Draw:
        t = rng.normal(0, 2, (count, 3))
        waves = np.stack([np.sin(t) + t, np.cos(t) + t], axis=2).reshape(count, 6)
        return np.column_stack([waves, (t**2).sum(1)]), t > 0, t.sum(1) > 1


class Dot(Task):
    def draw(self, rng: np.random.RandomState, count: int) -> Draw:
        v1, v2 = rng.normal(0, 2, (count, 2)), rng.normal(0, 2, (count, 2))
        concepts = np.column_stack([v1.sum(1) > 0, -v2.sum(1) > 0])
        return np.hstack([v1 + v2, v1 - v2]), concepts, (v1 * v2).sum(1) > 0
