"""Work on TIL's image files, against the bare trunk on tensors that are ready in memory.

    python benchmarks/throughput.py extraction|finetuning|compare [--out DIR]

`compare` runs `cbmzoo compare --dataset til` with an empty cache, and keeps its report in DIR.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

# Before torch, as on the command line. Its memory setting then holds for the bare trunk too.
from cbmzoo import plugins

# isort: split
import timm
import torch
from timing import CBMZOO, report, run, seconds, side_by_side
from torch import Tensor, nn

from cbmzoo._helpers.team import team
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.model.encoder import Encoder
from cbmzoo.model.model import build_network
from cbmzoo.recipes.recipe import read_recipe
from cbmzoo.recipes.settings import Settings, resolve
from cbmzoo.runs.checkpoint import State
from cbmzoo.training.loop import Trainer


def settings_of(recipe: str, **changes: object) -> Settings:
    return resolve(plugins.find("method", "coop"), read_recipe(recipe)[1], changes)


def bare_trunk(settings: Settings) -> nn.Module:
    """timm's own model, cut to the same stages, in the memory layout that is fastest for it."""
    options = settings.backbone.model_dump()
    trunk = timm.create_model(
        options["name"], pretrained=True, features_only=True, out_indices=options["stages"]
    )
    return trunk.to(memory_format=torch.channels_last)


def ready(settings: Settings, paths: Sequence[Path]) -> list[Tensor]:
    images = (settings.image.apply(decode(path, settings.image))[None] for path in paths)
    return [image.contiguous(memory_format=torch.channels_last) for image in images]


@torch.no_grad()
def forward(trunk: nn.Module, images: Sequence[Tensor]) -> None:
    for image in images:
        trunk(image)


def extraction(_: Path) -> None:
    settings, cases = settings_of("til"), locate("til").cases().take(range(0, 4520, 20))
    backbone = settings.backbone.build(settings.image, initialise=True)
    trunk, images = bare_trunk(settings).eval(), ready(settings, cases.images)

    def ours() -> None:
        with tempfile.TemporaryDirectory() as os.environ["CBMZOO_CACHE"]:
            Encoder(backbone, settings.backbone, settings.image).encode(cases.inputs)

    own, bare = side_by_side(ours, lambda: forward(trunk, images))
    report(
        f"Features of {len(cases)} maps", own, bare, bare / own, "at least 0.9", bare >= 0.9 * own
    )


def finetuning(_: Path) -> None:
    """One epoch of ResNet-18 on images resized to 224 pixels, with its validation."""
    changes = {"backbone.name": "resnet18", "backbone.finetune": True, "centre": 0}
    settings = settings_of("general", **changes, epochs=1, min_batches=1)
    split = draw_split(locate("til").cases(), SplitOptions(limit=200))
    split = replace(split, train=split.train.take(range(128)))
    network, strategy = build_network(settings, split.train.schema, initialise=True)
    trunk = bare_trunk(settings)
    train, val = (torch.cat(ready(settings, part.images)) for part in (split.train, split.val))
    optimizer = torch.optim.AdamW(trunk.parameters(), 1e-4, fused=True)

    def bare() -> None:
        for batch in train.split(settings.train.batch_size):
            optimizer.zero_grad()
            trunk.train()(batch)[-1].mean().backward()
            optimizer.step()
        forward(trunk.eval(), [val])

    trainer = Trainer(
        team("cpu", None),
        network,
        settings,
        {"train": split.train, "val": split.val},
        lambda _: torch.empty(0),
        0,
    )
    own, theirs = side_by_side(lambda: trainer.fit(strategy, State()), bare)
    report("An epoch of 128 maps", own, theirs, theirs / own, "at least 0.9", theirs >= 0.9 * own)


def compare(out: Path) -> None:
    """Half of the bare pass comes before and half after, in case the machine's pace changes."""
    settings, source = settings_of("til"), locate("til")
    trunk, paths = bare_trunk(settings).eval(), source.cases().images

    def bare_pass(part: Sequence[Path]) -> float:
        chunks = (ready(settings, part[start : start + 100]) for start in range(0, len(part), 100))
        return sum(seconds(partial(forward, trunk, images)) for images in chunks)

    out.mkdir(parents=True)
    command = [*CBMZOO, "compare", "--dataset", "til", "--data-dir", source.folder, "--out", out]
    bare = bare_pass(paths[::2])
    own = seconds(lambda: run(*command, "--device", "cpu", CBMZOO_CACHE=str(out / "cache")))
    bare += bare_pass(paths[1::2])
    report("A cold comparison", own, bare, own / bare, "at most 2", own <= 2 * bare)


if __name__ == "__main__":
    works = {work.__name__: work for work in (extraction, finetuning, compare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    given = parser.parse_args()
    works[given.work](given.out)
