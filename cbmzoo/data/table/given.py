"""Columns that a model is given rather than predicts, such as the patient's age."""

from collections.abc import Sequence

from cbmzoo._helpers.spellings import number_name, parse_number
from cbmzoo.data.description import Columns
from cbmzoo.data.table.cells.model_cells import cells_for_model
from cbmzoo.data.table.columns import Table, header_key
from cbmzoo.data.table.concepts import read_concepts
from cbmzoo.errors import quoted
from cbmzoo.schema import Given


def read_given(
    description: Columns, table: Table, patients: Sequence[str], known: Sequence[Given] = ()
) -> tuple[tuple[Given, ...], dict[str, list[str]]]:
    """Reads the given inputs by the rules for concepts.

    Returns their definitions, and each one's cells: a number, a state or a blank for each case.
    If a saved model's inputs are `known`, only those are read, with the model's own states.
    """
    if known:
        cells = given_for_model(description, table, known)
        return tuple(given for given in known if given.name in cells), cells
    inputs, cells = [], {}
    for column in read_concepts(description, description.given, table, patients):
        (parsed,) = column.concepts
        concept, name = parsed.concept, parsed.concept.name
        numeric_scale = concept.ordinal and all(map(parse_number, concept.states))
        if parsed.numbers and (concept.edges is not None or numeric_scale):
            inputs.append(Given(name=name))
            cells[name] = [number_name(v) if v == v else "" for v in parsed.numbers.values.tolist()]
        else:
            inputs.append(Given(name=name, states=concept.states))
            cells[name] = [(*concept.states, "")[i] for i in parsed.indices.tolist()]
    return tuple(inputs), cells


def given_for_model(
    description: Columns, table: Table, inputs: Sequence[Given]
) -> dict[str, list[str]]:
    """The cells of those of a model's given `inputs` that the description has."""
    rules = {header_key(name): rules for name, rules in description.given.items()}
    return {
        given.name: cells_for_model(table.column(given.name), given, rules[key], description)
        for given in inputs
        if (key := header_key(given.name)) in rules
    }


def given_note(given: Given, cells: Sequence[str]) -> str:
    """Says how a given input was read, for the user to check."""
    if given.states:
        return f"'{given.name}' is given, as one of {quoted(given.states, 8)}."
    numbers = [float(cell) for cell in cells if parse_number(cell)]
    if not numbers:
        return f"'{given.name}' is given, but no case has a number for it."
    return f"'{given.name}' is given, as a number from {min(numbers):g} to {max(numbers):g}."
