"""The four interfaces, and the one network that they make up.

    image -> Backbone -> neck -> ConceptHead -> LabelHead -> diagnosis

Shapes: B rows, D features, G concepts, K states of all concepts together, S samples, W code
width, C classes. Concept targets and corrections are state indices [B, G], -1 where unknown.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from cbmzoo._helpers.options import Options
from cbmzoo.data.cases import Cases
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.nn.extractor import Extractor
from cbmzoo.nn.features import Features
from cbmzoo.nn.given import GivenInputs
from cbmzoo.nn.neck import Neck
from cbmzoo.nn.regions import Regions
from cbmzoo.schema import Schema


@dataclass(frozen=True)
class Bottleneck:
    """Holds what a concept head hands to the label head."""

    probs: Tensor | None
    """[B, K] each state's probability given the corrections; None if there are no concepts."""
    code: Tensor
    """[B, S, W] all that the label head sees."""
    log_weight: Tensor
    """[B, S] the log weight of each sample, normalised over S."""

    @classmethod
    def single(cls, probs: Tensor | None, code: Tensor) -> Self:
        """Makes the bottleneck of a head that does not sample, from `probs` and `code` [B, W]."""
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
    """Whether its weights need their publisher's consent. `push` then asks before uploading."""
    padded: Sequence[bool] = ()
    """For each feature map, whether padded convolutions made it. Such a map's first cell is centred
    on the image's first pixel, and not on the patch that the cell stands for."""

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """Turns preprocessed `inputs` [B, 3, height, width] into features [B, D]."""

    def with_maps(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns the features of `inputs`, and the maps [B, C, h, w] that they were pooled from.

        Masks, boxes and heat maps need those. A backbone that has none returns an empty list.
        """
        return self(inputs), []

    def from_maps(self, maps: Sequence[Tensor], inputs: Tensor) -> Tensor:
        """Pools the `maps` of `inputs` into features, as `with_maps` does. It needs both."""
        raise NotImplementedError

    def before_tracing(self) -> None:
        """Prepares a copy of this backbone to be exported."""


class ConceptHead(nn.Module, ABC):
    """Predicts concepts from features, and decides what a correction does."""

    slices: Sequence[slice] = ()
    """The part of the code that belongs to each concept; empty if there are no concepts."""

    @property
    def hands_on_probabilities(self) -> bool:
        """Tells whether its code is its probabilities, and a correction moves no other concept."""
        return False

    @abstractmethod
    def forward(self, features: Tensor, known: Tensor) -> Bottleneck:
        """Predicts the concepts from `features` [B, D], given the corrections `known` [B, G]."""

    @abstractmethod
    def loss(self, features: Tensor, concepts: Tensor) -> Tensor:
        """Returns the loss of `features` [B, D] against the true `concepts` [B, G].

        It is summed over the known concepts, and averaged over the rows.
        """

    def forward_with_loss(
        self, features: Tensor, known: Tensor, concepts: Tensor
    ) -> tuple[Bottleneck, Tensor]:
        """Returns `forward(features, known)` and `loss(features, concepts)` for a training step.

        Override it where the two would repeat work.

        Args:
            features: [B, D] the neck's output.
            known: [B, G] the corrections that this step reveals.
            concepts: [B, G] the true states.
        """
        return self(features, known), self.loss(features, concepts)


class LabelHead(nn.Module, ABC):
    """Predicts the diagnosis. It never receives the features."""

    monotone: ClassVar[bool] = False
    """Whether it is linear, with weights that keep to the schema's declared directions."""

    @abstractmethod
    def forward(self, code: Tensor) -> Tensor:
        """Turns the bottleneck's `code` [B, S, W] into class logits [B, S, C]."""

    def prepare(self, cases: Cases) -> None:
        """Gets the training `cases` before training starts or resumes."""

    def constrain(self) -> None:
        """Puts its weights back within their limits, after each step of the optimiser."""


class Network(nn.Module):
    """Holds the chain of modules, from images to the diagnosis. These are the saved weights."""

    def __init__(
        self,
        backbone: Backbone,
        neck: Neck,
        concept_head: ConceptHead,
        label_head: LabelHead,
        regions: Regions | None = None,
        given: GivenInputs | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = neck
        self.concept_head = concept_head
        self.label_head = label_head
        self.regions, self.given = regions, given

    @property
    def encoder(self) -> list[nn.Module]:
        """Lists the backbone and the neck. A stage trains the backbone only in fine-tuning."""
        return [self.backbone, self.neck]

    @property
    def extractor(self) -> Extractor:
        """Returns the first half of the chain, which turns images into features."""
        return Extractor(self.backbone, self.regions)

    @property
    def monotone(self) -> bool:
        """Tells whether no correction can move its heads' answer against a declared direction."""
        return self.concept_head.hands_on_probabilities and self.label_head.monotone

    def forward(self, features: Features, known: Tensor) -> Bottleneck:
        """Predicts the concepts from `features`, given the corrections `known` [B, G]."""
        bottleneck: Bottleneck = self.concept_head(self.neck(features), known)
        return bottleneck

    def diagnose(self, bottleneck: Bottleneck) -> Tensor:
        """Returns class log-probabilities [B, C], averaged over the samples of `bottleneck`."""
        per_sample: Tensor = self.label_head(bottleneck.code).log_softmax(-1)
        if per_sample.shape[1] == 1:
            return per_sample.squeeze(1)
        return torch.logsumexp(per_sample + bottleneck.log_weight[..., None], dim=1)

    def label_loss(self, bottleneck: Bottleneck, labels: Tensor) -> Tensor:
        """Returns the mean cross-entropy of the diagnosis from `bottleneck`, given `labels` [B]."""
        return nn.functional.nll_loss(self.diagnose(bottleneck), labels)


class Batch(NamedTuple):
    """Holds the rows of one training step."""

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
    """Describes one round of training: what learns, and from which loss."""

    name: str
    train: Sequence[nn.Module]
    """What learns in this stage. Everything else is frozen and in eval mode."""
    loss: Callable[[Batch], Losses]
    after: Callable[[Batch], None] | None = None
    """Fits buffers. It gets the whole training part, unaugmented, with everything in eval mode."""


class Strategy(nn.Module, ABC):
    """Says how a network is trained. Its own parameters serve training, and are not saved."""

    @abstractmethod
    def stages(self, network: Network) -> list[Stage]:
        """Lists the stages that train `network`, in their order."""


class Parts(NamedTuple):
    """Holds what a method builds."""

    concept_head: ConceptHead
    label_head: LabelHead
    strategy: Strategy


class Method(Options, ABC):
    """Holds the options of a method, and builds its parts from them."""

    needs_concepts: ClassVar[bool] = True
    """False for a method that never reads them. It then trains on data that has none."""

    @abstractmethod
    def build(self, schema: Schema, features: int) -> Parts:
        """Builds untrained parts for the concepts and classes of `schema`, and D `features`."""


class BackboneOptions(Options, ABC):
    """Holds the options of a backbone, and builds it from them."""

    reads: ClassVar[str] = "images"
    """What the backbone reads: "images" or "vectors"."""
    particular: ClassVar[frozenset[str]] = frozenset()
    """Options that a recipe gives for its own backbone alone. `--backbone` drops them."""
    belongs_to: ClassVar[Mapping[str, str]] = {}
    """Options that a recipe gives for another one's value. Setting that other one drops them."""

    name: str
    finetune: bool = False
    """Train the backbone too. Otherwise it is frozen, and its features are cached."""

    @classmethod
    def other_names(cls) -> list[str]:
        """Lists the names that this backbone answers to, besides those that its plugin gives."""
        return []

    @classmethod
    def loads_from(cls, source: str) -> bool:
        """Tells whether `source` is a place that this backbone takes weights from, such as a file.

        Only a user can name one. `resolve` must put a registered name in its place, because a
        saved config never makes cbmzoo read or fetch anything.
        """
        return False

    def resolve(self, image: Preprocessing) -> tuple[Self, Preprocessing]:
        """Fills in what these options and `image` leave open. The model saves what it returns."""
        return self, image

    def on(self, device: torch.device) -> Self:
        """Returns the options that training on a `device` really uses. The model saves those."""
        return self

    @abstractmethod
    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        """Builds the backbone.

        Args:
            image: How its inputs are prepared.
            initialise: False when saved weights will follow. Nothing may be downloaded then.
        """


def pads(module: nn.Module) -> bool:
    """Whether the first convolution that shrinks a module's input pads it too."""
    shrinking = (m for m in module.modules() if isinstance(m, nn.Conv2d) and m.stride[0] > 1)
    return next((layer.padding[0] != 0 for layer in shrinking), False)


def weights_digest(module: nn.Module) -> str:
    """The SHA-256 of a module's parameters and buffers, with their names."""
    hashed = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        hashed.update(name.encode())
        hashed.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()
