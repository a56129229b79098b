"""Which cells say that a value is not known."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from cbmzoo._helpers.spellings import parse_number, spelling_key
from cbmzoo.errors import fold_text

Meaning = Literal["unknown", "state", "unclear"]

_NOT_KNOWN = re.compile(
    r"\?+|--+|\.+|n/a|n\.a\.?|n/k|nan|nat|null|<na>|unkn?\.?|unknown|unspecified"
    r"|undetermined|unavailable|unreported|unrecorded|missing( data| value)?"
    r"|no (data|information|info)|\\n|blank"
    r"|k\. ?a\.|unbekannt|inconnue?|desconocid[oa]|desconhecid[oa]|sconosciut[oa]|onbekend"
    r"|don'?t know|do not know|discrepancy|not allowed to collect|withheld|redacted"
    r"|not (applicable|assessed|available|collected|determined|documented|done|evaluated|given"
    r"|known|measured|performed|provided|recorded|reported|specified|stated|tested)"
)
_DASHES = dict.fromkeys(map(ord, "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{HYPHEN}"), "-")
NEGATIVES = {"0", "no", "n", "false", "absent", "negative", "neg", "none", "nil"}
_DEGREES = re.compile(
    r"\b(mild|moderate|severe|slight|minimal|marked|low|high|few|some|many|focal|diffuse|partial"
    r"|complete|weak|strong|small|large|single|multiple|minor|major|extensive)\b"
)


def says_not_known(cell: str) -> bool:
    """True of spellings that can mean nothing else, such as `[Not Available]`, `UNK` and `'--`."""
    words = fold_text(cell.replace("_", " ")).translate(_DASHES).strip("'\"[]() ")
    parts = re.split(r" ?[/|] ?| or ", words)
    return bool(_NOT_KNOWN.fullmatch(words)) or all(map(_NOT_KNOWN.fullmatch, parts))


def is_no_value(cell: str) -> bool:
    """Whether a cell of ids or groups names nothing, as `None`, `NA` and `-` do."""
    return not cell or _ambiguous(cell) is not None or says_not_known(cell)


def is_dash(cell: str) -> bool:
    return _ambiguous(cell) == "-"


def meanings(cells: Iterable[str], settled: Collection[str] = ()) -> dict[str, Meaning]:
    """The meaning of each of a column's cells that may say "not known", except `settled` ones."""
    distinct, keys = set(cells), set(map(spelling_key, settled))
    unknown = {cell for cell in distinct if cell and says_not_known(cell)}
    by_cell: dict[str, Meaning] = dict.fromkeys(unknown, "unknown")
    for cell in distinct - unknown:
        if kind := _ambiguous(cell):
            others = {other for other in distinct - unknown if other and _ambiguous(other) != kind}
            by_cell[cell] = _meaning_among(others, cell, bool(unknown) or "" in distinct)
    return {cell: meaning for cell, meaning in by_cell.items() if spelling_key(cell) not in keys}


def _ambiguous(cell: str) -> str | None:
    """The plain spelling of a cell that may be either a state or "not known". None for others."""
    key = fold_text(cell).translate(_DASHES)
    return key if key in ("none", "na", "-") else None


def _meaning_among(others: set[str], cell: str, has_unknowns: bool) -> Meaning:
    """What an ambiguous cell means, judged by the other values of its column."""
    kind = _ambiguous(cell)
    if kind == "-":
        if any(re.fullmatch(r"\(?\d?[+±][+/\-)]*", other) for other in others):
            return "state"
        others = {other for other in others if _ambiguous(other) != "na"}
    if any(spelling_key(other) in NEGATIVES for other in others):
        return "unknown"
    if kind == "na":
        # Among `EU` and `AS` it may be North America, and among other elements sodium.
        abbreviated = all(other.isalpha() and len(other) <= 2 for other in others)
        alike = (o for o in others if len(o) == 2 and o.isupper() == cell.isupper())
        return "unclear" if abbreviated and any(o.strip("IV") for o in alike) else "unknown"
    if sum(bool(parse_number(other)) for other in others) > max(5, len(others) / 2):
        return "unknown"  # The column holds measurements.
    if kind == "-":
        return "unclear" if others else "unknown"
    # Python writes `None` for a missing value, and it then stands out among lower-case words.
    words = [other for other in others if not _ambiguous(other)]
    stands_out = cell == "None" and len(words) > 1 and all(map(str.islower, words))
    graded = any(_DEGREES.search(fold_text(word)) for word in words)
    return "unclear" if stands_out and not (has_unknowns or graded) else "state"
