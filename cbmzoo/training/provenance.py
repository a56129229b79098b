"""What a new model's config says about how it was made, and from which data."""

from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np

from cbmzoo import plugins
from cbmzoo.data.split import Split
from cbmzoo.hub.words import rare_words
from cbmzoo.model.cautions import after_tuning
from cbmzoo.model.config import Caveats, Component, Config, TrainedOn
from cbmzoo.nn import Backbone
from cbmzoo.nn.module import MODULE_ENTRY, ModuleOptions
from cbmzoo.training.experiment import Experiment

if TYPE_CHECKING:
    from cbmzoo.training.job import Job


def caveats_of(experiment: Experiment, split: Split) -> Caveats:
    findings = experiment.findings(all_folds=not split.test)
    handling = list(split.joined.remarks.handling)
    trials = experiment.tuning_trials([split])
    if experiment.recipe.tuned and not trials:
        handling.append("The recipe was tuned for this split, without its test part.")
    cautions = *after_tuning(trials), *findings.cautions
    return Caveats(unit=split.unit, cautions=cautions, handling=tuple(handling))


def config_of(job: "Job", backbone: Backbone) -> Config:
    experiment, settings, split = job.experiment, job.settings, job.split
    source, cases, schema = experiment.source, experiment.cases, split.train.schema
    is_module = isinstance(settings.backbone, ModuleOptions)
    entry = MODULE_ENTRY if is_module else plugins.find_backbone(settings.backbone.name)
    return Config(
        cbmzoo_version=version("cbmzoo"),
        method=Component.of(job.method, settings.method),
        backbone=Component.of(entry, settings.backbone),
        backbone_licence=backbone.licence,
        backbone_origin=backbone.origin,
        backbone_gated=backbone.gated,
        image=settings.image,
        neck=settings.neck,
        train=settings.train,
        recipe=experiment.recipe_name,
        seed=job.seed,
        concepts=schema.concepts,
        classes=schema.classes,
        given=schema.given,
        decision=experiment.decision,
        data=TrainedOn(
            name=source.public_name,
            listed=source.is_listed,
            about=source.dataset.about,
            columns=source.columns(cases, schema),
            fingerprint=cases.fingerprint,
            split=experiment.split_options(job.fold),
            test_digest=split.test_digest,
            majority_class=schema.classes[np.bincount(split.train.labels).argmax()],
            official_split=bool(cases.parts),
            id_columns=tuple(cases.remarks.id_columns),
            pixels_digest=cases.pixels_digest,
            caveats=caveats_of(experiment, split),
            tuning_trials=experiment.tuning_trials([split]),
            rare_words=tuple(rare_words(cases)),
        ),
    )
