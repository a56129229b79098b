"""Registers the methods. Each module is imported, and torch with it, only when it is used."""

from cbmzoo.plugins import Entry, hookimpl


@hookimpl
def cbmzoo_methods() -> list[Entry]:
    return [
        Entry(name, summary, f"{__name__}.{name}:{options}")
        for name, options, summary in [
            (
                "standard",
                "Standard",
                "No concepts: the black box that the others are compared with",
            ),
            ("cbm", "Cbm", "Concept bottleneck: joint, sequential or independent (Koh 2020)"),
            (
                "cem",
                "Cem",
                "Concept embeddings, with random interventions (Espinosa Zarlenga 2022)",
            ),
            ("ar", "Ar", "Autoregressive hard concepts; a correction moves the rest (Havasi 2022)"),
            ("coop", "Coop", "Concept bottleneck with an auxiliary label head (Sheth 2023)"),
        ]
    ]
