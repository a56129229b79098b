"""Finds the order of a concept's states, where they are steps on a scale."""

import re
from collections.abc import Sequence

from cbmzoo._helpers.spellings import holds_codes, readings
from cbmzoo.errors import fold

_SCALES = [
    "no none absent minimal slight mild moderate marked severe",
    "no none absent low medium intermediate moderate high",
    "no none absent negative weak moderate strong",
    "small medium large",
    "neg negative 0 1+ 2+ 3+ 4+",
    "neg negative 0 - + ++ +++ ++++",
    # Stages and BI-RADS categories, with their letters.
    *(
        " ".join(step + letter for step in steps.split() for letter in ("", "a", "b", "c"))
        for steps in ("0 i ii iii iv v vi", "0 1 2 3 4 5 6")
    ),
]
_TITLE = re.compile(r"^(grade|stage|type|score|level|class|g|t|n)[ -]?(?=\d|[iv]+[abc]?$)")


def scale_order(states: Sequence[str], fewest: int = 3) -> list[str] | None:
    """The states from lowest to highest. None unless `fewest` or more steps of a scale."""
    if len(states) < fewest or holds_codes(states):
        return None
    words = [_TITLE.sub("", fold(state)) for state in states]
    titles = {fold(state).removesuffix(word) for state, word in zip(states, words, strict=True)}
    scales = [{word: float(rank) for rank, word in enumerate(one.split())} for one in _SCALES]
    scales.append({word: found["."] for word in words if "." in (found := readings(word))})
    for ranks in scales if len(titles) == 1 else ():
        if set(words) <= set(ranks):
            return [s for _, s in sorted(zip(map(ranks.__getitem__, words), states, strict=True))]
    return None
