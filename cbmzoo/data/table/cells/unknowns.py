"""Which cells say that a value is not known."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from cbmzoo._helpers.spellings import readings, spelling_key
from cbmzoo.errors import fold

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
    words = fold(cell.replace("_", " ")).translate(_DASHES).strip("'\"[]() ")
    parts = re.split(r" ?[/|] ?| or ", words)
    return bool(_NOT_KNOWN.fullmatch(words)) or all(map(_NOT_KNOWN.fullmatch, parts))


def is_no_value(cell: str) -> bool:
    """Whether a cell of ids or groups names nothing, as `None`, `NA` and `-` do."""
    return not cell or _doubtful(cell) is not None or says_not_known(cell)


def is_dash(cell: str) -> bool:
    return _doubtful(cell) == "-"


def meanings(cells: Iterable[str], settled: Collection[str] = ()) -> dict[str, Meaning]:
    """What each spelling that may say "not known" means in a column, unless it is `settled`."""
    distinct, keys = set(cells), set(map(spelling_key, settled))
    sure = {cell for cell in distinct if cell and says_not_known(cell)}
    found: dict[str, Meaning] = dict.fromkeys(sure, "unknown")
    for cell in distinct - sure:
        if kind := _doubtful(cell):
            others = {other for other in distinct - sure if other and _doubtful(other) != kind}
            found[cell] = _RULES[kind](cell, others, bool(sure) or "" in distinct)
    return {cell: meaning for cell, meaning in found.items() if spelling_key(cell) not in keys}


def _doubtful(cell: str) -> str | None:
    key = fold(cell).translate(_DASHES)
    return key if key in _RULES else None


def _has_its_own_negative(others: set[str]) -> bool:
    return any(spelling_key(other) in NEGATIVES for other in others)


def _is_measured(others: set[str]) -> bool:
    return sum(bool(readings(other)) for other in others) > max(5, len(others) / 2)


def _none(cell: str, others: set[str], has_unknowns: bool) -> Meaning:
    if _has_its_own_negative(others) or _is_measured(others):
        return "unknown"
    # Python writes `None` for a missing value, and it then stands out among lower-case words.
    words = [other for other in others if not _doubtful(other)]
    stands_out = cell == "None" and len(words) > 1 and all(map(str.islower, words))
    graded = any(_DEGREES.search(fold(word)) for word in words)
    return "unclear" if stands_out and not (has_unknowns or graded) else "state"


def _na(cell: str, others: set[str], has_unknowns: bool) -> Meaning:
    """What `NA` means. Among `EU` and `AS` it may be North America, and among `K` sodium."""
    abbreviated = all(other.isalpha() and len(other) <= 2 for other in others)
    alike = [o for o in others if len(o) == 2 and o.strip("IV") and o.isupper() == cell.isupper()]
    unclear = abbreviated and alike and not _has_its_own_negative(others)
    return "unclear" if unclear else "unknown"


def _dash(cell: str, others: set[str], has_unknowns: bool) -> Meaning:
    if any(re.fullmatch(r"\(?\d?[+±][+/\-)]*", other) for other in others):
        return "state"
    words = {other for other in others if _doubtful(other) != "na"}
    tells = not words or _has_its_own_negative(words) or _is_measured(words)
    return "unknown" if tells else "unclear"


_RULES = {"none": _none, "na": _na, "-": _dash}
