"""Fits one network: straight from its features, or cross-fitted when the cases are few."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cbmzoo.analysis.statistics.patient_shares import case_weights
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.split import Split, inner_folds
from cbmzoo.model.encoder import Encoder
from cbmzoo.model.storage import detached
from cbmzoo.nn import Network, Strategy
from cbmzoo.nn.layers import Neck, Unchanged
from cbmzoo.recipes.settings import Settings
from cbmzoo.runs.checkpoint import Checkpoint, EpochRow, State
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.loop import Trainer
from cbmzoo.training.probes import fit_probes
from cbmzoo.training.reduced import Reduced, basic_statuses, reduced_features, reduced_scores


class HeldOut(NamedTuple):
    """Cases, with heads that did not learn from them."""

    network: Network
    cases: Cases
    features: Tensor
    """The network's input for these cases."""
    reduced: Reduced
    """The same without some masks or images."""


@dataclass
class Fitting:
    experiment: Experiment
    settings: Settings
    split: Split
    seed: int
    network: Network
    checkpoint: Checkpoint | None
    after_epoch: Callable[[list[EpochRow]], None] | None
    held_out: list[HeldOut] = field(default_factory=list)
    """What the model can be calibrated on, once it is fitted."""
    taught_heads: tuple[Network, Tensor] | None = None
    """After cross-fitting: the network without its probes, and its inputs of the taught cases."""

    def __post_init__(self) -> None:
        self.network.to(self.experiment.fabric.device)
        self.encoder = Encoder.of(self.network, self.settings, self.split.train.schema)
        self.encoder = replace(self.encoder, caches=not self.settings.backbone.finetune)
        self.encoder.check(self.split.joined.inputs)
        self.taught = self.split.teaching if self.settings.neck.probes else self.split.train

    def run(self, strategy: Strategy, state: State) -> list[EpochRow]:
        """Trains the network from `state` on, and returns the history."""
        split, network = self.split, self.network
        parts = {"train": self.taught, "val": split.val or split.train}
        self._features = features = cache(lambda part: self.features(parts[part]))

        def start_afresh() -> None:
            features.cache_clear()
            if network.regions:
                self.experiment.fit_finder(self.encoder, self.taught)

        if not self.settings.backbone.finetune:
            start_afresh()
        if self.settings.neck.probes:
            history = self._cross_fit(strategy, state)
        else:
            width = self.encoder.width
            trainer = self._trainer(network, parts, lambda part: features(part)[:, :width])
            history = replace(trainer, after_tuning=start_afresh).fit(strategy, state)
        if network.regions and not network.regions.finder.any():
            start_afresh()  # The method has not tuned the backbone after all.
        if network.given:
            context = self.encoder.context(self.taught.inputs)
            network.given.measure(context[:, -network.given.count :])
        if split.val and len(self.taught) == len(split.train):
            reduced = reduced_features(self.encoder, split.val, features("val"), self.features)
            self.held_out.append(HeldOut(network, split.val, features("val"), reduced))
        return history

    def features(self, cases: Cases) -> Tensor:
        return self.experiment.features(self.encoder, cases)

    @property
    def taught_features(self) -> Tensor:
        return self._features("train")

    def _trainer(
        self, network: Network, parts: dict[str, Cases], encode: Callable[[str], Tensor]
    ) -> Trainer:
        shared = self.experiment.fabric, network, self.settings, parts, encode, self.seed
        return Trainer(*shared, self.checkpoint, self.after_epoch)

    def _cross_fit(self, strategy: Strategy, state: State) -> list[EpochRow]:
        """Fits the probes. Then trains heads on their left-out scores: in each fold, and on all."""
        taught, network = self.taught, self.network
        groups = [self.split.groups[case] for case in taught.ids]
        own, context = self.taught_features.tensor_split([self.encoder.width], dim=1)
        scores, *variants = self._left_out_scores(own, np.unique(groups, return_inverse=True)[1])
        basic = dict(zip(basic_statuses(self.encoder), variants, strict=True))

        def trainer(heads: Network, **rows: Indices) -> Trainer:
            parts = {part: taught.take(own) for part, own in rows.items()}
            return self._trainer(heads, parts, lambda part: scores[rows[part]])

        histories = []
        for number, (kept, held) in enumerate(inner_folds(taught, groups)):
            torch.manual_seed(self.seed + 1 + number)
            heads, rehearsal = self._new_heads(scores.shape[1])
            inner = replace(trainer(heads, train=kept, val=held), checkpoint=None, after_epoch=None)
            histories.append(inner.fit(rehearsal, State()))
            features = torch.cat([scores[held], context[held]], dim=1)
            reduced = reduced_scores({key: own[held] for key, own in basic.items()}, context[held])
            self.held_out.append(HeldOut(heads, taught.take(held), features, reduced))

        assert isinstance(network.neck, Neck)
        own_heads = network.neck.layers, network.concept_head, network.label_head
        heads = Network(Unchanged(), *own_heads, given=network.given)
        self.taught_heads = heads, torch.cat([scores, context], dim=1)
        last = trainer(heads, train=np.arange(len(taught)))
        last.validation = lambda stage, epoch: _mean_validation(histories, stage, epoch)
        return last.fit(strategy, state)

    @torch.no_grad()
    def _left_out_scores(self, features: Tensor, groups: Indices) -> Tensor:
        """[1 + V, N, P] the scores of the cases as they are, and then in the `basic_statuses`."""
        neck, cases, width = self.network.neck, self.taught, self.encoder.width
        assert isinstance(neck, Neck)
        features = features.to(self.experiment.fabric.device)
        neck.eval().measure(features, case_weights(cases.people))
        schema, truth = cases.schema, np.column_stack([cases.concepts, cases.labels])
        if not self.settings.method.needs_concepts:
            schema, truth = schema.model_copy(update={"concepts": ()}), truth[:, -1:]
        scaled = neck.scaled(features).cpu()
        people = np.unique(cases.people, return_inverse=True)[1]

        def fitted() -> tuple[Tensor, dict[str, Tensor]]:
            assert isinstance(neck.probes, torch.nn.Linear)
            reduced = reduced_features(self.encoder, cases, self.taught_features, self.features)
            variants = [
                neck.scaled(reduced(statuses)[:, :width].to(features.device)).cpu()
                for statuses in basic_statuses(self.encoder)
            ]
            targets = torch.tensor(truth)
            scores = fit_probes(neck.probes, scaled, targets, groups, people, schema, variants)
            return scores, detached(neck.probes.state_dict())

        # They are the same for every method with concepts.
        scaling = self.settings.neck.model_dump_json(
            include={"standardize", "balance", "region_weight"}
        )
        key = (
            "probes",
            scaling,
            schema.model_dump_json(),
            truth.tobytes(),
            groups.tobytes(),
            *cases.key,
        )
        scores, weights = self.experiment.once(self.encoder, key, fitted)
        neck.probes.load_state_dict(weights)
        return scores

    def _new_heads(self, scores: int) -> tuple[Network, Strategy]:
        layers, width = self.settings.neck.layers(scores)
        concept_head, label_head, strategy = self.settings.method.build(self.taught.schema, width)
        return Network(
            Unchanged(), layers, concept_head, label_head, given=self.network.given
        ), strategy


def _mean_validation(histories: Sequence[list[EpochRow]], stage: str, epoch: int) -> EpochRow:
    """The folds' mean validation losses after an epoch. One that had stopped gives its last."""
    rows = [[row for row in own if row["stage"] == stage][:epoch][-1] for own in histories]
    names = [name for name in rows[0] if name.startswith("val_")]
    return {name: float(np.mean([float(row[name]) for row in rows])) for name in names}
