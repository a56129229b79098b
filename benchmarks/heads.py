"""Training heads on ready features, against pytorch-concepts with its Lightning trainer.

    pip install -e '.[benchmark]' && python benchmarks/heads.py

Both get random features of TIL's shape, AdamW, and the same layers, batches, steps and validation.
cbmzoo also saves checkpoints, and is timed with `multiply_in=bfloat16`, as on TIL, and without.
 For pytorch-concepts, logging is off and the faster of its two
layouts counts: 185 binary concepts, or 13 categorical ones.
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
from torch import nn
from torch.utils.data import DataLoader
from torch_concepts import AnnotatedTensor, Annotations
from torch_concepts.nn import ConceptBottleneckModel, ConceptEmbeddingModel, ConceptLoss

from cbmzoo._helpers.process_group import start_process_group
from cbmzoo.data.cases import Cases
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.split import Split
from cbmzoo.model.building import build_network
from cbmzoo.nn import Method, NeckOptions, States
from cbmzoo.nn.features import Features
from cbmzoo.recipes.settings import Settings, TrainOptions
from cbmzoo.runs.checkpoint import Checkpoint, State
from cbmzoo.schema import Concept, Schema
from cbmzoo.training.loop import Trainer
from cbmzoo_plugins.backbones.embeddings import EmbeddingsOptions
from cbmzoo_plugins.methods.cbm import Cbm
from cbmzoo_plugins.methods.cem import Cem

SIZES, CLASSES, WIDTH = [2, 6, 3, 64, 18, 2, 2, 53, 7, 8, 7, 7, 6], 13, 1024
BATCH, TRAIN, VAL = 128, 25 * 128, 452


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
        cases, cases.take(range(TRAIN)), cases.take(range(TRAIN, len(ids))), cases.take([]), {}, ""
    )


def ours(method: Method, split: Split, epochs: int, arithmetic: str) -> None:
    neck = NeckOptions(standardize=False, width=0, dropout=0)
    train = TrainOptions(
        epochs=epochs, batch_size=BATCH, schedule="constant", multiply_in=arithmetic
    )
    settings = Settings(
        method, EmbeddingsOptions(name="embeddings"), Preprocessing(vector=WIDTH), neck, train
    )
    network, strategy = build_network(settings, split.train.schema, initialise=True)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Checkpoint(Path(scratch, "state"), {})
        parts = {"train": split.train, "val": split.val}
        features = {
            name: Features.plain(torch.from_numpy(part.vectors)) for name, part in parts.items()
        }
        trainer = Trainer(
            start_process_group("cpu", None), network, settings, parts, features.get, 0, checkpoint
        )
        trainer.fit(strategy, State())


def theirs(kind: type[nn.Module], binary: bool, split: Split, epochs: int) -> None:
    sizes = [1] * sum(SIZES) if binary else SIZES
    annotations = Annotations(
        labels=[*(f"c{g}" for g in range(len(sizes))), "y"],
        cardinalities=[*sizes, CLASSES],
        types=[*["binary" if binary else "categorical"] * len(sizes), "categorical"],
    )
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
    space = annotations.to_concept_space()

    def loader(cases: Cases) -> DataLoader:
        inputs, truth, labels = map(torch.tensor, (cases.vectors, cases.concepts, cases.labels))
        truth = States(SIZES).one_hot(truth) if binary else truth
        targets = torch.cat([truth, labels[:, None]], dim=1).float()

        def collate(rows: list[int]) -> dict[str, object]:
            index = torch.tensor(rows)
            return {
                "inputs": {"x": inputs[index]},
                "concepts": {"c": AnnotatedTensor(targets[index], space)},
            }

        return DataLoader(range(len(cases)), BATCH, cases is split.train, collate_fn=collate)

    off = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    trainer = Lightning(
        accelerator="cpu", max_epochs=epochs, num_sanity_val_steps=0, **dict.fromkeys(off, False)
    )
    trainer.fit(model, loader(split.train), loader(split.val))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    split = made_up()
    for name, method, kind, epochs, target in [
        ("CBM", Cbm(bottleneck="sigmoid", reveal=0), ConceptBottleneckModel, 20, 2.5),
        ("CEM", Cem(reveal=0), ConceptEmbeddingModel, 4, 3.0),
    ]:
        layouts = [partial(theirs, kind, binary, split, epochs) for binary in (True, False)]
        ways = [partial(ours, method, split, epochs, way) for way in ("bfloat16", "float32")]
        halved, plain, *other = side_by_side(*ways, *layouts)
        for way, own in [("bfloat16", halved), ("float32", plain)]:
            ratio = min(other) / own
            report(
                f"{name} in {way}", own, min(other), ratio, f"at least {target}", ratio >= target
            )
