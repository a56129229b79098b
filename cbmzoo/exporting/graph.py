"""The whole of a prediction as one module, from fitted pixels to probabilities."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cbmzoo.data.image.preprocessing import MIN_NATIVE_SIDE
from cbmzoo.model.conditions import MISSING, PLAIN, status_count
from cbmzoo.model.config import Config
from cbmzoo.model.model import Model
from cbmzoo.model.predictor import Predictor


def gives_cuts(config: Config) -> bool:
    """Whether the graph's cases can be in several conditions. None of them has a mask."""
    return bool(config.conditions and (config.given or config.image.per_case > 1))


class WholeModel(nn.Module):
    def __init__(self, model: Model, *, familiar: bool) -> None:
        super().__init__()
        self.network, self.rule = copy.deepcopy(model.network).cpu(), model.config.image
        self.network.backbone.before_tracing()
        self.predictor = Predictor(self.network, model.config)
        self.familiarity = model.familiarity if familiar else None
        self.whole_images, self.gives_cuts = model.encoder.whole_images, gives_cuts(model.config)
        limits = [given.limits or (-math.inf, math.inf) for given in model.schema.given]
        self.limits = torch.tensor(limits).reshape(-1, 2).T

    def forward(self, inputs: Tensor, known: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        if self.rule.vector:
            features = self.network.backbone(inputs)
        else:
            features = torch.cat([self._read(inputs[n]) for n in range(self.rule.per_case)], dim=1)
        statuses = features[:, :0]
        if status_count(self.rule):
            statuses = torch.where(inputs[None, :, 0, 0, 0].isnan(), MISSING, PLAIN).to(features)
        # A graph cannot refuse a number outside its limits, so that counts as unknown.
        least, greatest = self.limits
        within = [torch.where((least <= own) & (own <= greatest), own, torch.nan) for own in given]
        whole = torch.cat([features, *([statuses] if statuses.shape[1] else []), *within], dim=1)
        classes, states = self.predictor(whole, known)
        familiar = [self.familiarity(self.whole_images(features))] if self.familiarity else []
        table = self.predictor.table
        if table is None or not self.gives_cuts:
            return classes, states, *familiar
        if self.rule.per_case > 1:
            classes = torch.where(table.has_images(statuses)[:, None], classes, torch.nan)
        condition = self.predictor.conditions(whole)
        cuts = (each.float()[condition] for each in (table.thresholds, table.least_candidates))
        return classes, states, *familiar, *cuts

    def _read(self, pixels: Tensor) -> Tensor:
        """The features [1, D] of one image [3, H, W]. A missing image is NaN, and so are they."""
        image, regions, each = self.rule.normalised(pixels.nan_to_num(0)), self.network.regions, []
        if self.rule.fit == "native":
            # While tracing, the sides are tensors.
            sides: Any = image.shape[1:]
            down, across = ((MIN_NATIVE_SIDE - side).clamp(min=0) for side in sides)
            image = functional.pad(
                image, (across // 2, across - across // 2, down // 2, down - down // 2)
            )
        for view in self.rule.turned(image):
            features, maps = self.network.backbone.with_maps(view[None])
            each.append(
                torch.cat([features, regions(maps, regions.find(maps))], 1) if regions else features
            )
        return torch.cat(each).mean(0, keepdim=True) + 0 * pixels[0, 0, 0]
