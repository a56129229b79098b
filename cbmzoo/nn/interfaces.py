"""The four interfaces, and the one network that they make up.

    image -> Backbone -> neck -> ConceptHead -> LabelHead -> diagnosis

Shapes: B rows, D features, G concepts, K states of all concepts together, S samples, W code
width, C classes. Concept targets and corrections are state indices [B, G], -1 where unknown.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from cbmzoo._helpers.options import Options
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.schema import Schema


@dataclass(frozen=True)
class Bottleneck:
    probs: Tensor | None
    """[B, K] each state's probability given the corrections; None if there are no concepts."""
    code: Tensor
    """[B, S, W] all that the label head sees."""
    log_weight: Tensor
    """[B, S] the log weight of each sample, normalised over S."""

    @classmethod
    def single(cls, probs: Tensor | None, code: Tensor) -> Self:
        """The bottleneck of a head that does not sample. `code` is [B, W]."""
        return cls(probs, code[:, None], code.new_zeros(len(code), 1))


class Backbone(nn.Module, ABC):
    """Turns images into features. Unless it is fine-tuned, its output is cached."""

    width: int
    """D, the number of features."""
    kinds: Sequence[int] = ()
    """A number for each feature, if they are of several kinds. The neck can balance those."""
    licence: str | None = None
    """The licence of its pretrained weights."""
    origin: str | None = None
    """Where those weights came from, if not from the architecture's own publisher."""
    gated: bool = False
    """Their publisher grants access to each user, so `push` does not pass them on unasked."""

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """Preprocessed images [B, 3, height, width] -> features [B, D]."""


class ConceptHead(nn.Module, ABC):
    """Predicts concepts from features, and decides what a correction does."""

    slices: Sequence[slice] = ()
    """The part of the code that belongs to each concept; empty if there are no concepts."""

    @abstractmethod
    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        """Features [B, D] and corrections [B, G] -> the bottleneck."""

    @abstractmethod
    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        """The loss against targets [B, G]: summed over known concepts, averaged over rows."""

    def forward_with_loss(
        self, features: Tensor, known: Tensor, concepts: Tensor
    ) -> tuple[Bottleneck, Tensor]:
        """Both results for a training step. Override it where the two would repeat work."""
        return self(features, known), self.loss(features, concepts)


class LabelHead(nn.Module, ABC):
    """Predicts the diagnosis. It never receives the features."""

    @abstractmethod
    def forward(self, code: Tensor) -> Tensor:
        """Code [B, S, W] -> class logits [B, S, C]."""


class Network(nn.Module):
    """The parts that are saved, and the prediction rule that every method shares."""

    def __init__(
        self, backbone: Backbone, neck: nn.Module, concept_head: ConceptHead, label_head: LabelHead
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = neck
        self.concept_head = concept_head
        self.label_head = label_head

    @property
    def encoder(self) -> list[nn.Module]:
        """What comes before the heads. A stage that names it trains the backbone if fine-tuned."""
        return [self.backbone, self.neck]

    def diagnose(self, bottleneck: Bottleneck) -> Tensor:
        """Class log-probabilities [B, C]: the weighted mean of the samples' probabilities."""
        per_sample: Tensor = self.label_head(bottleneck.code).log_softmax(-1)
        if per_sample.shape[1] == 1:
            return per_sample.squeeze(1)
        return torch.logsumexp(per_sample + bottleneck.log_weight[..., None], dim=1)

    def label_loss(self, bottleneck: Bottleneck, labels: Tensor) -> Tensor:
        return nn.functional.nll_loss(self.diagnose(bottleneck), labels)


class Batch(NamedTuple):
    features: Tensor
    """[B, D] the neck's output."""
    concepts: Tensor
    """[B, G] true state indices, -1 where unknown."""
    labels: Tensor
    """[B] class indices."""
    progress: float = 1.0
    """The share of the stage's steps that are done, for anything that is annealed."""


Losses = dict[str, Tensor]
"""Named, weighted scalars. Their sum is minimised, and each is logged by its name."""


@dataclass(frozen=True)
class Stage:
    name: str
    train: Sequence[nn.Module]
    """What learns in this stage. Everything else is frozen and in eval mode."""
    loss: Callable[[Batch], Losses]
    after: Callable[[Batch], None] | None = None
    """Fits buffers. It gets the whole training part, unaugmented, with everything in eval mode."""


class Strategy(nn.Module, ABC):
    """How a network is trained. Its own parameters serve training only, and are not saved."""

    @abstractmethod
    def stages(self, network: Network) -> list[Stage]: ...


class Parts(NamedTuple):
    concept_head: ConceptHead
    label_head: LabelHead
    strategy: Strategy


class Method(Options, ABC):
    """A method is its options, and the parts that it builds from them."""

    @abstractmethod
    def build(self, schema: Schema, features: int) -> Parts:
        """Untrained parts for `features` (D) inputs."""


class BackboneOptions(Options, ABC):
    """The options of a backbone, and how it is built from them."""

    reads: ClassVar[str] = "images"
    """Or "vectors"."""
    particular: ClassVar[frozenset[str]] = frozenset()
    """Options that a recipe gives for its own backbone alone. `--backbone` drops them."""

    name: str
    finetune: bool = False
    """Train the backbone too. Otherwise it is frozen, and its features are cached."""

    @classmethod
    def other_names(cls) -> list[str]:
        """Names that this backbone answers to, besides those that its plugin lists."""
        return []

    @classmethod
    def loads_from(cls, source: str) -> bool:
        """Tells whether `source` is a place that this backbone takes weights from, such as a file.

        Only a user can name one. `resolve` must put a registered name in its place, because a
        saved config never makes cbmzoo read or fetch anything.
        """
        return False

    def resolve(self, image: Preprocessing) -> tuple[Self, Preprocessing]:
        """Fill in what was left to the backbone. The model is saved with what this returns."""
        return self, image

    @abstractmethod
    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        """`initialise` is False when saved weights will follow: nothing may be downloaded then."""


def weights_digest(module: nn.Module) -> str:
    """The SHA-256 of a module's parameters and buffers, with their names."""
    hashed = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        hashed.update(name.encode())
        hashed.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()
