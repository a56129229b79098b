"""Cells that hold several values: with a separator, or as Python, JSON, NumPy and R write lists."""

import re
from collections.abc import Collection, Sequence

from cbmzoo._helpers.spellings import parse_number, spelling_key
from cbmzoo.data.description import ConceptColumn
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.errors import fold_text

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_CONSTRUCTOR = re.compile(r"(?:array|frozenset|list)\(([\[{].*[\]}])(?:, dtype=.*)?\)", re.DOTALL)
_BRACKETS = re.compile(r"\[(.*)\]|\{(.*)\}|(?:c|list)?\((.*)\)", re.DOTALL)
_EMPTY = {"set()", "frozenset()", "character(0)", "integer(0)", "numeric(0)"}
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)")
_SEPARATORS = ";|,&+/"
_QUALIFIERS = {"nos", "nec", "nst"}


def bracketed_items(cell: str, separator: str = ",") -> list[str] | None:
    """The items of a cell such as `['a', 'b']`, `[a, b]` or `c("a")`. None for any other cell."""
    if cell in _EMPTY:
        return []
    text = _NUMPY_SCALAR.sub(r"\1", cell)
    if wrapped := _CONSTRUCTOR.fullmatch(text):
        text = wrapped[1]
    if not (brackets := _BRACKETS.fullmatch(text)):
        return None
    inside = next(group for group in brackets.groups() if group is not None).strip()
    # Odd positions hold the quoted items. A quote within a word, as in Paget's, opens none.
    parts = re.split(rf"(?<!\w)({_QUOTED})", inside)
    if any(re.search(r"[\[\]{}:]|^[^(]*\)", part) for part in parts[::2]):
        return None
    items = [_unquoted(part) for part in parts[1::2]]
    between = rf",|{re.escape(separator)}"
    if re.fullmatch(r"[\d\s.+-]*\d[\d\s.]*", inside):
        between = r"\s"
    bare = [item.strip() for part in parts[::2] for item in re.split(between, part)]
    # Round brackets around words are a remark, as in "(focal)".
    if text.startswith("(") and not items and not all(map(parse_number, filter(None, bare))):
        return None
    return [item for item in (*items, *bare) if item]


def _unquoted(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if len(code := escape[1]) > 1:
            return chr(int(code[1:], 16))
        return " " if code in "nrt" else code

    quoted = re.fullmatch(_QUOTED, text)
    return _ESCAPE.sub(character, text[1:-1]).strip() if quoted else text


def holds_bracketed_lists(cells: Collection[str]) -> bool:
    """Whether a column holds lists, rather than ranges such as `[0, 10]` or a `[remark]`."""
    distinct = {cell for cell in set(cells) if not is_no_value(cell)}
    lists = {cell: items for cell in distinct if (items := bracketed_items(cell)) is not None}
    # R writes a list of one item without brackets, so one unmistakable list is enough.
    if any(cell.startswith("c(") or re.search(rf"(?<!\w)({_QUOTED})", cell) for cell in lists):
        return True
    numbers_alone = all(parse_number(item) for items in lists.values() for item in items)
    lengths = set(map(len, lists.values()))
    is_range = numbers_alone and lengths == {2}
    return 2 * len(lists) > len(distinct) and lengths != {1} and not is_range


def with_list_separator(
    cells: Collection[str], rules: ConceptColumn, kept: Sequence[str]
) -> ConceptColumn:
    """Makes a column of bracketed lists multi-valued, unless some are `kept` as states."""
    if rules.separator or rules.bins or rules.order or not holds_bracketed_lists(cells):
        return rules
    states = {*rules.keep, *kept, *(cell for merged in rules.merge.values() for cell in merged)}
    if holds_bracketed_lists(states.intersection(cells)):
        return rules
    return rules.model_copy(update={"separator": ","})


def items_by_cell(cells: Collection[str], rules: ConceptColumn) -> dict[str, list[str]]:
    """The values in each distinct cell. Without a separator, that is the cell itself."""
    if not rules.separator:
        return {cell: [cell] for cell in cells}
    pieces = {cell: [piece.strip() for piece in cell.split(rules.separator)] for cell in set(cells)}
    lists = {cell: bracketed_items(cell, rules.separator) for cell in pieces}
    # A saved model's values may be pieces of lists, with their brackets.
    if any(pieces[cell][0] in (rules.values or ()) for cell in lists if lists[cell]):
        return pieces
    return {
        cell: list(map(_unquoted, pieces[cell])) if items is None else items
        for cell, items in lists.items()
    }


def combinations(names: Sequence[str]) -> dict[str, str]:
    """The names that join several others, as `A|B` does beside `A` and `B`, with their separator.

    A comma, a plus or a slash is also part of real names, such as "Adenocarcinoma, NOS" and
    Gleason's 3+4, so it takes more to show that it separates.
    """
    known, separators = set(map(spelling_key, names)), dict[str, str]()
    for separator in (*_SEPARATORS, "\n", " and ", " "):
        split = {
            name: [spelling_key(piece.strip()) for piece in name.split(separator) if piece.strip()]
            for name in names
        }
        split = {name: keys for name, keys in split.items() if len(set(keys) - _QUALIFIERS) > 1}
        if separator in ";|\n":
            # In a hierarchy, such as benign|nevus, a value always has the same place.
            first = {keys[0] for keys in split.values()}
            later = {key for keys in split.values() for key in keys[1:]}
            hierarchy = len(split) == len(names) and first.isdisjoint(later)
            worded = [name for name, keys in split.items() if all(k[:1].isalnum() for k in keys)]
            joined = [] if hierarchy else worded
        else:
            joined = [name for name, keys in split.items() if len(known.intersection(keys)) > 1]
        if len(joined) >= (3 if separator in ("/", " ") else 1):
            separators = dict.fromkeys(joined, separator) | separators
    return separators


def list_hint(name: str, states: Sequence[str]) -> str | None:
    """The remedy for a column whose states are combinations of a few values."""
    separators = [*combinations(states).values()] or [
        separator
        for separator in _SEPARATORS
        if len({fold_text(p) for state in states for p in state.split(separator)})
        < 0.75 * len(states)
    ]
    if not separators:
        return None
    separator = max(separators, key=separators.count).replace("\n", "\\n")
    return (
        "Its cells seem to be lists. To make a concept of each item, write "
        f'concepts."{name}".separator = "{separator}" in a TOML description.'
    )
