"""Trains and scores the methods at each level of each test. No model is saved."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cbmzoo._helpers.devices import map_in_threads
from cbmzoo._helpers.folders import write_atomically
from cbmzoo._helpers.record import Record
from cbmzoo.analysis.scoring.assessment import Assessment, diagnoses_of
from cbmzoo.analysis.scoring.leakage import leakage
from cbmzoo.comparison.setup import ComparisonSetup, Repeat
from cbmzoo.comparison.variants import Variant
from cbmzoo.data.cases import Cases, Indices, digest
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.picture import as_bytes
from cbmzoo.data.inputs import Images, Inputs, Views
from cbmzoo.data.sources.checks import check_images
from cbmzoo.model.building import build_network
from cbmzoo.model.encoder import Encoder
from cbmzoo.model.model import Model
from cbmzoo.nn.features import Features
from cbmzoo.schema import UNKNOWN
from cbmzoo.stressing.interface import Bench, ImageTest, Picture, StressTest, TrainingTest
from cbmzoo.training.experiment import Experiment

log = logging.getLogger(__name__)
_IMAGES_AT_ONCE = 64
SCORES = ("accuracy", "corrected_accuracy", "unfamiliar")


class CaseScores(Record):
    """Scores a model on one test part. Each list has a 1 or a 0 for each case, or NaN."""

    accuracy: list[float]
    corrected_accuracy: list[float]
    unfamiliar: list[float]
    leakage: float | None


class Point(NamedTuple):
    test: str
    level: float

    def __str__(self) -> str:
        return f"{self.test} at {self.level:g}" if self.test else "the unchanged data"


CLEAN = Point("", 0)
_Scores = dict[tuple[Repeat, Point, str], CaseScores]
"""By the repeat, the point and the method's name."""


@dataclass(frozen=True)
class StressRunner:
    setup: ComparisonSetup
    tests: Mapping[str, StressTest]
    folder: Path
    """Keeps the scores so far, so that a second call resumes."""
    scratch: Path
    """Holds repainted images."""

    def run(self) -> dict[Point, dict[str, list[CaseScores]]]:
        """Returns each method's scores in each repeat, at every level of every test."""
        setup, clean = self.setup, self.setup.experiment
        for variant in setup.variants:
            for repeat in setup.repeats:
                job = setup.job_of(variant, repeat)
                job.check_concepts()
                job.check_aim()
        tests = {
            Point(name, level): test
            for name, test in self.tests.items()
            for level in test.levels(clean.cases)
        }
        changing = {point: test for point, test in tests.items() if point.level != test.unchanged}
        on_clean = [CLEAN, *(point for point in changing if isinstance(tests[point], ImageTest))]
        tasks = [self._task(clean, repeat, setup.variants, on_clean) for repeat in setup.repeats]
        for repeat in setup.repeats:
            for point, test in changing.items():
                if isinstance(test, TrainingTest):
                    tasks += self._retraining(test, point, repeat)
        scores: _Scores = {}
        for task_scores in setup.run_all(tasks, has_features=True):
            scores |= task_scores

        def repeats(point: Point, name: str) -> list[CaseScores]:
            # Where a point changes nothing for a method, it has the scores of the clean data.
            return [scores.get((r, point, name), scores[r, CLEAN, name]) for r in setup.repeats]

        return {
            point: {variant.name: repeats(point, variant.name) for variant in self._variants(test)}
            for point, test in tests.items()
        }

    def _variants(self, test: StressTest) -> list[Variant]:
        if isinstance(test, TrainingTest) and test.is_control:
            return [v for v in self.setup.variants if v.settings.method.needs_concepts][:1]
        return self.setup.variants

    def _retraining(
        self, test: TrainingTest, point: Point, repeat: Repeat
    ) -> list[Callable[[], _Scores]]:
        """The task that trains on a point's data, if that differs from the clean data."""
        split = self.setup.experiment.split(repeat.fold)
        rng = np.random.default_rng([repeat.seed, repeat.fold])
        bench = Bench(rng, self._features, partial(self._repainted, point.test))
        if (cases := test.changed(split, point.level, bench)) is split.joined:
            return []
        experiment = self.setup.experiment.with_split(split.with_cases(cases))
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
        if not self.setup.variants[0].settings.backbone.finetune:
            self._features(experiment.split(repeat.fold).joined)
        return partial(self._train_and_score, experiment, repeat, variants, points)

    def _train_and_score(
        self, experiment: Experiment, repeat: Repeat, variants: list[Variant], points: list[Point]
    ) -> _Scores:
        """Trains each variant at most once, and scores it at those `points` that are not saved."""
        cases = experiment.split(repeat.fold).test
        features: dict[tuple[Point, str], Features] = {}

        def score(model: Model, point: Point) -> CaseScores:
            test, encoder = self.tests.get(point.test), model.encoder
            if not isinstance(test, ImageTest):
                return _score(
                    model, cases, experiment.store.features(encoder, cases), with_leakage=True
                )
            if (key := (point, encoder.key(cases.inputs))) not in features:
                features[key] = _encode_changed(encoder, cases.inputs, test, point.level)
            return _score(model, cases, features[key], with_leakage=False)

        results: _Scores = {}
        for variant in variants:
            job, model = self.setup.job_of(variant, repeat, experiment), None
            for point in points:
                key = digest([job.identity, job.split.joined.inputs.pixel_digests, point])
                path = self.folder / f"{key[:32]}.json"
                if (scores := _read(path)) is None:
                    log.info("%s, repeat %d: %s.", variant.name, repeat.number + 1, point)
                    model = model or job.fit().model
                    scores = score(model, point)
                    path.parent.mkdir(exist_ok=True)
                    write_atomically(path, json.dumps(scores).encode())
                results[repeat, point, variant.name] = scores
        return results

    @cached_property
    def _encoder(self) -> Encoder:
        """The first method's untrained encoder. Jobs use its backbone too, if that is frozen."""
        experiment, schema = self.setup.experiment, self.setup.experiment.cases.schema
        settings = experiment.fitted(self.setup.variants[0].settings)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            network, _ = build_network(settings, schema, initialise=True)
        self.setup.share_backbone(settings, network.to(experiment.fabric.device).backbone)
        frozen = settings.backbone.model_copy(update={"finetune": False})
        return Encoder.of(network, replace(settings, backbone=frozen), schema)

    def _features(self, cases: Cases) -> Tensor:
        encoder = replace(self._encoder, given=cases.schema.given)
        return self.setup.experiment.store.features(encoder, cases).values.flatten(1)

    def _repainted(
        self, test: str, cases: Cases, numbers: Indices, paint: Callable[[Picture, int], Picture]
    ) -> Cases:
        rule = self.setup.variants[0].settings.image.fitted(cases.inputs.extremes)

        def repaint(image: Any, number: int) -> Path:
            path = self.scratch / f"{digest([test, str(image), number])[:32]}.png"
            if not path.exists():
                painted = Image.fromarray(paint(as_bytes(decode(image, rule)), number))
                painted.save(content := BytesIO(), "PNG", compress_level=1)
                write_atomically(path, content.getvalue(), durable=False)
            return path

        inputs = _map_images(repaint, cases.inputs, [int(number) for number in numbers])
        return check_images(replace(cases, inputs=inputs))


