"""Model: a trained network with its config, and the one path from inputs to predictions."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cbmzoo._helpers.progress import progress
from cbmzoo._helpers.text import OLDER_MODEL, model_labelled_caution
from cbmzoo.data.cases import Indices
from cbmzoo.data.image.decoding import ImageError
from cbmzoo.data.image.preprocessing import MIN_NATIVE_SIDE
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.sources.survey import surveyed
from cbmzoo.data.sources.unlabelled import Unlabelled, read_inputs
from cbmzoo.errors import CbmzooError
from cbmzoo.model.cautions import unfitted_cases
from cbmzoo.model.conditions import MASKED, PLAIN
from cbmzoo.model.config import Config
from cbmzoo.model.corrections import (
    ManyCorrections,
    encode_corrections,
    given_cells,
    refuse_another_order,
)
from cbmzoo.model.decision import Cuts
from cbmzoo.model.effects import Effects
from cbmzoo.model.encoder import Encoder, about
from cbmzoo.model.familiarity import Familiarity
from cbmzoo.model.predictions import Floats, PredictionList, Predictions
from cbmzoo.model.predictor import Predictor, Probabilities
from cbmzoo.nn import Backbone, Network, Strategy
from cbmzoo.nn.given import GivenInputs
from cbmzoo.nn.layers import Neck
from cbmzoo.nn.regions import Regions
from cbmzoo.recipes.settings import Settings
from cbmzoo.schema import UNKNOWN, Schema

log = logging.getLogger(__name__)
_UNFITTED = (
    "too few held-out patients had just these images and masks to choose a threshold for them. "
    "Leave out a mask (--mask none) or an image that was rare in training, or train on more such "
    "patients."
)
_TOO_FEW_TO_TELL = "This model learnt from too few patients to tell an unfamiliar image."


class Model:
    """Predicts concepts and a diagnosis. `cbmzoo.load` and `cbmzoo.train` make one.

    Attributes:
        config: All that `config.json` holds.
        schema: Its classes, and its concepts with their states.
        network: The torch modules.
        folder: Its run folder, if it came from one.
        familiarity: What tells an unfamiliar image. Format 1, and a handful of cases, give none.
        effects: What it has learnt. None in format 1, and without concepts.
    """

    def __init__(self, config: Config, settings: Settings, network: Network) -> None:
        self.config, self.schema = config, config.vocabulary
        self.network = network.eval().requires_grad_(False)
        self.folder: Path | None = None
        self.encoder = Encoder.of(network, settings, self.schema)
        self.predictor = Predictor(network, config)
        self.familiarity: Familiarity | None = None
        self.effects: Effects | None = None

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
        """Lists the concepts whose accuracy and AUROC were both poor on held-out cases."""
        return [name for name, own in self.config.concept_quality.items() if not own.reliable]

    @property
    def about_concepts(self) -> list[str]:
        """Lists a sentence if some of its concepts are model-labelled, and none otherwise."""
        names, quality = self.schema.model_labelled * self.has_concepts, self.config.concept_quality
        return model_labelled_caution({n: quality[n].n if n in quality else 0 for n in names})

    @property
    def notes(self) -> list[str]:
        """Lists the sentences that go with its predictions: its threshold, and what it lacks."""
        notes = [*self.config.about_decision, *self.about_concepts]
        if self.config.calibration is None:
            return [*notes, OLDER_MODEL]
        return notes if self.familiarity else [*notes, _TOO_FEW_TO_TELL]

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
        done = self.predictions(images, correct, mask=mask, given=given, keep_going=False)
        return PredictionList(done)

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

        Args:
            images: As in `predict`.
            correct: As in `predict`.
            mask: As in `predict`.
            given: As in `predict`.
            keep_going: Give an unusable image its reason, rather than raise an error.
        """
        asked = self.read(images, mask, given)
        count, start, errors = len(asked.inputs), 0, dict[int, str]()
        refuse_another_order(correct, asked.index)
        known = self.known(correct, count)
        classes = np.empty((count, len(self.schema.classes)), np.float32)
        states = np.empty((count, sum(self.schema.sizes) * self.has_concepts), np.float32)
        familiar, context = np.ones(count, bool), torch.empty(count, self.encoder.context_width)
        with progress(range(count), "Predicting") as bar:
            for block in self.encoder.blocks(asked.inputs):
                for row, error in sorted((self.refusals(block.values) | block.errors).items()):
                    if not keep_going:
                        raise about(error, asked.names[start + row])
                    errors[start + row] = _reason(error)
                rows = slice(start, start := start + len(block.values))
                classes[rows], states[rows] = self._row_by_row(block.values, known[rows])
                familiar[rows] = self._familiar(block.values)
                context[rows] = self.predictor.apart(block.values)[1]
                bar.update(len(block.values))
        done, unusable = self._decided(classes, states, known, familiar, context), list(errors)
        # A model of format 2 predicts such cases as it did, but must not seem to keep its aim.
        unfitted = int(np.delete(self.unfitted(context), unusable).sum())
        for sentence in unfitted_cases(unfitted, self.config.decision.aim):
            log.warning(sentence)
        classes[unusable], states[unusable], done.decided[unusable] = np.nan, np.nan, UNKNOWN
        done = done.of_inputs(asked.inputs, regions=self.config.image.regions)
        return replace(done, names=asked.names, errors=errors, ids=asked.ids, index=asked.index)

    def from_features(self, features: Tensor, known: Indices | None = None) -> Predictions:
        """Predicts from the encoder's `features` [N, D], with the corrections `known` [N, G]."""
        known = self.known(None, len(features)) if known is None else known
        hidden = self.predictor.hidden(features)
        classes, states = (
            part.numpy() for part in self.predictor.given(hidden, torch.tensor(known))
        )
        return self._decided(classes, states, known, self._familiar(features), features)

    def cuts(self, features: Tensor) -> Cuts | None:
        """Returns the cuts of each case's condition, from its `features`. None before format 3."""
        if (table := self.predictor.table) is None:
            return None
        conditions = self.predictor.conditions(features).cpu()
        return Cuts(
            table.thresholds[conditions].numpy(), table.least_candidates[conditions].numpy()
        )

    def unfitted(self, features: Tensor) -> NDArray[np.bool_]:
        """Marks the cases, by their `features`, whose condition the model was not fitted for."""
        statuses, given = self.predictor.context(features.cpu())
        if self.predictor.table:
            return ~self.predictor.table.has_images(statuses).numpy()
        fullest = MASKED if self.config.image.regions else PLAIN
        return ((statuses < fullest).any(1) | given.isnan().any(1)).numpy()

    def encode(self, image: Any) -> Tensor:
        """Returns the features [D] of one `image`, or of one case from `read`."""
        asked = image if isinstance(image, Unlabelled) else self.read(image)
        if len(asked.inputs) != 1:
            raise CbmzooError(f"Give one case, not {len(asked.inputs):,}.")
        block = next(self.encoder.blocks(asked.inputs))
        if errors := self.refusals(block.values) | block.errors:
            raise about(errors[0], asked.names[0])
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
        self.predictor = Predictor(self.network, self.config)

    def read(
        self, images: Any, mask: Any = None, given: ManyCorrections | None = None
    ) -> Unlabelled:
        """Finds the cases that `images`, `mask` and `given` stand for in `predict`."""
        image, columns = self.config.image, self.config.data.columns
        asked = read_inputs(images, mask, ModelFacts(columns, self.schema, image))
        inputs = surveyed(
            asked.inputs, image, image.mask_convention, masks_in_table=asked.masks_in_table
        )
        refuse_another_order(given, asked.index, "given")
        told = given_cells(given, len(inputs), self.schema, columns)
        return replace(asked, inputs=replace(inputs, given={**inputs.given, **told}))

    def _familiar(self, features: Tensor) -> NDArray[np.bool_]:
        if self.familiarity is None:
            return np.ones(len(features), bool)
        return self.familiarity(self.encoder.whole_images(features.cpu())).numpy()

    def refusals(self, features: Tensor) -> dict[int, CbmzooError]:
        """Returns an error for each row of `features` whose images and masks have no threshold."""
        rows = np.flatnonzero(self.unfitted(features)).tolist() if self.config.conditions else []
        return {row: CbmzooError(_UNFITTED) for row in rows}

    def _decided(
        self,
        classes: Floats,
        states: Floats,
        known: Indices,
        familiar: NDArray[np.bool_],
        context: Tensor,
    ) -> Predictions:
        rule, cuts, thresholds = self.config.decision, self.cuts(context), {}
        if rule.threshold is not None:
            each = cuts.threshold if cuts else np.full(len(classes), rule.threshold)
            thresholds = {self.schema.classes[rule.positive or 0]: each}
        return Predictions(
            self.schema,
            [None] * len(classes),
            classes,
            states,
            known,
            rule.of(classes, cuts),
            candidates=rule.candidates(classes, cuts),
            familiar=familiar if self.familiarity else None,
            thresholds=thresholds,
            ignored=self._ignored(context),
        )

    def _ignored(self, context: Tensor) -> NDArray[np.bool_] | None:
        """Marks the known given inputs [N, J] that a case's condition goes without."""
        if (table := self.predictor.table) is None:
            return None
        given = self.predictor.context(context)[1]
        used = table.used(given, self.predictor.conditions(context))
        return (used.isnan() & ~given.isnan()).cpu().numpy()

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


