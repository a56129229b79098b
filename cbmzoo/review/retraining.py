"""`retrain`: a run again, on its own table plus a review, and with its test part left alone."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.text import counted
from cbmzoo.analysis.overlap import find_matches, rows_showing
from cbmzoo.analysis.scored_cases import own_data
from cbmzoo.data.cases import Cases
from cbmzoo.data.checks import checked, identity_of, refusal
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.data.inputs import Images, View
from cbmzoo.data.source import locate
from cbmzoo.data.split import Split, draw_split, whole_split
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.model import Model
from cbmzoo.nn.module import ModuleBackbone
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.location import existing_review
from cbmzoo.review.store import Review
from cbmzoo.review.worklist import key_of
from cbmzoo.runs.destination import Destination
from cbmzoo.runs.records import Records, traces_of
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.final import FinalJob
from cbmzoo.training.job import Job
from cbmzoo.training.run import OnEpoch, Run

log = logging.getLogger(__name__)
_UNKNOWN_PATIENTS = (
    "Cases that a review added name no patient. If one is of a test patient, the scores flatter."
)


class _Revised(Experiment):
    """An earlier run's experiment, whose every split has the review's answers in it."""

    def __init__(self, model: Model, data: Data, review: Review, device: str) -> None:
        config, decision = model.config, model.config.decision
        super().__init__(
            data,
            split_seed=config.data.split.seed,
            limit=config.data.split.limit,
            device=device,
            final=config.test.cross_validated,
            positive=None if decision.positive is None else config.classes[decision.positive],
            aim=decision.aim,
        )
        self.recipe_name, self.model, self.review = config.recipe, model, review
        self.facts["review"] = str(review.folder)

    def tuning_trials(self, splits: Sequence[Split]) -> int:
        return self.model.config.data.tuning_trials

    def drawn(self, fold: int | None) -> Split:
        return revised(super().drawn(fold), self.review, self.model, only_some=self._final)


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

    Its test cases stay as they are, so the two runs' scores can be compared.

    Args:
        model: A `Model`, or whatever `load` takes.
        review: The review's folder. The default is the one that `serve` uses.
        dataset: The model's own data, if it is not where its run folder says.
        device: As in `train`.
        out: As in `train`.
        overwrite: As in `train`.
        resume: As in `train`.
        on_epoch: As in `train`.
    """
    model = as_model(model)
    config, store, trunk = model.config, existing_review(model, review), model.network.backbone
    experiment = _Revised(model, _data(model, dataset), store, device)
    name = f"{config.method.name}-{experiment.source.name}-reviewed"
    destination = Destination.choose(out, name, overwrite=overwrite, resume=resume)
    before, fold = original_split(model, dataset), config.data.split.fold
    after = revised(before, store, model)
    for note in after.joined.handling[len(before.joined.handling) :]:
        log.info(note)
    if disputed := store.disputed():
        log.info("Left out, because the reviewers are tied: %s.", counted(disputed, "answer"))
    settings = config.settings(trunk.module if isinstance(trunk, ModuleBackbone) else None)
    settings = settings.for_more_cases(before.teaching.taught_count, after.teaching.taught_count)
    final, method = config.test.cross_validated, plugins.find("method", config.method.name)
    if settings.backbone.finetune and getattr(settings.backbone, "digest", None):
        raise CbmzooError(
            "This model tuned weights of your own, and has not kept the first ones. Export the "
            "review, merge it into your table, and train on that."
        )
    frozen = None if settings.backbone.finetune else trunk
    job = (FinalJob if final else Job)(experiment, method, settings, config.seed, fold, frozen)
    return job.run(destination, on_epoch)


def original_split(model: Model, dataset: DataLike | None = None) -> Split:
    """The split that a model was trained on, from its table as that is now."""
    trained, source = model.config.data, locate(_data(model, dataset))
    if not source.dataset.is_present(source.folder):
        raise CbmzooError(f"The model's own data is not in {source.folder}. Give --data-dir.")
    cases = source.settled(source.usable_cases())
    if model.config.test.cross_validated:
        return whole_split(replace(cases, parts=()), trained.split)
    split = draw_split(cases, trained.split)
    if split.test_digest != trained.test_digest:
        raise CbmzooError(
            "The table has changed since the model was trained, so its test part would be another. "
            "Put the table back, or train a model on it first and retrain that."
        )
    return split


