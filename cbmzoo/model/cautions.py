"""The sentences that must come before a model's scores, or go with its threshold."""

from collections.abc import Mapping, Sequence
from typing import Any

from cbmzoo._helpers.text import counted, with_interval
from cbmzoo.errors import quoted
from cbmzoo.model.decision import Aim

_WAYS = {"": "", "maskless_": " without masks"}


def failed_scores(
    intervals: Mapping[str, Any], aim: Aim | None, who: str = "The model"
) -> list[str]:
    """A sentence for each score whose whole 95% interval lies under chance, or under the aim."""

    def under(name: str, limit: float) -> bool:
        high = intervals[name]["high"] if intervals.get(name) else None
        return high is not None and high < limit

    sentences = []
    for prefix, condition in _WAYS.items():
        if under(name := f"{prefix}auroc", 0.5):
            sentences.append(
                f"{who} is worse than chance{condition}: its AUROC is "
                f"{with_interval(name, intervals[name])}, where guessing gives 0.5. Do not use it. "
                "Check the labels, or train it for longer."
            )
        if aim and under(name := prefix + aim.score, aim.value):
            sentences.append(
                f"{who} misses its aim{condition}: its {aim.score} is "
                f"{with_interval(name, intervals[name])}, and the aim is {100 * aim.value:g}%. "
                "Do not rely on its threshold for cases like these."
            )
    return sentences


def ignored_inputs(names: Sequence[str]) -> list[str]:
    """A sentence about the given inputs that a case's condition goes without, if there are any."""
    reason = "too few training patients had that together with this case's other inputs"
    return [f"The model went without {quoted(names)}, because {reason}."] if names else []


def after_tuning(trials: int) -> list[str]:
    """A sentence about scores on cases that helped to choose the recipe, in so many `trials`."""
    sentence = (
        f"These scores come after selection: the recipe was tuned for its scores in "
        f"{counted(trials, 'trial')}, and unless that was on other patients, these cases helped to "
        "choose it. They flatter, so test the model on new cases."
    )
    return [sentence] if trials else []


def unfitted_cases(count: int, aim: Aim | None) -> list[str]:
    """A sentence about scored cases whose condition has no threshold of its own."""
    if not (aim and count):
        return []
    return [
        f"The aim of a {aim.score} of {100 * aim.value:g}% does not hold for "
        f"{counted(count, 'case')} here: the threshold was not chosen for their combination of "
        "images, masks and given inputs."
    ]
