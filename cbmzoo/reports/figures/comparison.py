"""The figures of a comparison, from its results alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cbmzoo._helpers.text import policy_title
from cbmzoo.analysis.results.scores import Interval
from cbmzoo.reports.comparison_tables import annotated_subset
from cbmzoo.reports.figures import GREY, percent_grid, series_style, shortened
from cbmzoo.reports.figures.clinical import clinical_figure
from cbmzoo.reports.figures.curves import plot_curve
from cbmzoo.reports.figures.effects import effects_figure
from cbmzoo.reports.results import ComparisonResults, MethodResults

MOST_NAMED_CLASSES = 25


def diagnosis_figure(results: ComparisonResults) -> Figure:
    curves = {name: scores.clinical for name, scores in results.methods.items()}
    return clinical_figure(curves, results.methods, results.featured, results.reader)


def learnt_figure(results: ComparisonResults) -> Figure | None:
    return effects_figure(results.learnt) if results.learnt and results.learnt.effects else None


def curves_figure(results: ComparisonResults) -> Figure | None:
    """A row for each policy, and a column with and without the giveaway concepts."""
    methods, titles = results.methods, list(results.clinicians)
    policies = [*{p: None for scores in methods.values() for p in scores.curves.get("all", {})}]
    if not policies:
        return None
    figure = Figure((2 + 4.6 * len(titles), 0.3 + 3.7 * len(policies)))
    grid, lines = figure.subplots(len(policies), len(titles), sharey=True, squeeze=False), {}
    for row, policy in zip(grid, policies, strict=True):
        for axes, title in zip(row, titles, strict=True):
            for number, (name, scores) in enumerate(methods.items()):
                if curve := scores.curves.get(title, {}).get(policy):
                    lines[name] = plot_curve(axes, curve.accuracy, curve, curve.correctable, number)
                elif not scores.concepts:
                    lines[name] = axes.axhline(_uncorrected(scores).mean, color=GREY, ls="--")
            which = "" if title == "all" else "\nwithout the concepts that give the label away"
            axes.set_title(f"Order: {policy_title(policy, results)}{which}", fontsize=10)
    return _with_legend(figure, lines, "Accuracy", results)


def _uncorrected(scores: MethodResults) -> Interval:
    """The accuracy on the same cases as the intervention curves."""
    return scores.annotated_accuracy or scores.accuracy


def _with_legend(
    figure: Figure, methods: Mapping[str, Any], subject: str, results: ComparisonResults
) -> Figure:
    """Names the `methods` that were drawn, and the cases if only some have concepts."""
    figure.legend(methods.values(), [shortened(n, 32) for n in methods], loc="outside right upper")
    if subset := annotated_subset(results):
        figure.supxlabel(subject + subset, fontsize=9)
    return figure


def benefit_figure(results: ComparisonResults) -> Figure | None:
    methods, titles = results.methods, list(results.clinicians)
    if not any(scores.curves for scores in methods.values()):
        return None
    figure, points = Figure((2 + 4.6 * len(titles), 3.9)), {}
    for axes, title in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles, strict=True):
        for number, (name, scores) in enumerate(methods.items()):
            curve = next(iter(scores.curves.get(title, {}).values()), None)
            style = series_style(number) | ({} if curve else {"color": GREY})
            x = _uncorrected(scores)
            y = curve.benefit if curve else Interval(mean=0.0, low=0.0, high=0.0)
            points[name] = axes.errorbar(x.mean, y.mean, _bars(y), _bars(x), lw=1, **style)
        axes.set(xlabel="Accuracy without corrections", ylabel="Mean gain from corrections")
        axes.set_title("All concepts" if title == "all" else "Without the giveaways", fontsize=10)
        axes.locator_params(nbins=6)
        percent_grid(axes, "xy")
    return _with_legend(figure, points, "Accuracy and gain", results)


def _bars(interval: Interval) -> list[list[float]]:
    """The lengths of the two error bars."""
    mean = interval.mean or 0.0
    return [[0.0 if end is None else abs(end - mean)] for end in (interval.low, interval.high)]


def confusion_figure(results: ComparisonResults) -> Figure:
    methods, classes = results.methods, [shortened(name, 18) for name in results.classes]
    side = 3.6 if len(classes) < 9 else 5.2
    columns = min(len(methods), 3 if len(classes) < 9 else 2)
    rows = math.ceil(len(methods) / columns)
    figure = Figure((side * columns, 0.9 * side * rows))
    for number, (name, scores) in enumerate(methods.items(), 1):
        axes, counts = figure.add_subplot(rows, columns, number), np.array(scores.confusion)
        shares = counts / counts.sum(1, keepdims=True).clip(min=1e-9)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=shortened(name, 40), xlabel="Predicted class", ylabel="True class")
        if len(classes) <= MOST_NAMED_CLASSES:
            axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right", fontsize=8)
            axes.set_yticks(range(len(classes)), classes, fontsize=8)
            few = len(classes) <= 5
            for true, predicted in np.argwhere((counts >= 0.5) | few).tolist():
                share, count = shares[true, predicted], f"{counts[true, predicted]:.0f}"
                text = axes.text(predicted, true, f"{count}\n({share:.0%})" if few else count)
                text.set(color="white" if share > 0.55 else "black", fontsize=9 if few else 7)
                text.set(ha="center", va="center", in_layout=False)
    return figure
