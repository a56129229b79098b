"""What is installed, without importing torch."""

from collections.abc import Callable

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo.errors import find_name
from cbmzoo.hub.index import published_models
from cbmzoo.plugins import Entry
from cbmzoo.recipes.recipe import recipe_entries

_LISTS: dict[str, Callable[[], list[Entry]]] = {
    "methods": lambda: plugins.entries("method"),
    "datasets": lambda: plugins.entries("dataset"),
    "backbones": lambda: plugins.entries("backbone"),
    "policies": lambda: plugins.entries("policy"),
    "tests": lambda: plugins.entries("stress test"),
    "recipes": recipe_entries,
    "models": lambda: plugins.unique("model", published_models()),
}
KINDS = tuple(_LISTS)


@checks_types
def available(kind: str) -> list[Entry]:
    """Lists what is installed, as entries with a `name` and a `summary`.

    Args:
        kind: "methods", "datasets", "backbones", "policies", "tests", "recipes" or "models".
    """
    return _LISTS[KINDS[find_name("kind", kind, KINDS)]]()
