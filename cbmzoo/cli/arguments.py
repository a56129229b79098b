"""Flags that several commands share, and the parsing of KEY=VALUE pairs."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cbmzoo.errors import CbmzooError, fold

_DATA = "Data"
DatasetName = Annotated[
    str, Option("--dataset", help="See `cbmzoo list datasets`.", rich_help_panel=_DATA)
]
OptionalDataset = Annotated[
    str | None,
    Option("--dataset", help="Default: what the model was trained on.", rich_help_panel=_DATA),
]
DataDir = Annotated[
    Path | None,
    Option(
        help="The dataset's folder. Default: $CBMZOO_DATA/NAME, or else in the cache.",
        rich_help_panel=_DATA,
    ),
]
Group = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="Keep this column's values together in the split, as well as each patient.",
        rich_help_panel=_DATA,
    ),
]
ModelName = Annotated[str, Argument(metavar="MODEL", help="A folder that `cbmzoo train` wrote.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON value instead of tables.")]


def parse_options(pairs: Sequence[str]) -> dict[str, Any]:
    """Values are read as TOML where they can be, as in `stages=[0,1]`, and else as text."""
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise CbmzooError(f"--set takes KEY=VALUE, as in --set lr=0.001, not '{pair}'.")
        try:
            options[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            options[key.strip()] = text.strip()
    return options


def parse_corrections(pairs: Sequence[str], concepts: Sequence[str]) -> dict[str, str]:
    """Both sides may hold an equals sign, so a pair is cut where its left side is a concept."""
    names = set(map(fold, concepts))
    corrections: dict[str, str] = {}
    for pair in pairs:
        cuts = [i for i, character in enumerate(pair) if character == "="]
        if not cuts:
            raise CbmzooError(f"--correct takes CONCEPT=STATE, not '{pair}'.")
        cut = next((i for i in reversed(cuts) if fold(pair[:i]) in names), cuts[0])
        name, state = pair[:cut].strip(), pair[cut + 1 :].strip()
        if corrections.setdefault(name, state) != state:
            raise CbmzooError(f"'{name}' is corrected twice. Give it one state.")
    return corrections
