"""A tiny task on plain vectors, and the real training loop to run a method on it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from cbmzoo import plugins
from cbmzoo._helpers.process_group import start_process_group
from cbmzoo.data.cases import Cases
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.model.building import build_network
from cbmzoo.nn import Batch, Bottleneck, Method, NeckOptions
from cbmzoo.nn.features import Features
from cbmzoo.recipes.settings import Settings, TrainOptions
from cbmzoo.runs.checkpoint import State
from cbmzoo.schema import UNKNOWN, Concept, Schema
from cbmzoo.training.loop import DivergedError, Trainer

MethodLike = str | Method | type[Method]
SIZES, CLASSES, CASES = (2, 3, 4), 3, 150
SCHEMA = Schema(
    concepts=tuple(Concept(name=f"c{n}", states=tuple(map(str, range(n)))) for n in SIZES),
    classes=tuple(map(str, range(CLASSES))),
)


def require(condition: object, reason: str) -> None:
    """Fails a check. An assert statement would vanish under `python -O`."""
    if not condition:
        raise AssertionError(reason)


def _cases() -> Cases:
    """Cases whose inputs are their noisy one-hot concepts. The label is the second concept."""
    rng, ids = np.random.default_rng(0), [f"{row:03}" for row in range(CASES)]
    truth = rng.integers(SIZES, size=(CASES, len(SIZES)))
    vectors = np.hstack([np.eye(size)[column] for size, column in zip(SIZES, truth.T, strict=True)])
    vectors += rng.normal(0, 0.15, vectors.shape)
    concepts = np.where(rng.random(truth.shape) < 0.1, UNKNOWN, truth)
    return Cases(SCHEMA, ids, (), truth[:, 1], concepts, ids, vectors=vectors.astype(np.float32))


class Harness:
    """A method's untrained network, and test cases to run it on. Use it inside `seeded`."""

    def __init__(self, method: MethodLike, epochs: int = 2, batch_size: int = 16) -> None:
        kind = plugins.find("method", method).load() if isinstance(method, str) else method
        self.method: Method = kind if isinstance(kind, Method) else kind()
        self.settings = Settings(
            self.method,
            plugins.find_backbone("embeddings").load()(name="embeddings"),
            Preprocessing(vector=sum(SIZES)),
            NeckOptions(width=24, dropout=0.1),
            TrainOptions(epochs=epochs, batch_size=batch_size, min_batches=1, lr=0.02),
        )
        self.split = draw_split(_cases(), SplitOptions())
        self.network, self.strategy = build_network(self.settings, SCHEMA, initialise=True)
        test = self.split.test
        self.inputs, self.labels = _features(test), torch.tensor(test.labels)
        self.concepts = torch.tensor(test.concepts)
        self.unknown = torch.full_like(self.concepts, UNKNOWN)

    def fit(self, cases: int | None = None) -> "Harness":
        train = self.split.train.take(range(cases)) if cases else self.split.train
        parts = {"train": train, "val": self.split.val}
        features = {name: _features(part) for name, part in parts.items()}.__getitem__
        fabric = start_process_group("cpu", None)
        trainer = Trainer(fabric, self.network, self.settings, parts, features, seed=0)
        try:
            trainer.fit(self.strategy, State())
        except DivergedError as error:
            raise AssertionError(str(error).partition(". ")[0]) from None
        self.network.eval()
        return self

    def batch(self, concepts: Tensor) -> Batch:
        return Batch(self.network.neck(self.inputs), concepts, self.labels, progress=0.5)

    @torch.no_grad()
    def bottleneck(self, known: Tensor, rows: slice = slice(None)) -> Bottleneck:
        bottleneck: Bottleneck = self.network(self.inputs[rows], known[rows])
        return bottleneck

    @torch.no_grad()
    def predict(self, known: Tensor, rows: slice = slice(None)) -> Tensor:
        """Class probabilities, followed by the concept probabilities if the method has any."""
        bottleneck = self.bottleneck(known, rows)
        parts = [self.network.diagnose(bottleneck).exp(), bottleneck.probs]
        return torch.cat([part for part in parts if part is not None], dim=1)


def _features(cases: Cases) -> Features:
    return Features.plain(torch.tensor(cases.vectors))


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        yield
