"""Results go to stdout, and everything else to stderr."""

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

import cbmzoo
from cbmzoo._helpers.text import (
    LEADING_CAUTIONS,
    MAIN_SCORES,
    UNFAMILIAR,
    UNRELIABLE_CONCEPT,
    by_cases,
    counted,
    decimal,
    percent,
    policy_title,
    printable,
    with_concepts_only,
    with_interval,
)
from cbmzoo.reports import score_tables
from cbmzoo.reports.effect_tables import MARK
from cbmzoo.reports.text_table import TextTable

if TYPE_CHECKING:
    from cbmzoo import DataReport, Explanation, Interventions, Prediction, Predictions, Run
    from cbmzoo.analysis.explaining.heat_maps import MapCheck
    from cbmzoo.analysis.explaining.similar import SimilarCase
    from cbmzoo.analysis.results.scores import ConceptScores, ReportedScores
    from cbmzoo.labelling.label import Labelled

MOST_EXAMPLES = 5
_FOUND = "No mask was given, so the model found the region itself."


def as_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def as_json_list(values: Iterable[Any]) -> None:
    """Prints what `as_json` would, an item at a time, so that a long list takes no memory."""
    print("[", end="")
    for number, value in enumerate(values):
        item = textwrap.indent(json.dumps(value, indent=2, allow_nan=False), "  ")
        print("," * bool(number), item, sep="\n", end="")
    print("\n]")


def shortened_list(texts: Sequence[str]) -> str:
    more = len(texts) - MOST_EXAMPLES
    return "\n".join([*texts[:MOST_EXAMPLES], *[f"And {more:,} more."] * (more > 0)])


def folder(name: str, path: Path, *, in_json: bool) -> None:
    if in_json:
        as_json({"name": name, "folder": str(path)})
    else:
        print(path)


def lines(texts: Iterable[str]) -> None:
    for text in texts:
        print(printable(text))


def messages(texts: Iterable[str]) -> None:
    for text in texts:
        print(printable(text), file=sys.stderr)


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


def run(done: "Run", *, in_json: bool) -> None:
    trained = done.model.config.data
    if in_json:
        about = {"dataset": trained.name, "notes": trained.about.notes, "run": str(done.folder)}
        as_json(done.metrics | about)
    else:
        scores(done.title, done.metrics.test)
    messages([*trained.about.notes, *done.model.notes, f"Saved to {done.folder}."])


def scores(title: str, test: "ReportedScores") -> None:
    leading = [text for text in test.cautions if any(mark in text for mark in LEADING_CAUTIONS)]
    cautions(leading)
    intervals = test.intervals
    taken = [name for name in MAIN_SCORES if test[name] is not None or name == "auroc"]
    rows_of = {
        ending: [
            [MAIN_SCORES[s], with_interval(s, intervals[s]) if s in intervals else decimal(test[s])]
            for s in names
        ]
        for ending, names in by_cases(taken, test.n, test.n_with_concepts).items()
    }
    rows, header = rows_of.pop(""), ["Score", "Value (95% interval)"]
    majority = f"Majority baseline (always {test.majority_class})"
    rows.insert(1, [majority, percent(test.majority_accuracy)])
    note = f"The intervals are from a bootstrap over {test.bootstrap_over}."
    note += " The diagnosis's AUROC is the mean of the folds' own." * ((test.folds or 1) > 1)
    tables(TextTable(title, header, rows, note))
    alone = {"": intervals}
    further = [
        *(TextTable(f"Scores{ending}", header, cells) for ending, cells in rows_of.items()),
        *score_tables.calls(alone, test, test.positive),
        *score_tables.calibration(alone, test, test.risk_of),
        *score_tables.candidates(alone, test),
        score_tables.candidates_by_class(test.classes),
    ]
    tables(*(table for table in further if table.rows))
    if test.concepts:
        header = ["Concept", "Cases", "States", "Accuracy", "Majority", "AUROC", "Macro-F1"]
        rows = [_concept_row(*item) for item in test.concepts.items()]
        if any(own.mean_error is not None for own in test.concepts.values()):
            header += ["Steps off", "Within one"]
        tables(TextTable("Concepts", header, [row[: len(header)] for row in rows]))
    cautions(text for text in test.cautions if text not in leading)


def cautions(texts: Iterable[str]) -> None:
    lines(f"Caution: {text}" for text in texts)


