"""Users' text stays text: it is never read as a formula, a tag or a link."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import IO, Any

from cbmzoo.errors import quoted

RESEARCH_ONLY = "For research only. This is not a medical device, and must not guide anyone's care."
UNFAMILIAR = "This image is unlike those that the model learnt from. Do not trust its answer."
OLDER_MODEL = (
    "This model is from an older cbmzoo. It cannot tell an unfamiliar image, list candidates or "
    "check its effects, and only its uncorrected diagnosis is calibrated. Train it again for those."
)
UNRELIABLE_CONCEPT = (
    "\N{DAGGER} On held-out patients, the concept's accuracy was not clearly above its base rate, "
    "nor its AUROC clearly above 0.6."
)
WAYS_WITH_CONCEPTS = ("annotated_", "half_corrected_", "corrected_")
"""The prefixes of the diagnosis's scores that rest only on the cases that have concepts."""
MAIN_SCORES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
    "annotated_accuracy": "Accuracy without corrections",
    "corrected_accuracy": "Accuracy with every concept corrected",
    "annotated_auroc": "AUROC without corrections",
    "corrected_auroc": "AUROC with every concept corrected",
    "maskless_accuracy": "Accuracy without the masks",
    "maskless_auroc": "AUROC without the masks",
    "concept_auroc": "Mean concept AUROC",
    "concept_f1": "Mean concept macro-F1",
    "concept_calibration_error": "Mean concept calibration error",
    "maskless_concept_auroc": "Mean concept AUROC without the masks",
}
SCORE_TITLES = MAIN_SCORES | {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "annotated_sensitivity": "Sensitivity without corrections",
    "corrected_sensitivity": "Sensitivity with every concept corrected",
    "annotated_specificity": "Specificity without corrections",
    "corrected_specificity": "Specificity with every concept corrected",
    "maskless_sensitivity": "Sensitivity without the masks",
    "maskless_specificity": "Specificity without the masks",
    "calibration_error": "Calibration error",
    "calibration_error_by_chance": "Calibration error by chance alone",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "annotated_calibration_error": "Calibration error without corrections",
    "corrected_calibration_error": "Calibration error with every concept corrected",
    "coverage": "True diagnosis among the candidates",
    "set_size": "Candidates per case",
    "unfamiliar": "Images flagged as unfamiliar",
}
_FEWEST_TRUE_LABELS = 20
_SHARES = ("accuracy", "sensitivity", "specificity", "ppv", "npv", "coverage", "unfamiliar")
_NO_INTERVAL = "too few patients for an interval"
_FORMULA_STARTS = ("=", "+", "-", "@")
LEADING_CAUTIONS = (
    "is worse than chance",
    "misses its aim",
    "does not hold for",
    "after selection",
)
"""What marks a caution that decides how all scores are to be read, and so comes before them."""


def spreadsheet_cell(value: object) -> object:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value


