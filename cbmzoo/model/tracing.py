"""Traces a model's answer back to the places of an image, through the backbone's feature maps.

A cell's credit is the gradient at that cell, times how the cell differs from the map's mean. To
first order, that is how far the answer would move if the cell were an ordinary one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.regions import region_marks
from cbmzoo.data.inputs import View
from cbmzoo.errors import NoMapsError
from cbmzoo.model.encoder import Encoder
from cbmzoo.model.image_reader import device_of

BLUR = 1 / 75
"""How far a map and a hidden patch's edge are blurred, as a share of the input's longer side."""


class _Turn(NamedTuple):
    """What the backbone made of one flip or turn of its input, which has this `shape`."""

    shape: torch.Size
    maps: list[Tensor]
    features: Tensor
    """[D], with the gradient's path from `maps`."""


class Trace:
    """Holds one image as the backbone read it. H and W are the sides of the backbone's input."""

    def __init__(self, encoder: Encoder, view: View) -> None:
        assert view.image is not None
        self.encoder, rule = encoder, encoder.image
        pixels, device = decode(view.image, rule), device_of(encoder.backbone)
        self.shape = len(pixels), pixels.shape[1]
        rule.check_shape(*self.shape)
        self.inputs, self.inside = rule.apply(pixels).to(device), None
        self.seen = rule.place(np.ones(self.shape, bool))[0] > 0.5
        """[H, W] where the input holds the image, and not padding."""
        if encoder.regions and view.region is not None:
            self.inside = rule.place(region_marks(view.region, self.shape)).to(device)
        with torch.enable_grad():
            self.turns = self._read(self.inputs)
        self.features = _mean_features(self.turns)

    def credit(self, gradient: Tensor) -> Tensor:
        """[H, W] each place's credit for a score with this `gradient` [D] by the features."""
        padded, each = self.encoder.backbone.padded, []
        for shape, maps, features in self.turns:
            slopes = torch.autograd.grad(features, maps, gradient, retain_graph=True)
            total = features.new_zeros(1, *shape)
            for number, (cells, slope) in enumerate(zip(maps, slopes, strict=True)):
                credit = (slope * (cells - cells.mean((2, 3), True)).detach()).sum(1)
                is_padded = any(padded[number : number + 1])
                total += credit.numel() * _enlarged(credit, shape, padded=is_padded)
            each.append(total)
        return _blurred(self.encoder.image.unturned(each)[0].cpu())

    @torch.no_grad()
    def region(self) -> Tensor:
        """[H, W] how much each place looks like a lesion to the finder, as a share of the peak."""
        assert self.encoder.regions is not None
        likeness = self.encoder.regions.likeness
        each = [_enlarged(likeness(maps), shape, padded=False) for shape, maps, _ in self.turns]
        return self.encoder.image.unturned(each)[0].cpu()

    def noise(self, generator: torch.Generator) -> Tensor:
        """[H, W] a random map with the grain of the backbone's coarsest."""
        shape, maps, _ = self.turns[0]
        cells = torch.randn(1, *min(one.shape[2:] for one in maps), generator=generator)
        return _enlarged(cells, shape, padded=False)[0]

    @torch.no_grad()
    def without(self, heat: Tensor, share: float) -> Tensor:
        """The features [D] when the hottest `share` of the image has the image's mean colour."""
        own = heat[self.seen]
        hidden = self.seen & (heat > own.kthvalue(max(1, round((1 - share) * len(own)))).values)
        colour = self.inputs[:, self.seen].mean(1)[:, None, None]
        # A hard edge would be a finding of its own, wherever it lay.
        soft = _blurred(hidden.float()).to(colour)
        return _mean_features(self._read(self.inputs.lerp(colour, soft)))

    def _read(self, inputs: Tensor) -> list[_Turn]:
        backbone, regions, rule = self.encoder.backbone, self.encoder.regions, self.encoder.image
        insides = [None] * rule.views if self.inside is None else rule.turned(self.inside)
        turns = []
        for image, given in zip(rule.turned(inputs), insides, strict=True):
            with torch.no_grad():
                if not (maps := backbone.with_maps(image[None])[1]):
                    raise NoMapsError
                inside = regions.find(maps) if regions and given is None else given
            maps = [one.detach().requires_grad_() for one in maps]
            parts = [backbone.from_maps(maps, image[None])]
            parts += [regions(maps, inside)] if regions else []
            turns.append(_Turn(image.shape[1:], maps, torch.cat(parts, dim=1)[0]))
        return turns


def _blurred(values: Tensor) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(values.numpy(), BLUR * max(values.shape)))


def _mean_features(turns: Sequence[_Turn]) -> Tensor:
    return torch.stack([turn.features.detach() for turn in turns]).mean(0)


def _enlarged(cells: Tensor, shape: Sequence[int], *, padded: bool) -> Tensor:
    """Moves the values of `cells` [1, h, w] onto the pixels [1, H, W] that they stand for."""
    large = functional.interpolate(cells[None], list(shape), mode="bicubic")
    if padded:
        down, across = (int(n / own / 2) for n, own in zip(shape, cells.shape[1:], strict=True))
        large = functional.pad(large[..., down:, across:], (0, across, 0, down), "replicate")
    return large[0]
