"""What a saved model knows that decides how new data is read."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cbmzoo._helpers.spellings import spelling_key
from cbmzoo.data.description import Columns, ConceptColumn, Description
from cbmzoo.data.table.columns import header_key
from cbmzoo.data.table.concepts import MOST_NUMBERS_AS_STATES
from cbmzoo.schema import Concept, Given, Schema

if TYPE_CHECKING:  # Reading a table needs no torch.
    from cbmzoo.data.image.preprocessing import Preprocessing


@dataclass(frozen=True)
class ModelFacts:
    columns: Columns | None
    """How the model read its own table, if it was trained on one."""
    schema: Schema
    image: "Preprocessing"
    """What it reads of a case: images, regions or a vector."""

    def complete(self, description: Description) -> Description:
        """Adds what the model knows of its columns to a description of new data."""
        changes = {
            key: {
                name: self._with_states(name, self.with_rules(name, rules, description))
                for name, rules in columns.items()
            }
            for key, columns in [("concepts", description.concepts), ("given", description.given)]
        }
        keep = (*description.keep, *self.schema.classes)
        return description.model_copy(update=changes | {"keep": keep})

    def with_rules(self, name: str, rules: ConceptColumn, description: Columns) -> ConceptColumn:
        """Adds the model's unknown codes, merges and blanks, where the description is silent."""
        if self.columns is None:
            return rules
        trained = self.columns.with_table_rules(self.columns.rules_of(name))
        settled = set(map(spelling_key, description.with_table_rules(rules).spellings))
        codes = [code for code in trained.unknown if spelling_key(code) not in settled]
        changes: dict[str, Any] = {"unknown": (*rules.unknown, *codes)}
        if not rules.bins and rules.separator == trained.separator:
            changes["merge"] = rules.merge or trained.merge
            changes["blank"] = rules.blank or trained.blank
        return rules.model_copy(update=changes)

    def _with_states(self, name: str, rules: ConceptColumn) -> ConceptColumn:
        """Keeps the model's states from being read as "not known", or cut into bins."""
        columns: list[Concept | Given] = [
            *(c for c in self.schema.concepts if c.edges is None),
            *self.schema.given,
        ]
        states = next((c.states for c in columns if header_key(c.name) == header_key(name)), None)
        if states is None:
            return rules
        bins = 0 if rules.bins is None and len(states) > MOST_NUMBERS_AS_STATES else rules.bins
        # An order that the model was given would refuse a state that only this table has.
        return rules.model_copy(update={"keep": states, "bins": bins, "order": False})
