"""No network at all, for features that were computed elsewhere."""

from typing import ClassVar, Literal

from cbmzoo.nn import Backbone, BackboneOptions, Preprocessing
from cbmzoo.nn.layers import Unchanged


class EmbeddingsOptions(BackboneOptions):
    reads: ClassVar[str] = "vectors"
    finetune: Literal[False] = False
    """It has no weights to train."""

    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        backbone = Unchanged()
        backbone.width = image.vector or 1
        return backbone
