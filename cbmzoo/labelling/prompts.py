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


def read_prompts(source: str | Path | dict[str, Any]) -> Prompts:
    """Reads TOML with a table for each concept, or a table of concept, state and prompt."""
    if isinstance(source, dict):
        where, concepts = "`prompts`", source
    else:
        where = str(path := Path(source).expanduser())
        concepts = _read_rows(path) if path.suffix.lower() in SUFFIXES else read_toml(path)
    if list(concepts) == ["concepts"] and isinstance(concepts["concepts"], dict):
        concepts = concepts["concepts"]
    prompts = Prompts()
    for name, states in concepts.items():
        merged = prompts.setdefault(_first_spelling(name, prompts, header_key), {})
        for state, value in states.items() if isinstance(states, dict) else ():
            texts = merged.setdefault(_first_spelling(state, merged, spelling_key), [])
            texts += value if isinstance(value, list) else [value]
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


def _read_rows(path: Path) -> Prompts:
    titles, concepts = ["concept", "state", "prompt"], Prompts()
    columns = list(map(read_table(path, titles).column, titles))
    for row, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        if not all(cells):
            raise CbmzooError(f"{columns[cells.index('')].at(row)} is blank. Fill it in.")
        concept, state, prompt = cells
        states = concepts.setdefault(_first_spelling(concept, concepts, header_key), {})
        states.setdefault(state, []).append(" ".join(prompt.split()))
    return concepts


def _first_spelling(name: str, earlier: Iterable[str], key: Callable[[str], str]) -> str:
    return next((other for other in earlier if key(other) == key(name)), name)


def schema_of(prompts: Prompts, like: Schema) -> Schema:
    concepts = tuple(Concept(name=name, states=tuple(states)) for name, states in prompts.items())
    return Schema(concepts=concepts, classes=like.classes)
