"""The command line that repeats a comparison, with every folder left out."""

import inspect
import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cbmzoo.data.source import Source
from cbmzoo.text import without_paths

_NO_EFFECT_ON_RESULTS = {"methods", "dataset", "device", "out", "overwrite"}


def command_line(function: Callable[..., Any], asked: Mapping[str, Any], source: Source) -> str:
    """`asked` holds the arguments that `function` was called with."""
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    data = vars(source.data) | {"dataset": source.file.name if source.file else source.name}
    given = {key: value for key, value in data.items() if value and key != "data_dir"}
    given |= {
        key: value
        for key, value in asked.items()
        if key not in _NO_EFFECT_ON_RESULTS and value not in (defaults[key], [], {})
    }
    words = ["cbmzoo", "compare", *(asked["methods"] or ())]
    for key, value in given.items():
        words += _flag(key, value)
    return shlex.join(words)


def _flag(key: str, value: Any) -> list[str]:
    flag = "--policy" if key == "policies" else f"--{key.replace('_', '-')}"
    if key == "options":
        pairs = (f"{name}={json.dumps(without_paths(v), default=str)}" for name, v in value.items())
        return [word for pair in pairs for word in ("--set", pair)]
    if isinstance(value, bool):
        return [flag if value else "--frozen"]
    if key == "recipe":
        return [flag, Path(value).name]
    if isinstance(value, list | tuple):
        values = [",".join(value)] if key == "concepts" else value
        return [word for one in values for word in (flag, one)]
    return [flag, str(value)]
