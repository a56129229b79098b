"""Cautions about a model's scores and threshold. Each function returns those that apply."""

from collections.abc import Mapping, Sequence
from typing import Any

from cbmzoo._helpers.text import counted, with_interval
from cbmzoo.errors import quoted
from cbmzoo.model.decision import Aim


def failed_scores(
    intervals: Mapping[str, Any], aim: Aim | None, who: str = "The model"
) -> list[str]:
    """A caution for each score whose whole 95% interval is below chance, or below the aim."""

    def under(name: str, limit: float) -> bool:
        high = intervals[name]["high"] if intervals.get(name) else None
        return high is not None and high < limit

    sentences = []
    for prefix, condition in {"": "", "maskless_": " without masks"}.items():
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
    """A caution if the model did not use some of a case's given inputs."""
    reason = "too few training patients had this case's combination of inputs"
    return [f"The model ignored {quoted(names)}, because {reason}."] if names else []


def after_tuning(trials: int) -> list[str]:
    """A caution if the scored cases may have helped to choose the recipe, in `trials` trials."""
    sentence = (
        f"These scores come after selection: the recipe was tuned for its scores in "
        f"{counted(trials, 'trial')}, and unless that was on other patients, these cases helped to "
        "choose it. The scores are optimistic, so test the model on new cases."
    )
    return [sentence] if trials else []


def unfitted_cases(count: int, aim: Aim | None) -> list[str]:
    """A caution if `count` scored cases are in a condition that has no fitted threshold."""
    if not (aim and count):
        return []
    return [
        f"The aim of a {aim.score} of {100 * aim.value:g}% does not hold for "
        f"{counted(count, 'case')} here: the threshold was not chosen for their combination of "
        "images, masks and given inputs."
    ]
