"""Accuracy against each stress test's levels."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from cbmzoo.reports.figures import GREY, shortened
from cbmzoo.reports.figures.curves import look
from cbmzoo.reports.results import StressResults


def stress_figure(results: StressResults) -> Figure:
    columns = min(3, len(results.tests))
    rows = math.ceil(len(results.tests) / columns)
    figure, first = Figure((max(6.5, 3.4 * columns), 0.9 + 2.7 * rows)), None
    is_partial = False
    for place, (test, methods) in enumerate(results.tests.items(), 1):
        axes = figure.add_subplot(rows, columns, place, sharey=first)
        for name, points in methods.items():
            style, steps = look(results.methods.index(name)), range(len(points))
            low, high = (
                np.array([p.intervals["accuracy"].get(end) for p in points], float)
                for end in ("low", "high")
            )
            axes.fill_between(steps, low, high, color=style["color"], alpha=0.12, linewidth=0)
            axes.plot([point.accuracy for point in points], markersize=4, **style)
            corrected = np.array([point.corrected_accuracy for point in points], float)
            axes.plot(corrected, linestyle="--", linewidth=1, color=style["color"])
            baselines = (point.intervals.get("annotated_accuracy") for point in points)
            before = [interval["mean"] if interval else None for interval in baselines]
            axes.plot(np.array(before, float), linestyle=":", linewidth=1, color=style["color"])
            is_partial |= any(value is not None for value in before)
            axes.set_xticks(steps, [f"{point.level:g}" for point in points])
        axes.set(title=shortened(test, 30), xlabel=shortened(results.about[test]["axis"], 40))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(alpha=0.25)
        first = first or axes
    key = {shortened(name, 34): Line2D([], [], **look(n)) for n, name in enumerate(results.methods)}
    if is_partial:
        key["only the cases with concepts"] = Line2D([], [], linestyle=":", color=GREY)
    words = "those cases, all corrected" if is_partial else "with every concept corrected"
    key[words] = Line2D([], [], linestyle="--", color=GREY)
    figure.legend(key.values(), key, loc="outside lower center", ncols=3)
    figure.supylabel("Accuracy")
    return figure
