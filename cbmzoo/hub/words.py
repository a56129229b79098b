"""The words of a model that came from its data, and those that could identify a patient."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.inputs import Images
from cbmzoo.data.table.patients.identifiers import FEWEST_PATIENTS
from cbmzoo.model.config import Config
from cbmzoo.schema import Concept, Given, Schema


def rare_words(cases: Cases) -> list[str]:
    """The classes, states, spellings and inputs that some patients have, but very few."""

    def rare(names: Sequence[str], positions: Indices) -> list[str]:
        holders = Counter(i for i, _ in set(zip(positions.tolist(), cases.people, strict=True)))
        return [name for i, name in enumerate(names) if 0 < holders[i] < FEWEST_PATIENTS]

    words = rare(cases.schema.classes, cases.labels)
    for concept, column in zip(cases.schema.concepts, cases.concepts.T, strict=True):
        if concept.edges is None:
            words += [f"{concept.name} = {state}" for state in rare(concept.states, column)]
    for given in cases.schema.given:
        indices = {state: index for index, state in enumerate(given.states or ())}
        column = np.array([indices.get(cell, -1) for cell in cases.inputs.given[given.name]])
        words += [f"{given.name} = {state}" for state in rare(given.states or (), column)]
    words += cases.remarks.rare_spellings
    for name, present in _optional_inputs(cases):
        if 0 < len(set(compress(cases.people, present))) < FEWEST_PATIENTS:
            words.append(name)
    return words


def _optional_inputs(cases: Cases) -> Iterator[tuple[str, list[bool]]]:
    """Marks the cases that have each optional input. A model saves an average over them."""
    for given in cases.schema.given:
        if not given.states:
            yield f"a value of {given.name}", list(map(bool, cases.inputs.given[given.name]))
    if isinstance(cases.inputs, Images):
        yield "a mask or a box", cases.inputs.marked
        for number, views in enumerate(zip(*cases.inputs.views, strict=True), start=1):
            yield f"image {number} of a case", [view.image is not None for view in views]


def neutral_names(schema: Schema, rare: Sequence[str]) -> dict[str, str]:
    """Gives a name such as "rare class 1" to each word of `schema` that is among the `rare`.

    A word that is also a common class or state identifies nobody, and keeps its name.
    """
    words = [("class", name, name in rare) for name in schema.classes]
    columns: list[Concept | Given] = [*schema.concepts, *schema.given]
    for column in columns:
        words += [("state", s, f"{column.name} = {s}" in rare) for s in column.states or ()]
    # A concept that was made from an item of a list is named after that cell.
    list_items = [name for name in schema.names if ": " in name]
    words += [("concept", name, f"{name} = present" in rare) for name in list_items]
    common = {word for _, word, is_rare in words if not is_rare}
    names, counts = dict[str, str](), Counter[str]()
    for kind, word, _ in words:
        if word not in common and word not in names:
            counts[kind] += 1
            names[word] = f"rare {kind} {counts[kind]}"
    return names


def words_needing_consent(config: Config) -> list[str]:
    """The rare words of a user's own data. In format 1, which has no counts, all its words."""
    if config.data.listed:
        return []
    if config.data.rare_words is not None:
        return list(config.data.rare_words)
    states = [f"{c.name} = {s}" for c in config.concepts if c.edges is None for s in c.states]
    return [*config.classes, *states]


def words_from_data(config: Config) -> dict[str, list[str]]:
    """Every name, cell and sentence about the data that a saved model holds, under headings."""
    data, caveats = config.data, config.data.caveats
    words = {"Classes": list(config.classes)}
    words |= {f"States of '{concept.name}'": list(concept.states) for concept in config.concepts}
    words |= {f"States of '{given.name}'": list(given.states or ()) for given in config.given}
    columns, cells = [*data.id_columns, data.split.group], list[str]()
    if data.columns:
        columns += data.columns.all_columns
        cells += data.columns.label_spellings
        for rules in (data.columns.concepts | data.columns.given).values():
            cells += rules.spellings
    others: dict[str, Sequence[str | None]] = {
        "Column names": columns,
        "Columns of the embeddings": data.columns.features if data.columns else (),
        "Cells that the description names": cells,
        "Notes": [caveats.unit, *config.cautions, *caveats.handling] if caveats else [],
        "Credit": [data.about.licence, data.about.citation, *data.about.notes],
        "Recipe": [config.recipe],
    }
    words |= {title: list(dict.fromkeys(filter(None, texts))) for title, texts in others.items()}
    return {title: texts for title, texts in words.items() if texts}
