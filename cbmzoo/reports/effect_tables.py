"""The effects of concepts on the diagnosis: which to show, how to mark them, and their table."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cbmzoo.analysis.results.effects import Learnt, StateEffect
from cbmzoo.reports.text_table import TextTable

if TYPE_CHECKING:
    from cbmzoo.analysis.explaining.explanation import ConceptExplanation

MOST_ROWS = 60
DAGGER, DOUBLE_DAGGER = "\N{DAGGER}", "\N{DOUBLE DAGGER}"
"""The marks of an unreliable concept, and of an effect that the data does not support."""
UNSUPPORTED_NOTE = f"{DOUBLE_DAGGER} The training data does not clearly show this effect."
REGION_FOUND = "No mask was given, so the model found the region itself."


def by_effect(concepts: Iterable[ConceptExplanation]) -> list[ConceptExplanation]:
    return sorted(concepts, key=lambda concept: -abs(concept.effect))


def marked(text: str, *, unreliable: bool = False, unsupported: bool = False) -> str:
    text = f"{text} {DAGGER}" if unreliable else text
    return f"{text} {DOUBLE_DAGGER}" if unsupported else text


def is_unsupported(effect: StateEffect) -> bool:
    return effect.support not in ("supported", "negligible")


def shown_effects(learnt: Learnt, most: int) -> tuple[list[StateEffect], int]:
    """The `most` largest effects, in their original order, and how many others are left out.

    With two classes, or two states, the effects of one mirror the other's, so only one is shown.
    """
    states = defaultdict[str, dict[str, None]](dict)
    for effect in learnt.effects:
        states[effect.concept][effect.state] = None
    mirrored = {(name, next(iter(pair))) for name, pair in states.items() if len(pair) == 2}
    classes = learnt.classes if len(learnt.classes) > 2 else [learnt.positive or learnt.classes[-1]]
    effects = [
        e for e in learnt.effects if e.diagnosis in classes and (e.concept, e.state) not in mirrored
    ]
    # A state with too few patients for an interval comes last, however large its effect is.
    ranked = sorted(enumerate(effects), key=lambda e: (e[1].low is None, -abs(e[1].effect)))
    # Each concept's two largest come first, so that no concept with many states hides the others.
    seen, is_late = Counter[str](), {}
    for position, effect in ranked:
        seen[effect.concept] += 1
        is_late[position] = seen[effect.concept] > 2
    positions = sorted(is_late, key=is_late.__getitem__)
    return [effects[position] for position in sorted(positions[:most])], len(positions[most:])


def effects_table(learnt: Learnt, title: str, elsewhere: str) -> TextTable:
    """`elsewhere` says where to find the effects that do not fit."""
    effects, left_out = shown_effects(learnt, MOST_ROWS)
    rows = []
    for e in effects:
        support = marked(e.support, unsupported=is_unsupported(e))
        points = _points(e.effect, e.lowest, e.highest), _points(e.association, e.low, e.high)
        rows.append([e.concept, e.state, e.diagnosis, support, *points])
    has_folds = any(effect.lowest is not None for effect in effects)
    ranges = "Its brackets hold its range over the folds' models. " if has_folds else ""
    note = (
        "The effect is how many percentage points a state adds to the probability of the diagnosis "
        f"on average, compared with the concept's other states. {ranges}The association is how "
        "many points more common the diagnosis is in training cases with that state than without, "
        f"with its 95% interval. {DOUBLE_DAGGER} marks an effect of a point or more that the data "
        "does not clearly show, which can also happen when findings occur together. Neither "
        "number shows a cause of disease."
    )
    if left_out:
        note += f" {left_out:,} more are in {elsewhere}."
    column = "Effect (range)" if has_folds else "Effect"
    header = ["Concept", "State", "Diagnosis", "In the data", column, "Association"]
    return TextTable(title, header, rows, note, words=4)


def _points(value: float | None, low: float | None, high: float | None) -> str:
    if value is None:
        return "n/a"
    text = f"{round(100 * value):+d}".replace("+0", "0")
    if low is None or high is None:
        return text
    return f"{text} ({_points(low, None, None)} to {_points(high, None, None)})"
