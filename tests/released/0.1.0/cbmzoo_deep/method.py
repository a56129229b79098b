"""A concept bottleneck whose concepts pass through a hidden layer of their own."""

from pydantic import Field
from torch import Tensor, nn

from cbmzoo.nn import (
    Bottleneck,
    ConceptHead,
    Joint,
    JointMethod,
    Parts,
    PerceptronLabelHead,
    States,
)
from cbmzoo.schema import Schema


class Deep(JointMethod):
    """Each field is an option: `--set units=128` changes it, and the model saves it."""

    units: int = Field(64, ge=1, le=4096)

    def build(self, schema: Schema, features: int) -> Parts:
        states = States(schema.sizes)
        concept_head = DeepHead(features, self.units, states)
        label_head = PerceptronLabelHead(states.total, len(schema.classes))
        return Parts(concept_head, label_head, Joint(self))


class DeepHead(ConceptHead):
    def __init__(self, features: int, units: int, states: States) -> None:
        super().__init__()
        self.states, self.slices = states, states.slices
        self.layers = nn.Sequential(
            nn.Linear(features, units), nn.GELU(), nn.Linear(units, states.total)
        )

    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        """`known` [B, G] holds each corrected concept's state, and -1 elsewhere."""
        probs = self.states.correct(self.log_probs(features).exp(), known)
        return Bottleneck.single(probs, code=probs)

    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        """`nll` leaves out the concepts that are unknown."""
        return self.states.nll(self.log_probs(features), concepts)

    def log_probs(self, features: Tensor) -> Tensor:
        return self.states.log_softmax(self.layers(features))
