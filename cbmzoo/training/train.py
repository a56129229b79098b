"""`train`: from names and options to a saved run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cbmzoo import plugins
from cbmzoo.data.audit import audit
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import DataLike
from cbmzoo.data.source import Source, locate
from cbmzoo.data.split import Split, SplitOptions, draw_split
from cbmzoo.devices import on_first, team
from cbmzoo.errors import CbmzooError
from cbmzoo.recipes import Recipe, read_recipe
from cbmzoo.runs import Run
from cbmzoo.settings import Settings, resolve
from cbmzoo.training.destination import Destination
from cbmzoo.training.job import Job, fitted_to

log = logging.getLogger(__name__)


def train(
    method: str,
    dataset: DataLike,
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
    devices: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
) -> Run:
    """Train `method`, score it on the test part, and save the run.

    `backbone`, `finetune`, `epochs` and `options` change the recipe, which defaults to the
    dataset's own. Without `out` the run gets a free name under `runs/`. With `devices` above 1,
    the calling script is started again for each further process.
    """
    entry, source = plugins.find("method", method), locate(dataset)
    recipe_name, plan = recipe_for(source, recipe)
    settings = resolve(entry, plan, changes_from(options, backbone, finetune, epochs))
    split_options = split_options_for(source, fold, split_seed, limit)
    check_seed(seed)
    fabric, name = team(device, devices), f"{entry.name}-{source.name}"
    destination = on_first(
        fabric, lambda: Destination.choose(out, name, overwrite=overwrite, resume=resume)
    )

    cases = source.cases()
    settings, split = fitted_to(settings, cases), draw_split(cases, split_options)
    report_preparation(cases, split, settings)
    (findings := audit(cases, split_options.group)).warn()
    sizes = ", ".join(f"{len(part):,} {name}" for name, part in split.parts.items())
    log.info("Training %s on %s (%s), recipe '%s'.", entry.name, source.name, sizes, recipe_name)
    job = Job(
        entry,
        settings,
        recipe_name,
        seed,
        source,
        cases,
        split_options,
        split,
        fabric,
        findings.cautions,
    )
    return job.run(destination)


def report_preparation(cases: Cases, split: Split, settings: Settings) -> None:
    """Logs what the split and the intensity rule did, beyond what the reader has said."""
    for note in [
        *split.joined.handling[len(cases.handling) :],
        *settings.image.notes(cases.extremes),
    ]:
        log.info(note)


def recipe_for(source: Source, recipe: str | Path | None) -> tuple[str, Recipe]:
    name, plan = read_recipe(source.dataset.recipe if recipe in (None, "default") else recipe)
    return name, plan.for_dataset(None if source.file else source.name)


def changes_from(
    options: Mapping[str, Any] | None,
    backbone: str | None,
    finetune: bool | None,
    epochs: int | None,
) -> dict[str, Any]:
    flags = {"backbone.name": backbone, "backbone.finetune": finetune, "train.epochs": epochs}
    return {**(options or {}), **{key: value for key, value in flags.items() if value is not None}}


def split_options_for(source: Source, fold: int, seed: int, limit: int | None) -> SplitOptions:
    values = {"fold": fold, "seed": seed, "group": source.added_group, "limit": limit}
    return SplitOptions.parse(values, "of the split")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise CbmzooError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
