"""Finds the order of a concept's states, where they are steps on a scale."""

import re
from collections.abc import Sequence

from cbmzoo._helpers.spellings import holds_codes, parse_number
from cbmzoo.errors import fold_text

_SCALES = [
    "no none absent minimal slight mild moderate marked severe",
    "no none absent low medium intermediate moderate high",
    "no none absent negative weak moderate strong",
    "small medium large",
    "neg negative 0 1+ 2+ 3+ 4+",
    "neg negative 0 - + ++ +++ ++++",
    # Stages, and categories such as BI-RADS 4a and Lung-RADS 4X, with their letters.
    *(
        " ".join(step + letter for step in steps.split() for letter in ("", "a", "b", "c"))
        for steps in ("0 i ii iii iv v vi", "0 1 2 3 4 5 6")
    ),
    "0 1 2 3 4 4a 4b 4x",
]
_BEFORE_A_STEP = r"[ :_-]*(?=\d|[iv]+[abc]?$)"
_USUAL_TITLE = re.compile(
    rf"^(grade|stage|type|score|level|class|category|[a-z -]*rads|tr|lr|g|t|n){_BEFORE_A_STEP}"
)
_ANY_TITLE = re.compile(rf"^[^\W\d_][^\d]*?((?=\d)|[ :_-]+{_BEFORE_A_STEP})")
_NUMBER = re.compile(r"((?:(?<![\w.])[-\u2212])?\d+(?:,\d{3}(?!\d))*(?:[.,]\d+)?)")
_OPEN_BELOW = re.compile(r"^(<|≤|(under|below|less than|fewer than|up to)\b)")
_BOUND_SIGN = re.compile(
    r"^([<>]=?|[≤≥(\[]|under|below|(less|fewer|more|greater) than|up to|over|above|at least)\s*"
    r"(?=[-\u2212]?\d)"
)


def in_reading_order(states: Sequence[str]) -> list[str]:
    """The states as a list should show them: numbers and ranges by value, and words by letter."""

    def key(state: str) -> tuple[object, ...]:
        text = fold_text(state)
        pieces: list[object] = list(parts := _NUMBER.split(_BOUND_SIGN.sub("", text)))
        pieces[1::2] = [next(iter(parse_number(number).values()), 0.0) for number in parts[1::2]]
        # "<5" comes before "5-9", and "9-9.5" before ">9".
        side = -1 if _OPEN_BELOW.match(text) else int(text.startswith((">", "over", "above")))
        return pieces[:2], side, pieces[2:]

    return scale_order(states) or sorted(states, key=key)


def scale_order(
    states: Sequence[str], fewest: int = 3, *, any_title: bool = False
) -> list[str] | None:
    """The states from lowest to highest, if they are at least `fewest` steps of one scale.

    `any_title` is for states that must be a scale. It admits `U2` and `U3`, but also `site 2`.
    """
    if len(states) < fewest or holds_codes(states):
        return None
    words = [
        (_ANY_TITLE if any_title else _USUAL_TITLE).sub("", fold_text(state)) for state in states
    ]
    titles = {
        fold_text(state).removesuffix(word) for state, word in zip(states, words, strict=True)
    }
    scales = [{word: float(rank) for rank, word in enumerate(s.split())} for s in _SCALES]
    scales.append({word: by_mark["."] for word in words if "." in (by_mark := parse_number(word))})
    for ranks in scales:
        if len(titles) == 1 and set(words) <= set(ranks):
            return [s for _, s in sorted(zip(map(ranks.__getitem__, words), states, strict=True))]
    return None
