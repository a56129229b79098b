"""The ROC, precision-recall, calibration, decision and deferral curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cbmzoo._helpers.text import concept_cases_suffix, counted
from cbmzoo.analysis.results.evaluation import ClinicalCurves, Line, ReaderScores
from cbmzoo.analysis.results.scores import Scenario
from cbmzoo.reports.figures import COLOURS, GREY, percent_grid, shortened

_GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": ":"}
_DASHES = ("-", "-.", (0, (1, 1)))


def clinical_figure(
    methods: Mapping[str, Mapping[str, ClinicalCurves]],
    scores: Mapping[str, Mapping[str, Any]],
    featured: str,
    reader: ReaderScores | None,
) -> Figure:
    """Draws each method's curves and operating point, and `featured`'s after corrections too."""
    first = methods[featured]["uncorrected"]
    figure = Figure((8.2, 10.6))
    roc, precision, calibration, decision, deferral, key = figure.subplots(3, 2).flat
    # Each series has a title, a method, a colour and a scenario. One colour means the same cases.
    series = [(shortened(m, 30), m, n, Scenario.UNCORRECTED) for n, m in enumerate(methods)]
    if Scenario.CORRECTED in methods[featured]:
        title, number = shortened(featured, 30), list(methods).index(featured)
        if annotated := methods[featured].get(Scenario.ANNOTATED):
            title += concept_cases_suffix(first.n, annotated.n).replace(" ", "\n", 1)
            number = len(methods)
            series.append((title, featured, number, Scenario.ANNOTATED))
            title = "the same cases"
        series.append((f"{title}, all concepts corrected", featured, number, Scenario.CORRECTED))
    legend: dict[str, Line2D] = {}
    for title, name, number, scenario in series:
        curves, is_corrected = methods[name][scenario], scenario is Scenario.CORRECTED
        colour = COLOURS[number % len(COLOURS)]
        dashes = "--" if is_corrected else _DASHES[number // len(COLOURS) % len(_DASHES)]
        style = {"color": colour, "linewidth": 1.4, "linestyle": dashes}
        legend[title] = _plot(roc, curves.roc, style)
        _plot(precision, curves.precision_recall, style)
        _plot(calibration, curves.calibration, style | {"marker": "o", "markersize": 3})
        _plot(deferral, curves.deferral, style)
        if curves.net_benefit:
            _plot(decision, curves.net_benefit, style)
        dot = {"marker": "o", "color": colour, "markerfacecolor": "white" if is_corrected else None}
        _point(roc, precision, scores[name], scenario, dot)
    if scores[featured].get("sensitivity"):
        legend["operating point"] = Line2D([], [], marker="o", color=GREY, linestyle="")
    if reader and (reader.cuts or "sensitivity" in reader.scores):
        legend |= _draw_reader(roc, precision, reader, featured)
    _label_ranking(roc, precision, calibration, first)
    _label_decision(decision, first)
    deferral.set(title="Deferring to a clinician", ylabel="Accuracy on the rest")
    deferral.set(xlabel="Cases handed over, least certain first", xlim=(0, 1))
    deferral.set_ylim(top=min(deferral.get_ylim()[1], 1.002))
    percent_grid(decision, "x")
    for axes in (roc, precision, calibration, deferral):
        percent_grid(axes, "xy")
    about = "Mean of the classes" if first.about is None else f"For '{shortened(first.about, 30)}'"
    key.legend(legend.values(), legend, loc="center", title=about)
    key.axis("off")
    return figure


def _draw_reader(
    roc: Axes, precision: Axes, reader: ReaderScores, featured: str
) -> dict[str, Line2D]:
    """Marks the reader. If some cases have no answer, the model is redrawn without them."""
    mark: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": ""}
    for cut in [reader.scores, *reader.cuts]:
        _point(roc, precision, cut, Scenario.UNCORRECTED, mark)
    title = f"the reader ({shortened(reader.column, 24)})"
    if not reader.unanswered:
        return {title: Line2D([], [], **mark)}
    # An evaluation has one method, which its figure does not call by name.
    curves = reader.clinical.get(featured) or next(iter(reader.clinical.values()))
    style = {"color": "black", "linewidth": 0.8}
    _plot(precision, curves.precision_recall, style)
    return {
        f"{title},\nin the {counted(reader.n, 'case')} with an answer": Line2D([], [], **mark),
        f"{shortened(featured, 30)}, in those cases": _plot(roc, curves.roc, style),
    }


def _plot(axes: Axes, line: Line, style: Mapping[str, Any]) -> Line2D:
    return axes.plot(line.x, line.y, **style)[0]


def _point(
    roc: Axes, precision: Axes, scores: Mapping[str, Any], scenario: Scenario, style: dict[str, Any]
) -> None:
    intervals = (scores.get(scenario.key(name)) for name in ("sensitivity", "specificity", "ppv"))
    sensitivity, specificity, ppv = (interval.mean if interval else None for interval in intervals)
    if sensitivity is not None and specificity is not None:
        place = 1 - specificity, sensitivity
        roc.plot(*place, zorder=3, **style)
        if cut := scores.get("at_least"):
            roc.annotate(shortened(cut, 10), place, (4, -10), textcoords="offset points", size=8)
    if sensitivity is not None and ppv is not None:
        precision.plot(sensitivity, ppv, zorder=3, **style)


def _label_ranking(roc: Axes, precision: Axes, calibration: Axes, first: ClinicalCurves) -> None:
    roc.set(title="ROC curve", xlabel="False alarms (100% - specificity)", ylabel="Sensitivity")
    precision.set(title="Precision-recall curve", xlabel="Sensitivity", ylabel="PPV (precision)")
    what = "the likeliest diagnosis" if first.about is None else f"'{shortened(first.about, 20)}'"
    calibration.set(title="Calibration", xlabel=f"Probability of {what}", ylabel="Observed rate")
    for axes in (roc, precision, calibration):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axes in (roc, calibration):
        axes.plot([0, 1], [0, 1], **_GUIDE)
    if first.prevalence is not None:
        precision.axhline(first.prevalence, **_GUIDE)


def _label_decision(axes: Axes, first: ClinicalCurves) -> None:
    if first.prevalence is None:
        axes.text(0.5, 0.5, "A decision curve needs --positive.", ha="center", color=GREY)
        axes.axis("off")
        return
    cuts, top = np.linspace(0, 0.99, 100), max(first.prevalence, 0.01)
    axes.plot(cuts, first.prevalence - (1 - first.prevalence) * cuts / (1 - cuts), **_GUIDE)
    axes.axhline(0, **_GUIDE)
    axes.text(0.01, 0.015 * top, "act on none", color=GREY, fontsize=8)
    half = top / (2 - top)
    side = "right" if half > 0.2 else "left"
    axes.text(half, top / 2, "act on all ", color=GREY, fontsize=8, ha=side)
    axes.set(title="Decision curve", xlabel="Threshold probability for acting")
    axes.set(ylabel="Net benefit", xlim=(0, 1), ylim=(-0.15 * top, 1.08 * top))
