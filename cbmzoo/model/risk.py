"""Which class's probability is the risk whose calibration is scored."""

from collections.abc import Sequence

from cbmzoo.model.config import Config, Score


def risk_class(classes: Sequence[str], positive: int | None, majority_class: str) -> int | None:
    """The positive class, or else the one of two that was rarer in training. None otherwise."""
    if positive is None and len(classes) == 2:
        return 1 - classes.index(majority_class)
    return positive


def saved_scores(config: Config) -> dict[str, Score]:
    """A model's test scores. Older calibration errors were not of the risk, and are left out."""
    risk = risk_class(config.classes, config.decision.positive, config.data.majority_class)
    if risk is None or "calibration_slope" in config.test.scores:
        return config.test.scores
    return {
        name: score
        for name, score in config.test.scores.items()
        if "calibration_error" not in name or name.startswith("concept_")
    }
