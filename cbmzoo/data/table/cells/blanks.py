"""Settles what a concept's blanks and doubtful cells mean, or asks."""

from cbmzoo._helpers.spellings import readings, respell, spelling_key
from cbmzoo.data.description import Blank, ConceptColumn
from cbmzoo.data.table.cells.unknowns import NEGATIVES, is_dash, is_no_value, meanings
from cbmzoo.data.table.columns import Column
from cbmzoo.errors import CbmzooError, quoted

NO_AND_YES = [("0", "1"), ("no", "yes"), ("false", "true"), ("absent", "present")]
YES = ("yes", "y", "true", "1", "present", "positive")
NO = ("no", "n", "false", "0", "absent", "negative")
_TICKS = {"x", "y", "+", "*", *"\N{CHECK MARK}\N{HEAVY CHECK MARK}\N{SQUARE ROOT}\N{BULLET}"}


def settled_cells(column: Column, rules: ConceptColumn, answer: Blank | None) -> list[str]:
    """The cells, merged by the rules, and blank where the state is not known.

    `answer` is what the whole table's blanks mean, if the user has said.
    """
    answer, changes = rules.blank or answer, dict[str, str]()
    respelt = _one_yes_and_one_no(respell(column.cells, rules.merge, rules.unknown), rules)
    stated = set(respelt)
    found = meanings(stated, rules.spellings)
    values = {cell for cell in stated if cell and found.get(cell, "state") == "state"}
    absent = rules.none[0] if rules.separator and rules.none else _absent_beside(values)
    # A saved model lists its states under `keep`, so any other doubtful cell is unknown to it.
    words = {spelling_key(value) for value in values if not readings(value)}
    knows_states = bool(rules.keep) and (not words or not words.isdisjoint(_kept(rules)))
    for cell, meaning in found.items():
        if meaning == "unclear" and is_dash(cell) and answer:
            changes[cell] = absent if answer == "absent" else ""
        elif meaning == "unclear" and not knows_states:
            raise _unclear(column, cell)
        elif meaning != "state":
            changes[cell] = ""

    keys = set(map(spelling_key, values))
    lone = len(keys) == 1 and keys.isdisjoint(NEGATIVES)
    only_ticks = (lone or (bool(keys) and keys <= _TICKS | set(YES))) and not rules.separator
    if only_ticks and "" in column.cells and not answer and _could_be_a_tick(min(keys), rules):
        raise CbmzooError(
            f"{column.place} holds only {quoted(sorted(values))} and blanks. Does a blank mean "
            "that the finding is absent? Then add --blank absent. If it means that nobody looked, "
            "add --blank unknown. A TOML description can say `blank` for each concept."
        )
    fills = rules.blank == "absent" or (answer == "absent" and (only_ticks or not keys))
    if only_ticks and answer == "absent" and keys & _TICKS and not keys & _kept(rules):
        changes |= dict.fromkeys(values, "present")
    return [
        absent if fills and not raw else changes.get(cell, cell)
        for raw, cell in zip(column.cells, respelt, strict=True)
    ]


def _one_yes_and_one_no(cells: list[str], rules: ConceptColumn) -> list[str]:
    """Merges spellings such as `TRUE`, `Y`, `0` and `no` into one yes and one no."""
    keys = {spelling_key(cell) for cell in set(cells) if not is_no_value(cell)}
    if rules.separator or not keys <= {*YES, *NO}:
        return cells
    merge = {}
    for side in (YES, NO):
        kept = [cell for cell in rules.keep if spelling_key(cell) in side]
        if len(kept) == 1 or (not kept and len(keys.intersection(side)) > 1):
            merge[next(iter(kept), side[0])] = side
    return respell(cells, merge)


def _kept(rules: ConceptColumn) -> set[str]:
    return set(map(spelling_key, rules.keep))


def _could_be_a_tick(key: str, rules: ConceptColumn) -> bool:
    """Whether a lone value may be a tick, rather than a state that the rules know."""
    return key in _TICKS or key in dict(NO_AND_YES).values() or key not in _kept(rules)


def _absent_beside(values: set[str]) -> str:
    """The word for "absent" that suits a column's other values."""
    keys = set(map(spelling_key, values))
    own = sorted(value for value in values if spelling_key(value) in NEGATIVES)
    return next(iter([*own, *(no for no, yes in NO_AND_YES if keys == {yes})]), "absent")


def _unclear(column: Column, cell: str) -> CbmzooError:
    row = column.cells.index(cell) if cell in column.cells else 0
    flag = "add --blank absent or --blank unknown; or " if is_dash(cell) else ""
    return CbmzooError(
        f"{column.at(row)}: '{cell}' could be a real state, or could mean that nobody knows. Write "
        f"a word for the state, or leave such cells blank; or {flag}give the concept "
        f'keep = ["{cell}"] or unknown = ["{cell}"] in a TOML description.'
    )
