"""Users' text stays text: it is never read as a formula, a tag or a link."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def spreadsheet_cell(value: object) -> object:
    """An apostrophe before a cell that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(spreadsheet_cell, header))
        writer.writerows(map(spreadsheet_cell, row) for row in rows)


def markdown(text: str) -> str:
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    special = r"[&<>\\`*_\[\]|$#~@]|:(?=//)"
    return re.sub(special, lambda m: entities.get(m[0], f"\\{m[0]}"), " ".join(text.split()))


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.1%}"


def decimal(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
