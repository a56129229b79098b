"""Builds an untrained network from its settings."""

import torch

from cbmzoo.data.image.preprocessing import MIN_NATIVE_SIDE
from cbmzoo.errors import CbmzooError
from cbmzoo.nn import Backbone, Network, Strategy
from cbmzoo.nn.given import GivenInputs
from cbmzoo.nn.regions import Regions
from cbmzoo.recipes.settings import Settings
from cbmzoo.schema import Schema


def build_network(
    settings: Settings, schema: Schema, *, initialise: bool, backbone: Backbone | None = None
) -> tuple[Network, Strategy]:
    """An untrained network. `initialise` is False when saved weights will follow."""
    image, method = settings.image, settings.method
    backbone = backbone or settings.backbone.build(image, initialise=initialise)
    regions = _regions(backbone, settings) if image.regions else None
    kinds = backbone.kinds or [0] * backbone.width
    region_width, finetune = regions.width if regions else 0, settings.backbone.finetune
    probes = len(schema.classes) + (sum(schema.sizes) if method.needs_concepts else 0)
    neck = settings.neck.build(kinds, region_width, image.per_case, probes, finetune=finetune)
    concept_head, label_head, strategy = method.build(schema, neck.width)
    given = GivenInputs(schema.given, len(schema.classes)) if schema.given else None
    return Network(backbone, neck, concept_head, label_head, regions, given), strategy


@torch.no_grad()
def _regions(backbone: Backbone, settings: Settings) -> Regions:
    side = MIN_NATIVE_SIDE if settings.image.fit == "native" else settings.image.size
    maps = backbone.eval().with_maps(torch.zeros(1, 3, side, side))[1]
    if not maps:
        raise CbmzooError(
            f"The backbone {settings.backbone.name} offers no feature maps, so it cannot use "
            "masks or boxes. Choose a timm model with pooling=stages, or add --mask none."
        )
    return Regions([stage.shape[1] for stage in maps])
