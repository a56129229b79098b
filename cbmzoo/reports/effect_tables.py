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


def declaration(effect: StateEffect) -> str:
    """What was declared, and whether the model or the training data goes against that."""
    if effect.against_declaration:
        return f"{effect.declared} (NOT KEPT)"
    disagrees = {"for": (effect.high or 0) < 0, "against": (effect.low or 0) > 0}
    declared = effect.declared or ""
    return f"{declared} (data disagrees)" if disagrees.get(declared) else declared


def about_declarations(learnt: Learnt) -> str:
    if learnt.guaranteed:
        return "No correction can go against what is declared, though an effect may be zero."
    return "The model gives no guarantee that a correction keeps to what is declared."


def shown_effects(learnt: Learnt, most: int) -> tuple[list[StateEffect], int]:
    """The `most` largest effects, in their original order, and how many others are left out.

    With two classes, or two states, the effects of one mirror the other's, so only one is shown.
    With a positive class, the effects on another are shown only where something is declared.
    """
    states = defaultdict[str, dict[str, None]](dict)
    for effect in learnt.effects:
        states[effect.concept][effect.state] = None
    mirrored = {(name, next(iter(pair))) for name, pair in states.items() if len(pair) == 2}
    positive = learnt.positive or (learnt.classes[-1] if len(learnt.classes) == 2 else None)
    effects = [
        e
        for e in learnt.effects
        if (e.concept, e.state) not in mirrored
        and (positive in (None, e.diagnosis) or (e.declared and len(learnt.classes) > 2))
    ]
    # A state with too few patients for an interval comes last, however large its effect is.
    ranked = sorted(enumerate(effects), key=lambda e: (e[1].low is None, -abs(e[1].effect)))
    # Declared states come first. Each concept's two largest follow, so that none hides the others.
    seen, is_late = Counter[str](), {}
    for position, effect in ranked:
        seen[effect.concept] += 1
        is_late[position] = not effect.declared, seen[effect.concept] > 2
    positions = sorted(is_late, key=is_late.__getitem__)
    return [effects[position] for position in sorted(positions[:most])], len(positions[most:])


def effects_table(learnt: Learnt, title: str, elsewhere: str) -> TextTable:
    """`elsewhere` says where to find the effects that do not fit."""
    effects, left_out = shown_effects(learnt, MOST_ROWS)
    has_declarations = any(effect.declared for effect in effects)
    diagnoses = {effect.diagnosis for effect in effects}
    words = {"Concept": [e.concept for e in effects], "State": [e.state for e in effects]}
    if len(diagnoses) > 1:
        words["Diagnosis"] = [e.diagnosis for e in effects]
    if has_declarations:
        words["Declared"] = list(map(declaration, effects))
    words["Effect's support"] = [marked(e.support, unsupported=is_unsupported(e)) for e in effects]
    rows = [
        [*cells, _points(e.effect, e.lowest, e.highest), _points(e.association, e.low, e.high)]
        for e, *cells in zip(effects, *words.values(), strict=True)
    ]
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
    if has_declarations:
        note += f" {about_declarations(learnt)}"
    if left_out:
        note += f" {left_out:,} more are in {elsewhere}."
    column = "Effect (range)" if has_folds else "Effect"
    if len(diagnoses) == 1:
        title += f" about '{min(diagnoses)}'"
    return TextTable(title, [*words, column, "Association"], rows, note, words=len(words))


def _points(value: float | None, low: float | None, high: float | None) -> str:
    if value is None:
        return "n/a"
    text = f"{round(100 * value):+d}".replace("+0", "0")
    if low is None or high is None:
        return text
    return f"{text} ({_points(low, None, None)} to {_points(high, None, None)})"
