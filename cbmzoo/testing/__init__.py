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
from cbmzoo.testing.datasets import DATASET_CHECKS
from cbmzoo.testing.methods import METHOD_CHECKS

__all__ = ["DATASET_CHECKS", "METHOD_CHECKS", "Result", "run_checks"]


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    message: str = ""


def run_checks(name: str, options: Mapping[str, Any] | None = None) -> list[Result]:
    """Runs every check on the method or dataset `name`. A failure does not stop the others."""
    methods, datasets = ([e.name for e in plugins.offered(k)] for k in ("method", "dataset"))
    offered = list(dict.fromkeys([*methods, *datasets]))
    name = offered[find_name("method or dataset", name, offered)]
    results = []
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
        has_reason = isinstance(error, AssertionError | CbmzooError)
        return Result(name, False, str(error) if has_reason else repr(error))
    return Result(name, True)
