"""The command line that repeats a comparison, with every folder left out."""

import inspect
import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cbmzoo._helpers.text import without_paths
from cbmzoo.data.sources.source import DataSource

_NO_FLAG = {"methods", "dataset", "device", "out", "overwrite", "on_epoch"}
"""The arguments that are written in another way, or that do not change the results."""


def command_line(
    function: Callable[..., Any], arguments: Mapping[str, Any], source: DataSource
) -> str:
    """The command that repeats a call of `function` with these `arguments`."""
    parameters = inspect.signature(function).parameters
    table = source.file.name if source.file else "TABLE"
    flags = source.data.chosen | {"dataset": source.name if source.is_listed else table}
    flags.pop("data_dir", None)
    flags |= {
        key: value
        for key, value in arguments.items()
        if key not in _NO_FLAG and value not in (parameters[key].default, [], {})
    }
    words = [word for key, value in flags.items() for word in _flag(key, value)]
    return shlex.join(["cbmzoo", function.__name__, *(arguments["methods"] or ()), *words])


def _flag(key: str, value: Any) -> list[str]:
    flag = "--" + {"policies": "policy", "tests": "test"}.get(key, key.replace("_", "-"))
    if key == "options":
        pairs = (f"{name}={json.dumps(without_paths(v), default=str)}" for name, v in value.items())
        return [word for pair in pairs for word in ("--set", pair)]
    if isinstance(value, bool):
        return [flag if value else "--frozen"]
    if key in ("recipe", "backbone", "embeddings") and not str(value).startswith("hf-hub:"):
        # An object in memory has no flag. It gets a placeholder, for the reader to fill in.
        return [flag, Path(value).name if isinstance(value, str | Path) else key.upper()]
    if isinstance(value, list | tuple):
        values = [",".join(value)] if key in ("concepts", "image", "mask", "given") else value
        return [word for item in values for word in (flag, item)]
    return [flag, str(value)]
