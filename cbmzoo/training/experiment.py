"""Experiment: the data, its splits and its features, prepared once for any number of runs."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from cbmzoo._helpers.team import team
from cbmzoo.data.audit import Audit, audit
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import DataLike
from cbmzoo.data.source import locate
from cbmzoo.data.split import Split, SplitOptions, draw_split
from cbmzoo.errors import CbmzooError
from cbmzoo.model.encoder import Encoder
from cbmzoo.recipes.recipe import read_recipe
from cbmzoo.recipes.settings import Settings
from cbmzoo.schema import UNKNOWN

log = logging.getLogger(__name__)


class Experiment:
    """Holds the data, split and features of runs. Each is prepared when it is first needed.

    The arguments are those of `train`. With `keep_features`, a frozen backbone's features stay in
    memory from one run to the next.
    """

    def __init__(
        self,
        dataset: DataLike,
        *,
        recipe: str | Path | None = None,
        split_seed: int = 0,
        limit: int | None = None,
        device: str = "auto",
        devices: int | None = None,
        keep_features: bool = False,
    ) -> None:
        self.source = source = locate(dataset)
        chosen = source.default_recipe if recipe in (None, "default") else recipe
        self.recipe_name, general = read_recipe(chosen)
        self.recipe = general.for_dataset(source.name if source.is_listed else None)
        self._split_values = {"seed": split_seed, "group": source.added_group, "limit": limit}
        self.split_options(0)
        self._team, self._keeps = (device, devices), keep_features
        self._splits: dict[int, Split] = {}
        self._kept: tuple[str, dict[str, Tensor]] = "", {}

    @cached_property
    def fabric(self) -> Fabric:
        return team(*self._team)

    @cached_property
    def cases(self) -> Cases:
        cases = self.source.cases()
        if len(cases.schema.classes) < 2:
            raise CbmzooError(
                f"Every case has the label '{cases.schema.classes[0]}', so there is nothing to "
                "learn. Choose another label."
            )
        if not (cases.concepts != UNKNOWN).any():
            raise CbmzooError("No concept is known for any case. Name concepts that are filled in.")
        return cases

    @cached_property
    def findings(self) -> Audit:
        return audit(self.cases, self.source.added_group)

    def split_options(self, fold: int) -> SplitOptions:
        return SplitOptions.parse(self._split_values | {"fold": fold}, "of the split")

    def split(self, fold: int) -> Split:
        if fold not in self._splits:
            self._splits[fold] = draw_split(self.cases, self.split_options(fold))
        return self._splits[fold]

    def fitted(self, settings: Settings) -> Settings:
        """The settings with what only the data can tell: the vectors' length, the images' depth."""
        inputs, backbone = self.cases.inputs, settings.backbone
        if backbone.reads != inputs.kind:
            raise CbmzooError(
                f"The backbone {backbone.name} reads {backbone.reads}, and this data has "
                f"{inputs.kind}. Choose another --backbone or --recipe."
            )
        image = settings.image.model_copy(update={"vector": inputs.length})
        return replace(settings, image=image.fitted(inputs.extremes))

    def announce(self, fold: int, settings: Settings) -> None:
        """Logs what the split and the intensity rule did, and the audit's serious findings."""
        beyond_the_readers = self.split(fold).joined.handling[len(self.cases.handling) :]
        for note in [*beyond_the_readers, *settings.image.notes(self.cases.inputs.extremes)]:
            log.info(note)
        self.findings.warn()

    def features(self, encoder: Encoder, cases: Cases) -> Tensor:
        """The features [N, D] of some of the cases. Those of the last frozen backbone are kept."""
        if not (self._keeps and encoder.caches and encoder.options.reads == "images"):
            return encoder.encode(cases.inputs, self.fabric)
        if (key := encoder.key(cases.inputs)) != self._kept[0]:
            self._kept = key, {}
        kept = self._kept[1]
        if new := [row for row, case in enumerate(cases.ids) if case not in kept]:
            values = encoder.encode(cases.inputs.take(new), self.fabric)
            kept.update(zip((cases.ids[row] for row in new), values, strict=True))
        return torch.stack([kept[case] for case in cases.ids])


def recipe_changes(
    options: Mapping[str, Any] | None,
    backbone: str | Path | nn.Module | None,
    finetune: bool | None,
    epochs: int | None,
) -> dict[str, Any]:
    """The arguments of `train` that change a recipe, as the keys that `--set` takes."""
    flags = {"backbone.name": backbone, "backbone.finetune": finetune, "train.epochs": epochs}
    return {**(options or {}), **{key: value for key, value in flags.items() if value is not None}}


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise CbmzooError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
