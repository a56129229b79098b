"""Reads declared directions, such as "malignant:Halo=yes", into a schema."""

from collections.abc import Callable, Iterator, Sequence

from cbmzoo._helpers.spellings import spelling_key
from cbmzoo.data.table.cells.blanks import NO, YES
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, fold_text, quoted, unknown_name
from cbmzoo.schema import Concept, Schema, Suggestion

MOST_COMPARISONS = 2000
"""The most inequalities that one concept's declarations may put on a label head's weights."""
_FORM = "Write CLASS:CONCEPT=STATE, or CLASS:CONCEPT for a yes-or-no finding or a scale."


def with_declaration(schema: Schema, text: str, *, rebinned: Sequence[str] = ()) -> Schema:
    """Adds one declaration to `schema`. The concepts in `rebinned` get new bins in each split."""
    try:
        diagnosis, rest = _class_and_finding(schema, text)
        position, state = _concept_and_state(schema, rest)
        concept = schema.concepts[position]
        if state is not None and concept.name in rebinned:
            raise CbmzooError(
                f"The bins of '{concept.name}' depend on the training cases. Leave the state out, "
                "which means the higher, or give it fixed bins in a TOML description."
            )
        concept = _with_suggestion(concept, diagnosis, _states(concept, state))
        _check(concept, schema.classes)
    except CbmzooError as error:
        raise CbmzooError(f"Cannot declare '{text}'. {error}") from None
    concepts = *schema.concepts[:position], concept, *schema.concepts[position + 1 :]
    return schema.model_copy(update={"concepts": concepts})


def without_declarations(schema: Schema) -> Schema:
    concepts = tuple(concept.model_copy(update={"suggests": ()}) for concept in schema.concepts)
    return schema.model_copy(update={"concepts": concepts})


def middle_step_notes(schema: Schema) -> list[str]:
    """A sentence for each declaration of a scale's inner steps, which seldom is what is meant."""
    return [
        f"{quoted(suggestion.states)} is declared to speak for '{suggestion.diagnosis}' more than "
        f"the higher steps of '{concept.name}' do. For 'this step or higher', declare those steps "
        "too. For 'the higher, the more', leave the state out."
        for concept in schema.concepts
        for suggestion in concept.suggests
        if concept.ordinal
        and suggestion.states
        and not {concept.states[0], concept.states[-1]} & set(suggestion.states)
    ]


def _class_and_finding(schema: Schema, text: str) -> tuple[str, str]:
    if not all(part.strip() for part in text.partition(":")):
        raise CbmzooError(_FORM)
    for name, finding in _cuts(text, ":"):
        if (position := _position(name, schema.classes, spelling_key)) is not None:
            return schema.classes[position], finding
    raise unknown_name("class", text.partition(":")[0].strip(), schema.classes)


def _concept_and_state(schema: Schema, text: str) -> tuple[int, str | None]:
    for name, state in [(text, None), *_cuts(text, "=")]:
        if (position := _position(name, schema.names, header_key)) is not None:
            return position, state
    name = text.partition("=")[0].strip()
    if _position(name, [given.name for given in schema.given], header_key) is not None:
        raise CbmzooError(f"'{name}' is a given input, and only a concept can have a direction.")
    if not schema.concepts:
        raise CbmzooError("The data has no concepts. Name them with --concepts.")
    several = " Declare one finding at a time." if "," in text else ""
    raise CbmzooError(f"{unknown_name('concept', name, schema.names)}{several}")


def _cuts(text: str, sign: str) -> Iterator[tuple[str, str]]:
    """Every way to cut `text` at a `sign`, which names may contain too. The last comes first."""
    for place in reversed(range(len(text))):
        if text[place] == sign:
            yield text[:place].strip(), text[place + 1 :].strip()


def _position(name: str, names: Sequence[str], key: Callable[[str], str]) -> int | None:
    if name in names:
        return names.index(name)
    matches = [position for position, other in enumerate(names) if key(other) == key(name)]
    return matches[0] if len(matches) == 1 else None


def _states(concept: Concept, state: str | None) -> tuple[str, ...]:
    """The declared state. None is declared for "the higher"."""
    present = _yes_state(concept)
    if present and (state is None or fold_text(state) in (*YES, *NO)):
        is_yes = state is None or fold_text(state) in YES
        return tuple(name for name in concept.states if (name == present) == is_yes)
    if state is None and (concept.ordered or concept.edges is not None):
        return ()
    if state is None:
        raise CbmzooError(
            f"'{concept.name}' is neither a yes-or-no finding nor a scale. Add = and one of its "
            f"states: {quoted(concept.states)}. Or, if they are steps, give it an `order` in a "
            "TOML description."
        )
    try:
        return (concept.states[concept.position(state)],)
    except CbmzooError as error:
        several = " Declare one state at a time." if "," in state else ""
        raise CbmzooError(f"{error}{several}") from None


def _yes_state(concept: Concept) -> str | None:
    """The state that means "present", if the concept is a yes-or-no finding."""
    yes, no = ([s for s in concept.states if fold_text(s) in words] for words in (YES, NO))
    return yes[0] if len(yes) == len(no) == 1 and len(concept.states) == 2 else None


def _with_suggestion(concept: Concept, diagnosis: str, states: tuple[str, ...]) -> Concept:
    """A class's declared states are kept as one suggestion, so that none outranks another."""
    same = [
        s for s in concept.suggests if (s.diagnosis, bool(s.states)) == (diagnosis, bool(states))
    ]
    declared = set(states).union(*(suggestion.states for suggestion in same))
    states = tuple(state for state in concept.states if state in declared)
    suggests = [s for s in concept.suggests if s not in same]
    suggests.append(Suggestion(diagnosis=diagnosis, states=states))
    suggests.sort(key=lambda suggestion: (suggestion.diagnosis, suggestion.states))
    return concept.model_copy(update={"suggests": tuple(suggests)})


def _check(concept: Concept, classes: Sequence[str]) -> None:
    """Refuses declarations that say nothing, that cancel out, or that are too many."""
    comparisons, classes_of = 0, dict[tuple[int, int], set[str]]()
    for suggestion in concept.suggests:
        if not (pairs := suggestion.pairs(concept)):
            raise CbmzooError(
                f"Every state of '{concept.name}' would suggest '{suggestion.diagnosis}'. Declare "
                "only the states that speak for it more than the others do."
            )
        comparisons += len(pairs) * (len(classes) - 1)
        for pair in pairs:
            classes_of.setdefault(pair, set()).add(suggestion.diagnosis)
    for (higher, lower), suggested in classes_of.items():
        if len(suggested) == len(classes) or suggested & classes_of.get((lower, higher), set()):
            states = concept.states[higher], concept.states[lower]
            raise CbmzooError(
                f"The declarations for '{concept.name}' contradict each other about the states "
                f"{quoted(states)}. Leave one out. --suggests none drops those of a description."
            )
    if comparisons > MOST_COMPARISONS:
        raise CbmzooError(
            f"The declarations for '{concept.name}' compare {comparisons:,} pairs of weights, and "
            f"the limit is {MOST_COMPARISONS:,}. Declare fewer, or merge states or classes."
        )
