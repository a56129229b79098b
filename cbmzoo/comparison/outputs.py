"""The files of a comparison. Those at the top of its folder can be shared; `runs/` is private."""

import base64
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jinja2

from cbmzoo.comparison import tables
from cbmzoo.comparison.tables import Results
from cbmzoo.errors import CbmzooError
from cbmzoo.figures import render
from cbmzoo.figures.comparison import benefit_figure, confusion_figure, curves_figure
from cbmzoo.folders import write_whole
from cbmzoo.text import RESEARCH_ONLY, write_csv

MARKER = ".cbmzoo-comparison"
_FIGURES = {
    "interventions": curves_figure,
    "benefit": benefit_figure,
    "confusion": confusion_figure,
}
_OWN_NAMES = {"report", "results", "runs", *_FIGURES}


def claim_folder(folder: Path) -> None:
    """Refuses a folder in which somebody else's file would be replaced."""
    if folder.exists() and not (folder / MARKER).exists():
        present = list(folder.iterdir()) if folder.is_dir() else [folder]
        if clashes := [p for p in present if p.stem in _OWN_NAMES or p == folder]:
            raise CbmzooError(f"{clashes[0]} is not from a comparison. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()


def write_outputs(folder: Path, results: Results) -> None:
    sheets = [*tables.main_sheets(results), *tables.each_concept(results)]
    sheets = [sheet for sheet in sheets if sheet.rows]
    texts = {
        "results.json": json.dumps(results, indent=2) + "\n",
        "results.md": "\n".join(sheet.as_markdown() for sheet in sheets),
        "results.tex": "% Needs \\usepackage{booktabs,adjustbox}\n"
        + "\n".join(sheet.as_latex() for sheet in sheets),
    }
    for name, text in texts.items():
        write_whole(folder / name, text.encode())
    header = ["method", "score", "within", "mean", "low", "high"]
    write_csv(folder / "results.csv", header, _numbers(results))

    pictures = {}
    for name, draw in _FIGURES.items():
        files = render(partial(draw, results), ["png", "pdf"])
        for kind in ("png", "pdf"):
            (folder / f"{name}.{kind}").unlink(missing_ok=True)
        for kind, content in files.items():
            write_whole(folder / f"{name}.{kind}", content)
        pictures[name] = base64.b64encode(files.get("png", b"")).decode()

    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = pages.get_template("report.html").render(
        results=results, tables=tables, pictures=pictures, notice=RESEARCH_ONLY
    )
    write_whole(folder / "report.html", page.encode())


def _numbers(results: Results) -> Iterator[list[object]]:
    """One row for each interval."""

    def rows(method: str, within: str, scores: Results) -> Iterator[list[object]]:
        for score, value in scores.items():
            if isinstance(value, dict) and {"mean", "low", "high"} <= value.keys():
                yield [method, score, within, value["mean"], value["low"], value["high"]]

    for name, interval in results["baselines"].items():
        yield from rows(f"baseline: {name}", "", {"accuracy": interval})
    for name, own in results["methods"].items():
        yield from rows(name, "", own)
        if own["leakage"]:
            yield [name, "leakage", "", own["leakage"]["mean"], None, None]
        yield from rows(name, f"difference from {results['reference']}", own["versus"])
        for concept, scores in own["concepts"].items():
            yield from rows(name, f"concept {concept}", scores)
        for column, values in own["subgroups"].items():
            for value, scores in values.items():
                yield from rows(name, f"subgroup {column}={value}", scores)
        for title, curves in own["curves"].items():
            for policy, curve in curves.items():
                yield from rows(name, f"curve {policy}, {title}", curve)
