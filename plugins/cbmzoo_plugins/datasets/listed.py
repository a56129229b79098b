"""What the built-in table datasets share: each has a TOML description in the registry."""

from typing import Any

from cbmzoo._helpers.folders import registry_folder
from cbmzoo._helpers.options import read_toml
from cbmzoo.data.dataset import TableDataset


def registry_facts(name: str) -> dict[str, Any]:
    return read_toml(registry_folder("datasets") / f"{name}.toml")


class ListedTable(TableDataset):
    name: str

    def __init__(self) -> None:
        facts = self.facts()
        self.source: dict[str, Any] = facts.pop("source", {})
        self.describe(facts, f"in the description of {self.name}")

    def facts(self) -> dict[str, Any]:
        return registry_facts(self.name)
