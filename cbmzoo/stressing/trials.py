"""Trains and scores the methods at each level of each test. No model is saved."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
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

from cbmzoo._helpers.devices import side_by_side
from cbmzoo._helpers.folders import write_whole
from cbmzoo.analysis.scoring.leakage import leakage
from cbmzoo.comparison.contenders import Contender
from cbmzoo.data.cases import Cases, Indices, digest
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.picture import as_bytes
from cbmzoo.data.inputs import Images, View, Views
from cbmzoo.data.sources.checks import checked
from cbmzoo.model.encoder import Encoder
from cbmzoo.model.model import Model, build_network
from cbmzoo.nn import Network
from cbmzoo.stressing.interface import Bench, ImageTest, Picture, StressTest, TrainingTest
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.job import Job

log = logging.getLogger(__name__)
_IMAGES_AT_ONCE = 64
Measured = dict[str, Any]
"""A model on one test part: lists with a 0, 1 or None for each case, and the leakage."""


class Point(NamedTuple):
    test: str
    level: float


CLEAN = Point("", 0)
Found = dict[Point, dict[str, Measured]]
"""By the point and then the method."""


@dataclass(frozen=True)
class Trials:
    experiment: Experiment
    methods: Sequence[Contender]
    tests: Mapping[str, StressTest]
    folder: Path
    """Keeps what has been measured, so that a second call resumes."""
    scratch: Path
    """Holds repainted images."""

    @cached_property
    def points(self) -> list[Point]:
        cases = self.experiment.cases
        return [
            Point(name, level) for name, test in self.tests.items() for level in test.levels(cases)
        ]

    def check(self, repeats: Sequence[tuple[int, int]]) -> None:
        """Refuses, before any training, what the data is too little for."""
        for method in self.methods:
            for fold, seed in repeats:
                job = self._job(self.experiment, method, fold, seed)
                job.check_concepts()
                job.check_aim()

    def run(self, repeats: Sequence[tuple[int, int]]) -> list[Found]:
        """What each repeat, a fold and a seed, found at every point."""
        works: list[tuple[int, Callable[[], Found]]] = []
        for number, repeat in enumerate(repeats):
            works.append((number, partial(self._on_clean_models, number, *repeat)))
        for number, (fold, seed) in enumerate(repeats):
            for point in self.points:
                if changed := self._experiment_at(point, fold, seed):
                    works.append(
                        (number, partial(self._retrained, changed, point, number, fold, seed))
                    )
        found: list[Found] = [{} for _ in repeats]
        settings = [one.settings for one in self.methods]
        done = self.experiment.do_all([work for _, work in works], settings, is_prepared=True)
        for (number, _), own in zip(works, done, strict=True):
            found[number] |= own
        return [{point: self._filled(point, own) for point in self.points} for own in found]

    def _filled(self, point: Point, found: Found) -> dict[str, Measured]:
        """A point's results, with the clean data's for each method that it does not affect."""
        test, each = self.tests[point.test], found[CLEAN] | found.get(point, {})
        return {one.name: each[one.name] for one in self._entrants(test)}

    def _entrants(self, test: StressTest) -> list[Contender]:
        if isinstance(test, TrainingTest) and test.is_control:
            return [one for one in self.methods if one.settings.method.needs_concepts][:1]
        return list(self.methods)

    def _experiment_at(self, point: Point, fold: int, seed: int) -> Experiment | None:
        """The experiment with a point's data and features. None if the data is unchanged."""
        test, split = self.tests[point.test], self.experiment.split(fold)
        if isinstance(test, TrainingTest) and point.level != test.unchanged:
            rng = np.random.default_rng([seed, fold])
            bench = Bench(rng, self._features, partial(self._repainted, point.test))
            if (cases := test.changed(split, point.level, bench)) is not split.joined:
                split = split.with_cases(cases)
        if not self.methods[0].settings.backbone.finetune:
            self._features(split.joined)
        return None if split is self.experiment.split(fold) else self.experiment.with_split(split)

    def _on_clean_models(self, number: int, fold: int, seed: int) -> Found:
        """Scores models of the unchanged data: on its test images, and on their changed copies."""
        points = [CLEAN] + [
            point
            for point in self.points
            if isinstance(test := self.tests[point.test], ImageTest)
            and point.level != test.unchanged
        ]
        found: Found = {point: {} for point in points}
        changed: dict[tuple[object, ...], Tensor] = {}
        for method in self.methods:
            job, model = self._job(self.experiment, method, fold, seed), None
            for point in points:
                path, cases = self._file(job, point), job.split.test
                if (measured := _read(path)) is None:
                    log.info("%s, repeat %d: %s.", method.name, number + 1, _title(point))
                    model = model or job.fit().model
                    key = point, model.encoder.key(cases.inputs)
                    if key not in changed:
                        changed[key] = self._test_features(model.encoder, cases, point)
                    measured = _saved(path, _measured(model, cases, changed[key], point == CLEAN))
                found[point][method.name] = measured
        return found

    def _retrained(
        self, changed: Experiment, point: Point, number: int, fold: int, seed: int
    ) -> Found:
        test, found = self.tests[point.test], {}
        assert isinstance(test, TrainingTest)
        for method in self._entrants(test):
            if test.changes_images or method.settings.method.needs_concepts:
                job = self._job(changed, method, fold, seed)
                if (measured := _read(path := self._file(job, point))) is None:
                    log.info("%s, repeat %d: %s.", method.name, number + 1, _title(point))
                    model, cases = job.fit().model, job.split.test
                    features = changed.features(model.encoder, cases)
                    measured = _saved(path, _measured(model, cases, features, True))
                found[method.name] = measured
        return {point: found}

    def _job(self, experiment: Experiment, method: Contender, fold: int, seed: int) -> Job:
        own, first = method.settings, self.methods[0].settings
        shares = not own.backbone.finetune and (own.backbone, own.image) == (
            first.backbone,
            first.image,
        )
        backbone = self._network.backbone if shares else None
        return Job(experiment, method.method, experiment.fitted(own), seed, fold, backbone)

    def _file(self, job: Job, point: Point) -> Path:
        images = job.split.joined.inputs.pixel_digests
        return self.folder / f"{digest([job.identity, images, point])[:32]}.json"

    @cached_property
    def _network(self) -> Network:
        """An untrained network, for its backbone."""
        settings, schema = (
            self.experiment.fitted(self.methods[0].settings),
            self.experiment.cases.schema,
        )
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return build_network(settings, schema, initialise=True)[0].to(
                self.experiment.fabric.device
            )

    def _features(self, cases: Cases) -> Tensor:
        settings = self.experiment.fitted(self.methods[0].settings)
        encoder = Encoder.of(self._network, settings, cases.schema)
        return self.experiment.features(encoder, cases)[:, : encoder.width]

    def _test_features(self, encoder: Encoder, cases: Cases, point: Point) -> Tensor:
        if point == CLEAN:
            return self.experiment.features(encoder, cases)
        test, rule = self.tests[point.test], encoder.image.fitted(cases.inputs.extremes)
        assert isinstance(test, ImageTest)

        def changed(row: int) -> Views:
            # By the picture, so that the same one is changed alike in every repeat.
            rng = np.random.default_rng(int(cases.inputs.identities[row].pixel_digest[:16], 16))
            return tuple(
                view
                if view.image is None
                else view._replace(
                    image=test.changed(as_bytes(decode(view.image, rule)), point.level, rng)
                )
                for view in cases.inputs.views[row]
            )

        def blocks() -> Iterator[Tensor]:
            for start in range(0, len(cases), _IMAGES_AT_ONCE):
                rows = range(len(cases))[start : start + _IMAGES_AT_ONCE]
                views, given = list(side_by_side(changed, rows)), cases.inputs.take(rows).given
                inputs = Images(views, given=given)
                yield replace(encoder, caches=False).encode(inputs)

        return torch.cat(list(blocks()))

    def _repainted(
        self, test: str, cases: Cases, numbers: Indices, paint: Callable[[Picture, int], Picture]
    ) -> Cases:
        rule = self.methods[0].settings.image.fitted(cases.inputs.extremes)

        def one(view: View, number: int) -> View:
            if view.image is None:
                return view
            path = self.scratch / f"{digest([test, str(view.image), number])[:32]}.png"
            if not path.exists():
                painted = Image.fromarray(paint(as_bytes(decode(view.image, rule)), number))
                painted.save(content := BytesIO(), "PNG", compress_level=1)
                write_whole(path, content.getvalue(), durable=False)
            return view._replace(image=path)

        def case(row: int) -> Views:
            return tuple(one(v, int(numbers[row])) for v in cases.inputs.views[row])

        views = list(side_by_side(case, range(len(cases))))
        return checked(replace(cases, inputs=Images(views, given=cases.inputs.given)))


def _measured(model: Model, cases: Cases, features: Tensor, with_leakage: bool) -> Measured:
    said, count = model.from_features(features), len(cases)
    corrected, leaked = np.full(count, None), None
    if model.has_concepts:
        right = model.from_features(features, cases.concepts).decided == cases.labels
        corrected[cases.annotated] = right[cases.annotated].astype(int)
        leaked = leakage(model, cases, model.predictor.hidden(features)) if with_leakage else None
    return {
        "accuracy": (said.decided == cases.labels).astype(int).tolist(),
        "corrected_accuracy": corrected.tolist(),
        "unfamiliar": [None] * count if said.familiar is None else (1 - said.familiar).tolist(),
        "leakage": leaked,
    }


def _title(point: Point) -> str:
    return "the data as it is" if point == CLEAN else f"{point.test} at {point.level:g}"


def _read(path: Path) -> Measured | None:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return None


def _saved(path: Path, measured: Measured) -> Measured:
    path.parent.mkdir(exist_ok=True)
    write_whole(path, json.dumps(measured).encode())
    return measured
