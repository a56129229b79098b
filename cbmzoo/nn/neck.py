"""The neck, between the backbone and the heads.

features [N, I, D] -> pooling over a case's images -> scaling -> probes -> trainable layer
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo._helpers.graphs import is_tracing
from cbmzoo._helpers.options import Options
from cbmzoo.nn.features import Features


class NeckOptions(Options):
    """Holds the options of the layer between the backbone and the heads."""

    standardize: bool = True
    """Scale each backbone feature by its mean and deviation in the training part."""
    balance: bool = False
    """Scale each kind of feature so that all kinds have the same total variance."""
    region_weight: float = Field(2.0, gt=0)
    """In that scaling, how much more a lesion's and its surroundings' features count."""
    probes: bool = False
    """Put cross-fitted linear probes before the trainable layer. It is on for small data."""
    input_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the backbone's features, or on the probes' scores."""
    noise: float = Field(0.0, ge=0)
    """The deviation of Gaussian noise that is added to them in training."""
    width: int = Field(512, ge=0, le=16384)
    """Units in the trainable layer that all heads share. 0 leaves it out."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout on the neck's output."""

    def build(
        self, kinds: Sequence[int], region_width: int, images: int, probes: int, *, finetune: bool
    ) -> "Neck":
        """Builds a neck.

        Args:
            kinds: The kind of each of the backbone's features.
            region_width: How many features of the region follow those.
            images: How many images a case has.
            probes: How many probes there are, if these options ask for them.
            finetune: Whether the backbone is trained too.
        """
        kind = torch.tensor(kinds) if self.balance else torch.zeros(len(kinds), dtype=torch.long)
        counts = kind.bincount()[kind]
        of_region = torch.full((region_width,), self.region_weight)
        deviations = torch.cat([(counts.min() / counts).sqrt(), of_region]).repeat(images)
        scale = Standardize(deviations, finetune) if self.standardize else None
        linear = nn.Linear(len(deviations), probes) if self.probes else None
        return Neck(*self.layers(probes if self.probes else len(deviations)), scale, linear)

    def layers(self, inputs: int) -> tuple[nn.Module, int]:
        """Builds the trainable part for so many `inputs`, and returns it with its width."""
        hidden = [WideLinear(inputs, self.width), nn.ReLU()] if self.width else []
        noise = DropoutAndNoise(self.input_dropout, self.noise)
        return nn.Sequential(noise, *hidden, nn.Dropout(self.dropout)), self.width or inputs


class Neck(nn.Module):
    """Turns a case's features into one vector, through a layer that all heads share.

    With a frozen backbone, this is the only place where one head's loss can help another.
    """

    def __init__(
        self,
        layers: nn.Module,
        width: int,
        scale: "Standardize | None" = None,
        probes: nn.Linear | None = None,
    ) -> None:
        super().__init__()
        self.scale, self.probes, self.layers, self.width = scale, probes, layers, width

    def forward(self, features: Features) -> Tensor:
        values = self.scaled(features)
        hidden: Tensor = self.layers(self.probes(values) if self.probes else values)
        return hidden

    def pool_images(self, features: Features) -> Tensor:
        """[N, I x D] a case's images, concatenated. A missing one gets the training mean."""
        values = features.values
        if values.ndim == 3 and values.shape[1] > 1:  # The probes' scores are pooled already.
            usual = self.scale.mean.view(values.shape[1], -1) if self.scale else 0.0
            values = torch.where(features.present[..., None], values, usual)
        return values.flatten(1)

    def scaled(self, features: Features) -> Tensor:
        """Returns the pooled and standardised features, before any trained layer."""
        values = self.pool_images(features)
        scaled: Tensor = self.scale(values) if self.scale else values
        return scaled

    def fit_scale(self, features: Features, weights: Tensor) -> None:
        """Takes the scaling from a frozen backbone's training features, with `weights` [N]."""
        if self.scale:
            self.scale.fit(features.to(self.scale.mean.device), weights.to(self.scale.mean))


class Standardize(nn.Module):
    """Gives each feature a mean of zero, and its own entry of `deviation`.

    Frozen features are measured once, by `fit`. Under `finetune` they keep changing, so they are
    followed batch by batch, as batch normalisation does.
    """

    mean: Tensor
    variance: Tensor
    deviation: Tensor

    def __init__(self, deviation: Tensor, finetune: bool) -> None:
        super().__init__()
        self.finetune = finetune
        self.register_buffer("mean", torch.zeros_like(deviation))
        self.register_buffer("variance", torch.ones_like(deviation))
        self.register_buffer("deviation", deviation, persistent=False)
        self.register_buffer("batches", torch.tensor(0))

    def fit(self, features: Features, weights: Tensor) -> None:
        """Measures the mean, with the cases' `weights` [N]. A missing image counts as that mean."""
        # In blocks, to need no second copy of the features.
        blocks = features.split(1024)
        totals, counts, squares = [], [], []
        for block, weight in zip(blocks, weights[:, None, None].split(1024), strict=True):
            totals.append((weight * block.values).flatten(1).sum(0))
            present = block.present[..., None].expand_as(block.values)
            counts.append((weight * present).flatten(1).sum(0))
        self.mean.copy_((torch.stack(totals).sum(0) / torch.stack(counts).sum(0)).nan_to_num(0))
        for block in blocks:
            centred = block.values - self.mean.view(block.values.shape[1:])
            squares.append(centred.mul_(block.present[..., None]).square_().flatten(1).sum(0))
        variance = torch.stack(squares).sum(0) / len(features)
        # A feature that hardly varies in training must not blow up on a new image.
        self.variance.copy_(variance.clamp(min=1e-3 * float(variance.mean())))

    def forward(self, features: Tensor) -> Tensor:
        updates = self.finetune and self.training and len(features) > 1
        # A plain average of the first ten batches, so that the initial values leave no trace.
        momentum = max(0.1, 1 / int(self.get_buffer("batches").add_(1))) if updates else 0.0
        if is_tracing():  # Its batch norm would have to be told the width.
            return (features - self.mean) * self.deviation * (self.variance + 1e-5).rsqrt()
        return nn.functional.batch_norm(
            features, self.mean, self.variance, self.deviation, training=updates, momentum=momentum
        )


class WideLinear(nn.Linear):
    """A linear layer that trains in bfloat16 on a CPU, under `multiply_in=bfloat16`."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and inputs.is_cpu and torch.get_float32_matmul_precision() == "medium":
            return nn.functional.linear(inputs.bfloat16(), self.weight.bfloat16()) + self.bias
        return super().forward(inputs)


class DropoutAndNoise(nn.Module):
    """Applies dropout and Gaussian noise, in training only."""

    def __init__(self, dropout: float, noise: float) -> None:
        super().__init__()
        self.dropout, self.noise = dropout, noise

    def forward(self, inputs: Tensor) -> Tensor:
        kept = nn.functional.dropout(inputs, self.dropout, self.training)
        return kept + self.noise * torch.randn_like(kept) if self.training and self.noise else kept
