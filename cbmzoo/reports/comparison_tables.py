"""The tables and the conclusions of a comparison, from its results alone."""

from collections.abc import Mapping
from typing import Any

from cbmzoo._helpers.text import (
    SCORE_TITLES,
    counted,
    decimal,
    percent,
    policy_title,
    with_interval,
)
from cbmzoo.errors import quoted
from cbmzoo.reports.results import ComparisonResults, ConceptResults, MethodResults
from cbmzoo.reports.text_table import TextTable

COMPARED = ("accuracy", "balanced_accuracy", "auroc", "calibration_error")


def protocol(results: ComparisonResults) -> str:
    if results.official_split:
        how = f"the official split, with {counted(results.repeats, 'seed')}"
    else:
        how = f"{counted(results.repeats, 'repeat')} over five folds"
    return (
        f"{counted(results.n, 'test case')}, from {how}. The split keeps whole, and the "
        f"bootstrap resamples, {results.bootstrap_over} ({results.groups:,} of them). "
        "Brackets hold 95% intervals."
    )


def caveats(results: ComparisonResults) -> list[str]:
    """What stands above the tables, in every format."""
    return [*(f"Caution: {text}" for text in results.cautions), *results.handling]


def conclusions(results: ComparisonResults) -> list[str]:
    lines = [_winner(results.methods)] if len(results.methods) > 2 else []
    for name, scores in results.methods.items():
        if difference := scores.versus.get("accuracy"):
            verdict = {"better": "is more accurate than", "worse": "is less accurate than"}
            said = verdict.get(
                difference["verdict"], "shows no detectable difference in accuracy from"
            )
            lines.append(
                f"{name} {said} {results.reference}: {_difference('accuracy', difference)}."
            )
    if results.failed:
        lines.append(f"Left out, because training failed: {quoted(results.failed)}.")
    return lines


def _winner(methods: Mapping[str, MethodResults]) -> str:
    top = max(methods, key=lambda name: methods[name]["accuracy"]["mean"])
    ahead = methods[top]["ahead_of"]
    level = [name for name in methods if name != top and name not in ahead]
    if not ahead:
        return f"{top} has the highest accuracy, but is not detectably ahead of any other method."
    rest = f", but not of {', '.join(level)}" if level else ""
    return f"{top} has the highest accuracy. It is detectably ahead of {', '.join(ahead)}{rest}."


def main_tables(results: ComparisonResults) -> list[TextTable]:
    shown = [
        diagnosis(results),
        maskless(results),
        references(results),
        differences(results),
        concepts(results),
    ]
    return [s for s in [*shown, interventions(results), *subgroups(results)] if s.rows]


def diagnosis(results: ComparisonResults) -> TextTable:
    rows = [
        [name, *(with_interval(score, scores[score]) for score in COMPARED)]
        for name, scores in results.methods.items()
    ]
    header = ["Method", *(SCORE_TITLES[score] for score in COMPARED)]
    return TextTable(f"Diagnosis on {results.dataset}", header, rows, protocol(results))


def maskless(results: ComparisonResults) -> TextTable:
    shown = ("maskless_accuracy", "maskless_auroc", "maskless_concept_auroc")
    rows = [
        [name, *(with_interval(score, scores[score]) for score in shown)]
        for name, scores in results.methods.items()
        if scores.maskless_accuracy
    ]
    note = "The same models and cases, but each model finds the region itself."
    return TextTable(
        "Without the masks", ["Method", "Accuracy", "AUROC", "Concept AUROC"], rows, note
    )


def references(results: ComparisonResults) -> TextTable:
    baselines, published = results.baselines, results.published
    rows = [
        ["Always the commonest class", with_interval("accuracy", baselines["majority"])],
        [
            f"True concepts alone, without the image ({counted(results.n_with_concepts, 'case')})",
            with_interval("accuracy", baselines["true_concepts"]),
        ],
    ]
    note = ""
    if published:
        rows += [
            [f"{name}, as published (another protocol)", percent(accuracy)]
            for name, accuracy in published["accuracy"].items()
            if name in results.methods
        ]
        note = f"The published figures are not on one scale with ours. {published['source']}."
    return TextTable(
        "For reference", ["What", "Accuracy"], [r for r in rows if r[1] != "n/a"], note
    )


def differences(results: ComparisonResults) -> TextTable:
    rows = [
        [name, SCORE_TITLES[score], one["verdict"], _difference(score, one)]
        for name, scores in results.methods.items()
        for score, one in scores.versus.items()
        if one["mean"] is not None
    ]
    note = (
        "Each difference is paired: both methods saw the same cases. One in twenty will look real "
        "by chance, and the intervals do not cover the luck of training."
    )
    header = ["Method", "Score", "Verdict", "Difference"]
    return TextTable(f"Against {results.reference}", header, rows, note, words=3)


def concepts(results: ComparisonResults) -> TextTable:
    rows = [
        [
            name,
            *(
                with_interval(s, scores[s])
                for s in ("concept_auroc", "concept_f1", "corrected_accuracy", "corrected_auroc")
            ),
            _leakage(scores),
        ]
        for name, scores in results.methods.items()
        if scores.concepts
    ]
    header = [
        "Method",
        "Concept AUROC",
        "Concept macro-F1",
        "Accuracy, corrected",
        "AUROC, corrected",
        "Leakage",
    ]
    note = (
        "Corrected scores have every known concept set to its truth, in the "
        f"{results.n_with_concepts:,} cases that have any. "
        "Leakage (CTL) is the share of the label's information that a concept's representation "
        "carries beyond the true concept, with its range over the repeats. 0 is none found."
    )
    return TextTable("Concepts", header, rows, note)


