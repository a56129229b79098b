"""ROC, precision-recall, calibration and decision curves, and that of deferring to a clinician."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from cbmzoo._helpers.text import counted, with_concepts_only
from cbmzoo.analysis.results.evaluation import ClinicalCurves, Line, ReaderScores
from cbmzoo.reports.figures import COLOURS, GREY, shortened

_GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": ":"}
_DASHES = ("-", "-.", (0, (1, 1)))


def clinical_figure(
    methods: Mapping[str, Mapping[str, ClinicalCurves]],
    scores: Mapping[str, Mapping[str, Any]],
    featured: str,
    reader: ReaderScores | None,
) -> Figure:
    """Draws each method's curves, with its `scores` as a point. `featured` is also corrected."""
    first = methods[featured]["uncorrected"]
    figure = Figure((8.2, 10.6))
    roc, precision, calibration, decision, deferral, key = figure.subplots(3, 2).flat
    # Lines of one colour rest on the same cases.
    shown = [
        (shortened(name, 30), name, number, own["uncorrected"], "")
        for number, (name, own) in enumerate(methods.items())
    ]
    if corrected := methods[featured].get("corrected"):
        title, number = shortened(featured, 30), list(methods).index(featured)
        if annotated := methods[featured].get("annotated"):
            title += with_concepts_only(first.n, annotated.n).replace(" ", "\n", 1)
            number = len(methods)
            shown.append((title, featured, number, annotated, "annotated_"))
            title = "the same cases"
        shown.append(
            (f"{title}, all concepts corrected", featured, number, corrected, "corrected_")
        )
    legend: dict[str, Line2D] = {}
    for title, name, number, own, way in shown:
        style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "linewidth": 1.4}
        is_corrected, dashes = way == "corrected_", _DASHES[number // len(COLOURS) % len(_DASHES)]
        style["linestyle"] = "--" if is_corrected else dashes
        legend[title] = _plot(roc, own.roc, style)
        _plot(precision, own.precision_recall, style)
        _plot(calibration, own.calibration, style | {"marker": "o", "markersize": 3})
        _plot(deferral, own.deferral, style)
        if own.net_benefit:
            _plot(decision, own.net_benefit, style)
        dot = {"marker": "o", "color": style["color"]}
        dot["markerfacecolor"] = "white" if is_corrected else None
        _point(roc, precision, scores[name], way, dot)
    if scores[featured].get("sensitivity"):
        legend["where a model decides"] = Line2D([], [], marker="o", color=GREY, linestyle="")
    if reader and (reader.cuts or "sensitivity" in reader.scores):
        legend |= _draw_reader(roc, precision, reader, featured)
    _label_ranking(roc, precision, calibration, first)
    _label_decision(decision, first)
    deferral.set(title="Deferring to a clinician", ylabel="Accuracy on the rest")
    deferral.set(xlabel="Cases handed over, least certain first", xlim=(0, 1))
    deferral.set_ylim(top=min(deferral.get_ylim()[1], 1.002))
    for axes in (roc, precision, calibration, decision, deferral):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
    for axes in (roc, precision, calibration, deferral):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    about = (
        "Means over the classes" if first.about is None else f"For '{shortened(first.about, 30)}'"
    )
    key.legend(legend.values(), legend, loc="center", title=about)
    key.axis("off")
    return figure


def _draw_reader(
    roc: Axes, precision: Axes, reader: ReaderScores, featured: str
) -> dict[str, Line2D]:
    """Marks the reader, beside the model on the same cases if some went unanswered."""
    mark: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": ""}
    for cut in [reader.scores, *reader.cuts]:
        _point(roc, precision, cut, "", mark)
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
    return axes.plot(line["x"], line["y"], **style)[0]


def _point(
    roc: Axes, precision: Axes, scores: Mapping[str, Any], way: str, style: Mapping[str, Any]
) -> None:
    hits, cleared, ppv = (
        (scores.get(way + name) or {}).get("mean") for name in ("sensitivity", "specificity", "ppv")
    )
    if hits is not None and cleared is not None:
        roc.plot(1 - cleared, hits, zorder=3, **style)
    if hits is not None and ppv is not None:
        precision.plot(hits, ppv, zorder=3, **style)
    if (cut := scores.get("at_least")) and hits is not None and cleared is not None:
        place = 1 - cleared, hits
        roc.annotate(shortened(cut, 10), place, (4, -10), textcoords="offset points", fontsize=8)


def _label_ranking(roc: Axes, precision: Axes, calibration: Axes, first: ClinicalCurves) -> None:
    roc.set(title="ROC curve", xlabel="False alarms (100% - specificity)", ylabel="Sensitivity")
    precision.set(title="Precision-recall curve", xlabel="Sensitivity", ylabel="PPV (precision)")
    what = "the likeliest diagnosis" if first.about is None else f"'{shortened(first.about, 20)}'"
    calibration.set(title="Calibration", xlabel=f"Probability of {what}")
    calibration.set_ylabel("How often it was the truth")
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
    axes.text(
        half, top / 2, "act on all ", color=GREY, fontsize=8, ha="right" if half > 0.2 else "left"
    )
    axes.set(title="Decision curve", xlabel="Probability from which one would act")
    axes.set(ylabel="Net benefit", xlim=(0, 1), ylim=(-0.15 * top, 1.08 * top))
