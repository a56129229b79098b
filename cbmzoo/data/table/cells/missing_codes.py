"""Finds cells that are likely codes for "not known", such as 999, -9 and NASK."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from statistics import median

from cbmzoo._helpers.spellings import number_name, parse_number, respell, spelling_key
from cbmzoo.data.description import Columns, ConceptColumn
from cbmzoo.data.table.cells.blanks import NO, YES
from cbmzoo.data.table.cells.lists import items_by_cell
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import Column, Table
from cbmzoo.data.table.concepts import MOST_NUMBERS_AS_STATES
from cbmzoo.errors import fold_text, quoted

_NINES = re.compile(r"-?9+(\.9+)?")
_CODE = re.compile(r"-?(9+[6-9]|9+\.9+|66+|77+|88+|[789])")
# The null flavours of HL7, which REDCap offers as missing data codes, and Stata's .a to .z.
_CERTAIN_WORDS = re.compile(r"nask|asku|navu|\.[a-z]")
_LIKELY_WORDS = {"ni", "nav"}
_POSSIBLE_WORDS = {"inv", "msk", "np", "qs", "qi", "trc", "unc", "nk", "nd"}


def is_code(cell: str) -> bool:
    """Whether a cell is spelt like a usual code for "not known"."""
    key = spelling_key(cell)
    return bool(_CODE.fullmatch(key) or _CERTAIN_WORDS.fullmatch(key)) or key in _LIKELY_WORDS


def likely_codes(
    cells: Sequence[str], patients: Sequence[str], settled: Collection[str] = ()
) -> list[str]:
    """The cells of a column that likely mean "not known", other than the `settled` ones."""
    values = {cell: min(by_mark.values()) for cell in set(cells) if (by_mark := parse_number(cell))}
    words = {cell for cell in set(cells) if cell not in values and not is_no_value(cell)}
    pairs = {(values[c], p) for c, p in zip(cells, patients, strict=True) if c in values}
    counts = Counter(value for value, _ in pairs)
    coded_words = _coded_words(words, beside_numbers=len(counts) > 1)
    codes = _coded_numbers(counts, beside_words=bool(words - coded_words))
    likely = sorted({spelling_key(cell) for cell in values if values[cell] in codes})
    # A word among many numbers is read as unknown in any case.
    if len(counts) <= MOST_NUMBERS_AS_STATES:
        likely += sorted(coded_words)
    keys = set(map(spelling_key, settled))
    return [cell for cell in likely if spelling_key(cell) not in keys]


def _coded_words(words: set[str], *, beside_numbers: bool) -> set[str]:
    certain = {word for word in words if _CERTAIN_WORDS.fullmatch(fold_text(word))}
    likely = {word for word in words if fold_text(word) in _LIKELY_WORDS}
    possible = {word for word in words if fold_text(word) in _POSSIBLE_WORDS}
    rest = words - certain - likely - possible
    others = {word for word in rest if fold_text(word) not in (*YES, *NO)}
    if certain or (not others and (rest or beside_numbers)):
        return certain | likely | possible
    # Among other abbreviations, NI may be "non-invasive" and MSK "musculoskeletal".
    return likely if any(len(word) > 3 and not word.isupper() for word in others) else set()


def _coded_numbers(counts: Mapping[float, int], *, beside_words: bool) -> set[float]:
    """The likely codes among a column's numbers, given how many patients have each."""
    suspects = {value for value in counts if _CODE.fullmatch(number_name(value))}
    real = sorted(set(counts) - suspects)
    if not real:
        return {v for v in suspects if abs(v) > 900 or (beside_words and not 0 < v < 9)}
    codes = {value for value in suspects if _is_spike(value, counts)}
    # From the inside outwards, so that 7, 8 and 9 can each extend a scale that has reached 6.
    for value in sorted(suspects - codes, key=lambda v: max(real[0] - v, v - real[-1])):
        below_nines = any(_NINES.fullmatch(number_name(v)) and v > value for v in suspects)
        if _lies_apart(value, real, counts, below_nines):
            codes.add(value)
        else:
            real = sorted([*real, value])
    negatives = {value for value in real if value < 0}
    if negatives <= {*suspects, -1, -2, -3} and _are_codes(negatives, real, counts):
        codes |= negatives
    return codes


