"""The neck between backbone and heads, and the label head that most methods use."""

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo._helpers.graphs import is_tracing
from cbmzoo._helpers.options import Options
from cbmzoo.nn.interfaces import Backbone, LabelHead
from cbmzoo.nn.regions import Regions


class NeckOptions(Options):
    """Holds the options of the layer between the backbone and the heads."""

    standardize: bool = True
    """Scale each backbone feature by its mean and deviation in the training part."""
    balance: bool = False
    """In that scaling, give every kind of feature the total variance of the least numerous."""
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

    def deviations(self, backbone: Backbone, regions: Regions | None) -> Tensor:
        """Returns the deviation that each feature of `backbone` and `regions` is scaled to."""
        kinds = torch.tensor(
            backbone.kinds if self.balance and backbone.kinds else [0] * backbone.width
        )
        counts = kinds.bincount()[kinds]
        of_regions = torch.full((regions.width if regions else 0,), self.region_weight)
        return torch.cat([(counts.min() / counts).sqrt(), of_regions])

    def layers(self, inputs: int) -> tuple[nn.Module, int]:
        """Builds the trainable part for so many `inputs`, and returns it with its width."""
        hidden = [WideLinear(inputs, self.width), nn.ReLU()] if self.width else []
        first, last = Disturb(self.input_dropout, self.noise), nn.Dropout(self.dropout)
        return nn.Sequential(first, *hidden, last), self.width or inputs


class WideLinear(nn.Linear):
    """Holds most of a head's work. Under `multiply_in=bfloat16`, rounding up front is fastest."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and inputs.is_cpu and torch.get_float32_matmul_precision() == "medium":
            return nn.functional.linear(inputs.bfloat16(), self.weight.bfloat16()) + self.bias
        return super().forward(inputs)


class Disturb(nn.Module):
    """Applies dropout and Gaussian noise, in training only."""

    def __init__(self, dropout: float, noise: float) -> None:
        super().__init__()
        self.dropout, self.noise = dropout, noise

    def forward(self, inputs: Tensor) -> Tensor:
        kept = nn.functional.dropout(inputs, self.dropout, self.training)
        return kept + self.noise * torch.randn_like(kept) if self.training and self.noise else kept


class Neck(nn.Module):
    """Scales the backbone's features, and passes them through a layer that all heads share.

    With a frozen backbone, this is the only place where one head's loss can help another.

    Args:
        deviation: [D] the deviation that each feature is scaled to.
        options: Its layers.
        probes: How many probes there are, if the options ask for them.
        drifting: Whether the backbone is trained too.
    """

    def __init__(
        self, deviation: Tensor, options: NeckOptions, probes: int, *, drifting: bool
    ) -> None:
        super().__init__()
        self.scale = Standardize(deviation, drifting) if options.standardize else nn.Identity()
        self.probes = nn.Linear(len(deviation), probes) if options.probes else nn.Identity()
        self.layers, self.width = options.layers(probes if options.probes else len(deviation))

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.layers(self.probes(self.scaled(features)))
        return output

    def scaled(self, features: Tensor) -> Tensor:
        """Standardises the features. Those of a missing image, which are NaN, get their mean."""
        usual = self.scale.mean if isinstance(self.scale, Standardize) else 0.0
        if not features.is_cpu or _is_traced() or features.sum().isnan():
            features = torch.where(features.isnan(), usual, features)
        scaled: Tensor = self.scale(features)
        return scaled

    def measure(self, features: Tensor, weights: Tensor | None = None) -> None:
        """Takes the scaling from a frozen backbone's training features, with `weights` [N]."""
        if isinstance(self.scale, Standardize):
            weights = torch.ones(len(features)) if weights is None else weights
            self.scale.fit(features, weights.to(features))


class Unchanged(Backbone):
    """Stands for the backbone where the features are there already."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs


class Standardize(nn.Module):
    """Gives each feature a mean of zero, and its own entry of `deviation`.

    Frozen features are measured once, by `fit`. Those of a backbone in training are `drifting`,
    so they are followed batch by batch, as batch normalisation does.
    """

    mean: Tensor
    variance: Tensor
    deviation: Tensor

    def __init__(self, deviation: Tensor, drifting: bool) -> None:
        super().__init__()
        self.drifting = drifting
        self.register_buffer("mean", torch.zeros_like(deviation))
        self.register_buffer("variance", torch.ones_like(deviation))
        self.register_buffer("deviation", deviation, persistent=False)
        self.register_buffer("batches", torch.tensor(0))

    def fit(self, features: Tensor, weights: Tensor) -> None:
        """Measures `features` [N, D], whose mean has the cases' `weights` [N]. NaN is missing."""
        # In blocks, to need no second copy of the features.
        blocks = list(zip(features.split(1024), weights[:, None].split(1024), strict=True))
        total = torch.stack([(weight * block).nansum(0) for block, weight in blocks]).sum(0)
        count = torch.stack([(weight * ~block.isnan()).sum(0) for block, weight in blocks]).sum(0)
        self.mean.copy_((total / count).nan_to_num(0))
        squares = [(block - self.mean).square().nansum(0) for block, _ in blocks]
        variance = torch.stack(squares).sum(0) / len(features)
        # A feature that hardly varies in training must not blow up on a new image.
        self.variance.copy_(variance.clamp(min=1e-3 * float(variance.mean())))

    def forward(self, features: Tensor) -> Tensor:
        follow = self.drifting and self.training and len(features) > 1
        # A plain average of the first ten batches, so that the initial values leave no trace.
        momentum = max(0.1, 1 / int(self.get_buffer("batches").add_(1))) if follow else 0.0
        if is_tracing():  # Its batch norm would have to be told the width.
            return (features - self.mean) * self.deviation * (self.variance + 1e-5).rsqrt()
        return nn.functional.batch_norm(
            features, self.mean, self.variance, self.deviation, training=follow, momentum=momentum
        )


class PerceptronLabelHead(LabelHead):
    """Predicts the diagnosis with a linear map, or with one hidden layer.

    Args:
        code: W, the width of the code.
        classes: C, the number of classes.
        hidden: The units of the hidden layer. 0 leaves it out.
    """

    def __init__(self, code: int, classes: int, hidden: int = 0) -> None:
        super().__init__()
        first = [nn.Linear(code, hidden), nn.ReLU(inplace=True)] if hidden else []
        self.layers = nn.Sequential(*first, nn.Linear(hidden or code, classes))

    def forward(self, code: Tensor) -> Tensor:
        logits: Tensor = self.layers(code)
        return logits


def _is_traced() -> bool:
    return is_tracing() or torch.compiler.is_compiling()
