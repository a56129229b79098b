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
class Contender:
    name: str
    method: plugins.Entry
    settings: Settings

    @property
    def folder_name(self) -> str:
        plain = re.sub(r"[^\w.-]+", "-", self.name)
        return plain if plain == self.name else f"{plain[:60]}-{digest(self.name)[:6]}"


def contenders(
    specs: Sequence[str], recipe: Recipe, changes: Mapping[str, Any]
) -> tuple[list[Contender], dict[str, str]]:
    """The methods that load, and why others do not. A shared option goes to all that have it."""
    parsed, failed = {}, {}
    for spec in specs:
        name, _, written = spec.partition(":")
        entry = plugins.find("method", name.strip())
        own = parse_options(re.split(r",(?=\s*[\w.-]+\s*=)", written) if written else [])
        title = f"{entry.name}:{written.strip()}" if written else entry.name
        try:
            parsed[title] = entry, own, set(entry.load().model_fields)
        except CbmzooError as error:
            failed[title] = str(error)
    of_some = {field for _, _, fields in parsed.values() for field in fields}
    found = []
    for title, (entry, own, fields) in parsed.items():
        foreign = of_some - fields
        shared = {key: value for key, value in changes.items() if _field(key) not in foreign}
        found.append(Contender(title, entry, resolve(entry, recipe, shared | own)))
    return found, failed


def _field(key: str) -> str:
    return key.strip().replace("-", "_").removeprefix("method.")
