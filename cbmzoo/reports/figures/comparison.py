"""The figures of a comparison, from its results alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cbmzoo._helpers.text import policy_title, with_concepts_only
from cbmzoo.analysis.results.scores import Interval
from cbmzoo.reports.figures import GREY, shortened
from cbmzoo.reports.figures.clinical import clinical_figure
from cbmzoo.reports.figures.curves import look, plot_curve
from cbmzoo.reports.figures.effects import effects_figure
from cbmzoo.reports.results import ComparisonResults, MethodResults

MOST_NAMED_CLASSES = 25


def diagnosis_figure(results: ComparisonResults) -> Figure:
    curves = {name: own.clinical for name, own in results.methods.items()}
    return clinical_figure(curves, results.methods, results.featured, results.reader)


def learnt_figure(results: ComparisonResults) -> Figure | None:
    return effects_figure(results.learnt) if results.learnt and results.learnt.effects else None


def curves_figure(results: ComparisonResults) -> Figure | None:
    """A row for each policy, and a column with and without the giveaway concepts."""
    methods, titles = results.methods, list(results.clinicians)
    policies = [*{p: None for own in methods.values() for p in own["curves"].get("all", {})}]
    if not policies:
        return None
    figure = Figure((2 + 4.6 * len(titles), 0.3 + 3.7 * len(policies)))
    grid, lines = figure.subplots(len(policies), len(titles), sharey=True, squeeze=False), {}
    for row, policy in zip(grid, policies, strict=True):
        for axes, title in zip(row, titles, strict=True):
            for number, (name, own) in enumerate(methods.items()):
                if curve := own["curves"].get(title, {}).get(policy):
                    lines[name] = plot_curve(axes, curve, curve["correctable"], number)
                elif not own["concepts"]:
                    lines[name] = axes.axhline(
                        _uncorrected(own)["mean"], color=GREY, linestyle="--"
                    )
            which = "" if title == "all" else "\nwithout the concepts that give the label away"
            axes.set_title(f"Order: {policy_title(policy, results)}{which}", fontsize=10)
    figure.legend(
        lines.values(), [shortened(name, 32) for name in lines], loc="outside right upper"
    )
    _name_the_cases(figure, "Accuracy", results)
    return figure


def _uncorrected(scores: MethodResults) -> Interval:
    """The accuracy on the same cases as the intervention curves."""
    return scores.annotated_accuracy or scores.accuracy


def _name_the_cases(figure: Figure, subject: str, results: ComparisonResults) -> None:
    if ending := with_concepts_only(results.n, results.n_with_concepts):
        figure.supxlabel(subject + ending, fontsize=9)


def benefit_figure(results: ComparisonResults) -> Figure | None:
    methods, titles = results.methods, list(results.clinicians)
    if not any(own["curves"] for own in methods.values()):
        return None
    figure, points = Figure((2 + 4.6 * len(titles), 3.9)), {}
    for axes, title in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles, strict=True):
        for number, (name, own) in enumerate(methods.items()):
            first = next(iter(own["curves"].get(title, {}).values()), None)
            benefit = first["benefit"] if first else {"mean": 0.0, "low": 0.0, "high": 0.0}
            style = look(number) | ({} if first else {"color": GREY})
            x, y = _uncorrected(own), benefit
            points[name] = axes.errorbar(x["mean"], y["mean"], _arms(y), _arms(x), lw=1, **style)
        axes.set(xlabel="Accuracy without corrections", ylabel="Mean gain from corrections")
        axes.set_title("All concepts" if title == "all" else "Without the giveaways", fontsize=10)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.locator_params(nbins=6)
        axes.grid(alpha=0.25)
    figure.legend(points.values(), [shortened(n, 32) for n in points], loc="outside right upper")
    _name_the_cases(figure, "Accuracy and gain", results)
    return figure


def _arms(interval: Mapping[str, Any]) -> list[list[float]]:
    ends = interval["low"], interval["high"]
    return [[0.0 if end is None else abs(end - interval["mean"])] for end in ends]


def confusion_figure(results: ComparisonResults) -> Figure:
    methods, classes = results.methods, [shortened(name, 18) for name in results.classes]
    columns, side = (
        min(len(methods), 3 if len(classes) < 9 else 2),
        3.6 if len(classes) < 9 else 5.2,
    )
    rows = math.ceil(len(methods) / columns)
    figure = Figure((side * columns, 0.9 * side * rows))
    for number, (name, own) in enumerate(methods.items(), 1):
        axes, counts = figure.add_subplot(rows, columns, number), np.array(own["confusion"])
        shares = counts / counts.sum(1, keepdims=True).clip(min=1e-9)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=shortened(name, 40), xlabel="Diagnosis given", ylabel="True class")
        if len(classes) <= MOST_NAMED_CLASSES:
            axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right", fontsize=8)
            axes.set_yticks(range(len(classes)), classes, fontsize=8)
            few = len(classes) <= 5
            for true, given in np.argwhere((counts >= 0.5) | few).tolist():
                share, count = shares[true, given], f"{counts[true, given]:.0f}"
                text = axes.text(given, true, f"{count}\n({share:.0%})" if few else count)
                text.set(color="white" if share > 0.55 else "black", fontsize=9 if few else 7)
                text.set(ha="center", va="center", in_layout=False)
    return figure
