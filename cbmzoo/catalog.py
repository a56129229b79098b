"""What is installed, without importing torch."""

from collections.abc import Callable

from cbmzoo import plugins
from cbmzoo.errors import find_name
from cbmzoo.hub.index import published_models
from cbmzoo.plugins import Entry
from cbmzoo.recipes import recipe_entries

_LISTS: dict[str, Callable[[], list[Entry]]] = {
    "methods": lambda: plugins.entries("method"),
    "datasets": lambda: plugins.entries("dataset"),
    "backbones": lambda: plugins.entries("backbone"),
    "policies": lambda: plugins.entries("policy"),
    "recipes": recipe_entries,
    "models": lambda: plugins.unique("model", published_models()),
}
KINDS = tuple(_LISTS)


def available(kind: str) -> list[Entry]:
    """The installed "methods", "datasets", "backbones", "policies", "recipes" or "models"."""
    return _LISTS[KINDS[find_name("kind", kind, KINDS)]]()
