"""The one training loop. It runs any strategy's stages, and knows no method.

Every random draw is seeded by its place in the run: the stage, the step and the process. So a run
goes on from a checkpoint exactly as it would have, and no generator's state needs saving.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor

from cbmzoo._helpers.devices import gather
from cbmzoo._helpers.progress import progress
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.inputs import Vectors
from cbmzoo.data.split import Split
from cbmzoo.errors import CbmzooError
from cbmzoo.model.encoder import Encoder
from cbmzoo.model.storage import detached
from cbmzoo.nn import Batch, Losses, Network, Strategy
from cbmzoo.nn.layers import Standardize
from cbmzoo.recipes.settings import Settings
from cbmzoo.runs.checkpoint import Checkpoint, EpochRow, Position, State
from cbmzoo.training.batches import Feed, ImageFeed, TensorFeed, batch_count, batch_rows
from cbmzoo.training.optimisation import epochs_waited, make_optimizer, rate
from cbmzoo.training.step import Step


class DivergedError(CbmzooError):
    """Reports a loss that is not finite. Resuming would only diverge again."""


@dataclass
class Trainer:
    fabric: Fabric
    network: Network
    settings: Settings
    split: Split
    seed: int
    checkpoint: Checkpoint | None = None
    """Where the state is saved. Only the first process has one."""
    encode: Callable[[Encoder, Cases], Tensor] | None = None
    """Gives the features of some cases, if something keeps them from one run to the next."""
    after_epoch: Callable[[list[EpochRow]], None] | None = None
    """Gets the history whenever it has grown."""

    def __post_init__(self) -> None:
        self.network.to(self.fabric.device)
        backbone, image = self.settings.backbone, self.settings.image
        self.encoder = Encoder(self.network.backbone, backbone, image, caches=not backbone.finetune)
        self.encoder.check(self.split.joined.inputs)
        self._features: dict[str, Tensor] = {}

    def fit(self, strategy: Strategy, state: State) -> list[EpochRow]:
        """Runs the stages from `state` on, and returns the history."""
        strategy.to(self.fabric.device)
        finetune, native = self.settings.backbone.finetune, self.settings.image.fit == "native"
        if not finetune:
            for module in self.network.neck.modules():
                if isinstance(module, Standardize):
                    module.fit(self.features("train"))
        for number, stage in enumerate(strategy.stages(self.network)):
            if number < state.position.stage:
                continue
            step = Step(self.network, strategy, stage, finetune=finetune, native=native)
            step.load_state_dict(state.under("weights"), strict=False)
            step.learn()
            if any(True for _ in step.learning()):
                StageRun(self, step, state).run()
            step.freeze()
            if step.reads_inputs:
                self._features.clear()
            if stage.after:
                feed = TensorFeed(self.split.train, self.features("train"), self.fabric.device)
                features, concepts, labels = feed.all
                self.reseed([self.seed, number])
                stage.after(Batch(self.network.neck(features), concepts, labels))
            state = State(Position(number + 1, history=state.position.history))
        return state.position.history

    def features(self, part: str) -> Tensor:
        """The features of "train", "val" or "test", from the backbone as it is now."""
        parts = self.split.parts
        if part not in self._features and self.settings.backbone.finetune:
            self._features[part] = self._encode(parts[part])
        elif part not in self._features:
            every = self._encode(self.split.joined)
            self._features = dict(zip(parts, every.split([*map(len, parts.values())]), strict=True))
        return self._features[part]

    def _encode(self, cases: Cases) -> Tensor:
        if self.encode:
            return self.encode(self.encoder, cases)
        return self.encoder.encode(cases.inputs, self.fabric)

    def feed(self, part: str, *, inputs: bool) -> Feed:
        cases: Cases = self.split.parts[part]
        if not inputs:
            return TensorFeed(cases, self.features(part), self.fabric.device)
        if isinstance(cases.inputs, Vectors):
            return TensorFeed(cases, torch.from_numpy(cases.inputs.values), self.fabric.device)
        settings = self.settings
        return ImageFeed(cases, settings.image, self.fabric.device, settings.train.workers)

    def reseed(self, place: Sequence[int]) -> None:
        # Integers hash alike in every process. `torch.manual_seed` would cost as much as a step.
        seed = hash(tuple(place)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.fabric.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.fabric.device.type == "mps":
            torch.mps.manual_seed(seed)


class StageRun:
    """One stage, from the position in `state` to its end."""

    def __init__(self, trainer: Trainer, step: Step, state: State) -> None:
        self.trainer, self.fabric, self.step = trainer, trainer.fabric, step
        self.options, self.position = trainer.settings.train, state.position
        self.train, self.val = (trainer.feed(p, inputs=step.reads_inputs) for p in ("train", "val"))
        self.per_epoch = batch_count(len(self.train), self.options)
        self.total = self.per_epoch * self.options.epochs
        self.best = state.under("best")
        self.optimizer = make_optimizer(step.learning(), trainer.network, self.options)
        for number, parameter in enumerate(step.learning()):
            for name, saved in state.under(f"optimizer/{number}").items():
                # In the parameter's own memory layout, which a fused step takes for granted.
                like = torch.empty_like(parameter) if saved.shape == parameter.shape else saved
                self.optimizer.state[parameter][name] = like.copy_(saved).to(parameter.device)
        alone = self.fabric.world_size == 1  # Fabric's wrapper would then only cost time.
        self.wrapped = step if alone else self.fabric.setup_module(step, move_to_device=False)

    def run(self) -> None:
        title = f"Training ({self.step.stage.name})"
        with progress(range(self.total), title, "step") as bar:
            bar.update(self.position.step)
            while self.position.step < self.total and not self._stops_early():
                for _ in self._epoch():
                    bar.update()
                    if self.trainer.checkpoint:
                        self.trainer.checkpoint.save_if_due(self._state)
                bar.set_postfix(val_loss=self._val_losses()[-1], refresh=False)
        self.step.load_state_dict(self.best, strict=False)

    def _epoch(self) -> Iterator[None]:
        """Trains an epoch. It yields after each step, when the state can be saved."""
        position, fabric = self.position, self.fabric
        epoch, done = divmod(position.step, self.per_epoch)
        rng = np.random.default_rng([self.trainer.seed, position.stage, epoch])
        batches = batch_rows(len(self.train), self.per_epoch, rng)[done:]
        fed = self.train.batches([*map(self._own, batches)], int(rng.integers(2**63)))
        where, val_losses = f"stage '{self.step.stage.name}', epoch {epoch + 1}", self._val_losses()
        self.step.learn()
        for batch, rows in zip(batches, fed, strict=True):
            self.trainer.reseed(
                [self.trainer.seed, position.stage, position.step, fabric.global_rank]
            )
            share = rate(self.options.schedule, position.step, self.total, val_losses)
            for group in self.optimizer.param_groups:
                group["lr"] = group["peak"] * share
            losses = self.wrapped(rows, position.step / self.total)
            count = len(batch[fabric.global_rank :: fabric.world_size])
            self._add(position.sums, losses, count, where)
            # DDP averages the processes' gradients, though their shares of a batch may differ.
            weight = count * fabric.world_size / len(batch)
            self.optimizer.zero_grad()
            fabric.backward(reduce(torch.add, losses.values()) * weight)
            self.optimizer.step()
            position.step += 1
            if position.step % self.per_epoch == 0:
                self._end_epoch(epoch + 1, f"validation after {where}")
            yield

    def _end_epoch(self, epoch: int, where: str) -> None:
        position, fabric, sums = self.position, self.fabric, dict[str, float]()
        if fabric.world_size > 1:
            for buffer in self.step.buffers():
                torch.distributed.broadcast(buffer, 0)
        self.step.eval()
        batches = batch_rows(
            len(self.val), math.ceil(len(self.val) / self.options.batch_size), None
        )
        with torch.no_grad():
            fed = self.val.batches([*map(self._own, batches)], None)
            for batch, rows in zip(batches, fed, strict=True):
                count = len(batch[fabric.global_rank :: fabric.world_size])
                self._add(sums, self.step(rows), count, where)
        record: EpochRow = {"stage": self.step.stage.name, "epoch": epoch}
        for part, totals, cases in [("train", position.sums, self.train), ("val", sums, self.val)]:
            means = {f"{part}_{name}": total / len(cases) for name, total in totals.items()}
            record |= {f"{part}_loss": sum(means.values()), **means}
        position.history.append(record)
        position.sums = {}
        if self.options.patience and epochs_waited(self._val_losses())[-1] == 0:
            self.best = detached(self._weights())
        if self.trainer.after_epoch:
            self.trainer.after_epoch(position.history)

    def _own(self, batch: Indices) -> Indices:
        """This process's rows. One with none still has to take part, with a row of weight 0."""
        rows = batch[self.fabric.global_rank :: self.fabric.world_size]
        return rows if len(rows) else batch[:1]

    def _add(self, sums: dict[str, float], losses: Losses, count: int, where: str) -> None:
        """Adds every process's losses, and stops all of them at the first that is not finite."""
        own = {name: loss.item() for name, loss in losses.items()}
        for values, cases in gather(self.fabric, (own, count)):
            for name, value in values.items():
                if not math.isfinite(value):
                    raise DivergedError(
                        f"Training stopped: the {name} loss is not finite ({value}) in {where}. "
                        f"The learning rate (lr={self.options.lr:g}) or that loss's weight is most "
                        "likely too high; lower it with --set. Nothing was saved."
                    )
                sums[name] = sums.get(name, 0.0) + value * cases

    def _val_losses(self) -> list[float]:
        epochs, history = self.position.step // self.per_epoch, self.position.history
        return [float(record["val_loss"]) for record in history[len(history) - epochs :]]

    def _stops_early(self) -> bool:
        patience = self.options.patience
        return 0 < patience <= max(epochs_waited(self._val_losses()), default=0)

    def _weights(self) -> dict[str, Tensor]:
        """All that training can have changed."""
        weights, tuned = self.step.state_dict(), self.trainer.settings.backbone.finetune
        return {k: v for k, v in weights.items() if tuned or not k.startswith("network.backbone.")}

    def _state(self) -> State:
        parts = {"weights": self._weights(), "best": self.best}
        for number, parameter in enumerate(self.step.learning()):
            parts[f"optimizer/{number}"] = self.optimizer.state.get(parameter, {})
        flat = {f"{part}/{k}": v for part, own in parts.items() for k, v in own.items()}
        return State(self.position, flat)
