"""The whole of a prediction as one module, from fitted pixels to probabilities."""

import copy
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cbmzoo.data.image.preprocessing import MIN_NATIVE_SIDE
from cbmzoo.model.config import Config
from cbmzoo.model.model import Model
from cbmzoo.model.predictor import Predictor
from cbmzoo.nn.features import MISSING, PLAIN, Features


def gives_cuts(config: Config) -> bool:
    """Whether the graph's cases can be in several conditions. None of them has a mask."""
    return bool(config.conditions and (config.given or config.image.per_case > 1))


class WholeModel(nn.Module):
    """A model's `Extractor` and `Predictor`, for one case without masks."""

    def __init__(self, model: Model, *, familiar: bool) -> None:
        super().__init__()
        network = copy.deepcopy(model.network).cpu()
        network.backbone.before_tracing()
        self.predictor, self.image = Predictor(network, model.config), model.config.image
        self.familiarity = model.familiarity if familiar else None
        self.gives_cuts = gives_cuts(model.config)
        limits = [given.limits or (-math.inf, math.inf) for given in model.schema.given]
        self.limits = torch.tensor(limits).reshape(-1, 2).T

    def forward(
        self, inputs: Tensor, known: Tensor, given: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        features = self._features(inputs, given)
        classes, states = self.predictor(features, known)
        familiar = [self.familiarity(features)] if self.familiarity else []
        table = self.predictor.table
        if table is None or not self.gives_cuts:
            return classes, states, *familiar
        if self.image.per_case > 1:
            classes = torch.where(table.has_images(features.statuses)[:, None], classes, torch.nan)
        condition = table.match(features)
        cuts = (cut.float()[condition] for cut in (table.thresholds, table.least_candidates))
        return classes, states, *familiar, *cuts

    def _features(self, inputs: Tensor, given: Tensor | None) -> Features:
        extractor = self.predictor.network.extractor
        if self.image.vector:
            features = Features.plain(extractor([inputs]))
        else:
            images = [extractor(self._orientations(inputs[n])) for n in range(self.image.per_case)]
            # The graph takes NaN pixels for a missing image.
            statuses = torch.where(inputs[None, :, 0, 0, 0].isnan(), MISSING, PLAIN)
            values = torch.stack(images, dim=1) * (statuses[..., None] != MISSING).float()
            features = Features(values, statuses, torch.zeros(1, 0))
        if given is None:
            return features
        # A graph cannot refuse a number outside its limits, so that counts as unknown.
        is_within = (self.limits[0] <= given) & (given <= self.limits[1])
        return replace(features, given=torch.where(is_within, given, torch.nan))

    def _orientations(self, pixels: Tensor) -> list[Tensor]:
        """The flips and turns [1, 3, H, W] of one image [3, H, W], as the backbone reads them."""
        image = self.image.normalised(pixels.nan_to_num(0))
        if self.image.fit == "native":
            # While tracing, the sides are tensors.
            sides: Any = image.shape[1:]
            down, across = ((MIN_NATIVE_SIDE - side).clamp(min=0) for side in sides)
            image = functional.pad(
                image, (across // 2, across - across // 2, down // 2, down - down // 2)
            )
        return [turned[None] for turned in self.image.turned(image)]
