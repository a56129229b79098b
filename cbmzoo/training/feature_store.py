"""Keeps a frozen backbone's features in memory, for the runs of an experiment to share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor

from cbmzoo.data.cases import Cases
from cbmzoo.data.inputs import Inputs
from cbmzoo.model.encoder import Encoder
from cbmzoo.nn.features import Features
from cbmzoo.nn.interfaces import weights_digest


@dataclass(frozen=True)
class FeatureStore:
    """Remembers what the latest frozen backbone gave. Nothing of a fine-tuned one is kept."""

    fabric: Fabric
    inputs: Inputs
    """Those of all the experiment's cases."""
    keeps_features: bool
    _by_backbone: dict[str, dict[Hashable, Any]] = field(default_factory=dict)

    def features(self, encoder: Encoder, cases: Cases) -> Features:
        """The features of some of the cases."""
        inputs = cases.inputs
        if encoder.options.finetune:
            return replace(encoder, caches=False).encode(inputs, self.fabric)
        if not (self.keeps_features and inputs.views):
            return encoder.encode(inputs, self.fabric)
        # A case that lacks a region depends on the finder, which each fold fits anew.
        finder = weights_digest(encoder.regions) if encoder.regions else None
        finders = [finder if any(v.region is None for v in case) else None for case in inputs.views]
        keys = list(zip(cases.ids, inputs.marked, inputs.case_digests, finders, strict=True))
        kept = self._kept_for(encoder)
        if new := [row for row, key in enumerate(keys) if key not in kept]:
            values = encoder.encode(inputs.take(new), self.fabric).values
            kept.update(zip((keys[row] for row in new), values, strict=True))
        return encoder.features_of(inputs, torch.stack([kept[key] for key in keys]))

    def fit_finder(self, encoder: Encoder, cases: Cases) -> None:
        """Trains the model to find a region, unless another run has on the same `cases`."""
        regions = encoder.regions
        assert regions is not None

        def fit() -> Tensor:
            replace(encoder, caches=not encoder.options.finetune).fit_finder(cases.inputs)
            return regions.finder.clone()

        regions.finder.copy_(self.once(encoder, ("finder", *cases.key), fit))

    def once[T](self, encoder: Encoder, key: Hashable, make: Callable[[], T]) -> T:
        """Calls `make` once for all runs with this `key` and this frozen backbone."""
        kept: dict[Hashable, T] = {} if encoder.options.finetune else self._kept_for(encoder)
        if key not in kept:
            kept[key] = make()
        return kept[key]

    def _kept_for(self, encoder: Encoder) -> dict[Hashable, Any]:
        if (key := encoder.key(self.inputs)) not in self._by_backbone:
            self._by_backbone.clear()
        return self._by_backbone.setdefault(key, {})