def interventions(results: ComparisonResults) -> TextTable:
    rows = [
        [
            name,
            policy_title(policy, results),
            "all" if title == "all" else "no giveaways",
            *(percent(curve["accuracy"][min(k, curve["correctable"])]) for k in (1, 3)),
            percent(curve["accuracy"][-1]),
            with_interval("accuracy", curve["area"]),
        ]
        for title in results.clinicians
        for name, scores in results.methods.items()
        for policy, curve in scores.curves.get(title, {}).items()
    ]
    header = ["Method", "Policy", "Concepts", "After 1", "After 3", "At the end", "Area"]
    notes = [clinician_note(title, results) for title in results.clinicians]
    note = " ".join(["The area is the mean height of the curve.", *filter(None, notes)])
    return TextTable("Accuracy after corrections", header, rows, note, words=3)


def clinician_note(title: str, results: ComparisonResults) -> str:
    clinician = results.clinicians[title]
    withheld, errs = quoted(clinician["withhold"]), clinician["error_rate"]
    if title != "all":
        return f"'No giveaways' never corrects {withheld}."
    notes = [f"Never corrected: {withheld}."] if withheld else []
    return " ".join([*notes, *([f"{errs:.0%} of the corrections are wrong."] if errs else [])])


def subgroups(results: ComparisonResults) -> list[TextTable]:
    methods = results.methods
    return [
        subgroup_table(column, {name: own.subgroups[column] for name, own in methods.items()})
        for column in next(iter(methods.values()))["subgroups"]
    ]


def subgroup_table(column: str, by_method: Mapping[str, Mapping[str, Any]]) -> TextTable:
    rows = [
        [
            value,
            name,
            f"{own[value]['n']:,}",
            *(with_interval(s, own[value][s]) for s in COMPARED[:3]),
        ]
        for value in next(iter(by_method.values()))
        for name, own in by_method.items()
    ]
    header = [column, "Method", "Cases", *(SCORE_TITLES[score] for score in COMPARED[:3])]
    note = "Subgroups differ in their mix of classes, so a gap in accuracy alone proves no bias."
    return TextTable(f"By {column}", header, rows, note, words=2)


def each_concept(results: ComparisonResults) -> list[TextTable]:
    methods = {name: own.concepts for name, own in results.methods.items() if own.concepts}

    def cells(concept: str, score: str) -> list[str]:
        marks = ("" if own[concept]["reliable"] else "\N{DAGGER}" for own in methods.values())
        values = (with_interval(score, own[concept][score]) for own in methods.values())
        return [
            mark + value.replace(" (", "\n(") for mark, value in zip(marks, values, strict=True)
        ]

    concepts: Mapping[str, ConceptResults] = next(iter(methods.values()), {})
    accuracy = [
        [name, f"{own['n']:,}", percent(own["majority_accuracy"]), *cells(name, "accuracy")]
        for name, own in concepts.items()
    ]
    note = (
        "The base rate is the accuracy of always naming the commonest state. \N{DAGGER} Not "
        "clearly better than base rates on held-out cases, in most repeats: do not rely on it."
    )
    auroc = [[name, *cells(name, "auroc")] for name in concepts]
    steps, near = (
        [[name, *cells(name, score)] for name, own in concepts.items() if own[score]]
        for score in ("mean_error", "within_one")
    )
    return [
        TextTable(
            "Accuracy of each concept", ["Concept", "Cases", "Base rate", *methods], accuracy, note
        ),
        TextTable("AUROC of each concept", ["Concept", *methods], auroc),
        TextTable("Ordinal concepts: mean error in steps", ["Concept", *methods], steps),
        TextTable("Ordinal concepts: share within one step", ["Concept", *methods], near),
    ]


def settings(results: ComparisonResults) -> TextTable:
    each = {name: own.settings for name, own in results.methods.items()}
    rows = []
    for key in sorted({key for own in each.values() for key in own}):
        users: dict[str, list[str]] = {}
        for name, own in each.items():
            if key in own:
                users.setdefault(str(own[key]), []).append(name)
        for value, names in users.items():
            rows.append([key, value, "all" if len(names) == len(each) else ", ".join(names)])
    return TextTable(f"Recipe '{results.recipe}'", ["Option", "Value", "Methods"], rows, words=3)


def _difference(score: str, interval: Mapping[str, Any]) -> str:
    scale, digits, unit = (100, 1, " points") if score.endswith("accuracy") else (1, 3, "")
    mean, low, high = (f"{scale * (interval[k] or 0):+.{digits}f}" for k in ("mean", "low", "high"))
    return f"{mean}{unit}" + ("" if interval["low"] is None else f" ({low} to {high})")


def _leakage(scores: MethodResults) -> str:
    leak = scores.leakage
    shown = (
        f"{decimal(leak['mean'])} ({decimal(leak['min'])} to {decimal(leak['max'])})"
        if leak
        else "n/a"
    )
    return f"{shown}, plus a side channel" if scores.side_channel else shown