def _concept_row(name: str, own: "ConceptScores") -> list[str]:
    counts = [f"{own.n:,}", str(len(own.counts))]
    shares = [percent(own.accuracy), percent(own.majority_accuracy)]
    steps = (
        ["", ""] if own.mean_error is None else [f"{own.mean_error:.2f}", percent(own.within_one)]
    )
    return [name, *counts, *shares, decimal(own.auroc), decimal(own.f1), *steps]


def _likeliest(probabilities: Mapping[str, float]) -> list[str]:
    return sorted(probabilities, key=lambda name: -probabilities[name])[:5]


def diagnoses(done: "Predictions") -> None:
    strange = set(done.unfamiliar)
    counts = Counter(place for row, place in enumerate(done.decided.tolist()) if row not in strange)
    pairs = [(name, counts[place]) for place, name in enumerate(done.schema.classes)]
    pairs = [("(unfamiliar)", len(strange)), *pairs, ("(unusable)", len(done.errors))]
    rows = [[name, f"{count:,}"] for name, count in pairs if count]
    note = (
        "Do not trust the answers where `familiar` is no: those images are unlike the model's own."
    )
    title = f"Predictions for {counted(len(done), 'case')}"
    tables(TextTable(title, ["Diagnosis", "Cases"], rows, note * bool(strange)))


def predictions(done: "Predictions", unreliable: Collection[str]) -> None:
    for one in done:
        if isinstance(one, cbmzoo.Prediction):
            _prediction(one, unreliable)


def _heading(result: "Prediction | Explanation") -> tuple[str, str]:
    """The title and the note of a case's diagnosis. An unfamiliar image leads with being so."""
    if result.familiar is False:
        return f"{result.image}: UNFAMILIAR\n{UNFAMILIAR}", f"It would say {result.label}."
    notes = ["The image is like the training data."] * bool(result.familiar)
    notes += [f"{name} is named from {percent(p)} on." for name, p in result.threshold.items()]
    notes += [f"Candidates: {', '.join(result.candidates)}."] if result.candidates else []
    notes += [_FOUND] * (result.region == "found")
    return f"{result.image}: {result.label}", " ".join(notes)


def _prediction(result: "Prediction", unreliable: Collection[str]) -> None:
    rows = [
        [name, percent(result.probabilities[name])] for name in _likeliest(result.probabilities)
    ]
    title, note = _heading(result)
    if result.missing_images:
        note += f" It went without {counted(result.missing_images, 'image')} of this case."
    tables(TextTable(title, ["Diagnosis", "Probability"], rows, note.strip()))
    states = []
    for name, probabilities in result.concepts.items():
        state = _likeliest(probabilities)[0]
        sure = "corrected" if name in result.corrections else percent(probabilities[state])
        title = name + " (model-labelled)" * (name in result.model_labelled)
        states.append([title + " \N{DAGGER}" * (name in unreliable), state, sure])
    states += [
        [name, value or "not known", "ignored" if name in result.ignored else "given"]
        for name, value in result.given.items()
    ]
    if states:
        note = UNRELIABLE_CONCEPT if unreliable else ""
        tables(TextTable("Concepts", ["Concept", "State", "Probability"], states, note, words=2))


def explanation(
    result: "Explanation", checks: Mapping[str, "MapCheck"], alike: Sequence["SimilarCase"]
) -> None:
    _effects(result)
    if failed := [name for name, check in checks.items() if not check.passes]:
        lines([f"Heat maps that fail their check, and are not to be trusted: {', '.join(failed)}"])
    rows = [
        [
            one.id,
            one.label,
            ", ".join(map(": ".join, one.concepts.items())),
            f"{one.similarity:.2f}",
        ]
        for one in alike
    ]
    header = ["Case", "Diagnosis", "Recorded concepts", "Similarity"]
    tables(*[TextTable("The most similar training cases", header, rows, words=3)] * bool(rows))


def _effects(result: "Explanation") -> None:
    columns = {"Probability": result.probabilities}
    if result.corrections:
        columns = {"Before": result.before.probabilities, "After": result.probabilities}
    names = dict.fromkeys([*_likeliest(result.probabilities), result.before.label])
    rows = [[name, *(percent(column[name]) for column in columns.values())] for name in names]
    title, note = _heading(result)
    tables(TextTable(title, ["Diagnosis", *columns], rows, note))
    if not result.concepts:
        lines(["This model has no concepts."])
        if not result.given:
            return
    rows = [
        [
            concept.name + " \N{DAGGER}" * (not concept.reliable),
            concept.state,
            "corrected" if concept.corrected else percent(concept.probability),
            f"{MARK} " * (concept.supported is False) + f"{100 * concept.effect:+.1f}",
        ]
        for concept in sorted(result.concepts, key=lambda concept: -abs(concept.effect))
    ]
    rows += [
        [g.name, g.value or "not known", "given", f"{100 * g.effect:+.1f}"] for g in result.given
    ]
    note = f"The effect is what the state adds to {result.label}, in points, over the other states."
    note += (
        "" if all(concept.reliable for concept in result.concepts) else f"\n{UNRELIABLE_CONCEPT}"
    )
    if any(concept.supported is False for concept in result.concepts):
        note += f"\n{MARK} The training data does not clearly show this effect."
    title = "Concepts" if result.concepts else "Given inputs"
    tables(TextTable(title, ["Concept", "State", "Probability", "Effect"], rows, note, words=2))
    lines([f"Most worth checking next: {result.check_next}"] if result.check_next else [])


