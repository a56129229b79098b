"""The model without concepts: the diagnosis is read straight from the features.

It is "Standard [No concepts]" in Sheth and Ebrahimi Kahou, "Overcoming Interpretability and
Accuracy Trade-off in Medical Imaging", MIDL 2023.

Departure: like every method here it sits on the neck, which the `paper` recipe leaves out.
"""

from typing import ClassVar

from torch import Tensor

from cbmzoo.nn import (
    Batch,
    Bottleneck,
    ConceptHead,
    Losses,
    Method,
    Network,
    Parts,
    PerceptronLabelHead,
    Stage,
    Strategy,
)
from cbmzoo.schema import Schema


class Standard(Method):
    needs_concepts: ClassVar[bool] = False

    def build(self, schema: Schema, features: int) -> Parts:
        return Parts(NoConcepts(), PerceptronLabelHead(features, len(schema.classes)), LabelOnly())


class NoConcepts(ConceptHead):
    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        return Bottleneck.single(None, features)

    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        return features.new_zeros(())


class LabelOnly(Strategy):
    def stages(self, network: Network) -> list[Stage]:
        def loss(batch: Batch) -> Losses:
            bottleneck = network.concept_head(batch.features, batch.concepts)
            return {"label": network.label_loss(bottleneck, batch.labels)}

        return [Stage("label", [*network.encoder, network.label_head], loss)]
