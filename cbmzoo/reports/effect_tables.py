"""What a model has learnt, as a table."""

from collections import Counter, defaultdict

from cbmzoo.analysis.results.effects import Learnt, StateEffect
from cbmzoo.reports.text_table import TextTable

MOST_ROWS = 60
MARK = "\N{DOUBLE DAGGER}"


def shown_effects(learnt: Learnt, most: int) -> tuple[list[StateEffect], int]:
    """The `most` effects to show, in their order, and how many more there are.

    Of two classes or two states, one mirrors the other, and is left out.
    """
    states = defaultdict[str, dict[str, None]](dict)
    for one in learnt.effects:
        states[one.concept][one.state] = None
    mirrored = {(name, next(iter(own))) for name, own in states.items() if len(own) == 2}
    classes = learnt.classes if learnt.classes[2:] else [learnt.positive or learnt.classes[-1]]
    every = [
        one
        for one in learnt.effects
        if one.diagnosis in classes and (one.concept, one.state) not in mirrored
    ]
    # What hardly any patient has comes last, however large it is.
    ranked = sorted(range(len(every)), key=lambda n: (every[n].low is None, -abs(every[n].effect)))
    # Each concept's two largest come first, so that no concept with many states hides the others.
    seen, late = Counter[str](), {}
    for n in ranked:
        seen[every[n].concept] += 1
        late[n] = seen[every[n].concept] > 2
    ranked.sort(key=late.__getitem__)
    return [every[n] for n in sorted(ranked[:most])], len(ranked[most:])


def is_marked(effect: StateEffect) -> bool:
    return effect.support not in ("supported", "negligible")


def effects_table(learnt: Learnt, title: str, rest: str) -> TextTable:
    """`rest` says where the effects are that do not fit."""
    shown, more = shown_effects(learnt, MOST_ROWS)
    rows = [
        [
            one.concept,
            one.state,
            one.diagnosis,
            f"{MARK} {one.support}" if is_marked(one) else one.support,
            _points(one.effect, one.lowest, one.highest),
            _points(one.association, one.low, one.high),
        ]
        for one in shown
    ]
    has_folds = any(one.lowest is not None for one in shown)
    note = (
        "The effect is how many points a state adds to the probability of the diagnosis, over the "
        "concept's other states, when it is set in many cases. "
        + ("Its brackets hold its range over the folds' models. " if has_folds else "")
        + "The association is how many points commoner the diagnosis is among the training cases "
        f"with that state than without, with its 95% interval. {MARK} marks an effect of a point "
        "or more that the data does not clearly show. Findings that go together can cause that "
        "too, and neither number shows a cause of disease."
        + f" {more:,} more are in {rest}."
        * bool(more)
    )
    effect = "Effect (range)" if has_folds else "Effect"
    header = ["Concept", "State", "Diagnosis", "In the data", effect, "Association"]
    return TextTable(title, header, rows, note, words=4)


def _points(value: float | None, low: float | None, high: float | None) -> str:
    def signed(number: float) -> str:
        return f"{round(100 * number):+d}".replace("+0", "0")

    if value is None:
        return "n/a"
    return signed(value) + (
        "" if low is None or high is None else f" ({signed(low)} to {signed(high)})"
    )
