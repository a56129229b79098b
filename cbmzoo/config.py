"""`config.json`: all that it takes to rebuild a model, and nothing about any one case."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from cbmzoo import plugins
from cbmzoo.data.preprocessing import Preprocessing
from cbmzoo.data.source import About
from cbmzoo.data.split import SplitOptions
from cbmzoo.errors import CbmzooError
from cbmzoo.nn import NeckOptions
from cbmzoo.options import Options
from cbmzoo.schema import Concept, Schema
from cbmzoo.settings import Settings, TrainOptions

FORMAT_VERSION = 1


class Component(Options):
    """A method or backbone, by its registered name. A config never names code to import."""

    name: str
    distribution: str | None
    options: dict[str, Any]

    @classmethod
    def of(cls, entry: plugins.Entry, options: Options) -> Self:
        values = options.model_dump(mode="json", exclude={"name"})
        return cls(name=entry.name, distribution=entry.distribution, options=values)


class TrainedOn(Options):
    name: str
    about: About
    fingerprint: str
    split: SplitOptions
    test_digest: str
    """One digest over the test cases' ids, to check that the split is drawn again as it was."""
    majority_class: str


class Config(Options):
    format_version: Literal[1] = 1
    cbmzoo_version: str
    method: Component
    backbone: Component
    backbone_licence: str | None
    image: Preprocessing
    neck: NeckOptions
    train: TrainOptions
    recipe: str
    seed: int
    concepts: tuple[Concept, ...]
    classes: tuple[str, ...] = Field(min_length=1)
    data: TrainedOn

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_text(encoding="utf-8"))
        except ValueError as error:
            raise CbmzooError(f"{path} is damaged ({error}). Copy the model again.") from None
        found = values.get("format_version") if isinstance(values, dict) else None
        if not isinstance(found, int):
            raise CbmzooError(f"{path} does not describe a cbmzoo model.")
        if found > FORMAT_VERSION:
            raise CbmzooError(
                f"{path} has format {found}, and this cbmzoo reads up to {FORMAT_VERSION}. "
                "Upgrade cbmzoo."
            )
        return cls.parse(values, f"in {path}")

    @property
    def vocabulary(self) -> Schema:
        return Schema(concepts=self.concepts, classes=self.classes)

    def settings(self) -> Settings:
        """The options, validated by the plugins that are installed now."""
        component = self.method
        try:
            method = plugins.find("method", component.name)
            component = self.backbone
            backbone = plugins.find_backbone(component.name)
        except CbmzooError as error:
            raise CbmzooError(
                f"{error} The model was made with the package '{component.distribution}'. "
                "Install it, or upgrade it."
            ) from None
        where = "in the model's config.json"
        return Settings(
            method.load().parse(self.method.options, where),
            backbone.load().parse(self.backbone.options | {"name": backbone.name}, where),
            self.image,
            self.neck,
            self.train,
        )
