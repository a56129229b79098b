"""The pluggy hooks, and the look-up of what plugins register. Nothing here imports torch."""

import logging
import pkgutil
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

import pluggy

from cbmzoo.errors import CbmzooError, find_name

log = logging.getLogger(__name__)
hookspec = pluggy.HookspecMarker("cbmzoo")
hookimpl = pluggy.HookimplMarker("cbmzoo")

Kind = Literal["method", "dataset", "backbone"]


@dataclass(frozen=True)
class Entry:
    """One method, dataset or backbone on offer."""

    name: str
    summary: str
    target: Any
    """The object itself, or "module:name" to put off importing it (and torch) until it is used."""
    distribution: str | None = None
    """The package that provides it; filled in on discovery."""

    def load(self) -> Any:
        return pkgutil.resolve_name(self.target) if isinstance(self.target, str) else self.target


class Hooks:
    @hookspec
    def cbmzoo_methods(self) -> list[Entry]:
        """Entries whose targets are subclasses of `cbmzoo.nn.Method`."""
        raise NotImplementedError

    @hookspec
    def cbmzoo_datasets(self) -> list[Entry]:
        """Entries whose targets are subclasses of `cbmzoo.data.source.Dataset`."""
        raise NotImplementedError

    @hookspec
    def cbmzoo_backbones(self) -> list[Entry]:
        """Entries whose targets are subclasses of `cbmzoo.nn.BackboneOptions`."""
        raise NotImplementedError


@cache
def manager() -> pluggy.PluginManager:
    """The manager, holding every plugin in the `cbmzoo` entry-point group that loads."""
    plugins = pluggy.PluginManager("cbmzoo")
    plugins.add_hookspecs(Hooks)
    for point in entry_points(group="cbmzoo"):
        # pluggy's own loader gives up at the first failure, and skips a repeated name in silence.
        name = f"{point.dist.name if point.dist else ''}:{point.name}"
        try:
            plugins.register(point.load(), name)
        except Exception as error:
            log.warning("The plugin %s failed to load and is left out: %r", name, error)
    return plugins


def entries(kind: Kind) -> list[Entry]:
    found: dict[str, tuple[str, Entry]] = {}
    for plugin in getattr(manager().hook, f"cbmzoo_{kind}s").get_hookimpls():
        distribution = plugin.plugin_name.rpartition(":")[0] or None
        for entry in plugin.function():
            if entry.name in found:
                raise CbmzooError(
                    f"The plugins {found[entry.name][0]} and {plugin.plugin_name} both provide "
                    f"the {kind} '{entry.name}'. Uninstall one of them."
                )
            found[entry.name] = plugin.plugin_name, replace(entry, distribution=distribution)
    return [entry for _, entry in found.values()]


def find(kind: Kind, name: str) -> Entry:
    offered = entries(kind)
    return offered[find_name(kind, name, [entry.name for entry in offered])]


def find_backbone(name: str) -> Entry:
    """Like `find`, but a backbone plugin may also answer to names that it does not list."""
    listed = {entry.name: entry for entry in entries("backbone")}
    if name not in listed:
        for options, entry in {entry.load(): entry for entry in listed.values()}.items():
            listed = dict.fromkeys(options.other_names(), entry) | listed
    names = list(listed)
    name = names[find_name("backbone", name, names)]
    return replace(listed[name], name=name)
