"""The one training loop. It runs any strategy's stages, and knows no method."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from cbmzoo.data.split import Split
from cbmzoo.errors import CbmzooError
from cbmzoo.features import Extractor
from cbmzoo.nn import Batch, Losses, Network, Stage, Strategy
from cbmzoo.nn.layers import Standardize
from cbmzoo.progress import progress
from cbmzoo.settings import Settings, TrainOptions
from cbmzoo.training.batches import FeatureFeed, ImageFeed, Rows

Record = dict[str, str | int | float]
"""One epoch of one stage in the history."""


class Step(nn.Module):
    """Rows -> losses. Fabric wraps this, so that all the arithmetic lies inside one `forward`."""

    def __init__(self, network: Network, strategy: Strategy, stage: Stage, per_image: bool) -> None:
        super().__init__()
        self.network, self.strategy, self.stage = network, strategy, stage
        self.per_image = per_image

    def forward(self, rows: Rows) -> Losses:
        return self.stage.loss(self.batch(rows))

    def batch(self, rows: Rows) -> Batch:
        if isinstance(rows.inputs, Tensor):
            features = rows.inputs
        elif self.per_image:
            features = torch.cat([self.network.backbone(image[None]) for image in rows.inputs])
        else:
            features = self.network.backbone(torch.stack(rows.inputs))
        return Batch(self.network.neck(features), rows.concepts, rows.labels)

    def learn(self, modules: Iterable[nn.Module]) -> None:
        """Put `modules` in training mode, and freeze the rest, batch statistics included."""
        self.eval().requires_grad_(False)
        self.strategy.training = True
        for module in modules:
            module.train().requires_grad_(True)
        if self.per_image:
            # Statistics of one image would erase what sets it apart from the others.
            self.network.backbone.eval()


@dataclass
class Trainer:
    fabric: Fabric
    network: Network
    settings: Settings
    split: Split
    seed: int

    def __post_init__(self) -> None:
        self.extractor = Extractor(
            self.network.backbone, self.settings.backbone, self.settings.image
        )
        self._features: list[FeatureFeed] | None = None

    def fit(self, strategy: Strategy) -> list[Record]:
        self.network.to(self.fabric.device)
        strategy.to(self.fabric.device)
        if not self.settings.backbone.finetune:
            for module in self.network.neck.modules():
                if isinstance(module, Standardize):
                    module.fit(self.feature_feeds()[0].features)
        history = []
        for number, stage in enumerate(strategy.stages(self.network)):
            step = Step(self.network, strategy, stage, self.settings.image.fit == "native")
            history += self._run(step, np.random.default_rng([self.seed, number]))
            step.eval().requires_grad_(False)
            if stage.after:
                feed = self.feature_feeds()[0]
                stage.after(step.batch(Rows(feed.features, feed.concepts, feed.labels)))
        return history

    def feature_feeds(self) -> list[FeatureFeed]:
        """The training and validation parts, as the backbone sees them now."""
        if self._features is None:
            parts = self.split.train, self.split.val
            self._features = [
                FeatureFeed(part, self.extractor.features(part), self.fabric.device)
                for part in parts
            ]
        return self._features

    def _run(self, step: Step, rng: np.random.Generator) -> list[Record]:
        options, stage, backbone = self.settings.train, step.stage, self.network.backbone
        modules = [m for m in stage.train if m is not backbone or self.settings.backbone.finetune]
        train: FeatureFeed | ImageFeed
        val: FeatureFeed | ImageFeed
        if backbone in modules:
            self._features = None
            parts = self.split.train, self.split.val
            train, val = (ImageFeed(p, self.settings.image, self.fabric.device) for p in parts)
        else:
            train, val = self.feature_feeds()
        step.learn(modules)
        if not any(parameter.requires_grad for parameter in step.parameters()):
            return []

        # Seeded here, so that a strategy's extra parts do not shift the dropout of the others.
        torch.manual_seed(int(rng.integers(2**63)))
        steps = math.ceil(len(self.split.train) / options.batch_size)
        bare = _optimizer(step, options)
        rate = partial(_rate, options.schedule, steps * options.epochs)
        schedule = torch.optim.lr_scheduler.LambdaLR(bare, rate)
        wrapped, optimizer = self.fabric.setup(step, bare)
        history: list[Record] = []
        stopper = EarlyStopper(step, options.patience)
        bar = progress(range(steps * options.epochs), f"Training ({stage.name})", "step")
        with bar:
            for epoch in range(1, options.epochs + 1):
                seen = Meter(f"stage '{stage.name}', epoch {epoch}", options)
                step.learn(modules)
                for rows in train.batches(options.batch_size, rng):
                    losses = wrapped(rows)
                    seen.add(losses, len(rows.labels))
                    optimizer.zero_grad()
                    self.fabric.backward(torch.stack(list(losses.values())).sum())
                    optimizer.step()
                    schedule.step()
                    bar.update()
                checked = Meter(f"validation after {seen.where}", options)
                step.eval()
                with torch.no_grad():
                    for rows in val.batches(options.batch_size, None):
                        checked.add(wrapped(rows), len(rows.labels))
                scores = seen.means("train") | checked.means("val")
                history.append({"stage": stage.name, "epoch": epoch, **scores})
                bar.set_postfix(epoch=epoch, val_loss=scores["val_loss"], refresh=False)
                if stopper.should_stop(scores["val_loss"]):
                    break
        stopper.restore_best()
        return history


class Meter:
    """Averages named losses over cases, and stops the run at the first that is not finite."""

    def __init__(self, where: str, options: TrainOptions) -> None:
        self.where, self.options = where, options
        self.sums: dict[str, float] = defaultdict(float)
        self.count = 0

    def add(self, losses: Losses, count: int) -> None:
        for name, loss in losses.items():
            value = loss.item()
            if not math.isfinite(value):
                raise CbmzooError(
                    f"Training stopped: the {name} loss is not finite ({value}) in {self.where}. "
                    f"The learning rate (lr={self.options.lr:g}) or that loss's weight is most "
                    "likely too high; lower it with --set. Nothing was saved."
                )
            self.sums[name] += value * count
        self.count += count

    def means(self, prefix: str) -> dict[str, float]:
        terms = {f"{prefix}_{name}": total / self.count for name, total in self.sums.items()}
        return {f"{prefix}_loss": sum(terms.values()), **terms}


class EarlyStopper:
    def __init__(self, module: nn.Module, patience: int) -> None:
        self.module, self.patience = module, patience
        self.lowest, self.waited = math.inf, 0
        self.best: dict[str, Tensor] | None = None

    def should_stop(self, loss: float) -> bool:
        if not self.patience:
            return False
        self.waited += 1
        if loss < self.lowest:
            self.lowest, self.waited, self.best = loss, 0, copy.deepcopy(self.module.state_dict())
        return self.waited >= self.patience

    def restore_best(self) -> None:
        if self.best is not None:
            self.module.load_state_dict(self.best)


def _optimizer(step: Step, options: TrainOptions) -> torch.optim.Optimizer:
    scales = dict.fromkeys(step.network.label_head.parameters(), options.label_lr_scale)
    scales |= dict.fromkeys(step.network.backbone.parameters(), options.backbone_lr_scale)
    by_rate = defaultdict(list)
    for parameter in step.parameters():
        if parameter.requires_grad:
            by_rate[options.lr * scales.get(parameter, 1.0)].append(parameter)
    groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
    if options.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=options.weight_decay)
    return torch.optim.AdamW(groups, weight_decay=options.weight_decay, fused=True)


def _rate(schedule: str, total: int, step: int) -> float:
    """The share of the peak learning rate to use at `step`."""
    if schedule == "thirds":
        return 0.1 ** (3 * step // total)
    if schedule == "cosine":
        return min(1.0, (step + 1) / (0.05 * total)) * (1 + math.cos(math.pi * step / total)) / 2
    return 1.0
