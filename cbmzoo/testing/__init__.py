"""A conformance kit for plugins.

Each check takes a method's name, class or instance, and raises AssertionError with the reason:

    @pytest.mark.parametrize("check", cbmzoo.testing.METHOD_CHECKS)
    def test_conforms(check):
        check("my-method")
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cbmzoo import plugins
from cbmzoo.errors import CbmzooError, find_name
from cbmzoo.testing.bench import MethodLike
from cbmzoo.testing.datasets import DATASET_CHECKS
from cbmzoo.testing.methods import METHOD_CHECKS

__all__ = ["DATASET_CHECKS", "METHOD_CHECKS", "Result", "check_method", "run_checks"]


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    message: str = ""


def check_method(method: MethodLike) -> None:
    """Runs every check, and raises at the first that fails."""
    for check in METHOD_CHECKS:
        check(method)


def run_checks(name: str, options: Mapping[str, Any] | None = None) -> list[Result]:
    """Every check of the method or dataset called `name`. A failure does not stop the others."""
    methods, datasets = ([e.name for e in plugins.offered(k)] for k in ("method", "dataset"))
    offered = list(dict.fromkeys([*methods, *datasets]))
    name, results = offered[find_name("method or dataset", name, offered)], []
    if name in methods:
        method = plugins.find("method", name).load().parse(options or {}, f"for method '{name}'")
        results += [_run(check, method) for check in METHOD_CHECKS]
    if name in datasets:
        results += [_run(check, name) for check in DATASET_CHECKS]
    return results


def _run(check: Callable[[Any], None], subject: object) -> Result:
    name = check.__name__.removeprefix("check_")
    try:
        check(subject)
    except Exception as error:  # A plugin may raise anything.
        plain = isinstance(error, AssertionError | CbmzooError)
        return Result(name, False, str(error) if plain else repr(error))
    return Result(name, True)
