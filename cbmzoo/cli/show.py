"""What the commands print. Results go to stdout, and everything else to stderr."""

from __future__ import annotations

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from cbmzoo._helpers.text import (
    LEADING_CAUTIONS,
    UNFAMILIAR,
    UNRELIABLE_CONCEPT,
    concept_cases_suffix,
    counted,
    percent,
    policy_title,
    printable,
    with_interval,
)
from cbmzoo.analysis.results.scores import Interval, ReportedScores
from cbmzoo.reports.effect_tables import REGION_FOUND, UNSUPPORTED_NOTE, by_effect, marked
from cbmzoo.reports.score_tables import model_tables
from cbmzoo.reports.text_table import TextTable

if TYPE_CHECKING:
    from cbmzoo import DataReport, Explanation, Interventions, Prediction, Predictions, Run
    from cbmzoo.analysis.explaining.heat_maps import MapCheck
    from cbmzoo.analysis.explaining.similar import SimilarCase
    from cbmzoo.labelling.label import Labelled

MOST_EXAMPLES = 5


def _json(value: Any) -> str:
    def plain(item: Any) -> Any:
        return str(item) if isinstance(item, Path) else asdict(item)

    return json.dumps(value, indent=2, allow_nan=False, default=plain)


def as_json(value: Any) -> None:
    """Prints `value`, which may contain paths and dataclasses."""
    print(_json(value))


def json_or[T](for_people: Callable[[T], None], value: T, *, in_json: bool) -> None:
    (as_json if in_json else for_people)(value)


def as_json_list(values: Iterable[Any]) -> None:
    """Prints what `as_json` would, an item at a time, so that a long list takes no memory."""
    print("[", end="")
    for number, value in enumerate(values):
        print("," if number else "", textwrap.indent(_json(value), "  "), sep="\n", end="")
    print("\n]")


def first_few(texts: Sequence[str], more: str = "And {:,} more.") -> Sequence[str]:
    """The first few `texts`. If there are others, `more` counts them."""
    left_out = len(texts) - MOST_EXAMPLES
    return [*texts[:MOST_EXAMPLES], more.format(left_out)] if left_out > 0 else texts


def folder(name: str, path: Path, *, in_json: bool) -> None:
    print(_json({"name": name, "folder": path}) if in_json else path)


def lines(texts: Iterable[str]) -> None:
    for text in texts:
        print(printable(text))


def messages(texts: Iterable[str]) -> None:
    for text in texts:
        print(printable(text), file=sys.stderr)


def cautions(texts: Iterable[str]) -> None:
    lines(f"Caution: {text}" for text in texts)


def tables(*all_tables: TextTable) -> None:
    # Without markup, a state called "[red]" or ":x:" is printed as it is. A pipe has no width.
    width = None if sys.stdout.isatty() else 120
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for table in all_tables:
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for position, name in enumerate(table.header):
            side: Any = "left" if position < table.words else "right"
            grid.add_column(printable(name), justify=side, overflow="fold")
        for row in table.rows:
            grid.add_row(*map(printable, row))
        console.print(printable(table.title), style="bold", soft_wrap=True)
        if table.rows:
            console.print(grid)
        if table.note:
            console.print(printable(table.note), style="dim")
        console.print()


def run(result: Run, *, in_json: bool) -> None:
    data = result.model.config.data
    if in_json:
        about = {"dataset": data.name, "notes": data.about.notes, "run": result.folder}
        as_json(result.metrics | about)
    else:
        scores(result.title, result.metrics.test)
    messages([*data.about.notes, *result.model.notes, f"Saved to {result.folder}."])


def scores(title: str, test: ReportedScores) -> None:
    leading = [text for text in test.cautions if any(mark in text for mark in LEADING_CAUTIONS)]
    cautions(leading)
    tables(*model_tables(title, test))
    cautions(text for text in test.cautions if text not in leading)


