"""Model: a trained network with its config, and the one path from inputs to predictions."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cbmzoo._helpers.progress import progress
from cbmzoo.data.cases import Indices
from cbmzoo.data.image.decoding import ImageError
from cbmzoo.data.unlabelled import unlabelled
from cbmzoo.errors import CbmzooError
from cbmzoo.model.config import Config
from cbmzoo.model.corrections import ManyCorrections, encode_corrections, refuse_another_order
from cbmzoo.model.encoder import Encoder
from cbmzoo.model.predictions import PredictionList, Predictions
from cbmzoo.model.predictor import Predictor, Probabilities
from cbmzoo.nn import Network, Strategy
from cbmzoo.nn.layers import Neck
from cbmzoo.recipes.settings import Settings
from cbmzoo.schema import UNKNOWN, Schema


class Model:
    """Predicts concepts and a diagnosis. `cbmzoo.load` and `cbmzoo.train` make one.

    Attributes:
        config: All that `config.json` holds.
        schema: Its classes, and its concepts with their states.
        network: The torch modules.
        folder: Its run folder, if it came from one.
    """

    def __init__(self, config: Config, settings: Settings, network: Network) -> None:
        self.config, self.schema = config, config.vocabulary
        self.network = network.eval().requires_grad_(False)
        self.folder: Path | None = None
        self.encoder = Encoder(network.backbone, settings.backbone, settings.image)
        self.predictor = Predictor(network, config.temperature)

    def __repr__(self) -> str:
        config = self.config
        return f"<Model {config.method.name} on {config.data.name}, with {config.backbone.name}>"

    @property
    def has_concepts(self) -> bool:
        """Tells whether there are concepts to check and correct, as there are not in `standard`."""
        return bool(self.network.concept_head.slices)

    @property
    def reads_images(self) -> bool:
        """Tells whether its inputs are images, rather than vectors."""
        return self.config.image.vector is None

    @property
    def unreliable_concepts(self) -> list[str]:
        """Lists the concepts that it predicted no better than their base rate in validation."""
        return [name for name, own in self.config.concept_quality.items() if not own.reliable]

    def predict(self, images: Any, correct: ManyCorrections | None = None) -> PredictionList:
        """Predicts each image's concepts and diagnosis. One image gives a list of one.

        An image that cannot be read raises an error. `cbmzoo.predict` goes on instead.

        Args:
            images: A path, a folder, a PIL image or an array, or several of them. Or a table, a
                DataFrame or a `Data` whose rows name them. For a model of embeddings: vectors.
            correct: Concepts and their true states, for every image. Or a list or a DataFrame
                with the corrections of each image, in their order.
        """
        return PredictionList(self.predictions(images, correct, keep_going=False))

    def predictions(
        self, images: Any, correct: ManyCorrections | None = None, *, keep_going: bool = True
    ) -> Predictions:
        """Predicts as `predict` does, into arrays that take little memory for many cases.

        Args:
            images: As in `predict`.
            correct: As in `predict`.
            keep_going: Give an unusable image its reason, rather than raise an error.
        """
        given = unlabelled(images, self.config.data.columns, self.config.image.vector)
        count, start, errors = len(given.inputs), 0, dict[int, str]()
        refuse_another_order(correct, given.index)
        known = self.known(correct, count)
        classes = np.empty((count, len(self.schema.classes)), np.float32)
        states = np.empty((count, sum(self.schema.sizes) * self.has_concepts), np.float32)
        with progress(range(count), "Predicting") as bar:
            for block in self.encoder.blocks(given.inputs):
                for row, error in block.errors.items():
                    if not keep_going:
                        raise _named(error, given.names[start + row])
                    errors[start + row] = _reason(error)
                rows = slice(start, start := start + len(block.values))
                classes[rows], states[rows] = self._row_by_row(block.values, known[rows])
                bar.update(len(block.values))
        decided, unusable = self.config.decision.of(classes), list(errors)
        classes[unusable], states[unusable], decided[unusable] = np.nan, np.nan, UNKNOWN
        return Predictions(
            self.schema,
            given.names,
            classes,
            states,
            known,
            decided,
            errors,
            given.ids,
            given.index,
        )

    def from_features(self, features: Tensor, known: Indices | None = None) -> Predictions:
        """Predicts from the encoder's `features` [N, D], with the corrections `known` [N, G]."""
        known = self.known(None, len(features)) if known is None else known
        hidden = self.predictor.hidden(features)
        classes, states = (
            part.numpy() for part in self.predictor.given(hidden, torch.tensor(known))
        )
        decided = self.config.decision.of(classes)
        return Predictions(self.schema, [None] * len(features), classes, states, known, decided)

    def encode(self, image: Any) -> Tensor:
        """Returns the features [D] of one `image`, which no correction changes."""
        given = unlabelled(image, self.config.data.columns, self.config.image.vector)
        if len(given.inputs) != 1:
            raise CbmzooError(f"Give one image, not {len(given.inputs):,}.")
        block = next(self.encoder.blocks(given.inputs))
        if block.errors:
            raise _named(block.errors[0], given.names[0])
        return block.values[0]

    def known(self, correct: ManyCorrections | None, count: int = 1) -> Indices:
        """Turns `correct` into a state's position, or -1, for `count` cases and each concept."""
        known = encode_corrections(correct, count, self.schema, self.config.data.columns)
        if (known != UNKNOWN).any():
            self.need_concepts()
        return known

    def need_concepts(self) -> None:
        """Raises an error if the model has no concepts."""
        if not self.has_concepts:
            raise CbmzooError(
                f"A '{self.config.method.name}' model has no concepts to correct. "
                "Train a concept-based method instead."
            )

    def revise(self, **changes: Any) -> None:
        """Puts `changes` into the config, as training does with what it fits after the weights."""
        self.config = self.config.model_copy(update=changes)
        self.predictor.temperature = self.config.temperature

    def _row_by_row(self, features: Tensor, known: Indices) -> Probabilities:
        """Predicts one case at a time, so that not even its rounding depends on the others."""
        rows = [
            self.predictor.given(self.predictor.hidden(own), corrections)
            for own, corrections in zip(
                features.split(1), torch.tensor(known).split(1), strict=True
            )
        ]
        return Probabilities(*map(torch.cat, zip(*rows, strict=True)))


def _reason(error: CbmzooError) -> str:
    return error.reason if isinstance(error, ImageError) else str(error)


def _named(error: CbmzooError, name: str | None) -> CbmzooError:
    """An error that says which input it is about."""
    return (
        error
        if str(error)[0].isupper()
        else CbmzooError(f"Cannot use {name or 'an input'}: {error}")
    )


def build_network(
    settings: Settings, schema: Schema, *, initialise: bool
) -> tuple[Network, Strategy]:
    """An untrained network. `initialise` is False when saved weights will follow."""
    backbone = settings.backbone.build(settings.image, initialise=initialise)
    neck = Neck(backbone, settings.neck, drifting=settings.backbone.finetune)
    concept_head, label_head, strategy = settings.method.build(schema, neck.width)
    return Network(backbone, neck, concept_head, label_head), strategy
