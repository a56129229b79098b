"""One case as a picture: the image, the diagnosis, and what each concept does to it."""

import math
import textwrap
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import PercentFormatter
from PIL import Image

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.text import RESEARCH_ONLY, UNFAMILIAR, UNRELIABLE_CONCEPT
from cbmzoo.analysis.explaining.explanation import ConceptExplanation, Explanation
from cbmzoo.analysis.explaining.heat_maps import HeatMaps
from cbmzoo.data.image.decoding import DEFAULT_RULE
from cbmzoo.data.image.intensity import Intensity
from cbmzoo.data.inputs import Images, View
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.reports.effect_tables import REGION_FOUND, UNSUPPORTED_NOTE, by_effect, marked
from cbmzoo.reports.figures import COLOURS, GREY, new_picture, save, shortened
from cbmzoo.reports.figures.case import case_picture, in_a_row, plain_picture
from cbmzoo.reports.figures.heat import heat_layer, region_layer

FOR, AGAINST, PALE = COLOURS[0], COLOURS[3], "#BCC5D0"
MOST_CLASSES, MOST_MAPS, MAPS_IN_A_ROW = 5, 11, 6


@checks_types
def draw_explanation(
    explanation: Explanation,
    image: Any,
    path: str | Path | None = None,
    *,
    model: Model | None = None,
    mask: Any = None,
    maps: HeatMaps | None = None,
    overwrite: bool = False,
) -> Path:
    """Draws a case's image, its diagnosis and each concept's effect, and returns the file's path.

    Args:
        explanation: What `explain` returned.
        image: The image or images to show, or None. A file's name is never drawn.
        path: A .png, .pdf or .svg file. The default is a new `explanation.png` here.
        model: Show an image of more than 8 bits as this model sees it.
        mask: A mask or `Box` to outline, or a list with one for each image. It needs `model`.
        maps: What `heat_maps` returned, to draw those of the diagnosis and of 11 concepts.
        overwrite: Replace that file if it exists.
    """
    path = Path(path).expanduser() if path else new_picture("explanation")
    views = [View(image)] if image is not None else []
    if model and views and isinstance(inputs := model.read(image, mask).inputs, Images):
        views = list(inputs.views[0])
    files = [part for view in views for part in view if isinstance(part, str | PathLike)]
    if path.exists() and any(map(path.samefile, files)):
        raise CbmzooError(f"The picture would replace the image {path}. Choose another --out.")
    rows = len(explanation.concepts) + len(explanation.given)
    rule = model.config.image if model else DEFAULT_RULE
    strongest = [concept.name for concept in by_effect(explanation.concepts)[:MOST_MAPS]]
    mapped = [maps.diagnosis, *strongest] if maps and views else []

    def draw() -> Figure:
        height = max(6.0, 1.9 + 0.3 * rows)
        below = 2.5 * math.ceil(len(mapped) / MAPS_IN_A_ROW) + 0.4 if mapped else 0.01
        figure = Figure((13 if rows else 5.5, height + below))
        grid = figure.add_gridspec(
            2, 2, width_ratios=[1, 2.1 if rows else 0.01], height_ratios=[height - 1, below]
        )
        left, right = figure.add_subfigure(grid[0, 0]), figure.add_subfigure(grid[0, 1])
        top, middle, rest = left.subplots(3, height_ratios=[3.2, 2, height - 5.9])
        if views:
            top.imshow(case_picture(views, 900, rule))
        if maps and mapped:
            _maps(figure.add_subfigure(grid[1, :]), maps, mapped, views, rule)
        top.axis("off")
        rest.axis("off")
        _diagnosis(middle, explanation)
        if rows:
            _concepts(right.subplots(), explanation)
        width = 150 if rows else 60
        colour = AGAINST if explanation.familiar is False else "black"
        title = _wrapped(_headline(explanation), int(0.75 * width))
        figure.suptitle(title, fontweight="bold", color=colour)
        footnote = _wrapped([*explanation.notes, RESEARCH_ONLY], width)
        figure.supxlabel(footnote, color=GREY, fontsize=9)
        return figure

    save(draw, path, overwrite=overwrite)
    return path


def _headline(explanation: Explanation) -> list[str]:
    if explanation.familiar is False:
        return [UNFAMILIAR]
    label, now, before = explanation.label, explanation.probabilities, explanation.before
    name = explanation.effects_on
    risk = f"{now[name]:.0%}"
    if explanation.corrections:
        risk = f"{before.probabilities[name]:.0%} before the corrections, {risk} after"
    lines = [f"Called {shortened(label, 40)}. Probability of {shortened(name, 40)}: {risk}"]
    if candidates := explanation.candidates:
        lines.append(f"Candidates: {shortened(', '.join(candidates), 200)}")
    if explanation.check_next:
        lines.append(f"Most worth checking next: {shortened(explanation.check_next, 60)}")
    if explanation.region == "found":
        lines.append(REGION_FOUND)
    return lines if explanation.concepts else [*lines, "This model has no concepts."]