def build_network(
    settings: Settings, schema: Schema, *, initialise: bool, backbone: Backbone | None = None
) -> tuple[Network, Strategy]:
    """An untrained network. `initialise` is False when saved weights will follow."""
    image, method = settings.image, settings.method
    backbone = backbone or settings.backbone.build(image, initialise=initialise)
    regions = _regions(backbone, settings) if image.regions else None
    deviations = settings.neck.deviations(backbone, regions).repeat(image.per_case)
    probes = sum(schema.sizes) * method.needs_concepts + len(schema.classes)
    neck = Neck(deviations, settings.neck, probes, drifting=settings.backbone.finetune)
    concept_head, label_head, strategy = method.build(schema, neck.width)
    given = GivenInputs(schema.given, len(schema.classes)) if schema.given else None
    return Network(backbone, neck, concept_head, label_head, regions, given), strategy


@torch.no_grad()
def _regions(backbone: Backbone, settings: Settings) -> Regions:
    side = MIN_NATIVE_SIDE if settings.image.fit == "native" else settings.image.size
    maps = backbone.eval().with_maps(torch.zeros(1, 3, side, side))[1]
    if not maps:
        raise CbmzooError(
            f"The backbone {settings.backbone.name} offers no feature maps, so it cannot use "
            "masks or boxes. Choose a timm model with pooling=stages, or add --mask none."
        )
    return Regions([one.shape[1] for one in maps])
