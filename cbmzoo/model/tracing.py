"""Traces a model's answer back to the places of an image, through the backbone's feature maps.

A cell's credit is the gradient at that cell, times how the cell differs from the map's mean. To
first order, that is how far the answer would move if the cell were an ordinary one.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.image.regions import region_marks
from cbmzoo.data.inputs import View
from cbmzoo.nn.extractor import Extractor

BLUR = 1 / 75
"""How far a map and a hidden patch's edge are blurred, as a share of the input's longer side."""


class Trace:
    """Holds one image as the backbone read it. H and W are the sides of the backbone's input."""

    def __init__(self, extractor: Extractor, preprocessing: Preprocessing, view: View) -> None:
        assert view.image is not None
        self.extractor, self.preprocessing = extractor, preprocessing
        pixels, device = decode(view.image, preprocessing), extractor.device
        self.shape = len(pixels), pixels.shape[1]
        preprocessing.check_shape(*self.shape)
        self.image, self.masks = preprocessing.apply(pixels).to(device), None
        self.not_padding = preprocessing.place(np.ones(self.shape, bool))[0] > 0.5
        """[H, W] where the input holds the image."""
        if extractor.regions and view.region is not None:
            mask = preprocessing.place(region_marks(view.region, self.shape)).to(device)
            self.masks = preprocessing.turned(mask)
        orientations = [turned[None] for turned in preprocessing.turned(self.image)]
        self.shapes = [turned.shape[2:] for turned in orientations]
        with torch.enable_grad():
            self.outputs = list(map(extractor.run_backbone_for_gradients, orientations))
            self.features = extractor.pool_orientations(self.outputs, self.masks)[0]
            """[D], with the gradient's path from the maps in `outputs`."""

    def credit(self, gradient: Tensor) -> Tensor:
        """[H, W] each place's credit for a score with this `gradient` [D] by the features."""
        padded, totals = self.extractor.backbone.padded, []
        # The features are the orientations' mean, and each is to get the whole gradient.
        gradient = gradient * len(self.outputs)
        for shape, (_, maps) in zip(self.shapes, self.outputs, strict=True):
            slopes = torch.autograd.grad(self.features, maps, gradient, retain_graph=True)
            total = gradient.new_zeros(1, *shape)
            for number, (cells, slope) in enumerate(zip(maps, slopes, strict=True)):
                credit = (slope * (cells - cells.mean((2, 3), True)).detach()).sum(1)
                is_padded = number < len(padded) and padded[number]
                total += credit.numel() * _enlarged(credit, shape, padded=is_padded)
            totals.append(total)
        return _blurred(self.preprocessing.unturned(totals)[0].cpu())

    @torch.no_grad()
    def region(self) -> Tensor:
        """[H, W] how much each place looks like a lesion to the finder, as a share of the peak."""
        assert self.extractor.regions is not None
        scores = [
            _enlarged(self.extractor.regions.likeness(output.maps), shape, padded=False)
            for shape, output in zip(self.shapes, self.outputs, strict=True)
        ]
        return self.preprocessing.unturned(scores)[0].cpu()

    def noise(self, generator: torch.Generator) -> Tensor:
        """[H, W] a random map with the grain of the backbone's coarsest."""
        coarsest = min(stage.shape[2:] for stage in self.outputs[0].maps)
        cells = torch.randn(1, *coarsest, generator=generator)
        return _enlarged(cells, self.shapes[0], padded=False)[0]

    @torch.no_grad()
    def features_without(self, heat: Tensor, share: float) -> Tensor:
        """The features [D] when the hottest `share` of the image has the image's mean colour."""
        values = heat[self.not_padding]
        limit = values.kthvalue(max(1, round((1 - share) * len(values)))).values
        colour = self.image[:, self.not_padding].mean(1)[:, None, None]
        # A hard edge would be a finding of its own, wherever it lay.
        cover = _blurred((self.not_padding & (heat > limit)).float()).to(colour)
        orientations = self.preprocessing.turned(self.image.lerp(colour, cover))
        features: Tensor = self.extractor([turned[None] for turned in orientations], self.masks)
        return features[0]


def _blurred(values: Tensor) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(values.numpy(), BLUR * max(values.shape)))


def _enlarged(cells: Tensor, shape: Sequence[int], *, padded: bool) -> Tensor:
    """Moves the values of `cells` [1, h, w] onto the pixels [1, H, W] that they stand for."""
    large = functional.interpolate(cells[None], list(shape), mode="bicubic")
    if padded:
        down, across = (int(side / n / 2) for side, n in zip(shape, cells.shape[1:], strict=True))
        large = functional.pad(large[..., down:, across:], (0, across, 0, down), "replicate")
    return large[0]
