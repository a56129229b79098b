"""The first half of the chain: from prepared images to each image's features.

    image -> backbone -> pooling in a region -> mean over orientations (flips and turns)

Training, prediction, heat maps and export all get their features here.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from cbmzoo.errors import NoMapsError
from cbmzoo.nn.regions import Regions

if TYPE_CHECKING:
    from cbmzoo.nn.interfaces import Backbone


class BackboneOutput(NamedTuple):
    """What a backbone makes of B images. No mask changes it, so it is what the cache keeps."""

    pooled: Tensor
    """[B, D] the features of the whole images."""
    maps: list[Tensor]
    """[B, C, h, w] the feature maps that those were pooled from. Empty unless they are needed."""


class Extractor(nn.Module):
    """Runs the backbone, and pools its maps in each image's region if the model uses regions."""

    def __init__(self, backbone: "Backbone", regions: Regions | None = None) -> None:
        super().__init__()
        self.backbone, self.regions = backbone, regions
        self.width = backbone.width + (regions.width if regions else 0)

    @property
    def device(self) -> torch.device:
        return next(self.backbone.parameters(), torch.empty(0)).device

    def forward(
        self, orientations: Iterable[Tensor], masks: Sequence[Tensor] | None = None
    ) -> Tensor:
        """Turns the flips and turns [B, 3, H, W] of some images into their features [B, D].

        `masks` [B, H, W] are turned alike. Without them, the model finds each region.
        """
        return self.pool_orientations(map(self.run_backbone, orientations), masks)

    def run_backbone(self, images: Tensor) -> BackboneOutput:
        if self.regions:
            return BackboneOutput(*self.backbone.with_maps(images))
        return BackboneOutput(self.backbone(images), [])

    def run_backbone_for_gradients(self, images: Tensor) -> BackboneOutput:
        """Runs the backbone so that gradients reach its maps, and go no further back."""
        with torch.no_grad():
            maps = self.backbone.with_maps(images)[1]
        if not maps:
            raise NoMapsError
        maps = [stage.detach().requires_grad_() for stage in maps]
        return BackboneOutput(self.backbone.from_maps(maps, images), maps)

    def pool_orientations(
        self, outputs: Iterable[BackboneOutput], masks: Sequence[Tensor] | None = None
    ) -> Tensor:
        """Averages the features [B, D] of each flip and turn."""
        return torch.stack(list(map(self.pool, outputs, masks or repeat(None)))).mean(0)

    def pool(self, output: BackboneOutput, mask: Tensor | None) -> Tensor:
        """Returns the features [B, D] of the whole image, followed by those of its region."""
        if self.regions is None:
            return output.pooled
        with torch.autocast(output.pooled.device.type, enabled=False):
            if mask is None:
                with torch.no_grad():
                    mask = self.regions.find(output.maps)
            return torch.cat([output.pooled, self.regions(output.maps, mask)], dim=1)
