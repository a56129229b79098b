"""`retrain`: repeats a run on its own table plus a review, and leaves its test part alone."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.text import counted
from cbmzoo.analysis.evaluating.scored_cases import recorded_data
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import Split, all_training_split, draw_split
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.loading import ModelLike
from cbmzoo.model.model import Model
from cbmzoo.review.cases import ReviewedCase, warn_of_lost_images
from cbmzoo.review.location import existing_review
from cbmzoo.review.revision import revise
from cbmzoo.review.study import Study
from cbmzoo.runs.destination import Destination
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.final import FinalJob
from cbmzoo.training.job import Job
from cbmzoo.training.run import OnEpoch, Run

log = logging.getLogger(__name__)


class _RevisedExperiment(Experiment):
    """An earlier run's experiment, with the review's answers in each of its splits."""

    def __init__(
        self, model: Model, data: Data, reviewed: Sequence[ReviewedCase], device: str
    ) -> None:
        config, decision = model.config, model.config.decision
        super().__init__(
            data,
            fold=config.data.split.fold,
            split_seed=config.data.split.seed,
            limit=config.data.split.limit,
            device=device,
            final=config.test.cross_validated,
            positive=None if decision.positive is None else config.classes[decision.positive],
            aim=decision.aim,
        )
        self.recipe_name, self.model, self.reviewed = config.recipe, model, reviewed

    def tuning_trials(self, splits: Sequence[Split]) -> int:
        return self.model.config.data.tuning_trials

    def draw_split_of(self, fold: int | None) -> Split:
        return revise(super().draw_split_of(fold), self.reviewed, self.model).split


@checks_types
def retrain(
    model: ModelLike,
    review: str | Path | None = None,
    *,
    dataset: DataLike | None = None,
    device: str = "auto",
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Run:
    """Trains a model again with its own options, on its own table plus the answers of a review.

    Its test cases stay as they are, so the two runs' scores can be compared. `device`, `out`,
    `overwrite`, `resume` and `on_epoch` are those of `train`.

    Args:
        model: A `Model`, or whatever `load` takes.
        review: The review's folder. The default is the one that `serve` uses.
        dataset: The model's own data, if it is not where its run folder says.
    """
    store = existing_review(model, review)
    model, config = store.model, store.model.config
    reviewed, data = store.checked(), original_data(store.study, dataset)
    experiment = _RevisedExperiment(model, data, reviewed, device)
    name = f"{config.method.name}-{experiment.source.name}-reviewed"
    destination = Destination.choose(out, name, overwrite=overwrite, resume=resume)
    before, fold = original_split(model, data), config.data.split.fold
    revision = revise(before, reviewed, model)
    warn_of_lost_images(revision.lost)
    if not revision.used_keys:
        remedy = "Review other cases, with `cbmzoo serve` and --annotate or --folder."
        if revision.lost:
            remedy = f"Put back {revision.lost[0].image}, or serve its new --folder or --dataset."
        raise CbmzooError(f"There is nothing new to learn. {revision.summary} {remedy}")
    experiment.facts |= {"review": str(store.folder), "reviewed": revision.used_keys}
    after = revision.split
    for note in after.joined.remarks.handling[len(before.joined.remarks.handling) :]:
        log.info(note)
    if disputed := store.disputed():
        log.info("Left out, because the reviewers are tied: %s.", counted(disputed, "answer"))
    settings = model.settings.for_more_cases(
        before.development_cases.training_count, after.development_cases.training_count
    )
    final, method = config.test.cross_validated, plugins.find("method", config.method.name)
    if settings.backbone.finetune and getattr(settings.backbone, "digest", None):
        raise CbmzooError(
            "This model fine-tuned your own weights, and has not kept the original ones. Export "
            "the review, merge it into your table, and train on that."
        )
    frozen = None if settings.backbone.finetune else model.network.backbone
    job = (FinalJob if final else Job)(experiment, method, settings, config.seed, fold, frozen)
    return job.run(destination, on_epoch)


def original_split(model: Model, data: Data) -> Split:
    """The split that a model was trained on, drawn from its table as that is now."""
    trained, source = model.config.data, locate(data)
    if not source.dataset.is_present(source.folder):
        raise CbmzooError(f"The model's own data is not in {source.folder}. Give --data-dir.")
    cases = source.refuse_unresolved(source.usable_cases())
    if model.config.test.cross_validated:
        return all_training_split(replace(cases, parts=()), trained.split)
    split = draw_split(cases, trained.split)
    if split.test_digest != trained.test_digest:
        raise CbmzooError(
            "The table has changed since the model was trained, so its test part would be another. "
            "Put the table back, or train a model on it first and retrain that."
        )
    return split


def original_data(study: Study, dataset: DataLike | None) -> Data:
    """The data that a model was trained on. A `dataset` says where it is now."""
    requested, records = as_data(dataset), study.records
    if requested.dataset is None:
        return recorded_data(study.model.config.data, requested, records)
    recorded = Data(**records.data) if records else Data()
    if not (_is_table(recorded) and _is_table(requested)):
        return requested
    # The table has moved, and is read with the flags that it was trained with.
    images = Path(str(recorded.data_dir))
    if not images.is_dir() or images == Path(str(recorded.dataset)).parent:
        recorded = replace(recorded, data_dir=None)
    return replace(recorded, **requested.chosen)


def _is_table(data: Data) -> bool:
    """Whether the data is a file that needs flags, and not a description or a listed name."""
    return isinstance(data.dataset, str | Path) and Path(data.dataset).suffix not in ("", ".toml")