def diagnosis_counts(predictions: Predictions) -> None:
    unfamiliar = set(predictions.unfamiliar)
    decided = predictions.decided.tolist()
    counts = Counter(label for row, label in enumerate(decided) if row not in unfamiliar)
    pairs = [(name, counts[label]) for label, name in enumerate(predictions.schema.classes)]
    pairs = [("(unfamiliar)", len(unfamiliar)), *pairs, ("(unusable)", len(predictions.errors))]
    rows = [[name, f"{count:,}"] for name, count in pairs if count]
    note = "Do not trust the rows where `familiar` is no: those are unlike the training images."
    title = f"Predictions for {counted(len(predictions), 'case')}"
    tables(TextTable(title, ["Diagnosis", "Cases"], rows, note if unfamiliar else ""))


def _likeliest(probabilities: Mapping[str, float]) -> list[str]:
    return sorted(probabilities, key=lambda name: -probabilities[name])[:5]


def _heading(result: Prediction | Explanation) -> tuple[str, list[str]]:
    """The title and notes of a diagnosis. If the image is unfamiliar, that warning comes first."""
    if result.familiar is False:
        return f"{result.image}: UNFAMILIAR\n{UNFAMILIAR}", [f"It would say {result.label}."]
    notes = ["The image is like the training data."] if result.familiar else []
    for name, threshold in result.threshold.items():
        notes.append(f"Called {name} when its probability is {percent(threshold)} or more.")
    if result.candidates:
        notes.append(f"Candidates: {', '.join(result.candidates)}.")
    if result.region == "found":
        notes.append(REGION_FOUND)
    return f"{result.image}: {result.label}", notes


def prediction(result: Prediction, unreliable: Collection[str]) -> None:
    title, notes = _heading(result)
    if result.missing_images:
        notes.append(f"This case lacks {counted(result.missing_images, 'image')}.")
    classes = result.probabilities
    rows = [[name, percent(classes[name])] for name in _likeliest(classes)]
    tables(TextTable(title, ["Diagnosis", "Probability"], rows, " ".join(notes)))
    rows = []
    for name, probabilities in result.concepts.items():
        state = _likeliest(probabilities)[0]
        confidence = "corrected" if name in result.corrections else percent(probabilities[state])
        title = f"{name} (model-labelled)" if name in result.model_labelled else name
        rows.append([marked(title, unreliable=name in unreliable), state, confidence])
    for name, value in result.given.items():
        rows.append([name, value or "not known", "ignored" if name in result.ignored else "given"])
    if rows:
        note = UNRELIABLE_CONCEPT if unreliable else ""
        tables(TextTable("Concepts", ["Concept", "State", "Probability"], rows, note, words=2))


def explanation(
    result: Explanation, checks: Mapping[str, MapCheck], similar: Sequence[SimilarCase]
) -> None:
    columns = {"Probability": result.probabilities}
    if result.corrections:
        columns = {"Before": result.before.probabilities, "After": result.probabilities}
    names = dict.fromkeys(
        [*_likeliest(result.probabilities), result.before.label, result.effects_on]
    )
    rows = [[name, *(percent(column[name]) for column in columns.values())] for name in names]
    title, notes = _heading(result)
    tables(TextTable(title, ["Diagnosis", *columns], rows, " ".join(notes)))
    if not result.concepts:
        lines(["This model has no concepts."])
    if result.concepts or result.given:
        tables(_case_effects(result))
    if result.check_next:
        lines([f"Most worth checking next: {result.check_next}"])
    if failed := [name for name, check in checks.items() if not check.passes]:
        lines([f"Do not trust these heat maps, which fail their check: {', '.join(failed)}"])
    rows = []
    for case in similar:
        states = ", ".join(map(": ".join, case.concepts.items()))
        rows.append([case.id, case.label, states, f"{case.similarity:.2f}"])
    if rows:
        header = ["Case", "Diagnosis", "Recorded concepts", "Similarity"]
        tables(TextTable("The most similar training cases", header, rows, words=3))


def _case_effects(result: Explanation) -> TextTable:
    rows = []
    for concept in by_effect(result.concepts):
        name = marked(concept.name, unreliable=not concept.reliable)
        confidence = "corrected" if concept.corrected else percent(concept.probability)
        mark = "\N{DOUBLE DAGGER} " if concept.supported is False else ""
        rows.append([name, concept.state, confidence, f"{mark}{100 * concept.effect:+z.1f}"])
    for given in result.given:
        rows.append([given.name, given.value or "not known", "given", f"{100 * given.effect:+.1f}"])
    note = (
        "The effect is how many percentage points the state adds to the probability of "
        f"{result.effects_on}, compared with the concept's other states."
    )
    if not all(concept.reliable for concept in result.concepts):
        note += f"\n{UNRELIABLE_CONCEPT}"
    if any(concept.supported is False for concept in result.concepts):
        note += f"\n{UNSUPPORTED_NOTE}"
    title = "Concepts" if result.concepts else "Given inputs"
    return TextTable(title, ["Concept", "State", "Probability", "Effect"], rows, note, words=2)


