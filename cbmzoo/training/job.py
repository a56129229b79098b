"""One run: a method with its settings, on one split."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch

from cbmzoo import plugins
from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.analysis.results.scores import Metrics, Scores
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.analysis.scoring.concept_quality import concept_quality
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.split import Split
from cbmzoo.errors import CbmzooError
from cbmzoo.finishing.calibration import Trial
from cbmzoo.finishing.thresholds import check_enough
from cbmzoo.model.config import TestSummary
from cbmzoo.model.model import Model, build_network
from cbmzoo.model.predictions import Predictions
from cbmzoo.model.storage import open_folder
from cbmzoo.nn import Backbone
from cbmzoo.nn.module import ModuleOptions
from cbmzoo.recipes.settings import Settings
from cbmzoo.runs.checkpoint import Checkpoint, EpochRow, State
from cbmzoo.runs.destination import Destination
from cbmzoo.runs.folder import read_history, read_metrics, write_run
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.finishing import effects_of, finish
from cbmzoo.training.fitting import Fitting
from cbmzoo.training.loop import DivergedError
from cbmzoo.training.provenance import caveats_of, config_of
from cbmzoo.training.run import Epoch, OnEpoch, Run

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    model: Model
    fitting: Fitting
    trials: list[Trial]
    history: list[EpochRow]


@dataclass(frozen=True)
class Job:
    """Trains, scores and saves one model of an experiment."""

    experiment: Experiment
    method: plugins.Entry
    settings: Settings
    seed: int
    fold: int
    backbone: Backbone | None = None
    """A frozen backbone to use again, in place of building one."""

    @property
    def split(self) -> Split:
        return self.experiment.split(self.fold)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that must be the same for a run to be resumed, or taken as finished."""
        used = self.split.joined
        states = used.schema.model_dump(
            exclude={"given": True, "concepts": {"__all__": {"ordered", "model_labelled"}}}
        )
        facts = {
            "method": self.method.name,
            **self._options(),
            "seed": self.seed,
            "devices": self.experiment.fabric.world_size,
            "the images, ids, groups or labels": self.experiment.cases.fingerprint,
            "the parts of the split": digest([list(p.ids) for p in self.split.parts.values()]),
            "the concepts or classes": digest([states, used.concepts.tolist()]),
        }
        if further := used.further_digest:
            facts["the masks, further images, given inputs or scales"] = further
        if asked := self.experiment.decision.model_dump(exclude_none=True):
            facts["the positive class or its aim"] = digest(asked)
        return dict(json.loads(json.dumps(facts)))

    def _options(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for section, options in (
            vars(self.settings) | {"split": self.experiment.split_options(self.fold)}
        ).items():
            values = options.model_dump(mode="json", exclude_defaults=exclude_defaults)
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        # The number of loader processes changes no result, so a run may resume with another.
        flat.pop("train.workers", None)
        # The masks' convention is no option. What it makes of them is in the data's digest.
        flat.pop("image.mask_convention", None)
        return flat

    def _with_defaults(self, destination: Destination) -> Destination:
        changed = self._options(exclude_defaults=True)
        defaults = {key: value for key, value in self._options().items() if key not in changed}
        return replace(destination, defaults=defaults)

    def check(self, destination: Destination) -> None:
        """Refuses a destination that holds another run, before anything is trained."""
        self._with_defaults(destination).check(self.identity)

    def check_concepts(self) -> None:
        if self.settings.method.needs_concepts and not self.split.teaching.annotated.any():
            raise CbmzooError(
                f"No concept is known for any training case, and {self.method.name} needs some. "
                "Name concepts that are filled in with --concepts, or train `standard`."
            )

    def check_aim(self) -> None:
        """Refuses a sensitivity or specificity that too few cases are held out for."""
        split = self.split
        held_out = split.teaching if self.settings.neck.probes else split.val
        check_enough(self.experiment.decision, held_out, cross_fitted=self.settings.neck.probes)

    def run(self, destination: Destination, on_epoch: OnEpoch | None = None) -> Run:
        """Trains and saves. Every process calls this, and only the first touches the folder."""
        self.check_concepts()
        destination, fabric = self._with_defaults(destination), self.experiment.fabric
        with ExitStack() as held:
            place = on_rank_zero(fabric, lambda: destination.claim(self.identity, held))
            if on_rank_zero(fabric, lambda: place.is_finished(self.identity)):
                log.info("%s is finished already.", place.folder)
                on_rank_zero(fabric, lambda: place.checkpoint.unlink(missing_ok=True))
                self._after(place)
                return self._reopened(place)
            checkpoint = Checkpoint(place.checkpoint, self.identity)
            state = on_rank_zero(fabric, lambda: _opened(checkpoint, place.resume))
            try:
                return self._train(place, checkpoint, state, on_epoch)
            except CbmzooError as error:
                diverged = isinstance(error, DivergedError)
                if fabric.is_global_zero and (diverged or not place.has_progress()):
                    checkpoint.path.unlink(missing_ok=True)
                raise

    def _reopened(self, place: Destination) -> Run:
        backbone, experiment = self.settings.backbone, self.experiment
        module = backbone.module if isinstance(backbone, ModuleOptions) else None
        model = open_folder(place.folder, experiment.fabric.device.type, module=module)
        model.folder = place.folder
        history, split = read_history(place.folder), self.split
        # The heads that scored a final run's folds, or a small run's training cases, are gone.
        if not split.test:
            metrics = Metrics.from_json(read_metrics(place.folder))
            return Run(place.folder, model, metrics, split, history, None)
        tested = self._assessed(model, split.test)
        if self.settings.neck.probes:
            val = Metrics.from_json(read_metrics(place.folder)).val
        else:
            val = self._assessed(model, split.val).scores()
        return Run(place.folder, model, self._metrics(val, tested), split, history, tested)

    def _before(self, place: Destination, on_epoch: OnEpoch | None) -> None:
        """Does what a subclass needs done before training."""

    def _after(self, place: Destination) -> None:
        """Tidies up after `_before`, once the run is saved."""

    def fit(
        self,
        checkpoint: Checkpoint | None = None,
        state: State | None = None,
        after_epoch: Callable[[list[EpochRow]], None] | None = None,
    ) -> Fitted:
        """Trains and calibrates a model. It saves nothing, and leaves the test part alone."""
        self.check_concepts()
        device, split, settings = self.experiment.fabric.device, self.split, self.settings
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            network, strategy = build_network(
                settings, split.train.schema, initialise=True, backbone=self.backbone
            )
            fitting = Fitting(
                self.experiment, settings, split, self.seed, network, checkpoint, after_epoch
            )
            history = fitting.run(strategy, state or State())
        made = self.experiment, self.method, settings, split, network.backbone
        model = Model(config_of(*made, seed=self.seed, fold=self.fold), settings, network)
        # While it is scored, a fine-tuned backbone fills no cache with its training cases.
        model.encoder = fitting.encoder
        trials = self._trials(model, fitting)
        finish(model, fitting, trials)
        return Fitted(model, fitting, trials, history)

    def held_out(self, fitted: Fitted) -> Assessment:
        """The predictions of the cases that a model was calibrated on, beside their true states."""
        each = [
            Assessment.of(m, c.with_true_concepts(or_none=True), f) for m, c, f, _ in fitted.trials
        ]
        # All trials share one calibration, so their cases can be ranked together.
        return replace(Assessment.joined(each, self.split.joined), folds=None)

    def _train(
        self, place: Destination, checkpoint: Checkpoint, state: State, on_epoch: OnEpoch | None
    ) -> Run:
        started, fabric, split = time.monotonic(), self.experiment.fabric, self.split
        self._before(place, on_epoch)

        def after_epoch(history: list[EpochRow]) -> None:
            if on_epoch and fabric.is_global_zero:
                row = dict(history[-1])
                stage, epoch = str(row.pop("stage")), int(row.pop("epoch"))
                losses = {name: float(value) for name, value in row.items()}
                on_epoch(Epoch(place.folder.name, stage, epoch, len(history), losses))

        fitted = self.fit(checkpoint if fabric.is_global_zero else None, state, after_epoch)
        model, fitting, trials, history = fitted
        model.effects = effects_of(model, fitting, trials) if model.has_concepts else None
        held_out = self.held_out(fitted)
        tested = Assessment.joined(self._tested(model), split.joined)
        tested = replace(tested, majority_class=model.config.data.majority_class)
        model.encoder = replace(fitting.encoder, caches=True)
        validated = held_out
        if "val" in split.val.parts and fitting.held_out[1:]:
            validated = self._assessed(model, split.val)
        metrics = self._metrics(validated.scores(), tested)
        held_scores = metrics.val if validated is held_out else held_out.scores()
        summary = TestSummary(
            n=metrics.test.n,
            n_with_concepts=metrics.test.n_with_concepts,
            majority_accuracy=metrics.test.majority_accuracy,
            scores=metrics.test.intervals,
            only_answer=metrics.test.only_answer,
            cross_validated=metrics.cross_validated,
        )
        model.revise(concept_quality=concept_quality(held_out, held_scores), test=summary)
        facts = {
            **self.experiment.facts,
            "identity": self.identity,
            "seconds": round(time.monotonic() - started, 1),
        }
        tables = self._tables(validated, tested)
        model.folder = on_rank_zero(
            fabric,
            lambda: place.publish(
                lambda to: write_run(to, model, split, metrics, tables, history, facts)
            ),
        )
        self._after(place)
        return Run(
            model.folder, model, metrics, split, history, replace(tested, predictions=tables[-1])
        )

    def _trials(self, model: Model, fitting: Fitting) -> list[Trial]:
        """The models and held-out cases that the calibration and the decision rest on."""
        return [
            Trial(
                model if heads is model.network else Model(model.config, self.settings, heads),
                cases,
                features,
                reduced,
            )
            for heads, cases, features, reduced in fitting.held_out
        ]

    def _tested(self, model: Model) -> list[Assessment]:
        return [self._assessed(model, self.split.test)]

    def _assessed(self, model: Model, cases: Cases) -> Assessment:
        return Assessment.both_ways(model, cases, partial(self.experiment.features, model.encoder))

    def _tables(self, validated: Assessment, tested: Assessment) -> list[Predictions]:
        """The per-case tables of the validation and the test part, or of a final run's folds."""
        if not self.split.test:
            return [tested.named("cross-validated", tested.cases.ids)]
        return [
            validated.named("val", self.split.val.ids),
            tested.named("test", self.split.test.ids),
        ]

    def _metrics(self, val: Scores, tested: Assessment) -> Metrics:
        groups = [self.split.groups[case] for case in tested.cases.ids]
        return Metrics(
            val=val,
            test=tested.reported(groups, caveats_of(self.experiment, self.split)),
            out_of_fold=val.n > len(self.split.val),
            cross_validated=not self.split.test,
        )


def _opened(checkpoint: Checkpoint, resume: bool) -> State:
    """Opens the checkpoint. A new run saves its identity at once, to be checked on resuming."""
    if resume and checkpoint.path.is_file():
        state = checkpoint.load()
        log.info("Resuming at step %d of stage %d.", state.position.step, state.position.stage + 1)
        return state
    checkpoint.path.parent.mkdir(parents=True, exist_ok=True)
    checkpoint.save(State())
    return State()
