"""One training step: from a batch of cases, through the network's chain, to losses."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cbmzoo._helpers.devices import mixed_precision
from cbmzoo.nn import Batch, Losses, Network, Stage, Strategy
from cbmzoo.nn.features import MISSING, Features
from cbmzoo.training.batches import Examples


class Step(nn.Module):
    """Computes a step's losses inside one `forward`, as distributed training needs."""

    def __init__(
        self, network: Network, strategy: Strategy, stage: Stage, *, finetune: bool, native: bool
    ) -> None:
        super().__init__()
        self.network, self.strategy, self.stage, self.native = network, strategy, stage, native
        self.trained = [m for m in stage.train if finetune or m is not network.backbone]
        self.trains_backbone = network.backbone in self.trained

    def forward(self, examples: Examples, progress: float = 1.0) -> Losses:
        return self.stage.loss(self.batch(examples, progress, extract=self.trains_backbone))

    def batch(self, examples: Examples, progress: float = 1.0, *, extract: bool = False) -> Batch:
        """Runs the chain up to the heads. Without `extract`, the inputs are features already."""
        inputs, statuses, concepts, labels = examples
        if extract:
            present = statuses != MISSING
            with mixed_precision(labels.device):
                if isinstance(inputs, Tensor):
                    inputs = self._extract(inputs, present).float()
                else:  # At native resolution, each case has its own size.
                    inputs = torch.cat([*map(self._extract, inputs, present.split(1))]).float()
        assert isinstance(inputs, Tensor)
        # The heads never read the given inputs, which are weighed when the model is finished.
        features = Features(inputs, statuses, given=statuses[:, :0])
        return Batch(self.network.neck(features), concepts, labels, progress)

    def _extract(self, inputs: Tensor, present: Tensor) -> Tensor:
        """The features [B, I, D] of vectors, or of images as `ImageFeed` lays them out."""
        extractor, has_several = self.network.extractor, present.shape[1] > 1
        images = inputs[present] if has_several else inputs[:, 0]
        values: Tensor = (
            extractor([images[:, :3]], [images[:, 3]]) if extractor.regions else extractor([images])
        )
        if not has_several:
            return values[:, None]
        return values.new_zeros(*present.shape, extractor.width).index_put((present,), values)

    def unfreeze(self) -> None:
        """Puts what the stage trains in training mode. Freezes the rest, batch statistics too."""
        self.freeze()
        self.strategy.training = True
        for module in self.trained:
            module.train().requires_grad_(True)
        if self.native:
            # Statistics of one image would erase what sets it apart from the others.
            self.network.backbone.eval()

    def freeze(self) -> None:
        self.eval().requires_grad_(False)

    def trainable(self) -> Iterable[nn.Parameter]:
        return (parameter for parameter in self.parameters() if parameter.requires_grad)
