"""The methods of a comparison. `coop:aux_weight=0.5,reveal=0` is a variant of coop."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cbmzoo import plugins
from cbmzoo._helpers.options import parse_options
from cbmzoo.data.cases import digest
from cbmzoo.errors import CbmzooError
from cbmzoo.recipes.recipe import Recipe
from cbmzoo.recipes.settings import Settings, resolve


@dataclass(frozen=True)
class Variant:
    """A method with its settings, under the name that the report gives it."""

    name: str
    method: plugins.Entry
    settings: Settings

    @property
    def folder_name(self) -> str:
        safe = re.sub(r"[^\w.-]+", "-", self.name)
        return safe if safe == self.name else f"{safe[:60]}-{digest(self.name)[:6]}"


def load_variants(
    specs: Sequence[str], recipe: Recipe, changes: Mapping[str, Any]
) -> tuple[list[Variant], dict[str, str]]:
    """The variants that load, and why the others do not.

    An option in `changes` that only some of the methods have goes to those alone.
    """
    parsed, failures = {}, {}
    for spec in specs:
        name, _, suffix = spec.partition(":")
        method = plugins.find("method", name.strip())
        options = parse_options(re.split(r",(?=\s*[\w.-]+\s*=)", suffix) if suffix else [])
        name = f"{method.name}:{suffix.strip()}" if suffix else method.name
        try:
            parsed[name] = method, options, set(method.load().model_fields)
        except CbmzooError as error:
            failures[name] = str(error)
    all_fields = {field for _, _, fields in parsed.values() for field in fields}
    variants = []
    for name, (method, options, fields) in parsed.items():
        foreign = all_fields - fields
        shared = {key: value for key, value in changes.items() if _field(key) not in foreign}
        variants.append(Variant(name, method, resolve(method, recipe, shared | options)))
    return variants, failures


def _field(key: str) -> str:
    return key.strip().replace("-", "_").removeprefix("method.")
