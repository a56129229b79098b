"""`train`: from names and options to a saved run."""

import logging
import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric

from cbmzoo import plugins
from cbmzoo.config import Component, Config, TrainedOn
from cbmzoo.data.cases import digest
from cbmzoo.data.source import Data, locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.devices import choose_device
from cbmzoo.errors import CbmzooError
from cbmzoo.evaluation import assess
from cbmzoo.model import Model, build_network
from cbmzoo.recipes import read_recipe
from cbmzoo.runs import Destination, Run
from cbmzoo.settings import resolve
from cbmzoo.training.loop import Trainer

log = logging.getLogger(__name__)


def train(
    method: str,
    dataset: str | Data,
    *,
    recipe: str | Path | None = None,
    backbone: str | None = None,
    finetune: bool | None = None,
    epochs: int | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    split_seed: int = 0,
    fold: int = 0,
    limit: int | None = None,
    device: str = "auto",
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Run:
    """Train `method`, score it on the test part, and save the run.

    `backbone`, `finetune`, `epochs` and `options` change the recipe, which defaults to the
    dataset's own. Without `out` the run gets a free name under `runs/`.
    """
    started = time.monotonic()
    data = Data(dataset) if isinstance(dataset, str) else dataset
    entry, source = plugins.find("method", method), locate(data)
    recipe_name, plan = read_recipe(
        source.dataset.recipe if recipe in (None, "default") else recipe
    )
    flags = {"backbone.name": backbone, "backbone.finetune": finetune, "train.epochs": epochs}
    changes = {key: value for key, value in flags.items() if value is not None}
    settings = resolve(entry, plan, {**(options or {}), **changes})
    split_options = SplitOptions.parse(
        {"fold": fold, "seed": split_seed, "group": data.group, "limit": limit}, "of the split"
    )
    if not 0 <= seed < 2**63:
        raise CbmzooError(f"The seed must be from 0 to {2**63 - 1}, not {seed}.")
    destination = Destination.choose(out, f"{entry.name}-{source.name}", overwrite)
    fabric = Fabric(accelerator=choose_device(device).type, devices=1)

    cases = source.cases()
    split = draw_split(cases, split_options)
    sizes = ", ".join(f"{len(part):,} {name}" for name, part in split.parts.items())
    log.info(
        "Training %s on %s (%s) with recipe '%s'.", entry.name, source.name, sizes, recipe_name
    )
    with torch.random.fork_rng([fabric.device] if fabric.device.type == "cuda" else []):
        torch.manual_seed(seed)
        network, strategy = build_network(settings, cases.schema, initialise=True)
        history = Trainer(fabric, network, settings, split, seed).fit(strategy)

    config = Config(
        cbmzoo_version=version("cbmzoo"),
        method=Component.of(entry, settings.method),
        backbone=Component.of(plugins.find_backbone(settings.backbone.name), settings.backbone),
        backbone_licence=network.backbone.licence,
        image=settings.image,
        neck=settings.neck,
        train=settings.train,
        recipe=recipe_name,
        seed=seed,
        concepts=cases.schema.concepts,
        classes=cases.schema.classes,
        data=TrainedOn(
            name=source.name,
            about=source.dataset.about,
            fingerprint=cases.fingerprint,
            split=split_options,
            test_digest=digest(list(split.test.ids)),
            majority_class=cases.schema.classes[
                int(torch.tensor(split.train.labels).mode().values)
            ],
        ),
    )
    model = Model(config, settings, network)
    val, test = assess(model, split.val), assess(model, split.test)
    facts = {"data_dir": str(source.folder), "seconds": round(time.monotonic() - started, 1)}
    return destination.save(model, split, {"val": val, "test": test}, history, facts)
