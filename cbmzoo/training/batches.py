"""What a stage is fed: ready features, or images when the backbone learns too."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cbmzoo.data.cases import Cases
from cbmzoo.data.images import decode
from cbmzoo.data.preprocessing import Preprocessing


class Rows(NamedTuple):
    inputs: Tensor | list[Tensor]
    """Backbone features [B, D], or a list of B images."""
    concepts: Tensor
    labels: Tensor


def batch_rows(count: int, batch_size: int, rng: np.random.Generator | None) -> list[list[int]]:
    """Near-equal batches, so that no stray last case gets a step to itself."""
    order = np.arange(count) if rng is None else rng.permutation(count)
    return [rows.tolist() for rows in np.array_split(order, math.ceil(count / batch_size))]


class FeatureFeed:
    def __init__(self, cases: Cases, features: Tensor, device: torch.device) -> None:
        self.features = features.to(device)
        self.concepts = torch.tensor(cases.concepts, device=device)
        self.labels = torch.tensor(cases.labels, device=device)

    def batches(self, batch_size: int, rng: np.random.Generator | None) -> Iterator[Rows]:
        for positions in batch_rows(len(self.labels), batch_size, rng):
            rows = torch.tensor(positions, device=self.labels.device)
            yield Rows(self.features[rows], self.concepts[rows], self.labels[rows])


class ImageFeed:
    def __init__(self, cases: Cases, image: Preprocessing, device: torch.device) -> None:
        self.cases, self.image, self.device = cases, image, device

    def batches(self, batch_size: int, rng: np.random.Generator | None) -> Iterator[Rows]:
        """With `rng` the images are shuffled and augmented."""
        batches = batch_rows(len(self.cases), batch_size, rng)
        seed = None if rng is None else int(rng.integers(2**63))
        loader = DataLoader(
            _Images(self.cases, self.image, seed),
            batch_sampler=batches,
            collate_fn=list,
            # On a CPU, workers would only take cores from the backbone.
            num_workers=0 if self.device.type == "cpu" else min(8, torch.get_num_threads()),
            generator=torch.Generator(),
        )
        for rows, images in zip(batches, loader, strict=True):
            yield Rows(
                [image.to(self.device) for image in images],
                torch.tensor(self.cases.concepts[rows], device=self.device),
                torch.tensor(self.cases.labels[rows], device=self.device),
            )


class _Images(Dataset[Tensor]):
    def __init__(self, cases: Cases, image: Preprocessing, seed: int | None) -> None:
        self.paths, self.image, self.seed = cases.images, image, seed

    def __getitem__(self, row: int) -> Tensor:
        # A generator for each image: the augmentation must not depend on the number of workers.
        rng = None if self.seed is None else np.random.default_rng([self.seed, row])
        return self.image.apply(decode(self.paths[row]), rng)
