"""Recipes: TOML files of settings, shipped in the registry or written by a user."""

from pathlib import Path
from typing import Any

from pydantic import Field

from cbmzoo._helpers.folders import registry_folder
from cbmzoo._helpers.options import Options, read_toml
from cbmzoo.errors import find_name
from cbmzoo.plugins import Entry

Section = dict[str, Any]


class Tuning(Options):
    """Records how `tune` chose a recipe, so that later scores can carry a caution about it."""

    method: str
    trials: int = Field(ge=1)
    fold: int
    split_seed: int
    fingerprint: str
    """The digest of the cases that were used for tuning."""
    test_digest: str | None = None
    """The digest of the test part that was held out from tuning."""


class Recipe(Options):
    """Settings by section. They are validated once the method and the backbone are known."""

    summary: str = ""
    tuned: Tuning | None = Field(None, exclude=True)
    """This is not a setting, so it is left out when recipes are compared or copied."""
    backbone: Section = Field(default_factory=dict)
    image: Section = Field(default_factory=dict)
    neck: Section = Field(default_factory=dict)
    train: Section = Field(default_factory=dict)
    finetuning: Section = Field(default_factory=dict)
    """Changes to `train` for fine-tuning. Its key `backbone` names the backbone to fine-tune."""
    methods: dict[str, Section] = Field(default_factory=dict)
    """Per method: its own options, and changes to the other sections as in `train.epochs = 5`."""
    datasets: dict[str, Section] = Field(default_factory=dict)
    """Per listed dataset: changes to any of the sections above."""

    def for_dataset(self, name: str | None) -> "Recipe":
        changes = self.datasets.get(name or "", {})
        values = _overlaid(self.model_dump(), changes) | {"tuned": self.tuned}
        return Recipe.parse(values, f"under [datasets.{name}]")


def _overlaid(values: Section, changes: Section) -> Section:
    def merged(old: Any, new: Any) -> Any:
        return _overlaid(old, new) if isinstance(old, dict) and isinstance(new, dict) else new

    return values | {key: merged(values.get(key), new) for key, new in changes.items()}


def recipe_entries() -> list[Entry]:
    paths = sorted(registry_folder("recipes").glob("*.toml"))
    return [Entry(path.stem, read_toml(path)["summary"], path) for path in paths]


def read_recipe(name: str | Path) -> tuple[str, Recipe]:
    """Reads a registry recipe or a TOML file. Returns its name, without any folder, and itself."""
    path = Path(name).expanduser()
    if path.suffix.lower() != ".toml":
        offered = recipe_entries()
        path = offered[find_name("recipe", str(name), [entry.name for entry in offered])].target
        return path.stem, Recipe.parse(read_toml(path), f"in recipe '{name}'")
    return path.name, Recipe.parse(read_toml(path), f"in {path}")