def _wrapped(lines: list[str], width: int) -> str:
    return "\n".join(textwrap.fill(line, width) for line in lines)


def _maps(
    figure: SubFigure, maps: HeatMaps, names: Sequence[str], views: Sequence[View], rule: Intensity
) -> None:
    greys = {
        number: plain_picture(view.image, 400, rule)[0].convert("L").convert("RGBA")
        for number, view in enumerate(views)
        if view.image is not None
    }
    unmasked = [number for number in greys if maps.region and views[number].region is None]
    for number in unmasked:
        grey = greys[number]
        grey.alpha_composite(region_layer(maps.of(str(maps.region), number), grey.size))
    rows, columns = math.ceil(len(names) / MAPS_IN_A_ROW), min(len(names), MAPS_IN_A_ROW)
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        layers = (heat_layer(maps.of(name, number), grey.size) for number, grey in greys.items())
        axes.imshow(in_a_row([*map(Image.alpha_composite, greys.values(), layers)]))
        axes.axis("off")
        # The diagnosis's map may be about the positive class, which need not be the answer.
        about = "for or against " if name == maps.diagnosis else ""
        title = f"{shortened(name, 26)}\n{shortened(about + maps.answers[name], 30)}"
        if maps.check(name).passes:
            axes.set_title(title, fontsize=9)
        else:
            axes.set_title(f"FAILS ITS CHECK\n{title}", fontsize=9, color=AGAINST)
    outline = ". The blue line is the region that it found" if unmasked else ""
    figure.suptitle(f"Where the model decides, before any correction{outline}", fontsize=11)


def _diagnosis(axes: Axes, explanation: Explanation) -> None:
    now, before = explanation.probabilities, explanation.before.probabilities
    positive = explanation.positive
    # Of two classes, the other one's bar would only mirror the positive one's.
    count = 1 if positive and len(now) == 2 else MOST_CLASSES
    shown = sorted(now, key=lambda name: (name != positive, -max(now[name], before[name])))[:count]
    shown.sort(key=lambda name: (name != positive, -now[name]))
    series = [("before", before, PALE)] if explanation.corrections else []
    series.append(("after", now, FOR))
    width = 0.8 / len(series)
    for offset, (title, values, colour) in enumerate(series):
        places = [row - 0.4 + (offset + 0.5) * width for row in range(len(shown))]
        bars = axes.barh(places, [values[name] for name in shown], width, color=colour, label=title)
        axes.bar_label(bars, fmt="{:.0%}", padding=2, fontsize=8)
    axes.set_yticks(range(len(shown)), [shortened(name, 22) for name in shown])
    title = "Its answer, not to be trusted" if explanation.familiar is False else "Probability"
    axes.set(xlim=(0, 1.15), xticks=[], title=title)
    axes.spines["bottom"].set_visible(False)
    axes.set_ylim(max(len(shown), 2) - 0.5, -0.5)
    if explanation.corrections:
        axes.legend(loc="lower right", fontsize=8)


def _concepts(axes: Axes, explanation: Explanation) -> None:
    concepts, inputs = by_effect(explanation.concepts), explanation.given
    effects = [*(concept.effect for concept in concepts), *(given.effect for given in inputs)]
    labels = [_label(concept) for concept in concepts]
    labels += [f"{_stated(given.name, given.value or 'not known')} (given)" for given in inputs]
    colours = [FOR if effect > 0 else AGAINST for effect in effects]
    bars = axes.barh(range(len(effects)), effects, color=colours)
    axes.bar_label(bars, [f"{100 * effect:+z.0f}" for effect in effects], padding=2, fontsize=8)
    axes.set_yticks(range(len(labels)), labels, fontsize=9)
    for tick, concept in zip(axes.get_yticklabels(), concepts, strict=False):
        tick.set_color("black" if concept.reliable or concept.corrected else GREY)
        tick.set_fontweight("bold" if concept.name == explanation.check_next else "normal")
    reach = 1.2 * max(0.1, *map(abs, effects))
    axes.set(xlim=(-reach, reach), ylim=(len(labels) - 0.4, -0.6))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
    lines = [f"Effect on {shortened(explanation.effects_on, 30)}, in percentage points"]
    if not all(concept.reliable or concept.corrected for concept in concepts):
        lines.append(textwrap.fill(UNRELIABLE_CONCEPT, 64))
    if any(concept.supported is False for concept in concepts):
        lines.append(UNSUPPORTED_NOTE)
    axes.set_xlabel("\n".join(lines))


def _stated(name: str, state: str) -> str:
    return f"{shortened(name, 28)}: {shortened(state, 30)}"


def _label(concept: ConceptExplanation) -> str:
    detail = f"{concept.probability:.0%}"
    if concept.corrected:
        was = shortened(concept.state_before, 16)
        detail = f"corrected; was {was}, {concept.probability_before:.0%}"
    text = f"{_stated(concept.name, concept.state)} ({detail})"
    unreliable = not (concept.reliable or concept.corrected)
    return marked(text, unreliable=unreliable, unsupported=concept.supported is False)