def _is_spike(value: float, counts: Mapping[float, int]) -> bool:
    """Whether far more patients have a value such as 999 than any of the amounts around it."""
    nearest = sorted(set(counts) - {value}, key=lambda other: abs(other - value))
    around = [counts[other] for other in nearest[:MOST_NUMBERS_AS_STATES]]
    is_amount = len(nearest) > MOST_NUMBERS_AS_STATES and not 0 < value < 10
    return is_amount and counts[value] > 4 * max(around)


def _lies_apart(
    value: float, real: Sequence[float], counts: Mapping[float, int], below_nines: bool
) -> bool:
    """Whether a value is too far outside the `real` ones, which are sorted, to be one of them.

    `below_nines` says that a code of nines lies beyond it, as 99 lies beyond 88.
    """
    end = real[-10:] if value > real[-1] else real[:10]
    steps = [high - low for low, high in pairwise(end)] or [1]
    is_scale = len(real) <= MOST_NUMBERS_AS_STATES
    gap = max(real[0] - value, value - real[-1])
    if gap <= (2 * max(steps) if is_scale else 5 * median(steps)):
        return False
    recurs, is_nines = counts[value] >= 3, bool(_NINES.fullmatch(number_name(value)))
    if 0 < value < 10:
        # A scale is well filled up to its top, whereas a count thins out towards its largest.
        whole_numbers = real[0] <= 1 and all(number.is_integer() for number in real)
        full = recurs or counts[real[-1]] >= max(5, sum(counts.values()) / 50)
        return whole_numbers and full and (is_nines or below_nines)
    far = gap >= real[-1] - real[0]
    if is_nines or below_nines:
        return far or recurs
    return far and (counts[value] > 1 or abs(value) > 99)


def _are_codes(negatives: set[float], real: Sequence[float], counts: Mapping[float, int]) -> bool:
    """Whether a few negative numbers are codes, rather than the lower half of a scale."""
    rest = set(real) - negatives
    if not negatives or rest <= {0}:
        return False
    if {-value for value in negatives} == rest - {0}:
        return rest == {0, 1} and 2 * counts[-1] < counts[1]
    return negatives == {-1} or 0 not in rest or max(negatives) <= -7


def codes_question(
    description: Columns, table: Table, label: Column, patients: Sequence[str]
) -> str | None:
    """Names the likely codes in all the columns in use, and how to declare or keep them."""
    columns = {"": label}
    codes = {"": likely_codes(label.cells, patients, description.label_spellings)}
    for role, section in [("concepts", description.concepts), ("given", description.given)]:
        for name, rules in section.items():
            key = f"{role}.{json.dumps(name, ensure_ascii=False)}."
            columns[key] = table.column(name)
            codes[key] = _codes_in(columns[key], rules, description, patients)
    if not (coded := {key: cells for key, cells in codes.items() if cells}):
        return None
    spellings = list(dict.fromkeys(cell for cells in coded.values() for cell in cells))
    # A flag holds for every column, so it is wrong where 9 is a code in one and a size in another.
    real_somewhere = any(
        set(spellings).difference(codes[key]).intersection(map(spelling_key, set(column.cells)))
        for key, column in columns.items()
    )
    flag = "" if real_somewhere else f"add --unknown={','.join(spellings)} or "
    lines = [
        f'{table.name} has cells that look like codes for "not known":',
        *(f"  column '{columns[key].name}': {quoted(cells)}" for key, cells in coded.items()),
        f"If they mean that, {flag}write in a TOML description:",
        *(f"  {key}unknown = {json.dumps(cells)}" for key, cells in coded.items()),
        f"If one is a real value, add --keep={spellings[0]} or the like, or list it under `keep`.",
    ]
    return "\n".join(lines)


def _codes_in(
    column: Column, rules: ConceptColumn, description: Columns, patients: Sequence[str]
) -> list[str]:
    shared = description.with_table_rules(rules)
    cells = respell(column.cells, shared.merge, shared.unknown)
    items = items_by_cell(cells, shared)
    pairs = [(item, p) for cell, p in zip(cells, patients, strict=True) for item in items[cell]]
    # A saved model lists its states under `keep`, and takes any other for unknown.
    ordinary = {spelling_key(item) for item in set(cells) if item and not is_code(item)}
    if 2 * len(ordinary.intersection(map(spelling_key, rules.keep))) > len(ordinary):
        return []
    return likely_codes([item for item, _ in pairs], [p for _, p in pairs], shared.spellings)
