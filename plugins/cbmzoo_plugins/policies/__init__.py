"""Registers the intervention policies."""

from cbmzoo.plugins import Entry, hookimpl

_POLICIES = [
    ("random", "Random", "Any order, averaged; every method gets the same orders"),
    ("uncertainty", "Uncertainty", "The concept that the model is least sure of"),
    ("expected-change", "ExpectedChange", "The concept expected to move the diagnosis most"),
    ("oracle", "Oracle", "Sees the truth, and picks what helps most: an upper bound"),
]


@hookimpl
def cbmzoo_policies() -> list[Entry]:
    general = [Entry(name, text, f"{__name__}.general:{kind}") for name, kind, text in _POLICIES]
    learned = "cbmzoo_plugins.methods.intcem:Learned"
    return [*general, Entry("learned", "The policy that an intcem model learned", learned)]
