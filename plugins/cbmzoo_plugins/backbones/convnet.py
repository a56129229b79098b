"""A small convolutional network without pretrained weights, for simple pictures."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo.nn import Backbone, BackboneOptions, Preprocessing


class ConvnetOptions(BackboneOptions):
    finetune: bool = True
    """It starts from random weights, so it is trained unless you say otherwise."""
    channels: int = Field(16, ge=1, le=256)
    """Channels of the first convolution. Later ones have two and four times as many."""

    def resolve(self, image: Preprocessing) -> tuple["ConvnetOptions", Preprocessing]:
        colours = {"mean": image.mean or (0.5,) * 3, "std": image.std or (0.25,) * 3}
        return self, image.model_copy(update=colours)

    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        return Convnet(self.channels)


class Convnet(Backbone):
    padded = (True,)

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.width = 8 * channels
        self.layers = nn.Sequential(
            _block(3, channels, stride=2),
            _block(channels, 2 * channels, stride=2),
            _block(2 * channels, 4 * channels, stride=2),
            _block(4 * channels, 4 * channels, stride=1),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.with_maps(inputs)[0]

    def with_maps(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [self.layers(inputs.contiguous(memory_format=torch.channels_last))]
        return self.from_maps(maps, inputs), maps

    def from_maps(self, maps: Sequence[Tensor], inputs: Tensor) -> Tensor:
        return torch.cat([maps[0].mean((2, 3)), maps[0].amax((2, 3))], dim=1)


def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())
