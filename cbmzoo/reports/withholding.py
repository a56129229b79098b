"""Puts neutral names in place of rare words, in results that are about to be drawn or written."""

import logging
import re
import shlex
from collections.abc import Mapping
from typing import Any

from cbmzoo._helpers.record import Record
from cbmzoo._helpers.text import printable

log = logging.getLogger(__name__)

_KEYED_BY_DATA = {"classes", "concepts"}
_NOT_FROM_DATA = {
    *("methods", "reference", "featured", "ahead_of", "failed", "oracles"),
    *("verdict", "support", "declared", "score", "settings", "recipe", "dataset"),
}
"""Fields that hold cbmzoo's own words. They stay, even if a class or a state has the same name."""


def without_rare_words[Results: Record](
    results: Results, neutral_names: Mapping[str, str]
) -> Results:
    """Copies `results` with each rare word replaced by its neutral name, and logs which were."""
    if not neutral_names:
        return results
    longest_first = sorted(neutral_names, key=len, reverse=True)
    any_word = "|".join(map(re.escape, longest_first))
    quoted_word = re.compile(f"(?<=')({any_word})(?=')")
    # A flag's whole value, or a part of one such as CLASS:CONCEPT=STATE, in any letter case.
    in_flag = re.compile(rf"(?<![^:=])\s*({any_word})\s*(?![^:=])", re.IGNORECASE)
    withheld: dict[str, str] = {}

    def renamed(word: str) -> str:
        return withheld.setdefault(word, neutral_names[word]) if word in neutral_names else word

    def as_spelled(match: re.Match[str]) -> str:
        return renamed(next(w for w in longest_first if re.fullmatch(re.escape(w), match[1], re.I)))

    def copied(value: Any, field: str) -> Any:
        if isinstance(value, dict) and field != "settings":
            by_data = field in _KEYED_BY_DATA and not isinstance(value, Record)
            items = {renamed(k) if by_data else k: copied(v, k) for k, v in value.items()}
            return type(value)(**items) if isinstance(value, Record) else items
        if isinstance(value, list | tuple):
            return [copied(item, field) for item in value]
        if not isinstance(value, str) or field in _NOT_FROM_DATA:
            return value
        if field == "command":
            return shlex.join(in_flag.sub(as_spelled, word) for word in shlex.split(value))
        return quoted_word.sub(lambda match: renamed(match[0]), renamed(value))

    shareable: Results = copied(results, "")
    if withheld:
        log.warning(
            "Hardly any patients have these words, so the files have neutral names for them:%s\n"
            "If they may be shared, give the same command with --allow-rare. Nothing is trained "
            "again.",
            "".join(f"\n  {name}: {printable(word)}" for word, name in sorted(withheld.items())),
        )
    return shareable