def plain_cell(cell: str) -> str:
    """Undoes `spreadsheet_cell`, so that a table that cbmzoo wrote reads back as it was."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    _write_rows(text := StringIO(), header, rows)
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        _write_rows(file, header, rows)


def _write_rows(file: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows(map(spreadsheet_cell, row) for row in chain([header], rows))


def markdown(text: str) -> str:
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    special = r"[&<>\\`*_\[\]|$#~@]|:(?=//)"
    return re.sub(special, lambda m: entities.get(m[0], f"\\{m[0]}"), " ".join(text.split()))


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.1%}"


def decimal(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def with_interval(score: str, interval: Mapping[str, Any] | None) -> str:
    """Writes a score as "50.2% (48.7 to 51.7)". All but shares of cases are written as decimals."""
    if interval is None or interval["mean"] is None:
        return "n/a"
    show = percent if score.endswith(_SHARES) else decimal
    show = "{:.2f}".format if score.endswith(("set_size", "slope", "intercept")) else show
    ends = [show(interval[end] or 0).rstrip("%") for end in ("low", "high")]
    brackets = _NO_INTERVAL if interval["low"] is None else " to ".join(ends)
    return f"{show(interval['mean'])} ({brackets})"


def difference(score: str, interval: Mapping[str, Any]) -> str:
    """Writes the difference of two scores as "+1.2 points (-0.3 to +2.6)"."""
    scale, digits, unit = (100, 1, " points") if score.endswith(_SHARES) else (1, 3, "")
    mean, low, high = (f"{scale * (interval[k] or 0):+.{digits}f}" for k in ("mean", "low", "high"))
    brackets = _NO_INTERVAL if interval["low"] is None else f"{low} to {high}"
    return f"{mean}{unit} ({brackets})"


def with_concepts_only(cases: int, with_concepts: int | None) -> str:
    """The end of a title over the cases that have concepts. Empty if all or none of them do."""
    if not with_concepts or with_concepts == cases:
        return ""
    return f", in the {counted(with_concepts, 'case')} with concepts"


def by_cases(names: Iterable[str], cases: int, with_concepts: int | None) -> dict[str, list[str]]:
    """Groups the `names` of scores by the cases that they rest on, so that each can get a table.

    A group's key is the end of its title, and that of all cases is empty.
    """
    groups: dict[str, list[str]] = {"": []}
    for name in names:
        needs_concepts = name.startswith(WAYS_WITH_CONCEPTS) or "concept_" in name
        ending = with_concepts_only(cases, with_concepts) if needs_concepts else ""
        groups.setdefault(ending, []).append(name)
    # Scores without corrections are repeated for those cases only to be compared with others.
    return {
        ending: group
        for ending, group in groups.items()
        if not ending or not all(name.startswith("annotated_") for name in group)
    }


def without_paths(value: Any) -> Any:
    """Removes local paths, which a plugin's option may hold, from what is shared."""
    found = re.search(r"""["'](~?/[^/"']+/|[A-Za-z]:\\|\\\\)""", repr(value))
    return "(a local path)" if found else value


def printable(text: str) -> str:
    """Removes the control characters by which a name could steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def latex(text: str) -> str:
    words = {"\\": "backslash", "^": "asciicircum", "~": "asciitilde", "<": "less", ">": "greater"}
    escapes = {key: f"\\text{word}{{}}" for key, word in (words | {"|": "bar"}).items()}
    # A bracket or a star at the start of a row would be read as part of the line break before it.
    escapes |= {key: f"\\{key}" for key in "&%$#_{}"} | {key: f"{{{key}}}" for key in "[]*"}
    return "".join(escapes.get(character, character) for character in " ".join(text.split()))


def policy_title(policy: str, results: Mapping[str, Any]) -> str:
    return f"{policy} (sees the truth)" if policy in results["oracles"] else policy


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def model_labelled_caution(true_labels: Mapping[str, int]) -> list[str]:
    """A sentence if there are model-labelled concepts, each given with its count of true labels."""
    text = (
        "These concepts are model-labelled, from text, and may not mean what they say, however "
        f"accurate the diagnosis is: {quoted(list(true_labels), 12)}."
    )
    if scored := [name for name, count in true_labels.items() if count >= _FEWEST_TRUE_LABELS]:
        text += f" Test scores use the true labels of {quoted(scored, 12)}."
    if few := [name for name, count in true_labels.items() if 0 < count < _FEWEST_TRUE_LABELS]:
        text += f" With so few true labels, the explanations by {quoted(few, 12)} are unchecked."
    if none := [name for name, count in true_labels.items() if not count]:
        text += (
            f" No true label exists for {quoted(none, 12)}, so those explanations are unchecked, "
            "and their scores only show agreement with the labelling model."
        )
    return [text] if true_labels else []


def collapse_caution(only_answer: str | None, who: str = "The model") -> list[str]:
    """A sentence if a model named one class for every case, and none otherwise."""
    text = (
        f"{who} always names one class, '{only_answer}', in this test. Its accuracy is only "
        "that class's share of the cases."
    )
    return [] if only_answer is None else [text]
