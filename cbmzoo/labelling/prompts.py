"""A user's descriptions of each concept's states."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cbmzoo._helpers.options import read_toml
from cbmzoo._helpers.spellings import spelling_key
from cbmzoo.data.table.columns import header_key
from cbmzoo.data.table.formats.files import SUFFIXES, read_table
from cbmzoo.errors import CbmzooError
from cbmzoo.schema import Concept, Schema

Prompts = dict[str, dict[str, list[str]]]
"""Each concept's states, each with one or more descriptions."""
_EXAMPLE = 'as in\n  [shape]\n  oval = "an oval mass"\n  irregular = "a mass of irregular shape"'


def read_prompts(given: str | Path | dict[str, Any]) -> Prompts:
    """Reads TOML with a table for each concept, or a table of concept, state and prompt."""
    where = "`prompts`" if isinstance(given, dict) else Path(given).expanduser()
    if isinstance(where, Path) and where.suffix.lower() in SUFFIXES:
        titles, found = ["concept", "state", "prompt"], dict[str, Any]()
        table = read_table(where, titles, None)
        for row, cells in enumerate(
            zip(*(table.column(title).cells for title in titles), strict=True)
        ):
            if not all(cells):
                raise CbmzooError(
                    f"{table.column(titles[cells.index('')]).at(row)} is blank. Fill it in."
                )
            states = found.setdefault(_first_spelling(cells[0], found, header_key), {})
            states.setdefault(cells[1], []).append(" ".join(cells[2].split()))
    else:
        found = given if isinstance(given, dict) else read_toml(Path(where))
    if list(found) == ["concepts"] and isinstance(found["concepts"], dict):
        found = found["concepts"]
    prompts = Prompts()
    for name, states in found.items():
        merged = prompts.setdefault(_first_spelling(name, prompts, header_key), {})
        for state, own in states.items() if isinstance(states, dict) else ():
            texts = merged.setdefault(_first_spelling(state, merged, spelling_key), [])
            texts += own if isinstance(own, list) else [own]
        if len(merged) < 2:
            raise CbmzooError(f"In {where}, '{name}' needs two or more states, {_EXAMPLE}")
        for state, texts in merged.items():
            if not (texts and all(isinstance(text, str) and text.strip() for text in texts)):
                raise CbmzooError(
                    f"In {where}, '{state}' of '{name}' needs a description, {_EXAMPLE}"
                )
    if not prompts:
        raise CbmzooError(f"{where} describes no concept. Describe some, {_EXAMPLE}")
    return prompts


def _first_spelling(name: str, earlier: Iterable[str], key: Callable[[str], str]) -> str:
    return next((one for one in earlier if key(one) == key(name)), name)


def schema_of(prompts: Prompts, like: Schema) -> Schema:
    concepts = tuple(Concept(name=name, states=tuple(states)) for name, states in prompts.items())
    return Schema(concepts=concepts, classes=like.classes)
