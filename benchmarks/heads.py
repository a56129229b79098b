"""Training heads on ready features, against pytorch-concepts with its Lightning trainer.

    pip install -e '.[benchmark]' && python benchmarks/heads.py

Both get random features of TIL's shape, the same layers, AdamW, batches and steps. cbmzoo also
shuffles, validates and saves checkpoints. pytorch-concepts gets ready batches and does none of
that, and the faster of its two layouts counts: 185 binary concepts, or 13 categorical ones.
"""

import logging
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Trainer as Lightning
from timing import report, side_by_side
from torch import Tensor, nn
from torch_concepts import AnnotatedTensor, Annotations
from torch_concepts.nn import ConceptBottleneckModel, ConceptEmbeddingModel, ConceptLoss

from cbmzoo.data.cases import Cases
from cbmzoo.data.preprocessing import Preprocessing
from cbmzoo.data.split import Split
from cbmzoo.devices import team
from cbmzoo.model import build_network
from cbmzoo.nn import Backbone, BackboneOptions, Method, NeckOptions, States
from cbmzoo.schema import Concept, Schema
from cbmzoo.settings import Settings, TrainOptions
from cbmzoo.training.checkpoint import Checkpoint, State
from cbmzoo.training.loop import Trainer
from cbmzoo_plugins.methods.cbm import Cbm
from cbmzoo_plugins.methods.cem import Cem

SIZES, CLASSES, WIDTH = [2, 6, 3, 64, 18, 2, 2, 53, 7, 8, 7, 7, 6], 13, 1024
BATCH, TRAIN, VAL = 128, 25 * 128, 452


class Ready(Backbone):
    width = WIDTH

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs


class ReadyOptions(BackboneOptions):
    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        return Ready()


def made_up() -> Split:
    rng, ids = np.random.default_rng(0), [str(row) for row in range(TRAIN + VAL)]
    concepts = [
        Concept(name=f"c{g}", states=tuple(map(str, range(n)))) for g, n in enumerate(SIZES)
    ]
    schema = Schema(concepts=tuple(concepts), classes=tuple(map(str, range(CLASSES))))
    labels, truth = rng.integers(CLASSES, size=len(ids)), rng.integers(SIZES, size=(len(ids), 13))
    vectors = rng.normal(size=(len(ids), WIDTH)).astype(np.float32)
    cases = Cases(schema, ids, (), labels, truth, ids, vectors=vectors)
    return Split(
        cases, cases.take(range(TRAIN)), cases.take(range(TRAIN, len(ids))), cases.take([]), {}
    )


def ours(method: Method, split: Split, epochs: int) -> None:
    neck = NeckOptions(standardize=False, width=0, dropout=0)
    train = TrainOptions(epochs=epochs, batch_size=BATCH, schedule="constant")
    settings = Settings(
        method, ReadyOptions(name="ready"), Preprocessing(vector=WIDTH), neck, train
    )
    network, strategy = build_network(settings, split.train.schema, initialise=True)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Checkpoint(Path(scratch, "state"), {})
        Trainer(team("cpu", None), network, settings, split, 0, checkpoint).fit(strategy, State())


def theirs(kind: type[nn.Module], binary: bool, cases: Cases, epochs: int) -> None:
    truth, labels = torch.tensor(cases.concepts), torch.tensor(cases.labels)
    sizes = [1] * sum(SIZES) if binary else SIZES
    annotations = Annotations(
        labels=[*(f"c{g}" for g in range(len(sizes))), "y"],
        cardinalities=[*sizes, CLASSES],
        types=[*["binary" if binary else "categorical"] * len(sizes), "categorical"],
    )
    targets = torch.cat([States(SIZES).one_hot(truth) if binary else truth, labels[:, None]], 1)
    model = kind(
        WIDTH,
        annotations,
        "y",
        lightning=True,
        loss=ConceptLoss(nn.BCEWithLogitsLoss() if binary else None, nn.CrossEntropyLoss()),
        optim_class=torch.optim.AdamW,
        optim_kwargs={"lr": 1e-3},
        **({"embedding_size": 16} if kind is ConceptEmbeddingModel else {}),
    )
    annotated = annotations.to_concept_space()
    batches = [
        {"inputs": {"x": x}, "concepts": {"c": AnnotatedTensor(c, annotated)}}
        for x, c in zip(
            torch.tensor(cases.vectors).split(BATCH), targets.float().split(BATCH), strict=True
        )
    ]
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    loader = torch.utils.data.DataLoader(batches, batch_size=None, collate_fn=lambda batch: batch)
    Lightning(accelerator="cpu", max_epochs=epochs, **quiet).fit(model, loader)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    split = made_up()
    for name, method, kind, epochs, target in [
        ("CBM", Cbm(bottleneck="sigmoid", reveal=0), ConceptBottleneckModel, 20, 3.0),
        ("CEM", Cem(reveal=0), ConceptEmbeddingModel, 4, 1.3),
    ]:
        layouts = [partial(theirs, kind, binary, split.train, epochs) for binary in (True, False)]
        own, *other = side_by_side(partial(ours, method, split, epochs), *layouts)
        ratio = min(other) / own
        report(
            f"{name}, {25 * epochs} steps",
            own,
            min(other),
            ratio,
            f"at least {target}",
            ratio >= target,
        )
