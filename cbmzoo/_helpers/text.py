"""Shared sentences, the formatting of scores, and escaping of users' text for each output."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import IO, Any

from cbmzoo.errors import quoted

RESEARCH_ONLY = "For research only. This is not a medical device, and must not guide anyone's care."
UNFAMILIAR = "This image is unlike those that the model was trained on. Do not trust its answer."
OLDER_MODEL = (
    "This model is from an older cbmzoo. It cannot detect an unfamiliar image, list candidates or "
    "check its effects, and it is calibrated only without corrections. Train it again to add those."
)
UNRELIABLE_CONCEPT = (
    "\N{DAGGER} On held-out patients, the concept's accuracy was not clearly above its base rate, "
    "nor its AUROC clearly above 0.6."
)
CONCEPT_CASE_PREFIXES = ("annotated_", "half_corrected_", "corrected_")
"""The prefixes of the diagnosis scores that are computed only on cases with annotated concepts."""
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
"""Phrases that mark a caution as affecting all the scores, so that it is shown before them."""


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
    """Writes a score as "50.2% (48.7 to 51.7)". Only proportions of cases are percentages."""
    if interval is None or interval["mean"] is None:
        return "n/a"
    show = percent if score.endswith(_SHARES) else decimal
    if score.endswith(("set_size", "slope", "intercept")):
        show = "{:.2f}".format
    ends = [show(interval[end] or 0).rstrip("%") for end in ("low", "high")]
    brackets = _NO_INTERVAL if interval["low"] is None else " to ".join(ends)
    return f"{show(interval['mean'])} ({brackets})"


def format_difference(score: str, interval: Mapping[str, Any]) -> str:
    """Writes the difference of two scores as "+1.2 points (-0.3 to +2.6)"."""
    scale, digits, unit = (100, 1, " points") if score.endswith(_SHARES) else (1, 3, "")
    mean, low, high = (f"{scale * (interval[k] or 0):+.{digits}f}" for k in ("mean", "low", "high"))
    brackets = _NO_INTERVAL if interval["low"] is None else f"{low} to {high}"
    return f"{mean}{unit} ({brackets})"


def concept_cases_suffix(cases: int, with_concepts: int | None) -> str:
    """The title suffix for scores on the cases with concepts. Empty if all or none have them."""
    if not with_concepts or with_concepts == cases:
        return ""
    return f", in the {counted(with_concepts, 'case')} with concepts"


def group_scores_by_cases(
    names: Iterable[str], cases: int, with_concepts: int | None
) -> dict[str, list[str]]:
    """Groups score `names` by the cases that they are computed on, for one table per group.

    Each key is the suffix of that table's title. It is empty for the scores on all cases.
    """
    groups: dict[str, list[str]] = {"": []}
    for name in names:
        needs_concepts = name.startswith(CONCEPT_CASE_PREFIXES) or "concept_" in name
        ending = concept_cases_suffix(cases, with_concepts) if needs_concepts else ""
        groups.setdefault(ending, []).append(name)
    # The `annotated_` scores are only a baseline for corrected ones, so they never stand alone.
    return {
        ending: group
        for ending, group in groups.items()
        if not ending or not all(name.startswith("annotated_") for name in group)
    }


def out_of(count: int, total: int) -> str:
    """Writes "3 of 40 (7.5%)"."""
    return f"{count:,} of {total:,} ({count / total:.1%})" if total else "n/a"


def single_corrections_in_words(counts: Mapping[str, Any] | None) -> list[str]:
    """Sentences about the `counts` of a `SingleCorrections`, if there are any."""
    if counts is None:
        return []
    sentences = [
        f"Setting one concept alone to its true state can spoil {counts['spoiled']:,} of the "
        f"{counts['right']:,} right diagnoses, and mend {counts['mended']:,} of the "
        f"{counts['wrong']:,} wrong ones."
    ]
    if counts["declared"]:
        share = out_of(counts["wrong_way"], counts["declared"])
        sentences.append(f"Of such corrections of declared findings, {share} go the wrong way.")
    return sentences


def without_paths(value: Any) -> Any:
    """Replaces a value that holds a local path, as a plugin's option may, before it is shared."""
    path = re.search(r"""["'](~?/[^/"']+/|[A-Za-z]:\\|\\\\)""", repr(value))
    return "(a local path)" if path else value


def printable(text: str) -> str:
    """Replaces control characters, so that a name cannot send commands to a terminal."""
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
    """A caution if any concept is model-labelled. `true_labels` counts each one's true labels."""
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
    """A caution if a model predicted the same class for every case."""
    text = (
        f"{who} always predicts one class, '{only_answer}', in this test. Its accuracy is only "
        "that class's share of the cases."
    )
    return [] if only_answer is None else [text]
