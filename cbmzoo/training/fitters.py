"""The two ways to fit a network. Both give a `Fit`: the model, and cases that were held out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cbmzoo.analysis.statistics.bootstrap import numbered
from cbmzoo.analysis.statistics.patient_shares import case_weights
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.split import Split, inner_folds
from cbmzoo.finishing.held_out import HeldOut, basic_statuses, sum_image_scores
from cbmzoo.model.model import Model
from cbmzoo.model.storage import detached
from cbmzoo.nn import Network, Strategy
from cbmzoo.nn.features import Features
from cbmzoo.nn.layers import Unchanged
from cbmzoo.nn.neck import Neck
from cbmzoo.runs.checkpoint import Checkpoint, EpochRow, State
from cbmzoo.training.feature_store import FeatureStore
from cbmzoo.training.loop import Trainer
from cbmzoo.training.probes import fit_probes


class Fit(NamedTuple):
    """A trained model, with what is known of it from training."""

    model: Model
    held_out: list[HeldOut]
    history: list[EpochRow]
    cases: Cases
    """The training cases."""
    features: Features
    """Their features."""
    head_inputs: Features
    """What the heads were trained on: those features, or the probes' left-out scores."""


@dataclass(frozen=True)
class Fitter(ABC):
    """Trains the network of an untrained `model`, on a `split` without its test part."""

    model: Model
    split: Split
    store: FeatureStore
    seed: int
    checkpoint: Checkpoint | None = None
    after_epoch: Callable[[list[EpochRow]], None] | None = None

    @abstractmethod
    def fit(self, strategy: Strategy, state: State) -> Fit:
        """Trains with a method's `strategy`, from a checkpoint's `state` on."""

    def _encode(self, cases: Cases) -> Features:
        return self.store.features(self.model.encoder, cases)

    def _fit_finder(self, cases: Cases) -> None:
        if self.model.network.regions:
            self.store.fit_finder(self.model.encoder, cases)

    def _trainer(
        self, network: Network, parts: dict[str, Cases], features: Callable[[str], Features]
    ) -> Trainer:
        shared = self.store.fabric, network, self.model.settings, parts, features, self.seed
        return Trainer(*shared, self.checkpoint, self.after_epoch)


class HoldOutFitter(Fitter):
    """Trains on the training part, and holds the validation part out."""

    def fit(self, strategy: Strategy, state: State) -> Fit:
        train, val, network = self.split.train, self.split.val, self.model.network
        # A final run has no validation part, so its history shows the training cases' losses.
        parts = {"train": train, "val": val or train}
        features = cache(lambda part: self._encode(parts[part]))

        def backbone_changed() -> None:
            features.cache_clear()
            self._fit_finder(train)

        if not self.model.settings.backbone.finetune:
            self._fit_finder(train)
        trainer = self._trainer(network, parts, features)
        trainer.backbone_changed = backbone_changed
        history = trainer.fit(strategy, state)
        if network.regions and not network.regions.finder.any():
            backbone_changed()  # Fine-tuning was asked for, but no stage of the method did any.
        held_out = [HeldOut.of(self.model, val, features("val"), self._encode)] if val else []
        return Fit(self.model, held_out, history, train, features("train"), features("train"))


class CrossFitter(Fitter):
    """Fits linear probes, and trains heads on their left-out scores: in each fold, then on all.

    So every training case is held out once. An official validation part is held out besides.
    """

    def fit(self, strategy: Strategy, state: State) -> Fit:
        cases, network = self.split.development_cases, self.model.network
        groups = [self.split.groups[case] for case in cases.ids]
        self._fit_finder(cases)
        features = self._encode(cases)
        values, *ablated = self._fit_probes(cases, features, groups)
        scores = features.with_values(values)
        basic = dict(zip(basic_statuses(self.model.config.image), ablated, strict=True))

        def trainer(heads: Network, **rows: Indices) -> Trainer:
            parts = {part: cases.take(rows[part]) for part in rows}
            return self._trainer(heads, parts, lambda part: scores[rows[part]])

        neck = Neck(network.neck.layers, network.neck.width)
        heads = Network(Unchanged(), neck, network.concept_head, network.label_head)
        final_heads, held_out, histories = replace(self.model, network=heads), [], []
        for number, (kept, held) in enumerate(inner_folds(cases, groups)):
            torch.manual_seed(self.seed + 1 + number)
            fold, fold_strategy = self._new_heads(values.shape[1])
            inner = replace(trainer(fold, train=kept, val=held), checkpoint=None, after_epoch=None)
            histories.append(inner.fit(fold_strategy, State()))
            model = replace(self.model, network=fold)
            ablation = sum_image_scores({statuses: basic[statuses][held] for statuses in basic})
            held_out.append(HeldOut(model, cases.take(held), scores[held], ablation, final_heads))

        on_all = trainer(heads, train=np.arange(len(cases)))
        on_all.validation = partial(_mean_validation, histories)
        history = on_all.fit(strategy, state)
        if self.split.has_official_val:
            val = self.split.val
            held_out.append(HeldOut.of(self.model, val, self._encode(val), self._encode))
        return Fit(self.model, held_out, history, cases, features, scores)

    @torch.no_grad()
    def _fit_probes(self, cases: Cases, features: Features, groups: Sequence[str]) -> Tensor:
        """Returns left-out scores [1 + V, N, P]: as the cases are, and in the `basic_statuses`."""
        neck, settings, schema = self.model.network.neck, self.model.settings, cases.schema
        probes, scaled = neck.probes, self.model.predictor.scaled
        assert probes is not None
        neck.eval().fit_scale(features, case_weights(cases.people))
        truth = np.column_stack([cases.concepts, cases.labels])
        if not settings.method.needs_concepts:
            schema, truth = schema.model_copy(update={"concepts": ()}), truth[:, -1:]
        group = numbered(groups)

        def fit() -> tuple[Tensor, dict[str, Tensor]]:
            part = HeldOut.of(self.model, cases, features, self._encode)
            ablated = map(part.with_statuses, basic_statuses(settings.image))
            variants = [scaled(variant.features) for variant in ablated]
            patient = numbered(cases.people)
            scores = fit_probes(
                probes, scaled(features), torch.tensor(truth), group, patient, schema, variants
            )
            return scores, detached(probes.state_dict())

        # The probes are the same for every method with concepts, whatever layers follow them.
        scaling = settings.neck.model_dump_json(
            exclude={"input_dropout", "noise", "width", "dropout"}
        )
        key = scaling, schema.model_dump_json(), truth.tobytes(), group.tobytes(), *cases.key
        scores, weights = self.store.once(self.model.encoder, ("probes", *key), fit)
        probes.load_state_dict(weights)
        return scores

    def _new_heads(self, inputs: int) -> tuple[Network, Strategy]:
        neck = Neck(*self.model.settings.neck.layers(inputs))
        parts = self.model.settings.method.build(self.model.schema, neck.width)
        return Network(Unchanged(), neck, parts.concept_head, parts.label_head), parts.strategy


def _mean_validation(histories: Sequence[list[EpochRow]], stage: str, epoch: int) -> EpochRow:
    """The folds' mean validation losses after an epoch. One that had stopped gives its last."""
    rows = [[row for row in history if row["stage"] == stage][:epoch][-1] for history in histories]
    names = [name for name in rows[0] if name.startswith("val_")]
    return {name: float(np.mean([float(row[name]) for row in rows])) for name in names}
