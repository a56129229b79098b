"""What a model has learnt: each state's effect, beside the association in the data."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.results.effects import Learnt, StateEffect
from cbmzoo.reports.effect_tables import (
    UNSUPPORTED_NOTE,
    about_declarations,
    declaration,
    is_unsupported,
    marked,
    shown_effects,
)
from cbmzoo.reports.figures import COLOURS, GREY, new_picture, percent_grid, save, shortened
from cbmzoo.reports.withholding import without_rare_words

MOST_ROWS = 30


@checks_types
def draw_effects(
    learnt: Learnt,
    path: str | Path | None = None,
    *,
    overwrite: bool = False,
    allow_rare: bool = False,
) -> Path:
    """Draws the largest effects that a model has learnt, and returns the file's path.

    Args:
        learnt: What `explain` returned without an image.
        path: A .png, .pdf or .svg file. The default is a new `effects.png` here.
        overwrite: Replace that file if it exists.
        allow_rare: Show the names of classes and states that very few patients have.
    """
    path = Path(path).expanduser() if path else new_picture("effects")
    shown = learnt if allow_rare else without_rare_words(learnt, learnt.neutral_names)
    save(lambda: effects_figure(shown), path, overwrite=overwrite)
    return path


def effects_figure(learnt: Learnt) -> Figure:
    effects, left_out = shown_effects(learnt, MOST_ROWS)
    has_one_diagnosis = len({effect.diagnosis for effect in effects}) == 1
    figure = Figure((8.6, 1.9 + 0.27 * len(effects)))
    has_declarations = any(effect.declared for effect in effects)
    widths = [0.7, 1, 1] if has_declarations else [1, 1]
    panels = figure.subplots(1, len(widths), sharey=True, width_ratios=widths)
    model, data = panels[-2:]
    if has_declarations:
        _declarations(panels[0], effects)
    labels = []
    for row, effect in enumerate(effects):
        unsupported = is_unsupported(effect)
        ink = COLOURS[3] if unsupported else COLOURS[0]
        for axes, value, ends, colour in [
            (model, effect.effect, (effect.lowest, effect.highest), ink),
            (data, effect.association, (effect.low, effect.high), GREY),
        ]:
            if None not in ends:
                axes.plot(ends, [row, row], color=colour, linewidth=1.5)
            if value is None:
                axes.text(0, row, " too few patients", color=GREY, fontsize=7, va="center")
            else:
                axes.plot(value, row, "o", color=colour, markersize=4.5)
        label = f"{shortened(effect.concept, 24)}: {shortened(effect.state, 22)}"
        if not has_one_diagnosis:
            label += f" \N{RIGHTWARDS ARROW} {shortened(effect.diagnosis, 16)}"
        labels.append(marked(label, unsupported=unsupported))
    panels[0].set_yticks(range(len(labels)), labels, fontsize=8.5)
    model.set_ylim(len(labels) - 0.4, -0.6)
    folds = "\nand its range over the folds" if any(e.lowest is not None for e in effects) else ""
    model.set_title(f"The model's effect{folds}", fontsize=10)
    data.set_title("The association in the data\nand its 95% interval", fontsize=10)
    for axes in (model, data):
        axes.axvline(0, color=GREY, linewidth=0.8)
        percent_grid(axes, "x", decimals=0, symbol="")
    about = f"'{shortened(effects[0].diagnosis, 30)}'" if has_one_diagnosis else "the diagnosis"
    note = f"In percentage points of {about}. {UNSUPPORTED_NOTE}"
    if has_declarations:
        note += f" {about_declarations(learnt)}"
    if left_out:
        note += f" {left_out:,} smaller effects are left out."
    figure.supxlabel(textwrap.fill(note, 110), fontsize=9)
    return figure


def _declarations(axes: Axes, effects: Sequence[StateEffect]) -> None:
    for row, effect in enumerate(effects):
        colour = COLOURS[3] if effect.against_declaration else "black"
        axes.text(0.2, row, declaration(effect), color=colour, fontsize=8.5, va="center")
    axes.set_title("Declared", fontsize=10, loc="left", x=0.2)
    axes.set_xticks([])
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
