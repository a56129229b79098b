"""One run: a method with its settings, on one split."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from cbmzoo import plugins
from cbmzoo._helpers.process_group import on_rank_zero
from cbmzoo.analysis.explaining.effects import fit_effects, over_folds
from cbmzoo.analysis.results.scores import Metrics, Scores
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.analysis.scoring.concept_quality import concept_quality
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.split import Split
from cbmzoo.errors import CbmzooError
from cbmzoo.finishing.finish import finish
from cbmzoo.finishing.held_out import HeldOut
from cbmzoo.finishing.thresholds import check_enough
from cbmzoo.model.building import build_network
from cbmzoo.model.config import FORMAT_VERSION, CorrectionCounts, TestSummary
from cbmzoo.model.effects import Effects
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.model.storage import open_folder
from cbmzoo.nn import Backbone
from cbmzoo.nn.features import Features
from cbmzoo.nn.module import ModuleOptions
from cbmzoo.recipes.settings import Settings
from cbmzoo.runs.checkpoint import Checkpoint, EpochRow, State
from cbmzoo.runs.destination import Destination
from cbmzoo.runs.folder import read_history, read_metrics, write_run
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.familiarity import fit_familiarity
from cbmzoo.training.fitters import CrossFitter, Fit, HoldOutFitter
from cbmzoo.training.loop import DivergedError
from cbmzoo.training.provenance import caveats_of, config_of
from cbmzoo.training.run import Epoch, OnEpoch, Run

log = logging.getLogger(__name__)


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
        cases, experiment = self.split.joined, self.experiment
        identity = {"format": FORMAT_VERSION, "method": self.method.name}
        sections = vars(self.settings) | {"split": experiment.split_options(self.fold)}
        for section, options in sections.items():
            identity |= {f"{section}.{k}": v for k, v in options.model_dump(mode="json").items()}
        # The number of loader processes changes no result, so a run may resume with another.
        del identity["train.workers"]
        return identity | {
            "seed": self.seed,
            "devices": experiment.fabric.world_size,
            "the images, ids, groups or labels": experiment.cases.fingerprint,
            "the parts of the split": digest([list(p.ids) for p in self.split.parts.values()]),
            "the concepts or classes": digest([cases.schema.model_dump(), cases.concepts.tolist()]),
            "the masks, further images or given inputs": cases.extras_digest,
            "the positive class or its aim": digest(experiment.decision.model_dump()),
        }

    def check_concepts(self) -> None:
        if self.settings.method.needs_concepts and not self.split.development_cases.annotated.any():
            raise CbmzooError(
                f"No concept is known for any training case, and {self.method.name} needs some. "
                "Name concepts that are filled in with --concepts, or train `standard`."
            )

    def check_aim(self) -> None:
        """Refuses a sensitivity or specificity that too few cases are held out for."""
        split = self.split
        held_out = split.development_cases if self.settings.neck.probes else split.val
        check_enough(self.experiment.decision, held_out, cross_fitted=self.settings.neck.probes)

    def fit(
        self,
        checkpoint: Checkpoint | None = None,
        state: State | None = None,
        after_epoch: Callable[[list[EpochRow]], None] | None = None,
        folds: Sequence[Run] = (),
    ) -> Fit:
        """Trains and finishes a model. It saves nothing, and leaves the test part alone."""
        self.check_concepts()
        split, settings, store = self.split, self.settings, self.experiment.store
        device = self.experiment.fabric.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            network, strategy = build_network(
                settings, split.train.schema, initialise=True, backbone=self.backbone
            )
            model = Model(config_of(self, network.backbone), settings, network.to(device))
            model.encoder.check(split.joined.inputs)
            kind = CrossFitter if settings.neck.probes else HoldOutFitter
            fitter = kind(model, split, store, self.seed, checkpoint, after_epoch)
            fit = fitter.fit(strategy, state or State())
        network.eval().requires_grad_(False)
        if network.given:
            network.given.fit_scale(fit.features.given)
        if not fit.held_out:  # A final model is finished on its folds' test cases instead.
            fit.held_out.extend(
                HeldOut.of(run.model, test.cases, test.features, self._encode(run.model))
                for run in folds
                if (test := run.tested)
            )
        groups = [split.groups[case] for case in fit.cases.ids]
        key = "familiarity", fit.cases.key, split.val.key
        familiarity = store.once(model.encoder, key, partial(fit_familiarity, fit, groups))
        familiar = replace(model, familiarity=familiarity)
        held_out = [replace(p, model=familiar) if p.model is model else p for p in fit.held_out]
        model, held_out = finish(familiar, held_out)
        return fit._replace(model=model, held_out=held_out)

    def held_out(self, fit: Fit) -> Assessment:
        """The predictions of the cases that a model was finished on, beside their true states."""
        parts = [
            Assessment.of(part.model, part.cases.with_true_concepts(or_none=True), part.features)
            for part in fit.held_out
        ]
        # All parts share one calibration, so their cases can be ranked together.
        return replace(Assessment.joined(parts, self.split.joined), folds=None)

    def run(self, destination: Destination, on_epoch: OnEpoch | None = None) -> Run:
        """Trains and saves. Every process calls this, and only the first touches the folder."""
        self.check_concepts()
        fabric, identity = self.experiment.fabric, self.identity
        with ExitStack() as locks:
            destination = on_rank_zero(fabric, partial(destination.claim, identity, locks))
            if on_rank_zero(fabric, partial(destination.is_finished, identity)):
                log.info("%s is finished already.", destination.folder)
                on_rank_zero(fabric, partial(destination.checkpoint.unlink, missing_ok=True))
                on_rank_zero(fabric, partial(self._remove_folds, destination))
                return self._reopened(destination.folder)
            checkpoint = Checkpoint(destination.checkpoint, identity)
            state = on_rank_zero(fabric, partial(_opened, checkpoint, destination.resume))
            try:
                return self._train(destination, checkpoint, state, on_epoch)
            except CbmzooError as error:
                diverged = isinstance(error, DivergedError)
                if fabric.is_global_zero and (diverged or not destination.has_progress()):
                    checkpoint.path.unlink(missing_ok=True)
                raise

    def _run_folds(self, destination: Destination, on_epoch: OnEpoch | None) -> list[Run]:
        """The runs that stand in for a test part. Only a `FinalJob` has any."""
        return []

    def _remove_folds(self, destination: Destination) -> None:
        """Deletes those runs, once this one is saved."""

    def _train(
        self,
        destination: Destination,
        checkpoint: Checkpoint,
        state: State,
        on_epoch: OnEpoch | None,
    ) -> Run:
        started, fabric, split = time.monotonic(), self.experiment.fabric, self.split

        def after_epoch(history: list[EpochRow]) -> None:
            if on_epoch and fabric.is_global_zero:
                row = dict(history[-1])
                stage, epoch = str(row.pop("stage")), int(row.pop("epoch"))
                losses = {name: float(value) for name, value in row.items()}
                on_epoch(Epoch(destination.folder.name, stage, epoch, len(history), losses))

        folds = self._run_folds(destination, on_epoch)
        fit = self.fit(checkpoint if fabric.is_global_zero else None, state, after_epoch, folds)
        model, metrics, tested, tables = self._scored(fit, folds)
        facts = {
            **self.experiment.facts,
            "identity": self.identity,
            "seconds": round(time.monotonic() - started, 1),
        }

        def write(folder: Path) -> None:
            write_run(folder, model, split, metrics, tables, fit.history, facts)

        folder = on_rank_zero(fabric, partial(destination.publish, write))
        on_rank_zero(fabric, partial(self._remove_folds, destination))
        tested = replace(tested, predictions=tables[-1])
        return Run(folder, replace(model, folder=folder), metrics, split, fit.history, tested)

    def _scored(
        self, fit: Fit, folds: Sequence[Run]
    ) -> tuple[Model, Metrics, Assessment, list[Predictions]]:
        """The model with its scores in its config; its metrics; its test; the per-case tables."""
        model, split = fit.model, self.split
        validated = held_out = self.held_out(fit)
        val_scores = held_out_scores = held_out.scores()
        if self.settings.neck.probes and split.has_official_val:
            validated = self._assessed(model, split.val)
            val_scores = validated.scores()
        if folds:
            tested = Assessment.joined([run.tested for run in folds if run.tested], split.joined)
            tested = replace(tested, majority_class=model.config.data.majority_class)
            tables = [tested.split_table("cross-validated", tested.cases.ids)]
        else:
            tested = self._assessed(model, split.test)
            tables = [
                validated.split_table("val", split.val.ids),
                tested.split_table("test", split.test.ids),
            ]
        metrics = self._metrics(val_scores, tested)
        singles = metrics.test.single_corrections
        summary = TestSummary(
            n=metrics.test.n,
            n_with_concepts=metrics.test.n_with_concepts,
            majority_accuracy=metrics.test.majority_accuracy,
            scores=metrics.test.intervals,
            only_answer=metrics.test.only_answer,
            cross_validated=metrics.cross_validated,
            single_corrections=CorrectionCounts.model_validate(singles, extra="ignore")
            if singles
            else None,
        )
        quality = concept_quality(held_out, held_out_scores)
        model = model.with_config(concept_quality=quality, test=summary)
        return replace(model, effects=_effects(fit, folds)), metrics, tested, tables

    def _reopened(self, folder: Path) -> Run:
        backbone, split = self.settings.backbone, self.split
        module = backbone.module if isinstance(backbone, ModuleOptions) else None
        model = open_folder(folder, self.experiment.fabric.device.type, module=module)
        # The heads that scored a final run's folds, or a small run's training cases, are gone.
        metrics, tested = Metrics.from_json(read_metrics(folder)), None
        if split.test:
            tested = self._assessed(model, split.test)
            metrics = self._metrics(metrics.val, tested)
        model = replace(model, folder=folder)
        return Run(folder, model, metrics, split, read_history(folder), tested)

    def _encode(self, model: Model) -> Callable[[Cases], Features]:
        return partial(self.experiment.store.features, model.encoder)

    def _assessed(self, model: Model, cases: Cases) -> Assessment:
        return Assessment.in_full(model, cases, self._encode(model))

    def _metrics(self, val: Scores, tested: Assessment) -> Metrics:
        groups = [self.split.groups[case] for case in tested.cases.ids]
        return Metrics(
            val=val,
            test=tested.reported(groups, caveats_of(self.experiment, self.split)),
            out_of_fold=val.n > len(self.split.val),
            cross_validated=not self.split.test,
        )


def _effects(fit: Fit, folds: Sequence[Run]) -> Effects | None:
    """Each state's effect on the diagnosis, with its range over any folds' models."""
    model, schema = fit.model, fit.model.schema
    if not model.has_concepts:
        return None
    if final_heads := fit.held_out[0].final_heads:
        inner = [part.model for part in fit.held_out if part.final_heads]
        return fit_effects([final_heads, *inner], fit.cases, fit.head_inputs)
    effects = fit_effects([model], fit.cases, fit.head_inputs)
    outer = [
        (run.model.schema, run.model.effects)
        for run in folds
        if run.model.effects and run.model.schema.sizes == schema.sizes
    ]
    if not outer:
        return effects
    over_all = over_folds([(schema, effects), *outer], schema)
    return effects._replace(lowest=over_all.lowest, highest=over_all.highest)


def _opened(checkpoint: Checkpoint, resume: bool) -> State:
    """Opens the checkpoint. A new run saves its identity at once, to be checked on resuming."""
    if resume and checkpoint.path.is_file():
        state = checkpoint.load()
        log.info("Resuming at step %d of stage %d.", state.position.step, state.position.stage + 1)
        return state
    checkpoint.path.parent.mkdir(parents=True, exist_ok=True)
    checkpoint.save(State())
    return State()
