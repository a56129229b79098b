"""Accuracy against each stress test's levels."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cbmzoo.reports.figures import GREY, percent_grid, series_style, shortened
from cbmzoo.reports.results import StressResults


def stress_figure(results: StressResults) -> Figure:
    columns = min(3, len(results.tests))
    rows = math.ceil(len(results.tests) / columns)
    figure = Figure((max(6.5, 3.4 * columns), 0.9 + 2.7 * rows))
    is_partial = False
    for place, (test, methods) in enumerate(results.tests.items(), 1):
        axes = figure.add_subplot(rows, columns, place, sharey=next(iter(figure.axes), None))
        for name, points in methods.items():
            style, steps = series_style(results.methods.index(name)), range(len(points))
            intervals = [point.intervals["accuracy"] for point in points]
            low, high = np.array([(ends.low, ends.high) for ends in intervals], float).T
            axes.fill_between(steps, low, high, color=style["color"], alpha=0.12, linewidth=0)
            axes.plot([point.accuracy for point in points], markersize=4, **style)
            corrected = np.array([point.corrected_accuracy for point in points], float)
            axes.plot(corrected, linestyle="--", linewidth=1, color=style["color"])
            baselines = (point.intervals.get("annotated_accuracy") for point in points)
            before = [interval.mean if interval else None for interval in baselines]
            axes.plot(np.array(before, float), linestyle=":", linewidth=1, color=style["color"])
            is_partial |= any(value is not None for value in before)
            axes.set_xticks(steps, [f"{point.level:g}" for point in points])
        axes.set(title=shortened(test, 30), xlabel=shortened(results.about[test]["axis"], 40))
        percent_grid(axes, "y", decimals=0)
    names = enumerate(results.methods)
    key = {shortened(name, 34): Line2D([], [], **series_style(n)) for n, name in names}
    if is_partial:
        key["only the cases with concepts"] = Line2D([], [], linestyle=":", color=GREY)
    words = "those cases, all corrected" if is_partial else "with every concept corrected"
    key[words] = Line2D([], [], linestyle="--", color=GREY)
    figure.legend(key.values(), key, loc="outside lower center", ncols=3)
    figure.supylabel("Accuracy")
    return figure
