"""Trains and scores the methods at each level of each test. No model is saved."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cbmzoo._helpers.devices import side_by_side
from cbmzoo._helpers.folders import write_whole
from cbmzoo._helpers.record import Record
from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.analysis.scoring.leakage import leakage
from cbmzoo.comparison.study import Repeat, Study
from cbmzoo.comparison.variants import Variant
from cbmzoo.data.cases import Cases, Indices, digest
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.picture import as_bytes
from cbmzoo.data.inputs import Images, View, Views
from cbmzoo.data.sources.checks import checked
from cbmzoo.model.encoder import Encoder
from cbmzoo.model.model import Model, build_network
from cbmzoo.stressing.interface import Bench, ImageTest, Picture, StressTest, TrainingTest
from cbmzoo.training.experiment import Experiment

log = logging.getLogger(__name__)
_IMAGES_AT_ONCE = 64


class CaseScores(Record):
    """Scores a model on one test part. Each list has a 1 or a 0 for each case, or None."""

    accuracy: list[int]
    corrected_accuracy: list[int | None]
    unfamiliar: list[int | None]
    leakage: float | None


class Point(NamedTuple):
    test: str
    level: float


CLEAN = Point("", 0)
"""The unchanged data."""
_Scores = dict[tuple[Repeat, Point, str], CaseScores]
"""By the repeat, the point and the method's name."""


@dataclass(frozen=True)
class StressRunner:
    study: Study
    tests: Mapping[str, StressTest]
    folder: Path
    """Keeps the scores so far, so that a second call resumes."""
    scratch: Path
    """Holds repainted images."""

    def run(self) -> dict[Point, dict[str, list[CaseScores]]]:
        """Returns each method's scores in each repeat, at every level of every test."""
        study, clean = self.study, self.study.experiment
        for variant in study.variants:
            for repeat in study.repeats:
                job = study.job(variant.method, variant.settings, repeat.fold, repeat.seed)
                job.check_concepts()
                job.check_aim()
        tests = {
            Point(name, level): test
            for name, test in self.tests.items()
            for level in test.levels(clean.cases)
        }
        changing = {point: test for point, test in tests.items() if point.level != test.unchanged}
        on_clean = [CLEAN, *(point for point in changing if isinstance(tests[point], ImageTest))]
        tasks = [self._task(clean, repeat, study.variants, on_clean) for repeat in study.repeats]
        for repeat in study.repeats:
            for point, test in changing.items():
                if isinstance(test, TrainingTest):
                    tasks += self._retraining(test, point, repeat)
        scores: _Scores = {}
        for task_scores in study.run_all(tasks, has_features=True):
            scores |= task_scores

        def repeats(point: Point, name: str) -> list[CaseScores]:
            # Where a point changes nothing for a method, it has the scores of the clean data.
            return [scores.get((r, point, name), scores[r, CLEAN, name]) for r in study.repeats]

        return {
            point: {variant.name: repeats(point, variant.name) for variant in self._variants(test)}
            for point, test in tests.items()
        }

    def _variants(self, test: StressTest) -> list[Variant]:
        if isinstance(test, TrainingTest) and test.is_control:
            return [v for v in self.study.variants if v.settings.method.needs_concepts][:1]
        return self.study.variants

    def _retraining(
        self, test: TrainingTest, point: Point, repeat: Repeat
    ) -> list[Callable[[], _Scores]]:
        """The task that trains on a point's data, if that differs from the clean data."""
        split = self.study.experiment.split(repeat.fold)
        rng = np.random.default_rng([repeat.seed, repeat.fold])
        bench = Bench(rng, self._features, partial(self._repainted, point.test))
        if (cases := test.changed(split, point.level, bench)) is split.joined:
            return []
        experiment = self.study.experiment.with_split(split.with_cases(cases))
        affected = [
            variant
            for variant in self._variants(test)
            if test.changes_images or variant.settings.method.needs_concepts
        ]
        return [self._task(experiment, repeat, affected, [point])]

    def _task(
        self, experiment: Experiment, repeat: Repeat, variants: list[Variant], points: list[Point]
    ) -> Callable[[], _Scores]:
        """Computes the features at once, so that worker processes share them and the backbone."""
        if not self.study.variants[0].settings.backbone.finetune:
            self._features(experiment.split(repeat.fold).joined)
        return partial(self._train_and_score, experiment, repeat, variants, points)

    def _train_and_score(
        self, experiment: Experiment, repeat: Repeat, variants: list[Variant], points: list[Point]
    ) -> _Scores:
        """Trains each variant at most once, and scores it at those `points` that are not saved."""
        results: _Scores = {}
        changed_features: dict[tuple[Point, str], Tensor] = {}
        for variant in variants:
            job = self.study.job(
                variant.method, variant.settings, repeat.fold, repeat.seed, experiment
            )
            model, cases = None, job.split.test
            for point in points:
                key = digest([job.identity, job.split.joined.inputs.pixel_digests, point])
                path = self.folder / f"{key[:32]}.json"
                if (scores := _read(path)) is None:
                    title = (
                        "unchanged data" if point == CLEAN else f"{point.test} at {point.level:g}"
                    )
                    log.info("%s, repeat %d: %s.", variant.name, repeat.number + 1, title)
                    model = model or job.fit().model
                    if isinstance(test := self.tests.get(point.test), ImageTest):
                        shared = point, model.encoder.key(cases.inputs)
                        if shared not in changed_features:
                            changed_features[shared] = _encode_changed(
                                model.encoder, cases, test, point.level
                            )
                        scores = _score(model, cases, changed_features[shared], with_leakage=False)
                    else:
                        features = experiment.features(model.encoder, cases)
                        scores = _score(model, cases, features, with_leakage=True)
                    path.parent.mkdir(exist_ok=True)
                    write_whole(path, json.dumps(scores).encode())
                results[repeat, point, variant.name] = scores
        return results

    @cached_property
    def _encoder(self) -> Encoder:
        """The first method's untrained encoder. Jobs use its backbone too, if that is frozen."""
        experiment, schema = self.study.experiment, self.study.experiment.cases.schema
        settings = experiment.fitted(self.study.variants[0].settings)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            network, _ = build_network(settings, schema, initialise=True)
        self.study.share_backbone(settings, network.to(experiment.fabric.device).backbone)
        return Encoder.of(network, settings, schema)

    def _features(self, cases: Cases) -> Tensor:
        return self.study.experiment.features(self._encoder, cases)[:, : self._encoder.width]

    def _repainted(
        self, test: str, cases: Cases, numbers: Indices, paint: Callable[[Picture, int], Picture]
    ) -> Cases:
        rule = self.study.variants[0].settings.image.fitted(cases.inputs.extremes)

        def repaint(view: View, number: int) -> View:
            if view.image is None:
                return view
            path = self.scratch / f"{digest([test, str(view.image), number])[:32]}.png"
            if not path.exists():
                painted = Image.fromarray(paint(as_bytes(decode(view.image, rule)), number))
                painted.save(content := BytesIO(), "PNG", compress_level=1)
                write_whole(path, content.getvalue(), durable=False)
            return view._replace(image=path)

        def repaint_case(row: int) -> Views:
            return tuple(repaint(view, int(numbers[row])) for view in cases.inputs.views[row])

        views = list(side_by_side(repaint_case, range(len(cases))))
        return checked(replace(cases, inputs=Images(views, given=cases.inputs.given)))


