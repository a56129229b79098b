"""The neck between backbone and heads, and the label head that most methods use."""

import torch
from pydantic import Field
from torch import Tensor, nn

from cbmzoo._helpers.options import Options
from cbmzoo.nn.interfaces import Backbone, LabelHead


class NeckOptions(Options):
    """Holds the options of the layer between the backbone and the heads."""

    standardize: bool = True
    """Scale each backbone feature by its mean and deviation in the training part."""
    balance: bool = False
    """In that scaling, give every kind of feature the total variance of the least numerous."""
    input_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the backbone's features."""
    width: int = Field(512, ge=0, le=16384)
    """Units in the trainable layer that all heads share. 0 leaves it out."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout on the neck's output."""


class Neck(nn.Module):
    """Scales the backbone's features, and passes them through a layer that all heads share.

    With a frozen backbone, this is the only place where one head's loss can help another.
    """

    def __init__(self, backbone: Backbone, options: NeckOptions, *, drifting: bool) -> None:
        super().__init__()
        inputs = backbone.width
        self.width, deviation = options.width or inputs, torch.ones(inputs)
        if options.balance and backbone.kinds:
            kinds = torch.tensor(backbone.kinds)
            counts = kinds.bincount()[kinds]
            deviation = (counts.min() / counts).sqrt()
        self.scale = Standardize(deviation, drifting) if options.standardize else nn.Identity()
        hidden = [nn.Linear(inputs, options.width), nn.ReLU()] if options.width else []
        self.layers = nn.Sequential(
            nn.Dropout(options.input_dropout), *hidden, nn.Dropout(options.dropout)
        )

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.layers(self.scale(features))
        return output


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

    def fit(self, features: Tensor) -> None:
        self.mean.copy_(features.mean(0))
        # A feature that hardly varies in training must not blow up on a new image.
        variance = features.var(0, correction=0)
        self.variance.copy_(variance.clamp(min=1e-3 * float(variance.mean())))

    def forward(self, features: Tensor) -> Tensor:
        follow = self.drifting and self.training and len(features) > 1
        # A plain average of the first ten batches, so that the initial values leave no trace.
        momentum = max(0.1, 1 / int(self.get_buffer("batches").add_(1))) if follow else 0.0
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
