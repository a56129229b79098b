"""coop-CBM: a concept bottleneck whose features are also trained by a second, direct label head.

Sheth and Ebrahimi Kahou, "Overcoming Interpretability and Accuracy Trade-off in Medical Imaging",
MIDL 2023. The orthogonality loss is from their NeurIPS 2023 follow-up, as their code has it.

    loss = CE(g(concepts), y) + concept loss + aux_weight CE(a(h), y) + orthogonality_weight COL(h)

The auxiliary head `a` only shapes the features `h`. It is not saved, and the diagnosis `g` reads
nothing but concepts.

Departures: those of `cbm`, so that the two differ by the auxiliary loss alone. With a frozen
backbone `h` is the neck's output. Inception's side classifier is not trained.
"""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo.nn import Batch, Losses, Parts
from cbmzoo.schema import Schema
from cbmzoo_plugins.methods.cbm import Borrowing, LinearBottleneck


class Coop(LinearBottleneck):
    aux_weight: float = Field(1.0, ge=0)
    """The weight of the auxiliary label loss. At 0, coop is the joint `cbm`."""
    orthogonality_weight: float = Field(0.0, ge=0)
    """The weight of the orthogonality loss. 0 leaves it out, as the MIDL paper does."""
    orthogonality_by: Literal["label", "concepts"] = "label"
    """Pair cases by equal label, or by equal state of each concept in turn."""

    def build(self, schema: Schema, features: int) -> Parts:
        concept_head, label_head = self.heads(schema, features)
        auxiliary = nn.Linear(features, len(schema.classes))
        strategy = self.pruning(Cooperative(self, auxiliary, concept_head.after))
        return Parts(concept_head, label_head, strategy)


class Cooperative(Borrowing):
    options: Coop

    def __init__(
        self, options: Coop, auxiliary: nn.Linear, after: Callable[[Batch], None] | None
    ) -> None:
        super().__init__(options, after)
        self.auxiliary = auxiliary

    def further_losses(self, batch: Batch) -> Losses:
        options = self.options
        direct = nn.functional.cross_entropy(self.auxiliary(batch.features), batch.labels)
        losses = {"auxiliary": options.aux_weight * direct}
        if options.orthogonality_weight:
            keys = batch.labels[:, None] if options.orthogonality_by == "label" else batch.concepts
            terms = orthogonality(batch.features, keys)
            total = terms.sum() if options.concept_reduction == "sum" else terms.mean()
            losses["orthogonality"] = options.orthogonality_weight * total
        return losses


def orthogonality(features: Tensor, values: Tensor, gamma: float = 0.5) -> Tensor:
    """(1 - mean cosine of equal pairs) + gamma (mean cosine of unequal pairs), for each column.

    Features [B, D] and indices [B, V] -> [V]. A case whose value is unknown (-1) is in no pair,
    and a term without pairs is 0.
    """
    unit = nn.functional.normalize(features, dim=1)
    cosine = unit @ unit.T
    rows, columns = values.T[:, :, None], values.T[:, None, :]
    distinct = ~torch.eye(len(features), dtype=torch.bool, device=features.device)
    pairs = distinct & (rows >= 0) & (columns >= 0)

    def mean(term: Tensor, mask: Tensor) -> Tensor:
        return (term * mask).sum((1, 2)) / mask.sum((1, 2)).clamp(min=1)

    equal = rows == columns
    return mean(1 - cosine, pairs & equal) + gamma * mean(cosine, pairs & ~equal)