def curves(result: "Interventions") -> None:
    names, bands = list(result.curves), result.bands

    def point(name: str, k: int) -> str:
        ends = {end: bands[name][end][k] for end in ("low", "high")}
        return with_interval("accuracy", {"mean": result.curves[name][k], **ends})

    steps = [k for k in result.measured if k < len(result.curves[names[0]]) - len(result.withheld)]
    rows = [[str(k), *(point(name, k) for name in names)] for k in steps]
    rows.append(["Area", *(with_interval("accuracy", result.areas[name]) for name in names)])
    header = ["Corrected", *(policy_title(name, result) for name in names)]
    note = (
        f"Brackets hold 95% intervals, from a bootstrap over {result.bootstrap_over}. "
        "The area is the mean height of the curve."
    )
    cautions(result.cautions)
    tables(TextTable(f"Accuracy on {result.n:,} cases of {result.dataset}", header, rows, note))


def labelled(done: "Labelled") -> None:
    rows = [
        [
            name,
            _states(own.counts, ordinal=False),
            f"{own.n:,}",
            *(with_interval(*pair) for pair in [("auroc", own.auroc), ("accuracy", own.accuracy)]),
            percent(own.majority_accuracy),
        ]
        for name, own in done.concepts.items()
    ]
    header = ["Concept", "Cases of each state", "True labels", "AUROC", "Accuracy", "Majority"]
    note = "The scores are against the true labels. An AUROC of 0.5 is guessing."
    tables(TextTable("Model-labelled concepts", header, rows, note, words=2))
    cautions(done.notes)


def audit(report: "DataReport") -> None:
    title = report.title
    classes = [[name, f"{n:,}", percent(n / report.n)] for name, n in report.classes.items()]
    which = with_concepts_only(report.n, report.annotated)
    note = (
        f"Accuracy from the true concepts alone{which}: {percent(report.accuracy_from_concepts)}. "
        f"From always naming the commonest class{', in all cases' if which else ''}: "
        f"{percent(report.majority_accuracy)}."
    )
    concepts = [
        [
            name,
            _states(counts, ordinal=name in report.ordinal),
            str(len(counts)),
            str(report.rare[name]),
            f"{report.unknown[name]:,}",
        ]
        for name, counts in report.concepts.items()
    ]
    tables(
        TextTable(title, ["Class", "Cases", "Share"], classes, note),
        TextTable(
            "Concepts",
            ["Concept", "Cases of each state", "States", "Rare", "Unknown"],
            concepts,
            words=2,
        ),
    )
    have = {"concepts": report.annotated, "a mask or a box": report.with_regions}
    have |= {f"the given input '{name}'": count for name, count in report.given.items()}
    lines(f"Cases with {what}: {count:,} of {report.n:,}." for what, count in have.items() if count)
    for finding in report.findings:
        examples = finding["examples"]
        shown = examples if finding["kind"] == "unusable" else examples[:MOST_EXAMPLES]
        more = [f"and {len(examples) - len(shown):,} more: see --json"] * (shown != examples)
        lines([f"{'Warning' if finding['serious'] else 'Note'}: {finding['text']}"])
        lines(f"    {example}" for example in [*shown, *more])
    lines(f"Note: {note}" for note in report.notes)
    lines([] if report.findings else ["The audit found nothing amiss."])


def _states(counts: Mapping[str, int], *, ordinal: bool) -> str:
    if ordinal:
        return " < ".join(f"{state}: {count:,}" for state, count in counts.items())
    shown = list(counts) if len(counts) <= 4 else sorted(counts, key=lambda s: -counts[s])[:3]
    return ", ".join(
        [*(f"{state}: {counts[state]:,}" for state in shown), *["..."] * (len(counts) > 4)]
    )
