"""Registers the methods. Each module is imported, and torch with it, only when it is used."""

from cbmzoo.plugins import Entry, hookimpl

_METHODS = {
    "Standard": "No concepts: the black box that the others are compared with",
    "Cbm": "Concept bottleneck: joint, sequential or independent (Koh 2020)",
    "Cem": "Concept embeddings, with random interventions (Espinosa Zarlenga 2022)",
    "Ar": "Autoregressive hard concepts; a correction moves the rest (Havasi 2022)",
    "Coop": "Concept bottleneck with an auxiliary label head (Sheth 2023)",
    "IntCem": "Concept embeddings that learn which correction to ask for (Espinosa Zarlenga 2023)",
    "Scbm": "Gaussian concept logits; a correction moves correlated ones (Vandenhirtz 2024)",
    "Pcbm": "Concept probes on a finished black box, with an optional residual (Yuksekgonul 2023)",
}


@hookimpl
def cbmzoo_methods() -> list[Entry]:
    return [
        Entry(kind.lower(), summary, f"{__name__}.{kind.lower()}:{kind}")
        for kind, summary in _METHODS.items()
    ]