def _encode_changed(encoder: Encoder, cases: Cases, test: ImageTest, level: float) -> Tensor:
    """The features of the cases' images, as a `test` changes them."""
    rule = encoder.image.fitted(cases.inputs.extremes)

    def change_case(row: int) -> Views:
        # The pixels give the seed, so that an image is changed alike in every repeat.
        rng = np.random.default_rng(int(cases.inputs.identities[row].pixel_digest[:16], 16))
        return tuple(
            view
            if view.image is None
            else view._replace(image=test.changed(as_bytes(decode(view.image, rule)), level, rng))
            for view in cases.inputs.views[row]
        )

    blocks = []
    for start in range(0, len(cases), _IMAGES_AT_ONCE):
        rows = range(len(cases))[start : start + _IMAGES_AT_ONCE]
        inputs = Images(list(side_by_side(change_case, rows)), given=cases.inputs.take(rows).given)
        blocks.append(replace(encoder, caches=False).encode(inputs))
    return torch.cat(blocks)


def _score(model: Model, cases: Cases, features: Tensor, *, with_leakage: bool) -> CaseScores:
    tested = Assessment.of(model, cases, features)
    corrected = unfamiliar = np.full(len(cases), None)
    if tested.corrected is not None:
        is_right = tested.corrected.decided == cases.labels
        corrected = np.where(cases.annotated, is_right.astype(int), corrected)
    if tested.predictions.familiar is not None:
        unfamiliar = 1 - tested.predictions.familiar
    return CaseScores(
        accuracy=(tested.predictions.decided == cases.labels).astype(int).tolist(),
        corrected_accuracy=corrected.tolist(),
        unfamiliar=unfamiliar.tolist(),
        leakage=leakage(model, cases, model.predictor.hidden(features))
        if with_leakage and model.has_concepts
        else None,
    )


def _read(path: Path) -> CaseScores | None:
    with suppress(OSError, ValueError, TypeError):
        return CaseScores(**json.loads(path.read_bytes()))
    return None
