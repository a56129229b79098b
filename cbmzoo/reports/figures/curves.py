"""Accuracy against the number of corrected concepts."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.text import policy_title
from cbmzoo.analysis.results.interventions import Band, Curve, Interventions
from cbmzoo.errors import CbmzooError
from cbmzoo.reports.figures import percent_grid, save, series_style
from cbmzoo.reports.figures.clinical import clinical_figure


def plot_curve(
    axes: Axes, accuracy: Sequence[float], band: Band | Curve, last: int, number: int
) -> Line2D:
    """Draws a curve with its interval, up to `last` corrections, in the style of that `number`."""
    low, high = np.array([band.low, band.high], float)[:, : last + 1]
    style = series_style(number)
    axes.fill_between(range(last + 1), low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.set(xlabel="Concepts corrected", ylabel="Accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    percent_grid(axes, "y")
    return axes.plot(accuracy[: last + 1], markersize=4, markevery=max(1, last // 15), **style)[0]


@checks_types
def draw_curves(result: Mapping[str, Any], path: str | Path, *, overwrite: bool = False) -> None:
    """Draws the intervention curves, or the ROC curve and the other clinical curves.

    Args:
        result: What `intervene` or `evaluate` returned.
        path: A .png, .pdf or .svg file.
        overwrite: Replace that file if it exists.
    """
    if "clinical" in result:
        name = "the model"
        curves, scores = {name: result["clinical"]}, {name: result["test"]["intervals"]}
        draw = partial(clinical_figure, curves, scores, name, result["reader"])
    elif {"curves", "bands"} <= result.keys():
        draw = partial(_interventions_figure, Interventions.from_json(result))
    else:
        raise CbmzooError("`draw_curves` takes what `intervene` or `evaluate` returns.")
    save(draw, path, overwrite=overwrite)


def _interventions_figure(result: Interventions) -> Figure:
    figure = Figure((6.4, 4.2))
    axes = figure.subplots()
    for number, (policy, accuracy) in enumerate(result.curves.items()):
        last = len(accuracy) - 1 - len(result.withheld)
        plot_curve(axes, accuracy, result.bands[policy], last, number)
    axes.legend(axes.lines, [policy_title(policy, result) for policy in result.curves])
    axes.set_title(f"{result.n:,} cases of {result.dataset}, with 95% bands")
    return figure
