"""Registers the methods. Each module is imported, and torch with it, only when it is used."""

from cbmzoo.plugins import Entry, hookimpl

_METHODS = {
    "Standard": "No concepts: it goes straight from the image to the diagnosis",
    "Cbm": "Diagnoses from the concepts' probabilities alone (Koh 2020)",
    "Cem": "Gives each concept an embedding, which can carry more (Espinosa Zarlenga 2022)",
    "Ar": "Predicts the concepts in turn, so a correction moves the rest (Havasi 2022)",
    "Coop": "Diagnoses from concepts alone; the diagnosis also guides what it sees (Sheth 2023)",
    "IntCem": "A cem that learns which concept to ask about next (Espinosa Zarlenga 2023)",
    "MixCem": "A cem that falls back on fixed embeddings under shift (Espinosa Zarlenga 2025)",
    "Scbm": "Learns which concepts go together, so a correction moves those (Vandenhirtz 2024)",
    "Pcbm": "Adds concepts to a model that was trained without them (Yuksekgonul 2023)",
}


@hookimpl
def cbmzoo_methods() -> list[Entry]:
    return [
        Entry(kind.lower(), summary, f"{__name__}.{kind.lower()}:{kind}")
        for kind, summary in _METHODS.items()
    ]
