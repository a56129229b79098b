"""Checks the arguments of the public API against their annotations."""

import functools
import inspect
import re
import reprlib
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from cbmzoo.errors import CbmzooError


def checks_types[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Makes an argument of the wrong type a `CbmzooError`, and converts one such as `np.int64`."""
    signature = inspect.signature(function)
    function_name = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        bound = signature.bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if parameter.annotation is not parameter.empty and value is not parameter.default:
                role = f"`{name}` of `{function_name}`"
                bound.arguments[name] = as_type(value, parameter.annotation, role)
        return function(*bound.args, **bound.kwargs)

    return checked


def as_type(value: Any, kind: Any, role: str) -> Any:
    """Converts `value` to the annotation `kind`. `role` names the argument in the error."""
    try:
        return _adapter(kind).validate_python((value,))[0]
    except ValidationError:
        expected = re.sub(r"<class '|'>|(\w+\.)+", "", str(kind)).replace("Frame", "DataFrame")
        raise wrong_type(value, role, expected) from None


def wrong_type(value: Any, role: str, expected: str) -> CbmzooError:
    shown = " ".join(reprlib.repr(value).split())
    hint = " Give its `model`." if "Model" in expected and hasattr(value, "model") else ""
    return CbmzooError(f"{role} must be {expected}, not {type(value).__name__} ({shown}).{hint}")


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Inside a tuple, because a dataclass or a model cannot be given a config directly.
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))
