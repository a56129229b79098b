"""What a stage is fed: ready features, or the backbone's inputs when it is trained too."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cbmzoo._helpers.devices import map_in_threads
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.image.regions import region_marks
from cbmzoo.data.inputs import View
from cbmzoo.model.encoder import image_statuses
from cbmzoo.nn.features import Features
from cbmzoo.recipes.settings import TrainOptions

SMALLEST_SHRUNK_BATCH = 8


class Examples(NamedTuple):
    """The cases of one training step."""

    inputs: Tensor | list[Tensor]
    """Features or vectors [B, I, D], or images [B, I, C, H, W]. At native resolution, a list."""
    statuses: Tensor
    """[B, I] whether each image is missing, plain or masked."""
    concepts: Tensor
    labels: Tensor


def batch_count(cases: int, options: TrainOptions) -> int:
    most = math.ceil(cases / SMALLEST_SHRUNK_BATCH)
    return max(math.ceil(cases / options.batch_size), min(options.min_batches, most))


def batch_rows(rows: Indices, batches: int) -> list[Indices]:
    """Near-equal batches, so that no stray last case gets a step to itself."""
    return np.array_split(rows, batches)


def epoch_rows(cases: Cases, share: float, rng: np.random.Generator) -> Indices:
    """An epoch's rows, shuffled.

    Where under `share` of a class has concepts, those rows are repeated in place of its others.
    Otherwise the label's loss alone would decide what the concepts mean.
    """
    rows = rng.permutation(len(cases))
    labels, annotated = cases.labels[rows], cases.annotated[rows]
    for label in np.unique(labels[~annotated]):
        have = np.flatnonzero((labels == label) & annotated)
        lack = np.flatnonzero((labels == label) & ~annotated)
        short = int(share * (len(have) + len(lack))) - len(have)
        if len(have) and short > 0:
            rows[rng.choice(lack, short, replace=False)] = np.resize(rows[have], short)
    return rows


class TensorFeed:
    """Serves batches of features or vectors that are all on the device."""

    def __init__(self, cases: Cases, features: Features, device: torch.device) -> None:
        truth = torch.tensor(cases.concepts), torch.tensor(cases.labels)
        self.tensors = [part.to(device) for part in (features.values, features.statuses, *truth)]
        self.device = device

    def batches(self, batches: Sequence[Indices], seed: int | None) -> Iterator[Examples]:
        for positions in batches:
            rows = torch.from_numpy(np.ascontiguousarray(positions)).to(self.device)
            yield Examples(*(tensor.index_select(0, rows) for tensor in self.tensors))


class ImageFeed(Dataset[Tensor]):
    """Streams the images from their files, a batch at a time."""

    def __init__(
        self, cases: Cases, image: Preprocessing, device: torch.device, workers: int | None = None
    ) -> None:
        self.cases, self.image, self.device = cases, image, device
        self.workers = default_workers(device) if workers is None else workers
        self.seed: int | None = None
        self.statuses = image_statuses(cases.inputs, image.regions)

    def __getitem__(self, row: int) -> Tensor:
        """A case's images [I, C, H, W], with zeros for a missing one."""
        views = self.cases.inputs.views[row]
        images = [None if view.image is None else self._prepared(view, row) for view in views]
        present = next(image for image in images if image is not None)
        if len(images) == 1:
            return present[None]
        return torch.stack([torch.zeros_like(present) if i is None else i for i in images])

    def _prepared(self, view: View, row: int) -> Tensor:
        """An image, with its region as a fourth channel if the model uses regions."""

        def rng() -> np.random.Generator | None:
            # One for each image: the augmentation must not depend on the number of workers.
            return None if self.seed is None else np.random.default_rng([self.seed, row])

        assert view.image is not None
        pixels = decode(view.image, self.image)
        image, shape = self.image.apply(pixels, rng()), (len(pixels), pixels.shape[1])
        if not self.image.regions:
            return image
        marks = np.ones(shape, bool) if view.region is None else region_marks(view.region, shape)
        return torch.cat([image, self.image.place(marks, rng())])

    def __getitems__(self, rows: Sequence[int]) -> list[Tensor]:
        return list(map_in_threads(self.__getitem__, rows))

    def batches(self, batches: Sequence[Indices], seed: int | None) -> Iterator[Examples]:
        """Yields the batches. With a `seed`, the images are augmented."""
        self.seed, on_gpu = seed, self.device.type == "cuda"
        loader = DataLoader(
            self,
            batch_sampler=[rows.tolist() for rows in batches],
            collate_fn=_singly if self.image.fit == "native" else _stack,
            num_workers=self.workers,
            # Since Python 3.14, forking is not the default on Linux.
            multiprocessing_context="fork" if self.workers and sys.platform == "linux" else None,
            pin_memory=on_gpu,
            generator=torch.Generator(),
        )
        for rows, images in zip(batches, loader, strict=True):
            yield Examples(
                self._moved(images) if isinstance(images, Tensor) else [*map(self._moved, images)],
                self.statuses[rows].to(self.device),
                torch.tensor(self.cases.concepts[rows], device=self.device),
                torch.tensor(self.cases.labels[rows], device=self.device),
            )

    def _moved(self, images: Tensor) -> Tensor:
        return images.to(self.device, non_blocking=True)


def default_workers(device: torch.device) -> int:
    """No workers on a CPU, whose cores they take, or where they would rerun the user's script."""
    forked = sys.platform == "linux"
    return min(8, torch.get_num_threads()) if device.type == "cuda" and forked else 0


def _stack(cases: list[Tensor]) -> Tensor:
    """[B, I, C, H, W] with the channels last in memory, where convolutions are fastest."""
    return torch.stack([images.movedim(1, -1) for images in cases]).movedim(-1, 2)


def _singly(cases: list[Tensor]) -> list[Tensor]:
    return [images[None] for images in cases]


Feed = TensorFeed | ImageFeed
