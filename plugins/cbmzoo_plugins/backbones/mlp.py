"""A perceptron, for data whose cases are plain vectors rather than images."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor, nn

from cbmzoo.nn import Backbone, BackboneOptions, Preprocessing


class MlpOptions(BackboneOptions):
    reads: ClassVar[str] = "vectors"
    finetune: bool = True
    """It starts from random weights, so it is trained unless you say otherwise."""
    units: int = Field(128, ge=1, le=4096)
    """The width of its three layers."""

    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        return Mlp(image.vector or 1, self.units)


class Mlp(Backbone):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.width = units
        self.layers = nn.Sequential(
            nn.Linear(inputs, units),
            nn.LeakyReLU(),
            nn.Linear(units, units),
            nn.LeakyReLU(),
            nn.Linear(units, units),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.layers(inputs)
        return features
