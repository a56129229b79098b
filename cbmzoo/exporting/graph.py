"""The whole of a prediction as one module, from fitted pixels to probabilities."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cbmzoo.data.image.preprocessing import MIN_NATIVE_SIDE
from cbmzoo.model.model import Model
from cbmzoo.model.predictor import Predictor


class WholeModel(nn.Module):
    def __init__(self, model: Model, *, familiar: bool) -> None:
        super().__init__()
        self.network, self.rule = copy.deepcopy(model.network).cpu(), model.config.image
        self.network.backbone.before_tracing()
        self.predictor = Predictor(self.network, model.config)
        self.familiarity = model.familiarity if familiar else None
        self.whole_images = model.encoder.whole_images

    def forward(self, inputs: Tensor, known: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        if self.rule.vector:
            features = self.network.backbone(inputs)
        else:
            features = torch.cat([self._read(inputs[n]) for n in range(self.rule.per_case)], dim=1)
        outputs: tuple[Tensor, ...] = tuple(self.predictor(torch.cat([features, *given], 1), known))
        if self.familiarity:
            return (*outputs, self.familiarity(self.whole_images(features)))
        return outputs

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
