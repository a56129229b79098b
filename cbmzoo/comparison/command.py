"""The command line that repeats a comparison, with every folder left out."""

import inspect
import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cbmzoo._helpers.text import without_paths
from cbmzoo.data.sources.source import DataSource

_NO_EFFECT_ON_RESULTS = {"methods", "dataset", "device", "out", "overwrite", "on_epoch"}


def command_line(function: Callable[..., Any], asked: Mapping[str, Any], source: DataSource) -> str:
    """The command that repeats a call of `function` with the arguments in `asked`."""
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    own_name = source.file.name if source.file else "TABLE"
    given = source.data.chosen | {"dataset": source.name if source.is_listed else own_name}
    given.pop("data_dir", None)
    given |= {
        key: value
        for key, value in asked.items()
        if key not in _NO_EFFECT_ON_RESULTS and value not in (defaults[key], [], {})
    }
    words = ["cbmzoo", function.__name__, *(asked["methods"] or ())]
    for key, value in given.items():
        words += _flag(key, value)
    return shlex.join(words)


def _flag(key: str, value: Any) -> list[str]:
    flag = "--" + {"policies": "policy", "tests": "test"}.get(key, key.replace("_", "-"))
    if key == "options":
        pairs = (f"{name}={json.dumps(without_paths(v), default=str)}" for name, v in value.items())
        return [word for pair in pairs for word in ("--set", pair)]
    if isinstance(value, bool):
        return [flag if value else "--frozen"]
    if key in ("recipe", "backbone", "embeddings") and not str(value).startswith("hf-hub:"):
        # An object in memory has no flag. Its place is marked, for the reader to fill.
        return [flag, Path(value).name if isinstance(value, str | Path) else key.upper()]
    if isinstance(value, list | tuple):
        values = [",".join(value)] if key in ("concepts", "image", "mask", "given") else value
        return [word for one in values for word in (flag, one)]
    return [flag, str(value)]
