"""`config.json`: all that it takes to rebuild a model, and nothing about any one case."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator
from torch import nn

from cbmzoo import plugins
from cbmzoo._helpers.folders import CONFIG
from cbmzoo._helpers.options import Options
from cbmzoo._helpers.text import collapse_caution, percent
from cbmzoo.data.dataset import About
from cbmzoo.data.description import Columns
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.data.split import SplitOptions
from cbmzoo.errors import CbmzooError, quoted
from cbmzoo.model.calibration import Calibration
from cbmzoo.model.cautions import failed_scores
from cbmzoo.model.conditions import Conditions
from cbmzoo.model.decision import Decision
from cbmzoo.model.format_2_curve import Format2Curve
from cbmzoo.nn import NeckOptions
from cbmzoo.nn.module import MODULE, MODULE_ENTRY
from cbmzoo.recipes.settings import Settings, TrainOptions
from cbmzoo.schema import Concept, Given, Schema

FORMAT_VERSION = 3
MAX_CONFIG_BYTES = 2**22


class Component(Options):
    """A method or backbone, by its registered name. A config never names code to import."""

    name: str
    distribution: str | None = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    options: dict[str, Any]

    @classmethod
    def of(cls, entry: plugins.Entry, options: Options) -> Self:
        values = options.model_dump(mode="json", exclude={"name"})
        return cls(name=entry.name, distribution=entry.distribution, options=values)


class ConceptQuality(Options):
    """How well a concept was predicted on cases that the heads were not trained on."""

    n: int
    accuracy: float | None
    majority_accuracy: float | None
    auroc: float | None
    reliable: bool
    """False unless its accuracy clearly beat the base rate, or its AUROC was clearly over 0.6."""


class Score(Options):
    mean: float | None
    low: float | None
    high: float | None


class CorrectionCounts(Options):
    """What single true corrections did. `SingleCorrections` says what each count is."""

    n: int
    declared: int
    wrong_way: int
    right: int
    spoiled: int
    wrong: int
    mended: int


class TestSummary(Options):
    n: int = 0
    n_with_concepts: int | None = None
    majority_accuracy: float | None = None
    scores: dict[str, Score] = Field(default_factory=dict)
    only_answer: str | None = None
    """The class that the model predicted for every case, if it did so."""
    cross_validated: bool = False
    """Whether the scores are the cross-validation models', as this one was trained on all cases."""
    single_corrections: CorrectionCounts | None = None


class Caveats(Options):
    """What a reader of the scores must know about the data. It holds counts, and names no case."""

    unit: str
    """The unit that the split keeps together and the bootstrap resamples, such as patients."""
    cautions: tuple[str, ...] = ()
    """The caution about tuning, if the recipe was tuned, and the audit's serious findings."""
    handling: tuple[str, ...] = ()
    """What was left out, merged or read as unknown."""


class TrainedOn(Options):
    name: str
    listed: bool
    """Whether `name` is a registered dataset. A user's own table is not named."""
    about: About
    columns: Columns | None
    fingerprint: str
    split: SplitOptions
    test_digest: str
    """One digest over the test cases' ids, to check that the split is drawn again as it was."""
    majority_class: str
    official_split: bool = False
    id_columns: tuple[str, ...] = ()
    """The names of the columns that identify its patients."""
    pixels_digest: str | None = None
    """One digest over all pixels, to recognise the data after a label or a file has changed."""
    caveats: Caveats | None = None
    rare_words: tuple[str, ...] | None = None
    """States, classes and spellings that very few patients have. None in a model of format 1."""
    tuning_trials: int = Field(0, ge=0)
    """The number of trials that tuned its recipe, if they may have seen its test cases."""


