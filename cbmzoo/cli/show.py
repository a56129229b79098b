"""Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from cbmzoo.text import decimal, percent

if TYPE_CHECKING:
    from cbmzoo import Prediction


def as_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def messages(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, file=sys.stderr)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> None:
    """The first `words` columns hold text, and the rest numbers."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for position, name in enumerate(header):
        grid.add_column(name, justify="left" if position < words else "right", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    # Without markup, a state called "[red]" or ":x:" is printed as it is.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(title, style="bold", soft_wrap=True)
    console.print(grid)
    console.print()


def listing(listed: Mapping[str, Sequence[Mapping[str, str]]]) -> None:
    for kind, entries in listed.items():
        rows = [(entry["name"], entry["summary"]) for entry in entries]
        table(kind.capitalize(), ["Name", "Summary"], rows, words=2)


def scores(title: str, test: Mapping[str, Any]) -> None:
    rows = [
        ("Accuracy", percent(test["accuracy"])),
        (
            f"Majority baseline (always {test['majority_class']})",
            percent(test["majority_accuracy"]),
        ),
        ("Balanced accuracy", percent(test["balanced_accuracy"])),
        ("AUROC", decimal(test["auroc"])),
    ]
    if test["concepts"]:
        rows += [
            ("Accuracy with every concept corrected", percent(test["corrected_accuracy"])),
            ("Mean concept AUROC", decimal(test["concept_auroc"])),
            ("Mean concept macro-F1", decimal(test["concept_f1"])),
        ]
    table(f"{title}: {test['n']:,} test cases", ["Score", "Value"], rows)
    if test["concepts"]:
        header = ["Concept", "Cases", "States", "Accuracy", "Majority", "AUROC", "Macro-F1"]
        table("Concepts", header, (_concept_row(*item) for item in test["concepts"].items()))


def _concept_row(name: str, scores: Mapping[str, Any]) -> list[str]:
    counts = [f"{scores['n']:,}", str(len(scores["counts"]))]
    shares = [percent(scores["accuracy"]), percent(scores["majority_accuracy"])]
    return [name, *counts, *shares, decimal(scores["auroc"]), decimal(scores["f1"])]


def prediction(result: "Prediction") -> None:
    ranked = sorted(result.probabilities.items(), key=lambda item: -item[1])
    rows = [(name, percent(probability)) for name, probability in ranked[:5]]
    table(f"{result.image}: {result.label}", ["Diagnosis", "Probability"], rows)
    states = []
    for name, probabilities in result.concepts.items():
        state = max(probabilities, key=probabilities.__getitem__)
        corrected = name in result.corrections
        states.append((name, state, "corrected" if corrected else percent(probabilities[state])))
    if states:
        table("Concepts", ["Concept", "State", "Probability"], states, words=2)
