"""Model: a trained network with its config, and the one path from inputs to predictions."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from cbmzoo._helpers.progress import progress
from cbmzoo._helpers.text import OLDER_MODEL, model_labelled_caution
from cbmzoo.data.cases import Indices
from cbmzoo.data.image.decoding import ImageError
from cbmzoo.data.inputs import Inputs
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.sources.survey import with_file_facts
from cbmzoo.data.sources.unlabelled import Unlabelled, read_inputs
from cbmzoo.errors import CbmzooError
from cbmzoo.model.cautions import unfitted_cases
from cbmzoo.model.config import Config
from cbmzoo.model.corrections import (
    ManyCorrections,
    check_row_order,
    encode_corrections,
    given_cells,
)
from cbmzoo.model.decision import Cuts
from cbmzoo.model.effects import Effects
from cbmzoo.model.encoder import Encoder, naming_input
from cbmzoo.model.familiarity import Familiarity
from cbmzoo.model.guarantee import NO_GUARANTEE
from cbmzoo.model.predictions import Floats, PredictionList, Predictions
from cbmzoo.model.predictor import Predictor, Probabilities
from cbmzoo.nn import Network
from cbmzoo.nn.features import MASKED, PLAIN, Features
from cbmzoo.recipes.settings import Settings
from cbmzoo.schema import UNKNOWN, Schema

log = logging.getLogger(__name__)
_UNFITTED = (
    "too few held-out patients had exactly these images and masks to choose a threshold for them. "
    "Leave out a mask (--mask none) or an image that was rare in training, or train on more such "
    "patients."
)
_NO_FAMILIARITY = "This model was trained on too few patients to detect an unfamiliar image."


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Predicts concepts and a diagnosis. `cbmzoo.load` and `cbmzoo.train` make one.

    Attributes:
        config: All that `config.json` holds.
        schema: Its classes, and its concepts with their states.
        settings: The options of its method, backbone and training.
        network: The torch modules.
        folder: Its run folder, if it came from one.
        familiarity: What detects an unfamiliar image. Format 1, and a handful of cases, give none.
        effects: What it has learnt. None in format 1, and without concepts.
    """

    config: Config
    settings: Settings
    network: Network
    folder: Path | None = None
    familiarity: Familiarity | None = None
    effects: Effects | None = None

    def __repr__(self) -> str:
        config = self.config
        return f"<Model {config.method.name} on {config.data.name}, with {config.backbone.name}>"

    @cached_property
    def schema(self) -> Schema:
        """Returns its classes, concepts and given inputs."""
        return self.config.vocabulary

    @cached_property
    def encoder(self) -> Encoder:
        """Returns what turns its inputs into features."""
        return Encoder.of(self.network, self.settings, self.schema)

    @cached_property
    def predictor(self) -> Predictor:
        """Returns what turns features and corrections into probabilities."""
        return Predictor(self.network, self.config)

    def with_config(self, **changes: Any) -> Self:
        """Returns a model with the same weights, and with `changes` in its config."""
        return replace(self, config=self.config.model_copy(update=changes))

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
        """Lists the concepts whose accuracy and AUROC were both poor on held-out cases."""
        return [name for name, score in self.config.concept_quality.items() if not score.reliable]

    @property
    def about_concepts(self) -> list[str]:
        """Lists a sentence if some of its concepts are model-labelled, and none otherwise."""
        names = self.schema.model_labelled if self.has_concepts else []
        quality = self.config.concept_quality
        return model_labelled_caution({n: quality[n].n if n in quality else 0 for n in names})

    @property
    def notes(self) -> list[str]:
        """Lists the sentences that go with its predictions: its threshold, and what it lacks."""
        notes = [*self.config.decision_notes, *self.about_concepts]
        if self.has_concepts and self.schema.declarations and not self.config.is_monotone:
            notes.append(NO_GUARANTEE)
        if self.config.saved_in_format == 1:
            return [*notes, OLDER_MODEL]
        return notes if self.familiarity else [*notes, _NO_FAMILIARITY]

    def predict(
        self,
        images: Any,
        correct: ManyCorrections | None = None,
        *,
        mask: Any = None,
        given: ManyCorrections | None = None,
    ) -> PredictionList:
        """Predicts each image's concepts and diagnosis. One image gives a list of one.

        An image that cannot be read raises an error. `cbmzoo.predict` goes on instead.

        Args:
            images: A path, a folder, a PIL image or an array, or several of them. Or a table, a
                DataFrame or a `Data` whose rows name them. For a model of embeddings: vectors.
                For a model of several images: one case's, with None for a missing one, or a list
                of such lists.
            correct: Concepts and their true states, for every image. Or a list or a DataFrame
                with the corrections of each image, in their order.
            mask: An image's mask or `Box`, or a list with one or None for each image. Without
                one, a model that was trained with masks finds the region itself.
            given: What the model is told, such as {"age": 54}, in the forms of `correct`.
        """
        predictions = self.predictions(images, correct, mask=mask, given=given, keep_going=False)
        return PredictionList(predictions)

    def predictions(
        self,
        images: Any,
        correct: ManyCorrections | None = None,
        *,
        mask: Any = None,
        given: ManyCorrections | None = None,
        keep_going: bool = True,
    ) -> Predictions:
        """Predicts as `predict` does, into arrays that take little memory for many cases.

        `images`, `correct`, `mask` and `given` are those of `predict`. With `keep_going`, an
        unusable image gets its reason, rather than raising an error.
        """
        cases = self.read(images, mask, given)
        count, start, errors = len(cases.inputs), 0, dict[int, str]()
        check_row_order(correct, cases.index)
        known = self.known(correct, count)
        classes = np.empty((count, len(self.schema.classes)), np.float32)
        states = np.empty((count, sum(self.schema.sizes) if self.has_concepts else 0), np.float32)
        familiar, blocks = np.ones(count, bool), []
        with progress(range(count), "Predicting") as bar:
            for block, unusable in self._blocks(cases.inputs):
                for row, error in sorted(unusable.items()):
                    if not keep_going:
                        raise naming_input(error, cases.names[start + row])
                    errors[start + row] = _reason(error)
                rows = slice(start, start := start + len(block))
                classes[rows], states[rows] = self._row_by_row(block, known[rows])
                familiar[rows] = self._familiar(block)
                # Only the statuses and given inputs are kept, so that memory stays small.
                blocks.append(block.with_values(torch.empty(len(block), 0)))
                bar.update(len(block))
        features, failed = Features.cat(blocks), list(errors)
        predictions = self._decided(classes, states, known, familiar, features)
        # A model of format 2 predicts such cases as it did, but must not seem to keep its aim.
        unfitted = int(np.delete(self.unfitted(features), failed).sum())
        for sentence in unfitted_cases(unfitted, self.config.decision.aim):
            log.warning(sentence)
        classes[failed], states[failed], predictions.decided[failed] = np.nan, np.nan, UNKNOWN
        predictions = predictions.with_inputs(cases.inputs, regions=self.config.image.regions)
        return replace(
            predictions, names=cases.names, errors=errors, ids=cases.ids, index=cases.index
        )

    def from_features(self, features: Features, known: Indices | None = None) -> Predictions:
        """Predicts from the encoder's `features`, with the corrections `known` [N, G]."""
        known = self.known(None, len(features)) if known is None else known
        hidden = self.predictor.hidden(features)
        classes, states = self.predictor.from_hidden(hidden, torch.tensor(known))
        familiar = self._familiar(features)
        return self._decided(classes.numpy(), states.numpy(), known, familiar, features)

    def cuts(self, features: Features) -> Cuts | None:
        """Returns the cuts of each case's condition, from its `features`. None before format 3."""
        if (table := self.predictor.table) is None:
            return None
        conditions = table.match(features).cpu()
        return Cuts(
            table.thresholds[conditions].numpy(), table.least_candidates[conditions].numpy()
        )

    def unfitted(self, features: Features) -> NDArray[np.bool_]:
        """Marks the cases, by their `features`, whose condition the model was not fitted for."""
        if self.predictor.table:
            return ~self.predictor.table.has_images(features.statuses).cpu().numpy()
        fullest = MASKED if self.config.image.regions else PLAIN
        return ((features.statuses < fullest).any(1) | features.given.isnan().any(1)).cpu().numpy()

    def encode(self, image: Any) -> Features:
        """Returns the features of one `image`, or of one case from `read`."""
        case = image if isinstance(image, Unlabelled) else self.read(image)
        if len(case.inputs) != 1:
            raise CbmzooError(f"Give one case, not {len(case.inputs):,}.")
        features, errors = next(self._blocks(case.inputs))
        if errors:
            raise naming_input(errors[0], case.names[0])
        return features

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

    def read(
        self, images: Any, mask: Any = None, given: ManyCorrections | None = None
    ) -> Unlabelled:
        """Finds the cases that `images`, `mask` and `given` stand for in `predict`."""
        image, columns = self.config.image, self.config.data.columns
        cases = read_inputs(images, mask, ModelFacts(columns, self.schema, image))
        inputs = with_file_facts(
            cases.inputs, image, image.mask_convention, masks_in_table=cases.masks_in_table
        )
        check_row_order(given, cases.index, "given")
        cells = given_cells(given, len(inputs), self.schema, columns)
        return replace(cases, inputs=replace(inputs, given={**inputs.given, **cells}))

    def _blocks(self, inputs: Inputs) -> Iterator[tuple[Features, dict[int, CbmzooError]]]:
        """The encoder's blocks. A case whose images and masks have no threshold is an error too."""
        for features, errors in self.encoder.blocks(inputs):
            if self.config.conditions:
                for row in np.flatnonzero(self.unfitted(features)).tolist():
                    errors.setdefault(row, CbmzooError(_UNFITTED))
            yield features, errors

    def _familiar(self, features: Features) -> NDArray[np.bool_]:
        if self.familiarity is None:
            return np.ones(len(features), bool)
        return self.familiarity(features.to("cpu")).numpy()

    def _decided(
        self,
        classes: Floats,
        states: Floats,
        known: Indices,
        familiar: NDArray[np.bool_],
        features: Features,
    ) -> Predictions:
        decision, cuts, thresholds = self.config.decision, self.cuts(features), {}
        if decision.threshold is not None:
            by_case = cuts.threshold if cuts else np.full(len(classes), decision.threshold)
            thresholds = {self.schema.classes[decision.positive or 0]: by_case}
        return Predictions(
            self.schema,
            [None] * len(classes),
            classes,
            states,
            known,
            decision.of(classes, cuts),
            candidates=decision.candidates(classes, cuts),
            familiar=familiar if self.familiarity else None,
            thresholds=thresholds,
            ignored=self._ignored(features),
        )

    def _ignored(self, features: Features) -> NDArray[np.bool_] | None:
        """Marks the known given inputs [N, J] that a case's condition goes without."""
        if (table := self.predictor.table) is None:
            return None
        used = table.used(features.given, table.match(features))
        return (used.isnan() & ~features.given.isnan()).cpu().numpy()

    def _row_by_row(self, features: Features, known: Indices) -> Probabilities:
        """Predicts one case at a time, so that not even its rounding depends on the others."""
        hidden = map(self.predictor.hidden, features.split(1))
        rows = map(self.predictor.from_hidden, hidden, torch.tensor(known).split(1))
        return Probabilities(*map(torch.cat, zip(*rows, strict=True)))


def _reason(error: CbmzooError) -> str:
    return error.reason if isinstance(error, ImageError) else str(error)
