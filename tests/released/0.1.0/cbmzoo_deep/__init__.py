"""Tells cbmzoo what this package offers. Targets are text, so that listing imports no torch."""

from cbmzoo.plugins import Entry, hookimpl


@hookimpl
def cbmzoo_methods() -> list[Entry]:
    summary = "A concept bottleneck with a hidden layer"
    return [Entry("deep", summary, "cbmzoo_deep.method:Deep")]


@hookimpl
def cbmzoo_datasets() -> list[Entry]:
    summary = "Synthetic coloured shapes"
    return [Entry("deep-shapes", summary, "cbmzoo_deep.dataset:Shapes")]
