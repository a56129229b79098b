"""The results of `stress` as tables, sentences and the rows of a CSV file."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from cbmzoo._helpers.text import counted, format_difference, percent, with_interval
from cbmzoo.reports.results import StressPoint, StressResults
from cbmzoo.reports.text_table import TextTable

COLUMNS = ["test", "level", "method", "score", "mean", "low", "high"]
TERMS = (
    "Corrected is the accuracy with every concept that the model has set to its recorded state. "
    "Unfamiliar is the share of images flagged as unlike the training data. Leakage is how much of "
    "the diagnosis passes through the concepts' probabilities beyond what the concepts mean, from "
    "0 to 1: accuracy that comes with it is not explained by them. It is blank where too few test "
    "cases have concepts."
)


def protocol(results: StressResults) -> str:
    return (
        f"{counted(results.n, 'test case')}, in {counted(results.repeats, 'repeat')}. Brackets "
        f"hold 95% intervals, from a bootstrap over {results.bootstrap_over}. Differences are "
        "paired. One in twenty will look real by chance, and none covers the luck of training."
    )


def tables(results: StressResults) -> list[TextTable]:
    shown = []
    for test, methods in results.tests.items():
        points = [
            (name, point)
            for level in zip(*methods.values(), strict=True)
            for name, point in zip(methods, level, strict=True)
        ]
        header = ["Level", "Method", "Accuracy", f"Against {results.reference}"]
        header += ["Corrected", "Unfamiliar", "Leakage"]
        rows = [_row(name, point, results.reference) for name, point in points]
        about = results.about[test]
        note = f"{about['summary']}. The level is: {about['axis'].lower()}."
        shown.append(TextTable(f"The test '{test}'", header, rows, note, words=2))
        # If only some cases are annotated, the corrected accuracy moves to a table of those cases.
        if any("annotated_accuracy" in point.intervals for _, point in points):
            column = header.index("Corrected")
            for row in [header, *rows]:
                del row[column]
            shown.append(_corrections(test, points))
    return shown


def _row(name: str, point: StressPoint, reference: str) -> list[str]:
    gaps = point.versus.get(reference)
    return [
        f"{point.level:g}",
        name,
        with_interval("accuracy", point.intervals["accuracy"]),
        format_difference("accuracy", gaps["accuracy"]) if gaps else "",
        with_interval("accuracy", point.intervals.get("corrected_accuracy")),
        percent(point.unfamiliar),
        "" if point.leakage is None else f"{point.leakage:.2f}",
    ]


def _corrections(test: str, points: Sequence[tuple[str, StressPoint]]) -> TextTable:
    rows = []
    for name, point in points:
        if corrected := point.intervals.get("corrected_accuracy"):
            before = point.intervals.get("annotated_accuracy", point.intervals["accuracy"])
            cells = [with_interval("accuracy", interval) for interval in (before, corrected)]
            rows.append([f"{point.level:g}", name, *cells])
    title = f"The test '{test}', in the cases with concepts"
    return TextTable(title, ["Level", "Method", "Accuracy", "Corrected"], rows, words=2)


def in_brief(results: StressResults) -> list[str]:
    """For each pair of methods, the levels at which one is detectably more accurate."""

    def where(name: str, other: str, verdict: str) -> str:
        places = []
        for test, methods in results.tests.items():
            levels = [
                f"{point.level:g}"
                for point in methods.get(name, ())
                if other in point.versus and point.versus[other]["accuracy"]["verdict"] == verdict
            ]
            if levels:
                places.append(f"{test} ({', '.join(levels)})")
        return "; ".join(places) or "nowhere"

    return [
        f"{name} is detectably ahead of {other}: {where(name, other, 'better')}. "
        f"It is behind: {where(name, other, 'worse')}."
        for other, name in combinations(results.methods, 2)
    ]


def csv_rows(results: StressResults) -> Iterator[list[object]]:
    for test, methods in results.tests.items():
        for name, points in methods.items():
            for point in points:
                gaps = {
                    f"{score} less that of {other}": gap
                    for other, scores in point.versus.items()
                    for score, gap in scores.items()
                }
                key = [test, point.level, name]
                for score, interval in {**point.intervals, **gaps}.items():
                    yield [*key, score, interval["mean"], interval["low"], interval["high"]]
                if point.leakage is not None:
                    yield [*key, "leakage", point.leakage, None, None]
