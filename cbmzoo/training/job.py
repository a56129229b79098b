"""One run: a method with its settings, on one split."""

import json
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric

from cbmzoo import plugins
from cbmzoo.analysis.calibration import concept_quality, fit_temperature
from cbmzoo.analysis.evaluation import assess, with_caveats
from cbmzoo.config import Caveats, Component, Config, TestSummary, TrainedOn
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.source import Source
from cbmzoo.data.split import Split, SplitOptions
from cbmzoo.devices import on_first
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.words import rare_words
from cbmzoo.loading import load
from cbmzoo.model import Model, build_network
from cbmzoo.records import read_json
from cbmzoo.runs import METRICS, Run, write_run
from cbmzoo.schema import UNKNOWN
from cbmzoo.settings import Settings
from cbmzoo.training.checkpoint import Checkpoint, State
from cbmzoo.training.destination import Destination
from cbmzoo.training.loop import DivergedError, Trainer

log = logging.getLogger(__name__)
OWN_DATA = "own data"


@dataclass(frozen=True)
class Job:
    method: plugins.Entry
    settings: Settings
    recipe: str
    seed: int
    source: Source
    cases: Cases
    split_options: SplitOptions
    split: Split
    fabric: Fabric
    cautions: Sequence[str]
    """The audit's serious findings."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        """A run is resumed, or taken as finished, only if all of this is the same."""
        used = self.split.joined
        facts = {
            "method": self.method.name,
            **self._options(),
            "seed": self.seed,
            "devices": self.fabric.world_size,
            "the images, ids, groups or labels": self.cases.fingerprint,
            "the parts of the split": digest([list(p.ids) for p in self.split.parts.values()]),
            "the concepts or classes": digest([used.schema.model_dump(), used.concepts.tolist()]),
        }
        return dict(json.loads(json.dumps(facts)))

    def _options(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for section, options in (vars(self.settings) | {"split": self.split_options}).items():
            values = options.model_dump(mode="json", exclude_defaults=exclude_defaults)
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        # The number of loader processes changes no result, so a run may resume with another.
        flat.pop("train.workers", None)
        return flat

    @property
    def caveats(self) -> Caveats:
        handling = tuple(self.split.joined.handling)
        return Caveats(unit=self.split.unit, cautions=tuple(self.cautions), handling=handling)

    def _with_defaults(self, destination: Destination) -> Destination:
        changed = self._options(exclude_defaults=True)
        defaults = {key: value for key, value in self._options().items() if key not in changed}
        return replace(destination, defaults=defaults)

    def check(self, destination: Destination) -> None:
        """Refuses a destination that holds another run, before anything is trained."""
        self._with_defaults(destination).check(self.identity)

    def run(self, destination: Destination) -> Run:
        """Every process of the team calls this. Only the first touches the destination."""
        destination = self._with_defaults(destination)
        with ExitStack() as held:
            place = on_first(self.fabric, lambda: destination.claim(self.identity, held))
            if on_first(self.fabric, lambda: place.is_finished(self.identity)):
                log.info("%s is finished already.", place.folder)
                on_first(self.fabric, lambda: place.checkpoint.unlink(missing_ok=True))
                model = load(place.folder, device=self.fabric.device.type)
                metrics = read_json(place.folder / METRICS)
                metrics["test"] = with_caveats(metrics["test"], self.caveats)
                return Run(place.folder, model, metrics, self.split)
            checkpoint = Checkpoint(place.checkpoint, self.identity)
            state = on_first(self.fabric, lambda: _opened(checkpoint, place.resume))
            try:
                return self._train(place, checkpoint, state)
            except CbmzooError as error:
                diverged = isinstance(error, DivergedError)
                if self.fabric.is_global_zero and (diverged or not place.has_progress()):
                    checkpoint.path.unlink(missing_ok=True)
                raise

    def _train(self, place: Destination, checkpoint: Checkpoint, state: State) -> Run:
        started, fabric, split = time.monotonic(), self.fabric, self.split
        with torch.random.fork_rng([fabric.device] if fabric.device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            network, strategy = build_network(self.settings, split.train.schema, initialise=True)
            own = checkpoint if fabric.is_global_zero else None
            trainer = Trainer(fabric, network, self.settings, split, self.seed, own)
            history = trainer.fit(strategy, state)

        model = Model(self._config(network.backbone.licence), self.settings, network)
        _calibrate(model, split.val, trainer.features("val"))
        groups = [split.groups[case] for case in split.test.ids]
        assessments = {
            "val": assess(model, split.val, trainer.features("val")),
            "test": assess(model, split.test, trainer.features("test"), groups),
        }
        test = with_caveats(assessments["test"].scores, self.caveats)
        assessments["test"] = replace(assessments["test"], scores=test)
        summary = TestSummary(
            n=test["n"],
            majority_accuracy=test["majority_accuracy"],
            scores=test["intervals"],
            only_answer=test["only_answer"],
        )
        model.config = model.config.model_copy(update={"test": summary})
        facts = {
            "data": self.source.record(),
            "identity": self.identity,
            "seconds": round(time.monotonic() - started, 1),
        }
        model.folder = on_first(
            fabric,
            lambda: place.publish(
                lambda to: write_run(to, model, split, assessments, history, facts)
            ),
        )
        return Run(model.folder, model, {k: v.scores for k, v in assessments.items()}, split)

    def _config(self, backbone_licence: str | None) -> Config:
        settings, source, schema = self.settings, self.source, self.split.train.schema
        return Config(
            cbmzoo_version=version("cbmzoo"),
            method=Component.of(self.method, settings.method),
            backbone=Component.of(plugins.find_backbone(settings.backbone.name), settings.backbone),
            backbone_licence=backbone_licence,
            image=settings.image,
            neck=settings.neck,
            train=settings.train,
            recipe=self.recipe,
            seed=self.seed,
            concepts=schema.concepts,
            classes=schema.classes,
            data=TrainedOn(
                name=OWN_DATA if source.file else source.name,
                listed=source.file is None,
                about=source.dataset.about,
                columns=source.columns(schema),
                fingerprint=self.cases.fingerprint,
                split=self.split_options,
                test_digest=digest(list(self.split.test.ids)),
                majority_class=schema.classes[np.bincount(self.split.train.labels).argmax()],
                official_split=bool(self.cases.parts),
                id_columns=tuple(self.cases.id_columns),
                pixels_digest=self.cases.pixels_digest,
                caveats=self.caveats,
                rare_words=tuple(rare_words(self.cases)),
            ),
        )


def fitted_to(settings: Settings, cases: Cases) -> Settings:
    """Refuses data that the settings cannot learn from, and fits them to its inputs."""
    given = "images" if cases.vectors is None else "vectors"
    if settings.backbone.reads != given:
        raise CbmzooError(
            f"The backbone {settings.backbone.name} reads {settings.backbone.reads}, and this data "
            f"has {given}. Choose another --backbone or --recipe."
        )
    if len(cases.schema.classes) < 2:
        raise CbmzooError(
            f"Every case has the label '{cases.schema.classes[0]}', so there is nothing to learn. "
            "Choose another label."
        )
    if not (cases.concepts != UNKNOWN).any():
        raise CbmzooError("No concept is known for any case. Name concepts that are filled in.")
    length = None if cases.vectors is None else cases.vectors.shape[1]
    image = settings.image.model_copy(update={"vector": length}).fitted(cases.extremes)
    return replace(settings, image=image)


def _opened(checkpoint: Checkpoint, resume: bool) -> State:
    """A new run's identity is written at once, so that even an early kill resumes checked."""
    if resume and checkpoint.path.is_file():
        state = checkpoint.load()
        log.info("Resuming at step %d of stage %d.", state.position.step, state.position.stage + 1)
        return state
    checkpoint.path.parent.mkdir(parents=True, exist_ok=True)
    checkpoint.save(State())
    return State()


def _calibrate(model: Model, val: Cases, features: torch.Tensor) -> None:
    truth = torch.tensor(val.concepts)
    log_probs, states = model.uncalibrated(model.neck(features), torch.full_like(truth, UNKNOWN))
    fitted = {
        "temperature": fit_temperature(log_probs, torch.tensor(val.labels)),
        "concept_quality": concept_quality(model.schema, states, truth),
    }
    model.config = model.config.model_copy(update=fitted)
