"""Concept embedding model: each state has an embedding, and a concept is their weighted mix.

Espinosa Zarlenga et al., "Concept Embedding Models: Beyond the Accuracy-Explainability Trade-Off",
NeurIPS 2022. Its random interventions in training (RandInt) are the option `reveal`.

The embeddings are computed from the image, so the diagnosis can use more than the concepts, even
when all of them are corrected.

Departures:
- Concepts are categorical. One shared scorer gives each state's logit from that state's embedding;
  the paper scores a binary concept from both of its embeddings, side by side.
- Concepts are revealed case by case; the authors' code draws one mask for the batch.
- Concepts are not weighted by rarity.
"""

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


class Cem(JointMethod):
    embedding: int = Field(16, ge=1, le=1024)
    """The length of each state's embedding."""

    def build(self, schema: Schema, features: int) -> Parts:
        concept_head = EmbeddingHead(features, States(schema.sizes, schema.ordinal), self.embedding)
        code = len(schema.concepts) * self.embedding
        return Parts(concept_head, PerceptronLabelHead(code, len(schema.classes)), Joint(self))


class EmbeddingHead(ConceptHead):
    def __init__(self, features: int, states: States, embedding: int) -> None:
        super().__init__()
        self.states = states
        self.slices = [slice(g * embedding, (g + 1) * embedding) for g in range(states.concepts)]
        self.embed = nn.Sequential(
            nn.Linear(features, states.total * embedding),
            nn.LeakyReLU(),
            nn.Unflatten(1, (states.total, embedding)),
        )
        # A bias would shift every state alike, which the softmax ignores.
        self.scorer = nn.Linear(embedding, 1, bias=False)

    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        return self._bottleneck(*self.embed_states(features), known)

    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        return self.states.nll(self.embed_states(features)[1], concepts)

    def forward_with_loss(
        self, features: Tensor, known: Tensor, concepts: Tensor
    ) -> tuple[Bottleneck, Tensor]:
        embeddings, log_probs = self.embed_states(features)
        # The loss takes the predicted probabilities, never the revealed ones.
        return self._bottleneck(embeddings, log_probs, known), self.states.nll(log_probs, concepts)

    def embed_states(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings [B, K, m] and log-probabilities [B, K]."""
        embeddings = self.embed(features)
        return embeddings, self.states.log_softmax(self.scorer(embeddings).squeeze(-1))

    def _bottleneck(self, embeddings: Tensor, log_probs: Tensor, known: Tensor) -> Bottleneck:
        probs = self.states.correct(log_probs.exp(), known)
        return Bottleneck.single(probs, self.mix(embeddings, probs).flatten(1))

    def mix(self, embeddings: Tensor, probs: Tensor) -> Tensor:
        """Each concept's embedding [B, G, m], given its states' probabilities [B, K]."""
        return self.states.total_per_concept(probs[..., None] * embeddings)
