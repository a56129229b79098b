"""Decides what a concept's blank and ambiguous cells mean, or asks the user."""

from cbmzoo._helpers.spellings import parse_number, respell, spelling_key
from cbmzoo.data.description import Blank, ConceptColumn
from cbmzoo.data.table.cells.unknowns import NEGATIVES, is_dash, is_no_value, meanings
from cbmzoo.data.table.columns import Column
from cbmzoo.errors import CbmzooError, quoted

NO_AND_YES = [("0", "1"), ("no", "yes"), ("false", "true"), ("absent", "present")]
YES = ("yes", "y", "true", "1", "present", "positive")
NO = ("no", "n", "false", "0", "absent", "negative")
_TICKS = {"x", "y", "+", "*", *"\N{CHECK MARK}\N{HEAVY CHECK MARK}\N{SQUARE ROOT}\N{BULLET}"}


def resolved_cells(column: Column, rules: ConceptColumn, blank: Blank | None) -> list[str]:
    """The cells, merged by the rules, and blank where the state is not known.

    `blank` is what blanks mean in the whole table, if the user has said.
    """
    blank, changes = rules.blank or blank, dict[str, str]()
    cells = _one_yes_and_one_no(respell(column.cells, rules.merge, rules.unknown), rules)
    doubtful = meanings(cells, rules.spellings)
    values = {cell for cell in set(cells) if cell and doubtful.get(cell, "state") == "state"}
    keys, kept = set(map(spelling_key, values)), set(map(spelling_key, rules.keep))
    absent = rules.none[0] if rules.separator and rules.none else _word_for_absent(values, keys)
    # A saved model lists its states under `keep`, so any other doubtful cell is unknown to it.
    words = {spelling_key(value) for value in values if not parse_number(value)}
    knows_states = bool(kept) and (not words or not words.isdisjoint(kept))
    for cell, meaning in doubtful.items():
        if meaning == "unclear" and is_dash(cell) and blank:
            changes[cell] = absent if blank == "absent" else ""
        elif meaning == "unclear" and not knows_states:
            row = column.cells.index(cell) if cell in column.cells else 0
            flag = "add --blank absent or --blank unknown; or " if is_dash(cell) else ""
            raise CbmzooError(
                f"{column.at(row)}: '{cell}' could be a real state, or could mean that nobody "
                f"knows. Write a word for the state, or leave such cells blank; or {flag}give the "
                f'concept keep = ["{cell}"] or unknown = ["{cell}"] in a TOML description.'
            )
        elif meaning != "state":
            changes[cell] = ""

    lone = len(keys) == 1 and keys.isdisjoint(NEGATIVES)
    only_ticks = (lone or (bool(keys) and keys <= _TICKS | set(YES))) and not rules.separator
    kept_states = kept - _TICKS - {yes for _, yes in NO_AND_YES}
    if only_ticks and "" in column.cells and not blank and min(keys) not in kept_states:
        raise CbmzooError(
            f"{column.place} holds only {quoted(sorted(values))} and blanks. Does a blank mean "
            "that the finding is absent? Then add --blank absent. If it means that nobody looked, "
            "add --blank unknown. A TOML description can say `blank` for each concept."
        )
    fill_blanks = rules.blank == "absent" or (blank == "absent" and (only_ticks or not keys))
    if only_ticks and blank == "absent" and keys & _TICKS and not keys & kept:
        changes |= dict.fromkeys(values, "present")
    return [
        absent if fill_blanks and not raw else changes.get(cell, cell)
        for raw, cell in zip(column.cells, cells, strict=True)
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
            merge[kept[0] if kept else side[0]] = side
    return respell(cells, merge)


def _word_for_absent(values: set[str], keys: set[str]) -> str:
    """The column's own word for "absent", or else the opposite of its word for "present"."""
    opposite = next((no for no, yes in NO_AND_YES if keys == {yes}), "absent")
    return min((value for value in values if spelling_key(value) in NEGATIVES), default=opposite)