def revised(split: Split, review: Review, model: Model, *, only_some: bool = False) -> Split:
    """Puts a review's answers into all but the test part. `only_some` accepts that none fit."""
    cases, counts = split.joined.in_terms_of(model.schema), Counter[str]()
    answered, loose = _matched(cases, review.checked(), model)
    teaching = len(split.train) + len(split.val)
    concepts, views = cases.concepts.copy(), list(map(_images(cases).views_of, range(len(cases))))
    for row, case in answered:
        counts["tested"] += row >= teaching
        if row < teaching and (case.corrections or case.boxes):
            states = np.array(model.schema.encode(case.corrections), np.int64)
            concepts[row] = np.where(states >= 0, states, concepts[row])
            views[row] = tuple(
                View(v.image, case.boxes.get(n, v.region)) for n, v in enumerate(views[row])
            )
            counts["revised"] += 1
    labelled = [case for case in loose if case.label in model.schema.classes]
    added = _as_cases(labelled, cases) if labelled else cases.take([])
    if len(added) and len(split.test):
        met = find_matches(added, traces_of(split.test), [], None).patient
        added = added.take(np.flatnonzero(~met))
        counts["tested"] += int(met.sum())
    lacking = len(loose) - len(labelled)
    note = (
        f"From the review: answers for {counted(counts['revised'], 'training case')}, and "
        f"{counted(len(added), 'new case')}. Left out: {counted(counts['tested'], 'test case')}, "
        f"and {lacking:,} without a diagnosis."
    )
    if not (counts["revised"] or len(added) or only_some):
        raise CbmzooError(
            f"There is nothing new to learn. {note} Review other cases, with `cbmzoo serve` and "
            "--annotate or --folder."
        )
    whole = _joined(replace(cases, concepts=concepts), views, added)
    whole = whole.noting(note, *[_UNKNOWN_PATIENTS] * bool(len(added) and len(split.test)))
    train = len(split.train)
    whole = whole.take([*range(train), *range(len(cases), len(whole)), *range(train, len(cases))])
    groups = split.groups | dict(zip(added.ids, added.groups, strict=True))
    return Split.of(
        whole, [train + len(added), len(split.val), len(split.test)], groups, split.unit
    )


def _data(model: Model, dataset: DataLike | None) -> Data:
    asked = as_data(dataset)
    if asked.dataset is not None:
        return asked
    return own_data(model.config.data, asked, Records.read(model.folder))


def _images(cases: Cases) -> Images:
    return Images(cases.images, cases.views)


def _matched(
    cases: Cases, reviewed: Sequence[ReviewedCase], model: Model
) -> tuple[list[tuple[int, ReviewedCase]], list[ReviewedCase]]:
    """The reviewed cases that the table has, with their rows, and the others."""
    rows = {key_of(one): row for row, one in enumerate(cases.inputs.identities)}
    answered, loose = list[tuple[int, ReviewedCase]](), []
    for case in reviewed:
        key = case.subject.key
        own = [rows[key]] if key in rows else rows_showing(cases, identity_of(case.image))
        answered += [(row, case) for row in own]
        loose += [case] * (not own and len(case.views) == model.config.image.per_case)
    return answered, loose


def _as_cases(reviewed: Sequence[ReviewedCase], like: Cases) -> Cases:
    schema, ids = like.schema, [f"review/{case.subject.key[:16]}" for case in reviewed]
    cases = Cases(
        schema,
        ids,
        [case.image for case in reviewed],
        np.array([schema.classes.index(str(case.label)) for case in reviewed]),
        np.array([schema.encode(case.corrections) for case in reviewed], np.int64),
        [case.subject.group or name for case, name in zip(reviewed, ids, strict=True)],
        views=[case.views for case in reviewed],
        given={n: [case.subject.given.get(n, "") for case in reviewed] for n in like.given},
    )
    if unusable := checked(cases).unusable:
        raise refusal(unusable, 0)
    return checked(cases)


def _joined(cases: Cases, views: Sequence[tuple[View, ...]], added: Cases) -> Cases:
    """The `cases` with these `views`, and then the `added` ones, which fill no further column."""
    count, every = len(added), [*views, *added.views]
    plain = all(own == (View(own[0].image),) for own in every)
    whole = replace(
        cases,
        ids=[*cases.ids, *added.ids],
        images=[*cases.images, *added.images],
        labels=np.concatenate([cases.labels, added.labels]),
        concepts=np.concatenate([cases.concepts, added.concepts]),
        groups=[*cases.groups, *added.groups],
        columns={name: [*cells, *[""] * count] for name, cells in cases.columns.items()},
        parts=[*cases.parts, *["train"] * count] if cases.parts else (),
        patients=[*cases.patients, *added.groups] if cases.patients else (),
        views=() if plain else every,
        given={name: [*cells, *added.given[name]] for name, cells in cases.given.items()},
        places=(),
        checked_inputs=None,
        unusable=(),
    )
    if unusable := (whole := checked(whole)).unusable:
        raise refusal(unusable, 0)
    return replace(whole, unusable=cases.unusable)
