"""Accuracy against the number of corrected concepts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.text import policy_title
from cbmzoo.errors import CbmzooError
from cbmzoo.reports.figures import COLOURS, MARKERS, save
from cbmzoo.reports.figures.clinical import clinical_figure


def look(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def plot_curve(axes: Axes, curve: Mapping[str, Sequence[Any]], last: int, number: int) -> Line2D:
    """Draws a curve with its interval, up to `last` corrections."""
    accuracy, low, high = (
        np.array(curve[k][: last + 1], float) for k in ("accuracy", "low", "high")
    )
    style = look(number)
    axes.fill_between(range(last + 1), low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.set(xlabel="Concepts corrected", ylabel="Accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    return axes.plot(accuracy, markersize=4, markevery=max(1, last // 15), **style)[0]


@checks_types
def draw_curves(result: Mapping[str, Any], path: str | Path, *, overwrite: bool = False) -> None:
    """Draws accuracy against the number of corrections; or the ROC curve and those beside it.

    Args:
        result: What `intervene` returned; or what `evaluate` did.
        path: A .png, .pdf or .svg file.
        overwrite: Replace that file if it exists.
    """
    if "clinical" in result:
        name, curves, scores = "the model", result["clinical"], result["test"]["intervals"]
        each = {name: curves}, {name: scores}, name, result["reader"]
        save(lambda: clinical_figure(*each), path, overwrite=overwrite)
        return
    if not {"curves", "bands"} <= result.keys():
        raise CbmzooError("`draw_curves` takes what `intervene` or `evaluate` returns.")

    def draw() -> Figure:
        figure = Figure((6.4, 4.2))
        axes, lines = figure.subplots(), {}
        for number, (name, accuracy) in enumerate(result["curves"].items()):
            curve = {"accuracy": accuracy, **result["bands"][name]}
            last = len(accuracy) - 1 - len(result["withheld"])
            lines[policy_title(name, result)] = plot_curve(axes, curve, last, number)
        axes.legend(lines.values(), lines)
        axes.set_title(f"{result['n']:,} cases of {result['dataset']}, with 95% bands")
        return figure

    save(draw, path, overwrite=overwrite)
