"""The pluggy hooks, and the look-up of what plugins register. Nothing here imports torch."""

import logging
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal, Protocol

import pluggy

from cbmzoo.errors import CbmzooError, find_name, unknown_name

log = logging.getLogger(__name__)
hookspec = pluggy.HookspecMarker("cbmzoo")
hookimpl = pluggy.HookimplMarker("cbmzoo")

Kind = Literal["method", "dataset", "backbone", "policy", "stress test", "model"]
HOOKS: dict[Kind, str] = {
    "method": "cbmzoo_methods",
    "dataset": "cbmzoo_datasets",
    "backbone": "cbmzoo_backbones",
    "policy": "cbmzoo_policies",
    "stress test": "cbmzoo_stress_tests",
    "model": "cbmzoo_models",
}


@dataclass(frozen=True)
class Entry:
    """Offers one method, dataset, backbone, policy, stress test or published model."""

    name: str
    summary: str
    target: Any
    """The object itself, or "module:name" to put off importing it (and torch) until it is used."""
    plugin: str = ""
    """The plugin that offers it, as "distribution:entry point". Discovery fills it in."""

    @property
    def distribution(self) -> str | None:
        return self.plugin.rpartition(":")[0] or None

    def load(self) -> Any:
        if not isinstance(self.target, str):
            return self.target
        try:
            return pkgutil.resolve_name(self.target)
        except (Exception, SystemExit) as error:
            raise CbmzooError(
                f"'{self.name}', from the plugin {self.plugin}, failed to load: {error!r}. "
                "Repair or upgrade that package."
            ) from error


class Hooks(Protocol):
    @hookspec
    def cbmzoo_methods(self) -> list[Entry]:
        """Entries whose targets are subclasses of `cbmzoo.nn.Method`."""

    @hookspec
    def cbmzoo_datasets(self) -> list[Entry]:
        """Entries whose targets are subclasses of `cbmzoo.data.dataset.Dataset`."""

    @hookspec
    def cbmzoo_backbones(self) -> list[Entry]:
        """Entries whose targets are subclasses of `cbmzoo.nn.BackboneOptions`."""

    @hookspec
    def cbmzoo_policies(self) -> list[Entry]:
        """Entries whose targets are subclasses of `cbmzoo.analysis.policy.Policy`."""

    @hookspec
    def cbmzoo_stress_tests(self) -> list[Entry]:
        """Entries whose targets are subclasses of `cbmzoo.stressing.interface.StressTest`."""

    @hookspec
    def cbmzoo_models(self) -> list[Entry]:
        """Entries whose targets are instances of `cbmzoo.hub.index.Published`."""


@cache
def manager() -> pluggy.PluginManager:
    """The manager, holding every plugin in the `cbmzoo` entry-point group that loads."""
    plugins = pluggy.PluginManager("cbmzoo")
    plugins.add_hookspecs(Hooks)
    for point in entry_points(group="cbmzoo"):
        # pluggy's own loader gives up at the first failure, and silently skips a repeated name.
        name = f"{point.dist.name if point.dist else ''}:{point.name}"
        try:
            plugin = point.load()
            plugins.register(plugin, name)
            for hook in plugins.get_hookcallers(plugin) or ():
                if not hook.has_spec():
                    raise unknown_name("hook", hook.name, HOOKS.values())
        except (Exception, SystemExit) as error:
            plugins.set_blocked(name)
            _report(name, repr(error))
    return plugins


@cache
def _report(plugin: str, error: str) -> None:
    log.warning("The plugin %s failed to load and is left out: %s", plugin, error)


def offered(kind: Kind) -> list[Entry]:
    """What the working plugins register, the built-in ones first. Names may clash."""
    results = []
    hooks = getattr(manager().hook, HOOKS[kind]).get_hookimpls()
    for hook in sorted(hooks, key=lambda hook: not hook.plugin_name.startswith("cbmzoo:")):
        try:
            results += [replace(entry, plugin=hook.plugin_name) for entry in hook.function() or ()]
        except Exception as error:
            _report(hook.plugin_name, repr(error))
    return results


def unique(kind: Kind, candidates: Iterable[Entry]) -> list[Entry]:
    by_name: dict[str, Entry] = {}
    for entry in candidates:
        if by_name.setdefault(entry.name, entry) is not entry:
            raise CbmzooError(
                f"The plugins {by_name[entry.name].plugin} and {entry.plugin} both provide "
                f"the {kind} '{entry.name}'. Uninstall one of them."
            )
    return list(by_name.values())


def entries(kind: Kind) -> list[Entry]:
    return unique(kind, offered(kind))


def find(kind: Kind, name: str) -> Entry:
    """Finds an entry by name. It is an error if two plugins provide this particular name."""
    candidates = offered(kind)
    names = list(dict.fromkeys(entry.name for entry in candidates))
    name = names[find_name(kind, name, names)]
    return unique(kind, (entry for entry in candidates if entry.name == name))[0]


def find_backbone(name: str, *, from_user: bool = False) -> Entry:
    """Like `find`, but a backbone plugin may also answer to names that it does not list.

    With `from_user`, the name may also be a path or address of weights. A saved config's may not.
    """
    listed = {entry.name: entry for entry in offered("backbone")}
    if name in listed:
        return find("backbone", name)
    for entry in {entry.target: entry for entry in listed.values()}.values():
        try:
            if from_user and entry.load().loads_from(name):
                return replace(entry, name=name)
            listed = dict.fromkeys(entry.load().other_names(), entry) | listed
        except CbmzooError as error:
            _report(entry.plugin, repr(error.__cause__))
    names = list(listed)
    name = names[find_name("backbone", name, names)]
    return replace(listed[name], name=name)
