"""No network at all, for features that were computed elsewhere."""

from typing import ClassVar, Literal

from torch import Tensor

from cbmzoo.nn import Backbone, BackboneOptions, Preprocessing


class EmbeddingsOptions(BackboneOptions):
    reads: ClassVar[str] = "vectors"
    finetune: Literal[False] = False
    """It has no weights to train."""

    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        backbone = Unchanged()
        backbone.width = image.vector or 1
        return backbone


class Unchanged(Backbone):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs
