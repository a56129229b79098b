"""The results of `stress` as tables, sentences, a figure and the files of a report."""

import base64
import json
from collections.abc import Iterator, Sequence
from itertools import combinations

from cbmzoo._helpers.text import (
    RESEARCH_ONLY,
    counted,
    csv_text,
    difference,
    latex,
    markdown,
    percent,
    with_interval,
)
from cbmzoo.reports.results import StressPoint, StressResults
from cbmzoo.reports.text_table import TextTable

COLUMNS = ["test", "level", "method", "score", "mean", "low", "high"]
_TERMS = (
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
        # Where some cases have no concepts, the corrected accuracy needs its own baseline.
        is_partial = any("annotated_accuracy" in point.intervals for _, point in points)
        rows = [
            [
                f"{point.level:g}",
                name,
                with_interval("accuracy", point.intervals["accuracy"]),
                difference("accuracy", gap["accuracy"])
                if (gap := point.versus.get(results.reference))
                else "",
                with_interval("accuracy", point.intervals.get("corrected_accuracy")),
                percent(point.unfamiliar),
                "" if point.leakage is None else f"{point.leakage:.2f}",
            ]
            for name, point in points
        ]
        about = results.about[test]
        header = [
            "Level",
            "Method",
            "Accuracy",
            f"Against {results.reference}",
            "Corrected",
            "Unfamiliar",
            "Leakage",
        ]
        note = f"{about['summary']}. The level is: {about['axis'].lower()}."
        if is_partial:
            column = header.index("Corrected")
            for row in [header, *rows]:
                del row[column]
        shown.append(TextTable(f"The test '{test}'", header, rows, note, words=2))
        if is_partial:
            shown.append(_corrections(test, points))
    return shown


def _corrections(test: str, points: Sequence[tuple[str, StressPoint]]) -> TextTable:
    rows = [
        [
            f"{point.level:g}",
            name,
            with_interval(
                "accuracy", point.intervals.get("annotated_accuracy", point.intervals["accuracy"])
            ),
            with_interval("accuracy", point.intervals["corrected_accuracy"]),
        ]
        for name, point in points
        if point.corrected_accuracy is not None
    ]
    title = f"The test '{test}', in the cases with concepts"
    return TextTable(title, ["Level", "Method", "Accuracy", "Corrected"], rows, words=2)


def in_brief(results: StressResults) -> list[str]:
    """For each two methods, the levels at which one is detectably more accurate."""
    sentences = []
    for other, name in combinations(results.methods, 2):
        where: dict[str, list[str]] = {"better": [], "worse": []}
        for test, methods in results.tests.items():
            for verdict, places in where.items():
                levels = [
                    f"{point.level:g}"
                    for point in methods.get(name, ())
                    if other in point.versus
                    and point.versus[other]["accuracy"]["verdict"] == verdict
                ]
                places += [f"{test} ({', '.join(levels)})"] * bool(levels)
        ahead, behind = ("; ".join(places) or "nowhere" for places in where.values())
        sentences.append(f"{name} is detectably ahead of {other}: {ahead}. It is behind: {behind}.")
    return sentences


def numbers(results: StressResults) -> Iterator[list[object]]:
    for test, methods in results.tests.items():
        for name, points in methods.items():
            for point in points:
                gaps = {
                    f"{score} less that of {other}": gap
                    for other, own in point.versus.items()
                    for score, gap in own.items()
                }
                for score, own in {**point.intervals, **gaps}.items():
                    yield [test, point.level, name, score, own["mean"], own["low"], own["high"]]
                if point.leakage is not None:
                    yield [test, point.level, name, "leakage", point.leakage, None, None]


def report_files(results: StressResults) -> dict[str, bytes]:
    # Here, because the command line imports this module, and its help must not wait for these.
    from cbmzoo.reports.comparison_files import PAGES
    from cbmzoo.reports.figures import render
    from cbmzoo.reports.figures.stress import stress_figure

    drawn, shown = render(lambda: stress_figure(results), ["png", "pdf"]), tables(results)
    cautions, notes = [f"Caution: {text}" for text in results.cautions], [protocol(results), _TERMS]
    texts = {
        "results.md": "".join(
            f"{markdown(text)}\n\n" for text in [*cautions, *in_brief(results), *notes]
        )
        + "\n".join(table.as_markdown() for table in shown),
        "results.tex": "% Needs \\usepackage{booktabs,adjustbox}\n"
        + "".join(f"{latex(text)}\n\n" for text in [*cautions, *notes])
        + "\n".join(table.as_latex() for table in shown),
        "results.csv": csv_text(COLUMNS, numbers(results)),
        "report.html": PAGES.get_template("stress.html").render(
            results=results,
            cautions=cautions,
            brief=in_brief(results),
            notes=notes,
            tables=shown,
            pictures={"stress": base64.b64encode(drawn["png"]).decode()},
            notice=RESEARCH_ONLY,
        ),
        "results.json": json.dumps(results, indent=2) + "\n",
    }
    files = {f"stress.{kind}": content for kind, content in drawn.items()}
    return files | {name: text.encode() for name, text in texts.items()}
