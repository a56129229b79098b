"""What a model speaks of: named concepts with their states, and the classes of the diagnosis."""

from collections.abc import Mapping

from pydantic import Field

from cbmzoo.errors import CbmzooError, find_name
from cbmzoo.options import Options

UNKNOWN = -1
"""The state index of a concept whose value is not known. Targets and corrections both use it."""


class Concept(Options):
    name: str
    states: tuple[str, ...] = Field(min_length=1)


class Schema(Options):
    concepts: tuple[Concept, ...]
    classes: tuple[str, ...] = Field(min_length=1)

    @property
    def names(self) -> list[str]:
        return [concept.name for concept in self.concepts]

    @property
    def sizes(self) -> list[int]:
        return [len(concept.states) for concept in self.concepts]

    def encode(self, corrections: Mapping[str, str]) -> list[int]:
        """One state index per concept, `UNKNOWN` for those that `corrections` leaves out."""
        known = [UNKNOWN] * len(self.concepts)
        for name, state in corrections.items():
            position = find_name("concept", name, self.names)
            concept = self.concepts[position]
            if known[position] != UNKNOWN:
                raise CbmzooError(f"'{concept.name}' is corrected twice. Give it one state.")
            known[position] = find_name("state", str(state), concept.states, f"of '{concept.name}'")
        return known
