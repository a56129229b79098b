"""The optimiser, and its schedule. The schedule keeps no state: it follows from the history."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from cbmzoo.nn import Network
from cbmzoo.recipes.settings import TrainOptions

PLATEAU_EPOCHS = 10


def make_optimizer(
    parameters: Iterable[nn.Parameter], network: Network, options: TrainOptions
) -> torch.optim.Optimizer:
    """Makes a stage's optimiser. Each group of parameters remembers its `peak` learning rate."""
    scales = dict.fromkeys(network.label_head.parameters(), options.label_lr_scale)
    scales |= dict.fromkeys(network.backbone.parameters(), options.backbone_lr_scale)
    by_rate = defaultdict(list)
    for parameter in parameters:
        by_rate[options.lr * scales.get(parameter, 1.0)].append(parameter)
    groups = [{"params": group, "lr": rate, "peak": rate} for rate, group in by_rate.items()]
    if options.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=options.weight_decay)
    kind = torch.optim.AdamW if options.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, weight_decay=options.weight_decay, fused=True)


def rate(schedule: str, step: int, total: int, val_losses: Sequence[float]) -> float:
    """The share of the peak learning rate to use at `step`."""
    if schedule == "cosine":
        return min(1.0, (step + 1) / (0.05 * total)) * (1 + math.cos(math.pi * step / total)) / 2
    if schedule == "thirds":
        return 0.1 ** (3 * step // total)
    if schedule == "plateau":
        return 0.1 ** sum(n > 0 and n % PLATEAU_EPOCHS == 0 for n in epochs_since_best(val_losses))
    return 1.0


def epochs_since_best(val_losses: Sequence[float]) -> list[int]:
    """For each epoch, the number of epochs since the lowest validation loss so far."""
    lowest, waited = math.inf, [0]
    for loss in val_losses:
        waited.append(0 if loss < lowest else waited[-1] + 1)
        lowest = min(lowest, loss)
    return waited[1:]
