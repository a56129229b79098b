"""A trained model: predicting with it, and writing it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from cbmzoo.config import Config
from cbmzoo.data.images import ImageSource, decode
from cbmzoo.data.spellings import respell
from cbmzoo.errors import CbmzooError, fold
from cbmzoo.features import Extractor
from cbmzoo.folders import CONFIG, WEIGHTS
from cbmzoo.nn import Bottleneck, Network, Strategy
from cbmzoo.nn.layers import Neck
from cbmzoo.progress import progress
from cbmzoo.schema import Schema
from cbmzoo.settings import Settings
from cbmzoo.training.checkpoint import detached

Corrections = Mapping[str, str | float]
"""Concepts and their true states. A numeric concept also takes a number."""
_CODE_AT_ONCE = 2**21


@dataclass(frozen=True)
class Prediction:
    image: str | None
    """The path as it was given; None for an image in memory."""
    label: str
    probabilities: dict[str, float]
    concepts: dict[str, dict[str, float]]
    """Each concept's states with their probabilities. Empty if the model has no concepts."""
    corrections: dict[str, str]


class Model:
    folder: Path | None = None
    """Its run folder, if it came from one."""
    _rows_at_once: int | None = None

    def __init__(self, config: Config, settings: Settings, network: Network) -> None:
        self.config, self.schema = config, config.vocabulary
        self.network = network.eval().requires_grad_(False)
        self.extractor = Extractor(network.backbone, settings.backbone, settings.image)

    @property
    def has_concepts(self) -> bool:
        return bool(self.network.concept_head.slices)

    @property
    def unreliable_concepts(self) -> list[str]:
        """Those that it predicted no better than their base rate on validation data."""
        return [name for name, own in self.config.concept_quality.items() if not own.reliable]

    def predict(
        self, images: ImageSource | Iterable[ImageSource], correct: Corrections | None = None
    ) -> list[Prediction]:
        """A prediction for each path, PIL image or array. One image gives a list of one.

        `correct` maps concepts to their true states, and applies to every image.
        """
        known = self.known(correct)
        predictions = []
        for image in progress(self._as_list(images), "Predicting"):
            classes, states = self.infer(self.encode(image)[None], torch.tensor([known]))
            path = str(image) if isinstance(image, str | PathLike) else None
            predictions.append(self._name(path, classes[0], states, known))
        return predictions

    def known(self, correct: Corrections | None) -> list[int]:
        """Corrections by name -> a state index for each concept, -1 where there is none."""
        if correct:
            self.need_concepts()
        return self.schema.encode({n: self._merged(n, s) for n, s in (correct or {}).items()})

    def _merged(self, name: str, state: str | float) -> str | float:
        """The state that a spelling was merged into when the model's table was read."""
        columns = self.config.data.columns
        for column, rules in columns.concepts.items() if columns else ():
            if fold(column) == fold(name) and rules.merge:
                return respell([str(state)], rules.merge)[0]
        return state

    def need_concepts(self) -> None:
        if not self.has_concepts:
            raise CbmzooError(
                f"A '{self.config.method.name}' model has no concepts to correct. "
                "Train a concept-based method instead."
            )

    def encode(self, image: ImageSource) -> Tensor:
        """One image's features [D]. This is the slow part, and corrections do not change it."""
        length = self.config.image.vector
        if length is None:
            name = image if isinstance(image, str | PathLike) else "the image"
            return self.extractor.encode(decode(image, self.extractor.image), name)
        try:
            values = image.split(",") if isinstance(image, str) else image
            vector = np.array(values, dtype=np.float32).reshape(1, length)
        except (TypeError, ValueError):
            raise CbmzooError(
                f"This model reads no images, but {length} numbers with commas between them."
            ) from None
        return self.extractor.forward(torch.from_numpy(vector))[0]

    def infer(self, features: Tensor, known: Tensor) -> tuple[Tensor, Tensor | None]:
        """Backbone features [N, D] and corrections [N, G] -> classes [N, C] and states [N, K].

        Both are probabilities on the CPU. The second is None if the model has no concepts.
        """
        return self.infer_from_neck(self.neck(features), known)

    def infer_from_neck(self, hidden: Tensor, known: Tensor) -> tuple[Tensor, Tensor | None]:
        """As `infer`, for trying many corrections on the output of `neck`."""
        log_probs, states = self.uncalibrated(hidden, known)
        return (log_probs / self.config.temperature).softmax(-1), states

    @torch.no_grad()
    def neck(self, features: Tensor) -> Tensor:
        hidden: Tensor = self.network.neck(features.to(next(self.network.parameters()).device))
        return hidden

    def uncalibrated(self, hidden: Tensor, known: Tensor) -> tuple[Tensor, Tensor | None]:
        """Class log-probabilities before the temperature, and state probabilities."""
        classes, states = [], []
        for bottleneck in self.bottlenecks(hidden, known):
            classes.append(self.network.diagnose(bottleneck).cpu())
            if bottleneck.probs is not None:
                states.append(bottleneck.probs.clamp(0, 1).cpu())
        return torch.cat(classes), torch.cat(states) if states else None

    @torch.no_grad()
    def bottlenecks(self, hidden: Tensor, known: Tensor) -> Iterator[Bottleneck]:
        """As many rows at a time as keep the code small, however many samples a head draws."""
        head, known = self.network.concept_head, known.to(hidden.device)
        if self._rows_at_once is None:
            size = head(hidden[:1], known[:1]).code.numel()
            self._rows_at_once = max(1, min(256, _CODE_AT_ONCE // size))
        for start in range(0, len(hidden), self._rows_at_once):
            rows = slice(start, start + self._rows_at_once)
            yield head(hidden[rows], known[rows])

    def write(self, folder: Path) -> None:
        """The config and the weights. `Destination.save` makes the whole folder atomic."""
        (folder / CONFIG).write_text(self.config.model_dump_json(indent=2) + "\n", encoding="utf-8")
        weights = detached(self.network.state_dict())
        # Written by hand because `save_file` ignores the umask, which locks colleagues out.
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))

    def _name(
        self, path: str | None, classes: Tensor, states: Tensor | None, known: list[int]
    ) -> Prediction:
        concepts = self.schema.concepts if states is not None else ()
        blocks = states[0].split(self.schema.sizes) if states is not None else ()
        return Prediction(
            path,
            self.schema.classes[int(classes.argmax())],
            dict(zip(self.schema.classes, classes.tolist(), strict=True)),
            {
                concept.name: dict(zip(concept.states, block.tolist(), strict=True))
                for concept, block in zip(concepts, blocks, strict=True)
            },
            {
                c.name: c.states[i]
                for c, i in zip(self.schema.concepts, known, strict=True)
                if i >= 0
            },
        )

    def _as_list(self, images: ImageSource | Iterable[ImageSource]) -> list[ImageSource]:
        if isinstance(images, str | PathLike | Image.Image):
            return [images]
        if isinstance(images, np.ndarray | Tensor):
            array = images.numpy(force=True) if isinstance(images, Tensor) else images
            stacked = array.ndim == (2 if self.config.image.vector else 4)
            return list(array) if stacked else [array]
        return list(images)


def build_network(
    settings: Settings, schema: Schema, *, initialise: bool
) -> tuple[Network, Strategy]:
    backbone = settings.backbone.build(settings.image, initialise=initialise)
    neck = Neck(backbone, settings.neck, drifting=settings.backbone.finetune)
    concept_head, label_head, strategy = settings.method.build(schema, neck.width)
    return Network(backbone, neck, concept_head, label_head), strategy
