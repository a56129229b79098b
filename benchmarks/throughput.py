"""Work on image files, against the plain timm loop that a user would write instead.

    python benchmarks/throughput.py features|cold|finetuning

The plain loop reads each file with Pillow, and runs timm's model to the same stages in float32, on
all cores. Images of one size go in batches of 16.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from cbmzoo import plugins

# Before torch, as on the command line. Its memory setting then holds for the bare trunk too.
from cbmzoo.nn.features import NO_FEATURES

# isort: split
import timm
import torch
from PIL import Image
from timing import CBMZOO, report, run, seconds, side_by_side
from torch import Tensor, nn
from torchvision import transforms

from cbmzoo._helpers.process_group import start_process_group
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.model.building import build_network
from cbmzoo.model.encoder import Encoder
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


@torch.no_grad()
def plain_pass(settings: Settings, paths: Sequence[Path]) -> float:
    """The seconds that the plain loop takes, once its models are built."""
    options, size = settings.backbone.model_dump(), settings.image.size
    stages = [options["stages"], *(options["also_stages"] or ())]
    trunks = [
        timm.create_model(
            name,
            True,
            features_only=True,
            out_indices=own,
            **{"img_size": size} if "vit" in name else {},
        ).eval()
        for name, own in zip([options["name"], *options["also"]], stages, strict=True)
    ]
    native = settings.image.fit == "native"
    sizing = [] if native else [transforms.Resize((size, size))]
    prepare = transforms.Compose(
        [*sizing, transforms.ToTensor(), transforms.Normalize(0.45, 0.225)]
    )

    def loop() -> None:
        for start in range(0, len(paths), step := 1 if native else 16):
            images = [
                prepare(Image.open(path).convert("RGB")) for path in paths[start : start + step]
            ]
            for trunk in trunks:
                torch.cat([stage.mean((2, 3)) for stage in trunk(torch.stack(images))], dim=1)

    return seconds(loop)


def features() -> None:
    vit = {"backbone.name": "vit_small_patch14_dinov2", "arithmetic": "bfloat16"}
    for title, settings, name, step, target in [
        ("ResNet-18", settings_of("til"), "til", 30, 3),
        ("The default trunks", settings_of("general"), "wbcatt", 47, 2),
        ("A ViT", settings_of("general", **vit), "wbcatt", 47, 2),
    ]:
        cases = locate(name).cases()
        cases = cases.take(range(7, len(cases), step))
        backbone = settings.backbone.on(torch.device("cpu")).build(settings.image, initialise=True)
        encoder, times = Encoder(backbone, settings.backbone, settings.image), []
        for _ in range(2):
            with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, CBMZOO_CACHE=cache):
                own = seconds(partial(encoder.encode, cases.inputs))
            times.append((own, plain_pass(settings, cases.images)))
        own, plain = times[-1]
        report(title, own, plain, plain / own, f"at least {target}", plain >= target * own)


def finetuning() -> None:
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
        start_process_group("cpu", None),
        network,
        settings,
        {"train": split.train, "val": split.val},
        lambda _: NO_FEATURES,
        0,
    )
    own, theirs = side_by_side(lambda: trainer.fit(strategy, State()), bare)
    report("An epoch of 128 maps", own, theirs, theirs / own, "at least 0.9", theirs >= 0.9 * own)


def cold() -> None:
    """Half of the plain pass comes before and half after, in case the machine's pace changes."""
    settings, paths = settings_of("til"), locate("til").cases().images
    plain = plain_pass(settings, paths[::2])
    with tempfile.TemporaryDirectory() as scratch:
        command = [*CBMZOO, "train", "coop", "--dataset", "til", "--out", Path(scratch, "run")]
        own = seconds(lambda: run(*command, "--device", "cpu", CBMZOO_CACHE=scratch))
    plain += plain_pass(settings, paths[1::2])
    report("A cold `train coop`", own, plain, plain / own, "at least 2", plain >= 2 * own)


if __name__ == "__main__":
    works = {work.__name__: work for work in (features, cold, finetuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    works[parser.parse_args().work]()