def curves(result: Interventions) -> None:
    def point(policy: str, step: int) -> str:
        mean, band = result.curves[policy][step], result.bands[policy]
        interval = Interval(mean=mean, low=band.low[step], high=band.high[step])
        return with_interval("accuracy", interval)

    policies = list(result.curves)
    length = len(result.curves[policies[0]]) - len(result.withheld)
    steps = [step for step in result.measured if step < length]
    rows = [[str(step), *(point(policy, step) for policy in policies)] for step in steps]
    rows.append(["Area", *(with_interval("accuracy", result.areas[name]) for name in policies)])
    header = ["Corrected", *(policy_title(policy, result) for policy in policies)]
    note = (
        f"Brackets hold 95% intervals, from a bootstrap over {result.bootstrap_over}. "
        "The area is the accuracy averaged over every number of corrections."
    )
    cautions(result.cautions)
    tables(TextTable(f"Accuracy on {result.n:,} cases of {result.dataset}", header, rows, note))


def labelled(result: Labelled) -> None:
    rows = []
    for name, concept in result.concepts.items():
        counts = [_states(concept.counts, ordinal=False), f"{concept.n:,}"]
        scores = with_interval("auroc", concept.auroc), with_interval("accuracy", concept.accuracy)
        rows.append([name, *counts, *scores, percent(concept.majority_accuracy)])
    header = ["Concept", "Cases of each state", "True labels", "AUROC", "Accuracy", "Majority"]
    note = "The model's labels are scored against the true labels. An AUROC of 0.5 is guessing."
    tables(TextTable("Model-labelled concepts", header, rows, note, words=2))
    cautions(result.notes)


def audit(report: DataReport) -> None:
    rows = [[name, f"{n:,}", percent(n / report.n)] for name, n in report.classes.items()]
    subset = concept_cases_suffix(report.n, report.annotated)
    note = (
        f"Accuracy from the true concepts alone{subset}: {percent(report.accuracy_from_concepts)}. "
        f"From always predicting the most common class{', in all cases' if subset else ''}: "
        f"{percent(report.majority_accuracy)}."
    )
    tables(TextTable(report.title, ["Class", "Cases", "Share"], rows, note))
    rows = []
    for name, counts in report.concepts.items():
        states, unknown = _states(counts, ordinal=name in report.ordinal), report.unknown[name]
        rows.append([name, states, str(len(counts)), str(report.rare[name]), f"{unknown:,}"])
    header = ["Concept", "Cases of each state", "States", "Rare", "Unknown"]
    tables(TextTable("Concepts", header, rows, words=2))
    if report.suggests:
        lines([f"Declared directions: {', '.join(report.suggests)}."])
    have = {"concepts": report.annotated, "a mask or a box": report.with_regions}
    have |= {f"the given input '{name}'": count for name, count in report.given.items()}
    lines(f"Cases with {what}: {count:,} of {report.n:,}." for what, count in have.items() if count)
    for finding in report.findings:
        examples = finding["examples"]
        if finding["kind"] != "unusable":
            examples = first_few(examples, "and {:,} more: see --json")
        lines([f"{'Warning' if finding['serious'] else 'Note'}: {finding['text']}"])
        lines(f"    {example}" for example in examples)
    lines(f"Note: {note}" for note in report.notes)
    if not report.findings:
        lines(["The audit found nothing amiss."])


def _states(counts: Mapping[str, int], *, ordinal: bool) -> str:
    """Each state with its count: only the three most common, if there are many and no order."""
    cells = {state: f"{state}: {count:,}" for state, count in counts.items()}
    if ordinal or len(counts) <= 4:
        return (" < " if ordinal else ", ").join(cells.values())
    return ", ".join([*(cells[state] for state, _ in Counter(counts).most_common(3)), "..."])
