"""What is installed, without importing torch."""

from cbmzoo import plugins
from cbmzoo.errors import find_name
from cbmzoo.plugins import Entry
from cbmzoo.recipes import recipe_entries

_LISTS = {
    "methods": lambda: plugins.entries("method"),
    "datasets": lambda: plugins.entries("dataset"),
    "backbones": lambda: plugins.entries("backbone"),
    "recipes": recipe_entries,
}
KINDS = tuple(_LISTS)


def available(kind: str) -> list[Entry]:
    """The installed "methods", "datasets", "backbones" or "recipes": names and summaries."""
    return _LISTS[KINDS[find_name("kind", kind, KINDS)]]()