def _encode_changed(encoder: Encoder, inputs: Inputs, test: ImageTest, level: float) -> Features:
    """The features of the images in `inputs`, as a `test` changes them."""
    rule = encoder.image.fitted(inputs.extremes)

    def change(image: Any, rng: np.random.Generator) -> Picture:
        return test.changed(as_bytes(decode(image, rule)), level, rng)

    # The pixels give the seed, so that an image is changed alike in every repeat.
    rngs = [np.random.default_rng(int(case.pixel_digest[:16], 16)) for case in inputs.identities]
    blocks = []
    for start in range(0, len(inputs), _IMAGES_AT_ONCE):
        rows = slice(start, start + _IMAGES_AT_ONCE)
        changed = _map_images(change, inputs.take(range(len(inputs))[rows]), rngs[rows])
        blocks.append(replace(encoder, caches=False).encode(changed))
    return Features.cat(blocks)


def _map_images[T](change: Callable[[Any, T], Any], inputs: Inputs, values: Sequence[T]) -> Images:
    """Replaces each image with `change(image, value)`, where each case has one of the `values`."""

    def change_case(row: int) -> Views:
        return tuple(
            view if view.image is None else view._replace(image=change(view.image, values[row]))
            for view in inputs.views[row]
        )

    return Images(list(map_in_threads(change_case, range(len(inputs)))), given=inputs.given)


def _score(model: Model, cases: Cases, features: Features, *, with_leakage: bool) -> CaseScores:
    answers = diagnoses_of([Assessment.of(model, cases, features)])
    values = dict.fromkeys(SCORES, np.full(len(cases), np.nan)) | answers.rates
    for scenario, truth in answers.truths.items():
        is_right = answers.predictions[scenario].decided == truth
        values[scenario.key("accuracy")] = np.where(truth == UNKNOWN, np.nan, is_right)
    leaked = None
    if with_leakage and model.has_concepts:
        leaked = leakage(model, cases, model.predictor.hidden(features))
    return CaseScores(**{score: values[score].tolist() for score in SCORES}, leakage=leaked)


def _read(path: Path) -> CaseScores | None:
    with suppress(OSError, ValueError, TypeError):
        return CaseScores(**json.loads(path.read_bytes()))
    return None
