"""The files of a comparison. Those at the top of its folder can be shared; `runs/` is private."""

import base64
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path

import jinja2
from filelock import FileLock, Timeout

from cbmzoo.comparison import tables
from cbmzoo.comparison.tables import Results
from cbmzoo.errors import CbmzooError
from cbmzoo.figures import render
from cbmzoo.figures.comparison import benefit_figure, confusion_figure, curves_figure
from cbmzoo.folders import write_whole
from cbmzoo.text import RESEARCH_ONLY, csv_text, latex, markdown

log = logging.getLogger(__name__)
MARKER, EARLIER = ".cbmzoo-comparison", "earlier"
_FIGURES = {
    "interventions": curves_figure,
    "benefit": benefit_figure,
    "confusion": confusion_figure,
}
_OWN_NAMES = {"report", "results", "runs", *_FIGURES}


def claim_folder(folder: Path, held: ExitStack) -> set[str]:
    """Takes the folder until `held` closes, and returns the methods of the report that is in it.

    Refuses a folder in which somebody else's file would be replaced.
    """
    if folder.exists() and not (folder / MARKER).exists():
        present = list(folder.iterdir()) if folder.is_dir() else [folder]
        if clashes := [p for p in present if p.stem in _OWN_NAMES or p == folder]:
            raise CbmzooError(f"{clashes[0]} is not from a comparison. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise CbmzooError(
            f"Another comparison is writing {folder}. Wait for it, or choose another --out."
        ) from None
    (folder / MARKER).touch()
    with suppress(OSError, ValueError, KeyError):
        return set(json.loads((folder / "results.json").read_bytes())["methods"])
    return set()


def write_outputs(folder: Path, results: Results, *, keep_earlier: bool) -> None:
    """Every file is made before the first is replaced."""
    files = _files(results)
    earlier = [folder / name for name in files if (folder / name).is_file()]
    before = folder / "results.json"
    if keep_earlier and before.is_file() and before.read_bytes() != files[before.name]:
        kept = next(path for n in count(1) if not (path := folder / EARLIER / str(n)).exists())
        kept.mkdir(parents=True)
        for path in earlier:
            shutil.copy2(path, kept)
        log.info("The earlier report is kept in %s.", kept)
    for name, content in files.items():
        if content:
            write_whole(folder / name, content)
        else:
            (folder / name).unlink(missing_ok=True)


def _files(results: Results) -> dict[str, bytes]:
    """A figure that has nothing to show is empty."""
    sheets = [*tables.main_sheets(results), *tables.each_concept(results)]
    sheets, caveats = [sheet for sheet in sheets if sheet.rows], tables.caveats(results)
    files, pictures = dict[str, bytes](), dict[str, str]()
    for name, draw in _FIGURES.items():
        drawn = render(partial(draw, results), ["png", "pdf"])
        files |= {f"{name}.{kind}": drawn.get(kind, b"") for kind in ("png", "pdf")}
        pictures[name] = base64.b64encode(drawn.get("png", b"")).decode()
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    texts = {
        "results.md": "".join(f"{markdown(text)}\n\n" for text in caveats)
        + "\n".join(sheet.as_markdown() for sheet in sheets),
        "results.tex": "% Needs \\usepackage{booktabs,adjustbox}\n"
        + "".join(f"{latex(text)}\n\n" for text in caveats)
        + "\n".join(sheet.as_latex() for sheet in sheets),
        "results.csv": csv_text(
            ["method", "score", "within", "mean", "low", "high"], _numbers(results)
        ),
        "report.html": pages.get_template("report.html").render(
            results=results, tables=tables, pictures=pictures, notice=RESEARCH_ONLY
        ),
        "results.json": json.dumps(results, indent=2) + "\n",
    }
    return files | {name: text.encode() for name, text in texts.items()}


def _numbers(results: Results) -> Iterator[list[object]]:
    """One row for each interval, and then one for each sentence that must stay with them."""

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
    for text in [tables.protocol(results), *tables.caveats(results)]:
        yield ["", "note", text, None, None, None]
