"""The one training loop. It runs any strategy's stages, and knows no method.

Every random draw is seeded by its place in the run: the stage, the step and the process. So a run
goes on from a checkpoint exactly as it would have, and no generator's state needs saving.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor

from cbmzoo._helpers.devices import gather, matmul_precision
from cbmzoo._helpers.progress import progress
from cbmzoo.analysis.statistics.patient_shares import case_weights
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.errors import CbmzooError
from cbmzoo.model.storage import detached
from cbmzoo.nn import Losses, Network, Strategy
from cbmzoo.nn.features import Features
from cbmzoo.recipes.settings import Settings
from cbmzoo.runs.checkpoint import Checkpoint, EpochRow, Position, State
from cbmzoo.training.batches import (
    Examples,
    Feed,
    ImageFeed,
    TensorFeed,
    batch_count,
    batch_rows,
    epoch_rows,
)
from cbmzoo.training.optimisation import epochs_since_best, make_optimizer, rate
from cbmzoo.training.step import Step


class DivergedError(CbmzooError):
    """Reports a loss that is not finite. Resuming would only diverge again."""


@dataclass
class Trainer:
    fabric: Fabric
    network: Network
    settings: Settings
    parts: Mapping[str, Cases]
    """The "train" cases, and the "val" cases unless there is a `validation`."""
    features: Callable[[str], Features]
    """Gives a part's features, from the backbone as it is now."""
    seed: int
    checkpoint: Checkpoint | None = None
    """Where the state is saved. Only the first process has one."""
    after_epoch: Callable[[list[EpochRow]], None] | None = None
    """Gets the history whenever it has grown."""
    backbone_changed: Callable[[], None] | None = None
    """Is called after a stage that trained the backbone, before features are next needed."""
    validation: Callable[[str, int], EpochRow] | None = None
    """Gives the validation losses of a stage's epoch, if they were measured elsewhere."""

    def fit(self, strategy: Strategy, state: State) -> list[EpochRow]:
        """Runs the stages from `state` on, and returns the history. The network ends up frozen."""
        device, train = self.fabric.device, self.parts["train"]
        for module in (self.network, strategy):
            module.to(device)
        self.network.label_head.prepare(train)
        finetune, native = self.settings.backbone.finetune, self.settings.image.fit == "native"
        if not finetune:
            self.network.neck.fit_scale(self.features("train"), case_weights(train.people))
        for number, stage in enumerate(strategy.stages(self.network)):
            if number < state.position.stage:
                continue
            step = Step(self.network, strategy, stage, finetune=finetune, native=native)
            step.load_state_dict(state.under("weights"), strict=False)
            step.unfreeze()
            if any(True for _ in step.trainable()):
                StageRun(self, step, state).run()
            step.freeze()
            if step.trains_backbone and self.backbone_changed:
                self.backbone_changed()
            if stage.after:
                feed = TensorFeed(train, self.features("train"), device)
                self.reseed([self.seed, number])
                stage.after(step.batch(Examples(*feed.tensors)))
                self.network.label_head.constrain()
            state = State(Position(number + 1, history=state.position.history))
        return state.position.history

    def feed(self, part: str, step: Step) -> Feed:
        """A part's features, or its images or vectors if the step trains the backbone."""
        cases, device = self.parts[part], self.fabric.device
        if not step.trains_backbone:
            return TensorFeed(cases, self.features(part), device)
        if cases.vectors is not None:
            return TensorFeed(cases, Features.plain(torch.from_numpy(cases.vectors)), device)
        return ImageFeed(cases, self.settings.image, device, self.settings.train.workers)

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
        self.train = trainer.feed("train", step)
        self.val = trainer.feed("val", step) if "val" in trainer.parts else None
        self.per_epoch = batch_count(len(trainer.parts["train"]), self.options)
        self.total = self.per_epoch * self.options.epochs
        self.best = state.under("best")
        self.optimizer = make_optimizer(step.trainable(), trainer.network, self.options)
        for number, parameter in enumerate(step.trainable()):
            for name, saved in state.under(f"optimizer/{number}").items():
                # In the parameter's own memory layout, which a fused step takes for granted.
                like = torch.empty_like(parameter) if saved.shape == parameter.shape else saved
                self.optimizer.state[parameter][name] = like.copy_(saved).to(parameter.device)
        alone = self.fabric.world_size == 1  # Fabric's wrapper would then only cost time.
        self.wrapped = step if alone else self.fabric.setup_module(step, move_to_device=False)

    def run(self) -> None:
        title = f"Training ({self.step.stage.name})"
        with (
            progress(range(self.total), title, "step") as bar,
            matmul_precision(self.options.multiply_in),
        ):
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
        epoch, steps_done = divmod(position.step, self.per_epoch)
        rng = np.random.default_rng([self.trainer.seed, position.stage, epoch])
        share = self.options.annotated_share if self.trainer.settings.method.needs_concepts else 0
        order = epoch_rows(self.trainer.parts["train"], share, rng)
        batches = batch_rows(order, self.per_epoch)[steps_done:]
        fed = self.train.batches([*map(self._share_of, batches)], int(rng.integers(2**63)))
        where, val_losses = f"stage '{self.step.stage.name}', epoch {epoch + 1}", self._val_losses()
        self.step.unfreeze()
        for batch, examples in zip(batches, fed, strict=True):
            self.trainer.reseed(
                [self.trainer.seed, position.stage, position.step, fabric.global_rank]
            )
            factor = rate(self.options.schedule, position.step, self.total, val_losses)
            for group in self.optimizer.param_groups:
                group["lr"] = group["peak"] * factor
            losses = self.wrapped(examples, position.step / self.total)
            count = len(batch[fabric.global_rank :: fabric.world_size])
            self._add(position.sums, losses, count, where)
            # DDP averages the processes' gradients, though their shares of a batch may differ.
            weight = count * fabric.world_size / len(batch)
            self.optimizer.zero_grad()
            total = reduce(torch.add, losses.values())
            fabric.backward(total if weight == 1 else total * weight)
            self.optimizer.step()
            self.trainer.network.label_head.constrain()
            position.step += 1
            if position.step % self.per_epoch == 0:
                self._end_epoch(epoch + 1, f"validation after {where}")
            yield

    def _end_epoch(self, epoch: int, where: str) -> None:
        position, stage = self.position, self.step.stage.name
        if self.fabric.world_size > 1:
            for buffer in self.step.buffers():
                torch.distributed.broadcast(buffer, 0)
        validation = self.trainer.validation
        record: EpochRow = {"stage": stage, "epoch": epoch}
        record |= _means("train", position.sums, len(self.trainer.parts["train"]))
        record |= validation(stage, epoch) if validation else self._validate(where)
        position.history.append(record)
        position.sums = {}
        if self.options.patience and epochs_since_best(self._val_losses())[-1] == 0:
            self.best = detached(self._weights())
        if self.trainer.after_epoch:
            self.trainer.after_epoch(position.history)

    @torch.no_grad()
    def _validate(self, where: str) -> EpochRow:
        assert self.val is not None
        fabric, sums, count = self.fabric, dict[str, float](), len(self.trainer.parts["val"])
        self.step.eval()
        batches = batch_rows(np.arange(count), math.ceil(count / self.options.batch_size))
        fed = self.val.batches([*map(self._share_of, batches)], None)
        for batch, examples in zip(batches, fed, strict=True):
            cases = len(batch[fabric.global_rank :: fabric.world_size])
            self._add(sums, self.step(examples), cases, where)
        return _means("val", sums, count)

    def _share_of(self, batch: Indices) -> Indices:
        """This process's rows. One with none still has to take part, with a row of weight 0."""
        rows = batch[self.fabric.global_rank :: self.fabric.world_size]
        return rows if len(rows) else batch[:1]

    def _add(self, sums: dict[str, float], losses: Losses, count: int, where: str) -> None:
        """Adds every process's losses, and stops all of them at the first that is not finite."""
        numbers = {name: loss.item() for name, loss in losses.items()}
        for values, cases in gather(self.fabric, (numbers, count)):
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
        return 0 < patience <= max(epochs_since_best(self._val_losses()), default=0)

    def _weights(self) -> dict[str, Tensor]:
        """All that training can have changed."""
        weights, tuned = self.step.state_dict(), self.trainer.settings.backbone.finetune
        return {k: v for k, v in weights.items() if tuned or not k.startswith("network.backbone.")}

    def _state(self) -> State:
        parts = {"weights": self._weights(), "best": self.best}
        for number, parameter in enumerate(self.step.trainable()):
            parts[f"optimizer/{number}"] = self.optimizer.state.get(parameter, {})
        flat = {f"{part}/{k}": v for part in parts for k, v in parts[part].items()}
        return State(self.position, flat)


def _means(part: str, sums: Mapping[str, float], cases: int) -> EpochRow:
    means = {f"{part}_{name}": total / cases for name, total in sums.items()}
    return {f"{part}_loss": sum(means.values()), **means}
