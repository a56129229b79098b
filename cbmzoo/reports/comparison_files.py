"""The results of `compare` or `stress` as the files of a report. All of them can be shared."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jinja2

from cbmzoo._helpers.text import RESEARCH_ONLY, csv_text, latex, markdown
from cbmzoo.reports import cohort_tables, score_tables, stress_report
from cbmzoo.reports import comparison_tables as tables
from cbmzoo.reports.figures import render
from cbmzoo.reports.figures.comparison import (
    benefit_figure,
    confusion_figure,
    curves_figure,
    diagnosis_figure,
    learnt_figure,
)
from cbmzoo.reports.figures.stress import stress_figure
from cbmzoo.reports.in_brief import in_brief
from cbmzoo.reports.results import ComparisonResults, StressResults
from cbmzoo.reports.text_table import TextTable

FIGURES = {
    "clinical": diagnosis_figure,
    "effects": learnt_figure,
    "interventions": curves_figure,
    "benefit": benefit_figure,
    "confusion": confusion_figure,
}
COLUMNS = ["method", "score", "within", "mean", "low", "high"]
_PAGES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)


def report_files(results: ComparisonResults | StressResults) -> dict[str, bytes]:
    """Each file's name and content. The files of a figure with nothing to show are empty."""
    if isinstance(results, StressResults):
        shown, brief = stress_report.tables(results), stress_report.in_brief(results)
        cautions = [f"Caution: {text}" for text in results.cautions]
        notes = [stress_report.protocol(results), stress_report.TERMS]
        texts = _table_files(shown, [*cautions, *brief, *notes], [*cautions, *notes])
        texts["results.csv"] = csv_text(stress_report.COLUMNS, stress_report.csv_rows(results))
        page = {"cautions": cautions, "brief": brief, "notes": notes, "tables": shown}
        return _with_page(results, texts, {"stress": stress_figure}, "stress.html", **page)
    cases = [cohort_tables.flow(results), cohort_tables.cohort(results.cohort)]
    shown = [*tables.main_tables(results), *tables.each_concept(results), *tables.learnt(results)]
    caveats = tables.caveats(results)
    texts = _table_files([table for table in shown + cases if table.rows], caveats, caveats)
    notes = [tables.protocol(results), *caveats]
    note_rows = [["", "note", text, None, None, None] for text in notes]
    texts["results.csv"] = csv_text(COLUMNS, [*csv_rows(results), *note_rows])
    reader = score_tables.reader(results.reader)
    page = {"brief": in_brief(results), "tables": tables, "reader": reader, "cases": cases}
    return _with_page(results, texts, FIGURES, "report.html", **page)


def _table_files(
    shown: Sequence[TextTable], markdown_notes: Sequence[str], latex_notes: Sequence[str]
) -> dict[str, str]:
    return {
        "results.md": "".join(f"{markdown(text)}\n\n" for text in markdown_notes)
        + "\n".join(table.as_markdown() for table in shown),
        "results.tex": "% Needs \\usepackage{booktabs,adjustbox}\n"
        + "".join(f"{latex(text)}\n\n" for text in latex_notes)
        + "\n".join(table.as_latex() for table in shown),
    }


def _with_page(
    results: ComparisonResults | StressResults,
    texts: dict[str, str],
    figures: Mapping[str, Callable[[Any], Any]],
    template: str,
    **variables: Any,
) -> dict[str, bytes]:
    """Adds the figures, the HTML page that embeds them, and the JSON to a report's `texts`."""
    files, pictures = dict[str, bytes](), dict[str, str]()
    for name, draw in figures.items():
        drawn = render(partial(draw, results), ["png", "pdf"])
        files |= {f"{name}.{kind}": drawn.get(kind, b"") for kind in ("png", "pdf")}
        pictures[name] = base64.b64encode(drawn.get("png", b"")).decode()
    texts["report.html"] = _PAGES.get_template(template).render(
        results=results, pictures=pictures, notice=RESEARCH_ONLY, **variables
    )
    texts["results.json"] = json.dumps(results, indent=2) + "\n"
    return files | {name: text.encode() for name, text in texts.items()}


def csv_rows(results: ComparisonResults) -> Iterator[list[object]]:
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
    for name, method in results.methods.items():
        yield from rows(name, "", method)
        if method.leakage:
            yield [name, "leakage", "", method.leakage.mean, None, None]
        yield from rows(name, f"difference from {results.reference}", method.versus)
        yield from rows(name, "gain from all corrections", method.gains)
        if results.reader:
            yield from rows(name, "difference from the reader", results.reader.versus[name])
        for concept, concept_scores in method.concepts.items():
            yield from rows(name, f"concept {concept}", concept_scores)
        for column, values in method.subgroups.items():
            for value, scores in values.items():
                yield from rows(name, f"subgroup {column}={value}", scores)
        for title, curves in method.curves.items():
            for policy, curve in curves.items():
                yield from rows(name, f"curve {policy}, {title}", curve)
    for state in results.learnt.effects if results.learnt else ():
        within = f"state {state.concept}={state.state}, on {state.diagnosis}"
        yield [results.featured, "effect", within, state.effect, state.lowest, state.highest]
        yield [results.featured, "association", within, state.association, state.low, state.high]
