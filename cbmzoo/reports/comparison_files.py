"""A comparison's results as the files of its report. All of them can be shared."""

import base64
import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jinja2

from cbmzoo._helpers.text import RESEARCH_ONLY, csv_text, latex, markdown
from cbmzoo.reports import cohort_tables, score_tables
from cbmzoo.reports import comparison_tables as tables
from cbmzoo.reports.figures import render
from cbmzoo.reports.figures.comparison import (
    benefit_figure,
    confusion_figure,
    curves_figure,
    diagnosis_figure,
    learnt_figure,
)
from cbmzoo.reports.in_brief import in_brief
from cbmzoo.reports.results import ComparisonResults

FIGURES = {
    "clinical": diagnosis_figure,
    "effects": learnt_figure,
    "interventions": curves_figure,
    "benefit": benefit_figure,
    "confusion": confusion_figure,
}
PAGES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
NUMBER_COLUMNS = ["method", "score", "within", "mean", "low", "high"]


def report_files(results: ComparisonResults) -> dict[str, bytes]:
    """Each file's name and content. A figure that has nothing to show is empty."""
    cases = [cohort_tables.flow(results), cohort_tables.cohort(results.cohort)]
    shown = [*tables.main_tables(results), *tables.each_concept(results), *tables.learnt(results)]
    shown += cases
    shown, caveats = [table for table in shown if table.rows], tables.caveats(results)
    notes = [tables.protocol(results), *caveats]
    files, pictures = dict[str, bytes](), dict[str, str]()
    for name, draw in FIGURES.items():
        drawn = render(partial(draw, results), ["png", "pdf"])
        files |= {f"{name}.{kind}": drawn.get(kind, b"") for kind in ("png", "pdf")}
        pictures[name] = base64.b64encode(drawn.get("png", b"")).decode()
    texts = {
        "results.md": "".join(f"{markdown(text)}\n\n" for text in caveats)
        + "\n".join(table.as_markdown() for table in shown),
        "results.tex": "% Needs \\usepackage{booktabs,adjustbox}\n"
        + "".join(f"{latex(text)}\n\n" for text in caveats)
        + "\n".join(table.as_latex() for table in shown),
        "results.csv": csv_text(
            NUMBER_COLUMNS,
            [*numbers(results), *(["", "note", text, None, None, None] for text in notes)],
        ),
        "report.html": PAGES.get_template("report.html").render(
            results=results,
            brief=in_brief(results),
            tables=tables,
            reader=score_tables.reader(results.reader),
            cases=cases,
            pictures=pictures,
            notice=RESEARCH_ONLY,
        ),
        "results.json": json.dumps(results, indent=2) + "\n",
    }
    return files | {name: text.encode() for name, text in texts.items()}


def numbers(results: ComparisonResults) -> Iterator[list[object]]:
    """One row for each interval."""

    def rows(method: str, within: str, scores: Mapping[str, Any]) -> Iterator[list[object]]:
        for score, value in scores.items():
            if isinstance(value, dict) and {"mean", "low", "high"} <= value.keys():
                yield [method, score, within, value["mean"], value["low"], value["high"]]

    for name, interval in results.baselines.items():
        yield from rows(f"baseline: {name}", "", {"accuracy": interval})
    if results.reader:
        yield from rows("baseline: reader", "", results.reader.scores)
        for cut in results.reader.cuts:
            yield from rows("baseline: reader", f"{cut.at_least} or higher", cut)
    for name, own in results.methods.items():
        yield from rows(name, "", own)
        if own["leakage"]:
            yield [name, "leakage", "", own["leakage"]["mean"], None, None]
        yield from rows(name, f"difference from {results.reference}", own["versus"])
        yield from rows(name, "gain from all corrections", own["gains"])
        if results.reader:
            yield from rows(name, "difference from the reader", results.reader.versus[name])
        for concept, scores in own["concepts"].items():
            yield from rows(name, f"concept {concept}", scores)
        for column, values in own["subgroups"].items():
            for value, scores in values.items():
                yield from rows(name, f"subgroup {column}={value}", scores)
        for title, curves in own["curves"].items():
            for policy, curve in curves.items():
                yield from rows(name, f"curve {policy}, {title}", curve)
    for one in results.learnt.effects if results.learnt else ():
        within = f"state {one.concept}={one.state}, on {one.diagnosis}"
        yield [results.featured, "effect", within, one.effect, one.lowest, one.highest]
        yield [results.featured, "association", within, one.association, one.low, one.high]
