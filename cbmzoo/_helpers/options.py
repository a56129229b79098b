"""Validated, immutable settings, with errors in plain words."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from cbmzoo.errors import CbmzooError, unknown_name

_EXPECTED = {
    "string_type": "it must be text, in quotes",
    **dict.fromkeys(["tuple_type", "list_type"], "it must be a list, in square brackets"),
    **dict.fromkeys(["dict_type", "model_type"], "it must hold keys, as in { key = ... }"),
}
"""What a value of the wrong type should have been, without the names of Python's types."""
_TYPE_NAME = re.compile(r"str|int|float|bool|[a-z-]+\[.*\]|\[key\]|constrained-\w+")
"""Matches the type names that pydantic adds to an error's location for a union type."""


class Options(BaseModel):
    """Settings that reject unknown keys. The docstring under a field is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate what a user wrote. `where` ends the message, as in "in recipe 'til'"."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = [cls._explain(problem, where) for problem in _problems_by_key(error)]
            raise CbmzooError("\n".join(problems[:10])) from None

    @classmethod
    def _explain(cls, problem: ErrorDetails, where: str) -> str:
        key = ".".join(_keys(problem))
        field = cls.model_fields.get(key)
        if problem["type"] == "extra_forbidden":
            *above, last = map(str, problem["loc"])
            under = f"under '{'.'.join(above)}' {where}" if above else where
            return str(unknown_name("option", last, cls._fields_under(above), under))
        if problem["type"] == "missing":
            return f"'{key}' is missing {where}."
        if field and get_origin(field.annotation) is Literal:
            choices = map(str, get_args(field.annotation))
            return str(unknown_name("value", str(problem["input"]), choices, f"of '{key}' {where}"))
        reason = _EXPECTED.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
        if not key:
            return f"Conflicting options {where}: {reason}."
        return f"Bad value {problem['input']!r} for '{key}' {where}: {reason}."

    @classmethod
    def _fields_under(cls, path: Sequence[str]) -> list[str]:
        """The valid keys of the nested options at `path`. Keys of plain mappings are skipped."""
        for position, name in enumerate(path):
            if field := cls.model_fields.get(name):
                for kind in (field.annotation, *get_args(field.annotation)):
                    if isinstance(kind, type) and issubclass(kind, Options):
                        return kind._fields_under(path[position + 1 :])
        return list(cls.model_fields)


def _keys(problem: ErrorDetails) -> list[str]:
    first, *rest = [*map(str, problem["loc"])] or [""]
    return [first, *(key for key in rest if not _TYPE_NAME.fullmatch(key))]


def _problems_by_key(error: ValidationError) -> list[ErrorDetails]:
    """Keeps the most specific problem of each key. A union type has one for each member."""
    problems: dict[tuple[str, ...], ErrorDetails] = {}
    for problem in error.errors():
        problems.setdefault(tuple(_keys(problem)), problem)
    outer = {keys[:length] for keys in problems for length in range(len(keys))}
    return [problem for keys, problem in problems.items() if keys not in outer]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CbmzooError(f"Cannot read {path} as TOML: {error}") from None


def parse_options(pairs: Sequence[str]) -> dict[str, Any]:
    """Parses KEY=VALUE pairs. A value is TOML if possible, as in `stages=[0,1]`, or else text."""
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
