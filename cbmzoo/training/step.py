"""One training step: from rows to losses."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from cbmzoo._helpers.devices import mixed_precision
from cbmzoo.nn import Batch, Losses, Network, Stage, Strategy
from cbmzoo.training.batches import Rows


class Step(nn.Module):
    """Computes a step's losses inside one `forward`, as distributed training needs."""

    def __init__(
        self, network: Network, strategy: Strategy, stage: Stage, *, finetune: bool, native: bool
    ) -> None:
        super().__init__()
        self.network, self.strategy, self.stage, self.native = network, strategy, stage, native
        self.learners = [m for m in stage.train if finetune or m is not network.backbone]
        self.reads_inputs = network.backbone in self.learners

    def forward(self, rows: Rows, progress: float = 1.0) -> Losses:
        features = self._encode(rows) if self.reads_inputs else rows.inputs
        batch = Batch(self.network.neck(features), rows.concepts, rows.labels, progress)
        return self.stage.loss(batch)

    def _encode(self, rows: Rows) -> Tensor:
        batches = (
            [rows.inputs] if isinstance(rows.inputs, Tensor) else [i[None] for i in rows.inputs]
        )
        with mixed_precision(rows.labels.device):
            return torch.cat([self._read(batch) for batch in batches]).float()

    def _read(self, batch: Tensor) -> Tensor:
        """The features of vectors, or of cases as `ImageFeed` lays them out."""
        backbone, regions = self.network.backbone, self.network.regions
        if batch.ndim == 2 or batch.shape[1] == 3:
            features: Tensor = backbone(batch)
            return features
        images = batch.unflatten(1, (-1, 4 if regions else 3)).flatten(0, 1)
        present = ~images[:, 0, 0, 0].isnan()
        features, maps = backbone.with_maps(images[present, :3])
        if regions:
            with torch.autocast(batch.device.type, enabled=False):
                features = torch.cat([features, regions(maps, images[present, 3])], dim=1)
        every = features.new_full((len(images), features.shape[1]), torch.nan)
        return every.index_put((present,), features).view(len(batch), -1)

    def learn(self) -> None:
        """Put what the stage trains in training mode. Freeze the rest, batch statistics too."""
        self.freeze()
        self.strategy.training = True
        for module in self.learners:
            module.train().requires_grad_(True)
        if self.native:
            # Statistics of one image would erase what sets it apart from the others.
            self.network.backbone.eval()

    def freeze(self) -> None:
        self.eval().requires_grad_(False)

    def learning(self) -> Iterable[nn.Parameter]:
        return (parameter for parameter in self.parameters() if parameter.requires_grad)