class Config(Options):
    format_version: Literal[3] = 3
    saved_in_format: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    """The format that the model was trained and first saved in. An older one lacks later checks."""
    cbmzoo_version: str
    method: Component
    backbone: Component
    backbone_licence: str | None
    backbone_origin: str | None = None
    """Where the pretrained weights came from, in words. Nothing is ever loaded from it."""
    backbone_gated: bool = False
    image: Preprocessing
    neck: NeckOptions
    train: TrainOptions
    recipe: str
    seed: int
    concepts: tuple[Concept, ...]
    classes: tuple[str, ...] = Field(min_length=1)
    given: tuple[Given, ...] = ()
    temperature: float = Field(1.0, ge=0.01, le=100)
    """Divides the log-probabilities of the diagnosis, before the rest of the calibration."""
    calibration: Calibration | None = None
    """None in a model of format 1 or 2."""
    curve: Format2Curve | None = None
    """The calibration of a model of format 2."""
    decision: Decision = Decision()
    conditions: Conditions | None = None
    """None in a model of format 1 or 2."""
    concept_quality: dict[str, ConceptQuality] = Field(default_factory=dict)
    test: TestSummary = TestSummary()
    data: TrainedOn

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.data.majority_class not in self.vocabulary.classes:
            raise ValueError("the majority class is not one of the classes")
        if not set(self.concept_quality) <= set(self.vocabulary.names):
            raise ValueError("concept_quality names a concept that the model lacks")
        if (self.decision.positive or 0) >= len(self.classes):
            raise ValueError("the positive class is not one of the classes")
        if curve := self.curve:
            temperatures = curve.concept_temperatures or curve.by_concept
            counts = {len(curve.by_concept), len(temperatures), len(self.concepts)}
            if len(counts) > 1 or len(self.classes) < 2:
                raise ValueError("the calibration is not for these concepts and classes")
        for condition in self.conditions.fitted if self.conditions else ():
            if (condition.threshold is None) != (self.decision.threshold is None):
                raise ValueError("either all conditions have a threshold, or none has")
        return self

    @classmethod
    def read(cls, path: Path, remedy: str = "Copy the model again.") -> Self:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise CbmzooError(f"{path} is too large to describe a cbmzoo model.")
        try:
            values = json.loads(path.read_text(encoding="utf-8"))
        except (ValueError, RecursionError) as error:
            raise CbmzooError(f"{path} is damaged ({error}). {remedy}") from None
        version = values.get("format_version") if isinstance(values, dict) else None
        if not isinstance(version, int):
            raise CbmzooError(f"{path} does not describe a cbmzoo model.")
        if version > FORMAT_VERSION:
            raise CbmzooError(
                f"{path} has format {version}, and this cbmzoo reads up to {FORMAT_VERSION}. "
                "Upgrade cbmzoo."
            )
        if version in (1, 2):  # What an older format lacks stays unknown.
            values |= {"format_version": FORMAT_VERSION, "saved_in_format": version}
            values["curve"] = values.pop("calibration", None)
        if version == 1 and isinstance(values.get("image"), dict):
            values["image"]["decoder"] = 1  # Images are read as they were in training.
        return cls.parse(values, f"in {path}")

    @property
    def cautions(self) -> list[str]:
        """The cautions that must be shown wherever its test scores are."""
        intervals = {name: score.model_dump() for name, score in self.test.scores.items()}
        return [
            *failed_scores(intervals, self.decision.aim),
            *collapse_caution(self.test.only_answer),
            *(self.data.caveats.cautions if self.data.caveats else ()),
        ]

    @property
    def is_monotone(self) -> bool:
        """Whether its label head and its calibration keep to any declared direction."""
        return self.calibration is not None and self.calibration.usual_states is not None

    @property
    def has_guarantee(self) -> bool:
        """Whether directions were declared, and no correction can go against one."""
        return self.is_monotone and any(concept.suggests for concept in self.concepts)

    @property
    def optional_inputs(self) -> list[str]:
        """Describes each input that a case may lack."""
        inputs = [f"'{given.name}'" for given in self.given]
        if self.image.regions:
            inputs.append("a mask")
        if self.image.per_case > 1:
            inputs.append("one of its images")
        return inputs

    @property
    def decision_notes(self) -> list[str]:
        """Sentences about the threshold, and about the cases that it does not hold for."""
        sentences, optional = self.decision.threshold_notes(self.classes), self.optional_inputs
        lacking = optional[0] if len(optional) == 1 else f"one or more of {', '.join(optional)}"
        if optional and self.saved_in_format == 2:
            promises = "that aim, its probabilities" if sentences else "its probabilities"
            sentences.append(
                f"This model is from an older cbmzoo, so {promises} and its candidates do not hold "
                f"for a case without {lacking}. Train it again to fix that."
            )
        elif sentences and self.conditions and len(self.conditions.fitted) > 1:
            thresholds = [condition.threshold or 0 for condition in self.conditions.fitted[1:]]
            ends = dict.fromkeys(map(percent, [min(thresholds), max(thresholds)]))
            sentences.append(
                f"A case without {lacking} has its own threshold for that aim: {' to '.join(ends)}."
            )
        if self.conditions:
            used = {name for condition in self.conditions.fitted for name in condition.given}
            if unused := [given.name for given in self.given if given.name not in used]:
                sentences.append(f"It ignores {quoted(unused)}, which too few patients had.")
        return sentences

    @property
    def vocabulary(self) -> Schema:
        return Schema(concepts=self.concepts, classes=self.classes, given=self.given)

    @property
    def needs_module(self) -> bool:
        """Whether the backbone was a user's own object, which the config cannot rebuild."""
        return self.backbone.name == MODULE

    def settings(self, module: nn.Module | None = None) -> Settings:
        """The options, validated by the plugins that are installed now."""
        if self.needs_module and module is None:
            raise CbmzooError(
                "This model's backbone is a torch.nn.Module, whose code is not saved. Open it in "
                "Python, with cbmzoo.load(folder, backbone=module)."
            )
        if module is not None and not self.needs_module:
            raise CbmzooError("This model builds its own backbone. Leave `backbone` out.")
        component = self.method
        try:
            method = plugins.find("method", component.name)
            component = self.backbone
            backbone = MODULE_ENTRY if self.needs_module else plugins.find_backbone(component.name)
        except CbmzooError as error:
            raise CbmzooError(
                f"{error} The model was made with the package '{component.distribution}'. "
                f"If you trust it, install or upgrade it: pip install -U {component.distribution}"
            ) from None
        where = f"in the model's {CONFIG}"
        options = backbone.load().parse(self.backbone.options | {"name": backbone.name}, where)
        if module is not None:
            options = options.with_module(module)
        method_options = method.load().parse(self.method.options, where)
        return Settings(method_options, options, self.image, self.neck, self.train)
