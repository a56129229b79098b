"""Heat maps: where in one case's images each concept, and the diagnosis, is decided."""

import zipfile
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import check_output, replacing
from cbmzoo.analysis.policy import every_state
from cbmzoo.data.inputs import Images, Inputs
from cbmzoo.errors import CbmzooError, NoMapsError, find_name
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.conditions import statuses_vary
from cbmzoo.model.model import Model
from cbmzoo.model.tracing import Trace
from cbmzoo.nn.features import Features

HIDDEN_SHARE, RANDOM_TRIALS, LEAST_RATIO, LEAST_MOVE = 0.1, 4, 1.5, 0.001
AGAINST = 1 / 3
"""The weight of a place that speaks against the answer. Without those, the map of a finding that
is absent would not show where the model looked for it."""


@dataclass(frozen=True)
class MapCheck:
    """Says whether a map shows what really moves the model, in one case.

    Attributes:
        moved: How far the answer's probability moves when the map's top tenth is hidden.
        at_random: How far it moves on average when a random tenth is.
        passes: Whether the first is more than 1.5 times the second, and than 0.001.
    """

    moved: float
    at_random: float
    passes: bool


class HeatMaps:
    """Holds the maps of one case's uncorrected answers, and computes each when it is asked for.

    Attributes:
        names: The concepts, the diagnosis and, if the model finds one, the region.
        diagnosis: The name of the diagnosis's map: "diagnosis", unless a concept is called so.
        region: The name of the region's map, likewise. None if the model finds no region.
        answers: The state or class that each map but the region's is about. The diagnosis's is
            about the positive class, if the model has one.
        checked: The checks that have been made so far, by the map's name.
        images: The positions of the images that the case has.
    """

    def __init__(self, model: Model, case: Inputs) -> None:
        if not isinstance(case, Images):
            raise NoMapsError
        if len(case) != 1:
            raise CbmzooError(f"Give one case, not {len(case):,}.")
        self._model, encoder = model, model.encoder
        image = encoder.image.fitted(case.extremes)
        self._traces = {
            number: Trace(encoder.extractor, image, view)
            for number, view in enumerate(case.views[0])
            if view.image is not None
        }
        self.images, self.checked = list(self._traces), dict[str, MapCheck]()
        concepts = model.schema.names if model.has_concepts else []
        self.diagnosis = _free_name("diagnosis", concepts)
        self.region = _free_name("region", concepts) if encoder.regions else None
        self.names = [*concepts, self.diagnosis, *filter(None, [self.region])]
        values = self._stacked({n: trace.features.detach() for n, trace in self._traces.items()})
        self._features = encoder.features_of(case, values).to(values.device)
        predicted = model.from_features(self._features)
        self._chosen = [int(probs.argmax()) for _, probs in predicted.concepts]
        positive = model.config.decision.positive
        self._chosen.append(int(predicted.decided[0]) if positive is None else positive)
        choices = [*(concept.states for concept, _ in predicted.concepts), model.schema.classes]
        self.answers = {
            name: states[chosen]
            for name, states, chosen in zip(self.names, choices, self._chosen, strict=False)
        }

    def of(self, name: str, image: int = 0) -> NDArray[np.float32]:
        """Returns a map, from 0 to 1, with the height and the width of the original image.

        Args:
            name: One of `names`.
            image: Which of the case's images, from 0.
        """
        if image not in self._traces:
            raise CbmzooError(f"This case has no image {image}. It has {self.images}.")
        heats, rule = self._heats(self._number(name)), self._model.encoder.image
        heat = rule.unplace(heats[image], self._traces[image].shape)
        return (heat / heat.max().clamp(min=1e-30)).numpy()

    def check(self, name: str) -> MapCheck:
        """Hides the top tenth of the map `name`, and then random tenths, and compares the two."""
        if (number := self._number(name)) == len(self._chosen):
            raise CbmzooError("The region's map is checked against masks, by evaluate --maps.")
        if (name := self.names[number]) not in self.checked:
            moved = float(self._moved(self._heats(number))[number])
            at_random = float(self._moved_at_random[number])
            self.checked[name] = MapCheck(
                moved, at_random, moved > max(LEAST_RATIO * at_random, LEAST_MOVE)
            )
        return self.checked[name]

    @checks_types
    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Writes every map by its name, and returns the file's path.

        Args:
            path: An .npz file. The maps of a case's further images end in " (image 2)" and so on.
            overwrite: Replace that file if it exists.
        """
        path = check_output(path, [".npz"], overwrite=overwrite)
        path.parent.mkdir(parents=True, exist_ok=True)
        # One at a time: all maps of a large image need not fit in memory.
        with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for image in self.images:
                for name in self.names:
                    title = f"{name} (image {image + 1})" if image else name
                    with archive.open(f"{title}.npy", "w", force_zip64=True) as file:
                        np.save(file, self.of(name, image))
        return path

    def __repr__(self) -> str:
        return f"<HeatMaps of {', '.join(self.names)}>"

    def _number(self, name: str) -> int:
        return find_name("map", name, self.names)

    def _stacked(self, by_image: dict[int, Tensor]) -> Tensor:
        """The case's features [1, I, D], from those of each image that it has."""
        missing = torch.zeros_like(by_image[self.images[0]])
        count = self._model.config.image.per_case
        return torch.stack([by_image.get(number, missing) for number in range(count)])[None]

    def _heats(self, number: int) -> dict[int, Tensor]:
        """Each image's map, as the backbone's input lies."""
        if number == len(self._chosen):
            return {n: trace.region().clamp(min=0) for n, trace in self._traces.items()}
        slopes = self._gradient(number)[0]
        credits = {n: trace.credit(slopes[n]) for n, trace in self._traces.items()}
        return {n: torch.maximum(credit, -AGAINST * credit) for n, credit in credits.items()}

    @torch.enable_grad()
    def _gradient(self, number: int) -> Tensor:
        """[1, I, D] the gradient of an answer's log-odds by the features."""
        model, values = self._model, self._features.values.clone().requires_grad_()
        unknown = torch.tensor(model.known(None), device=values.device)
        bottleneck = model.network(self._features.with_values(values), unknown)
        blocks = bottleneck.probs[0].split(model.schema.sizes) if model.has_concepts else ()
        concept_odds = list(map(_log_odds, map(_logs, blocks), self._chosen))
        if number < len(concept_odds):
            return _slope(concept_odds[number], values)
        # A concept that is certain or hard passes no gradient, however much it decides. So each
        # also gets the mean slope on its way from undecided, as in DeepLIFT's rescale rule.
        score = _log_odds(model.network.diagnose(bottleneck)[0], self._chosen[number])
        for odds, effect in zip(concept_odds, self._effects() if blocks else (), strict=True):
            score = score + odds * effect / (2 * max(float(odds.detach()), 2))
        return _slope(score, values)

    def _effects(self) -> list[float]:
        """What each concept's state adds to the diagnosis's log-odds, over its other states."""
        model, (concept, position) = self._model, every_state(self._model.schema)
        hidden = model.predictor.hidden(self._features)[[0] * len(concept)]
        known = torch.tensor(model.known(None, len(concept)))
        known = known.scatter(1, concept[:, None], position[:, None])
        outcomes = _log_odds(model.predictor.uncalibrated(hidden, known).T, self._chosen[-1])
        pairs = zip(outcomes.split(model.schema.sizes), self._chosen, strict=False)
        return [float((odds[state] - odds).sum()) / max(len(odds) - 1, 1) for odds, state in pairs]

    def _complements(self, features: Features) -> Tensor:
        """[maps] 1 less each answer's probability, which rounds less than that probability."""
        predicted = self._model.from_features(features)
        blocks = [*(probs[0] for _, probs in predicted.concepts), predicted.classes[0]]
        return torch.tensor([others.sum() for others in map(np.delete, blocks, self._chosen)])

    def _moved(self, heats: dict[int, Tensor]) -> Tensor:
        """[maps] how far each answer moves when the hottest part of `heats` is hidden."""
        values = {n: t.features_without(heats[n], HIDDEN_SHARE) for n, t in self._traces.items()}
        covered = self._features.with_values(self._stacked(values))
        return (self._complements(covered) - self._complements(self._features)).abs()

    @cached_property
    def _moved_at_random(self) -> Tensor:
        # Each case has its own random seed, so that their luck evens out over a dataset.
        features = self._features
        total = features.values.abs().sum() + features.given.abs().nansum()
        if statuses_vary(self._model.config.image):
            total += features.statuses.sum()
        rng = torch.Generator().manual_seed(int(10 * total))
        trials = [
            self._moved({n: trace.noise(rng) for n, trace in self._traces.items()})
            for _ in range(RANDOM_TRIALS)
        ]
        return torch.stack(trials).mean(0)


@checks_types
def heat_maps(model: ModelLike, image: Any, *, mask: Any = None, given: Any = None) -> HeatMaps:
    """Finds where in a case's image each concept, and the diagnosis, is decided.

    `model`, `image`, `mask` and `given` are those of `explain`.
    """
    model = as_model(model)
    return HeatMaps(model, model.read(image, mask, given).inputs)


def _free_name(name: str, taken: list[str]) -> str:
    numbered = (f"{name} ({n})" if n > 1 else name for n in count(1))
    return next(free for free in numbered if free not in taken)


def _logs(probs: Tensor) -> Tensor:
    return probs.clamp(min=1e-30).log()


def _log_odds(log_probs: Tensor, chosen: int) -> Tensor:
    others = torch.cat([log_probs[:chosen], log_probs[chosen + 1 :]])
    return log_probs[chosen] - others.logsumexp(0) if len(others) else log_probs[chosen] * 0


def _slope(score: Tensor, features: Tensor) -> Tensor:
    if not score.requires_grad:
        return torch.zeros_like(features)
    (slope,) = torch.autograd.grad(score, features, retain_graph=True, materialize_grads=True)
    return slope.nan_to_num(0)
