"""`train`: from names and options to a saved run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.data.choice import DataLike
from cbmzoo.errors import CbmzooError
from cbmzoo.runs.destination import Destination
from cbmzoo.training.run import OnEpoch, Run
from cbmzoo.training.setup import Setup

log = logging.getLogger(__name__)


@checks_types
def train(
    method: str,
    dataset: DataLike,
    *,
    recipe: str | Path | None = None,
    backbone: str | Path | nn.Module | None = None,
    finetune: bool | None = None,
    epochs: int | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    split_seed: int = 0,
    fold: int = 0,
    final: bool = False,
    positive: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    limit: int | None = None,
    device: str = "auto",
    devices: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Run:
    """Trains a method, scores it on the test part, and saves the run.

    Args:
        method: The method's name, such as "coop".
        dataset: A listed dataset's name, a TOML description, or a `Data`.
        recipe: A recipe's name or TOML file. The default is the dataset's own.
        backbone: A timm name, "hf-hub:OWNER/NAME", a timm folder, a .safetensors file or a
            `torch.nn.Module`, in place of the recipe's.
        finetune: Whether to train the backbone too.
        epochs: Passes over the training part.
        options: Further changes to the recipe, as `--set` takes them.
        seed: Seeds the weights and the training.
        split_seed: Seeds the five folds.
        fold: The fold to test on, from 0 to 4.
        final: Train on every case, and report the scores of five-fold cross-validation.
        positive: The class that sensitivity and specificity are about.
        sensitivity: Choose a threshold that finds this share of that class, such as 0.9.
        specificity: Or one that clears this share of the other cases.
        limit: Use about this many cases, for a trial.
        device: "auto", "cpu", "cuda" or "mps".
        devices: How many processes to train with. Each further one runs the calling script again.
        out: The run folder. The default is a new one in `runs/`.
        overwrite: Replace the run that is in `out`.
        resume: Continue an interrupted run.
        on_epoch: Is called with an `Epoch` after each one, in the first process.
    """
    entry = plugins.find("method", method)
    setup = Setup(locals(), fold=fold, final=final)
    settings = setup.resolve(entry, {})
    if final and fold:
        raise CbmzooError("--final uses all five folds. Leave --fold out.")
    experiment, data = setup.experiment, setup.experiment.source.name
    name = f"{entry.name}-{data}-final" if final else f"{entry.name}-{data}"
    destination = on_rank_zero(
        experiment.fabric,
        lambda: Destination.choose(out, name, overwrite=overwrite, resume=resume),
    )

    job = setup.job(entry, settings, fold, seed)
    job.check_aim()
    experiment.announce(fold, job.settings, all_folds=final)
    sizes = ", ".join(f"{len(part):,} {title}" for title, part in job.split.parts.items() if part)
    log.info(
        "Training %s on %s (%s), recipe '%s'.", entry.name, data, sizes, experiment.recipe_name
    )
    return job.run(destination, on_epoch)
