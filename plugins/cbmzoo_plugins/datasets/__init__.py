"""Registers the datasets."""

from cbmzoo.plugins import Entry, hookimpl


@hookimpl
def cbmzoo_datasets() -> list[Entry]:
    return [
        Entry(
            "til",
            "4,520 lymphocyte maps of 13 cancer types, with 13 concepts; downloads 95 MB",
            f"{__name__}.til:Til",
        ),
        Entry(
            "demo",
            "Synthetic lesion-like pictures with 5 visible concepts; needs no download",
            f"{__name__}.demo:Demo",
        ),
    ]
