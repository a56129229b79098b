"""A trained model: predicting with it, saving it and loading it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from cbmzoo.config import Config
from cbmzoo.data.images import ImageSource, decode
from cbmzoo.devices import choose_device
from cbmzoo.errors import CbmzooError
from cbmzoo.features import Extractor
from cbmzoo.nn import Network, Strategy
from cbmzoo.nn.layers import Neck
from cbmzoo.progress import progress
from cbmzoo.schema import Schema
from cbmzoo.settings import Settings

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_ROWS_AT_ONCE = 64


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
    def __init__(
        self, config: Config, settings: Settings, network: Network, folder: Path | None = None
    ) -> None:
        self.config, self.schema, self.folder = config, config.vocabulary, folder
        self.network = network.eval().requires_grad_(False)
        self.extractor = Extractor(network.backbone, settings.backbone, settings.image)

    @property
    def has_concepts(self) -> bool:
        return bool(self.network.concept_head.slices)

    def predict(
        self, images: ImageSource | Iterable[ImageSource], correct: Mapping[str, str] | None = None
    ) -> list[Prediction]:
        """A prediction for each path, PIL image or array. One image gives a list of one.

        `correct` maps concepts to their true states, and applies to every image.
        """
        if correct and not self.has_concepts:
            raise CbmzooError(
                f"A '{self.config.method.name}' model has no concepts to correct. "
                "Train a concept-based method instead."
            )
        known = self.schema.encode(correct or {})
        predictions = []
        for image in progress(_as_list(images), "Predicting"):
            path = str(image) if isinstance(image, str | PathLike) else None
            features = self.extractor.encode(decode(image), path or "the image")
            classes, states = self.infer(features[None], torch.tensor([known]))
            predictions.append(self._name(path, classes[0], states, known))
        return predictions

    @torch.no_grad()
    def infer(self, features: Tensor, known: Tensor) -> tuple[Tensor, Tensor | None]:
        """Backbone features [N, D] and corrections [N, G] -> classes [N, C] and states [N, K].

        Both are probabilities on the CPU. The second is None if the model has no concepts.
        """
        device = next(self.network.parameters()).device
        classes, states = [], []
        for rows, given in zip(
            features.split(_ROWS_AT_ONCE), known.split(_ROWS_AT_ONCE), strict=True
        ):
            neck = self.network.neck(rows.to(device))
            bottleneck = self.network.concept_head(neck, given.to(device))
            classes.append(self.network.diagnose(bottleneck).softmax(-1).cpu())
            if bottleneck.probs is not None:
                states.append(bottleneck.probs.clamp(0, 1).cpu())
        return torch.cat(classes), torch.cat(states) if states else None

    def write(self, folder: Path) -> None:
        """The config and the weights. `Destination.save` makes the whole folder atomic."""
        (folder / CONFIG).write_text(self.config.model_dump_json(indent=2) + "\n", encoding="utf-8")
        weights = {
            name: tensor.cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in self.network.state_dict().items()
        }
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


def _as_list(images: ImageSource | Iterable[ImageSource]) -> list[ImageSource]:
    if isinstance(images, str | PathLike | Image.Image):
        return [images]
    if isinstance(images, np.ndarray | Tensor):
        array = images.numpy(force=True) if isinstance(images, Tensor) else images
        return list(array) if array.ndim == 4 else [array]
    return list(images)


def build_network(
    settings: Settings, schema: Schema, *, initialise: bool
) -> tuple[Network, Strategy]:
    backbone = settings.backbone.build(settings.image, initialise=initialise)
    neck = Neck(backbone.width, settings.neck, drifting=settings.backbone.finetune)
    concept_head, label_head, strategy = settings.method.build(schema, neck.width)
    return Network(backbone, neck, concept_head, label_head), strategy


def load(model: str | Path, *, device: str = "auto") -> Model:
    """Open a saved model or a run folder. Nothing is downloaded."""
    folder = Path(model).expanduser()
    if folder.name in (CONFIG, WEIGHTS) and folder.is_file():
        folder = folder.parent
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            cause = f"has no {name}" if folder.is_dir() else "is not a folder"
            raise CbmzooError(f"{folder} {cause}. Give the folder that `cbmzoo train` wrote.")
    config = Config.read(folder / CONFIG)
    with torch.random.fork_rng([]):
        settings = config.settings()
        network, _ = build_network(settings, config.vocabulary, initialise=False)
    try:
        network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except SafetensorError as error:
        raise CbmzooError(f"{folder / WEIGHTS} is damaged ({error}). Copy it again.") from None
    except RuntimeError:
        raise CbmzooError(
            f"The weights in {folder} do not fit its {CONFIG}. Copy both from the same run."
        ) from None
    return Model(config, settings, network.to(choose_device(device)), folder)
