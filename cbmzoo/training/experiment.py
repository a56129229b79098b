"""Experiment: the data, its splits and its features, prepared once for any number of runs."""

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from lightning_fabric import Fabric

from cbmzoo._helpers.devices import has_bfloat16
from cbmzoo._helpers.process_group import start_process_group
from cbmzoo.data.auditing.audit import Audit, audit
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import DataLike
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import FOLDS, Split, SplitOptions, all_training_split, draw_split
from cbmzoo.errors import CbmzooError, quoted
from cbmzoo.model.decision import Aim, Decision
from cbmzoo.recipes.recipe import read_recipe
from cbmzoo.recipes.settings import Settings
from cbmzoo.training.feature_store import FeatureStore

log = logging.getLogger(__name__)
SMALL_DATA_CASES = 2000
"""Below this many annotated training cases, the heads on a frozen backbone are cross-fitted."""


class Experiment:
    """Holds the data, split and features of runs. Each is prepared when it is first needed.

    The arguments are those of `train`, with `aim` for `sensitivity` and `specificity`. With
    `keep_features` or `final`, a frozen backbone's features stay in memory from one run to the
    next. With `final`, five folds replace an official split. The audit covers the cases that
    `fold` uses.
    """

    def __init__(
        self,
        dataset: DataLike,
        *,
        recipe: str | Path | None = None,
        fold: int = 0,
        split_seed: int = 0,
        limit: int | None = None,
        device: str = "auto",
        devices: int | None = None,
        keep_features: bool = False,
        final: bool = False,
        positive: str | None = None,
        aim: Aim | None = None,
    ) -> None:
        self.source = source = locate(dataset)
        recipe = source.default_recipe if recipe in (None, "default") else recipe
        self.recipe_name, general = read_recipe(recipe)
        self.recipe = general.for_dataset(source.name if source.is_listed else None)
        self._split_values = {"seed": split_seed, "group": source.added_group, "limit": limit}
        self._audited_fold = self.split_options(fold).fold
        self._device, self._devices = device, devices
        self.final = final
        self._positive, self._aim = positive, aim
        self._keeps = keep_features or final
        self.facts: dict[str, Any] = {"data": source.record()}
        """What a run's private records say about where its data came from."""
        self._splits: dict[int, Split] = {}

    @cached_property
    def fabric(self) -> Fabric:
        return start_process_group(self._device, self._devices)

    @cached_property
    def cases(self) -> Cases:
        cases = self.source.cases()
        if len(cases.schema.classes) < 2:
            raise CbmzooError(
                f"Every case has the label '{cases.schema.classes[0]}', so there is nothing to "
                "learn. Choose another label."
            )
        return replace(cases, parts=()) if self.final else cases

    @cached_property
    def store(self) -> FeatureStore:
        keeps = self._keeps or len(self.cases) < 2 * SMALL_DATA_CASES
        return FeatureStore(self.fabric, self.cases.inputs, keeps)

    @cached_property
    def decision(self) -> Decision:
        """The positive class and the aim for its threshold, before that threshold is fitted."""
        classes = self.cases.schema.classes
        positive = self.source.positive(self._positive, classes)
        if self._aim and positive is None:
            raise CbmzooError(
                f"--{self._aim.score} needs --positive, to say which of {quoted(classes)} is the "
                "class to find."
            )
        return Decision(positive=positive, aim=self._aim)

    def cases_in(self, splits: Sequence[Split]) -> Cases:
        """The cases in their own order, without those that `splits` leave out, as under a limit."""
        ids = {case for split in splits for case in split.joined.ids}
        if ids.issuperset(self.cases.ids):
            return self.cases
        return self.cases.take(row for row, case in enumerate(self.cases.ids) if case in ids)

    @cached_property
    def _audit(self) -> tuple[Cases, Audit]:
        cases = self.cases_in([self.split(self._audited_fold)])
        return cases, audit(cases, self.source.added_group)

    def findings(self, *, all_folds: bool = False) -> Audit:
        """The audit of the cases that are used, for the scores of one fold or of all five."""
        cases, findings = self._audit
        return findings.over_all_folds(cases, self.source.added_group) if all_folds else findings

    def tuning_trials(self, splits: Sequence[Split]) -> int:
        """How many trials tuned the recipe, or 0 if they never saw the test parts of `splits`."""
        tuned = self.recipe.tuned
        if tuned is None:
            return 0
        unseen = tuned.fingerprint == self.cases.fingerprint and all(
            split.test and split.test_digest == tuned.test_digest for split in splits
        )
        return 0 if unseen else tuned.trials

    def split_options(self, fold: int) -> SplitOptions:
        return SplitOptions.parse(self._split_values | {"fold": fold}, "of the split")

    def split(self, fold: int) -> Split:
        if fold not in self._splits:
            self._splits[fold] = self.draw_split_of(fold)
        return self._splits[fold]

    def with_split(self, split: Split) -> Self:
        """An experiment whose every fold is this `split`. It shares what has been computed."""
        other = copy(self)
        other._splits = dict.fromkeys(range(FOLDS), split)
        return other

    def draw_split_of(self, fold: int | None) -> Split:
        """Draws a fold's split. With `fold=None`, every case is a training case."""
        draw = all_training_split if fold is None else draw_split
        return draw(self.cases, self.split_options(fold or 0))

    def fitted(self, settings: Settings) -> Settings:
        """Completes the settings from the data, such as its bit depth and its number of cases."""
        inputs, backbone = self.cases.inputs, settings.backbone
        if backbone.reads != inputs.kind:
            raise CbmzooError(
                f"The backbone {backbone.name} reads {backbone.reads}, and this data has "
                f"{inputs.kind}. Choose another --backbone or --recipe."
            )
        if backbone.finetune and settings.image.fit == "native" and inputs.per_case > 1:
            raise CbmzooError("Fine-tuning on several images a case needs fit=resize or fit=crop.")
        facts = {
            "vector": inputs.length,
            "per_case": inputs.per_case,
            "regions": any(inputs.marked),
            "mask_convention": inputs.mask_convention,
        }
        settings = replace(
            settings,
            backbone=backbone.on(self.fabric.device),
            image=settings.image.model_copy(update=facts).fitted(inputs.extremes),
        )
        if self.fabric.device.type != "cpu" or not has_bfloat16(self.fabric.device):
            train = settings.train.model_copy(update={"multiply_in": "float32"})
            settings = replace(settings, train=train)
        # Every fold and every method is treated alike, so the first fold decides.
        count = self.split(0).development_cases.training_count
        is_small = count < SMALL_DATA_CASES and not backbone.finetune
        probes = settings.neck.probes if "probes" in settings.neck.model_fields_set else is_small
        return settings.for_small_data(count) if probes else settings

    def announce(self, fold: int, settings: Settings, *, all_folds: bool) -> None:
        """Logs what the split and the intensity rule did, and the audit's serious findings."""
        split_notes = self.split(fold).joined.remarks.notes[len(self.cases.remarks.notes) :]
        for note in [*split_notes, *settings.image.notes(self.cases.inputs.extremes)]:
            log.info(note)
        if settings.neck.probes:
            log.info("The data is small, so the training cases are cross-validated too.")
        self.findings(all_folds=all_folds).warn()
