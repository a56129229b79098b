"""What a model has learnt: each state's effect, beside the association in the data."""

import textwrap
from pathlib import Path

from matplotlib.figure import Figure

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.results.effects import Learnt
from cbmzoo.reports.effect_tables import UNSUPPORTED_NOTE, is_unsupported, marked, shown_effects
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
    is_binary = len(learnt.classes) <= 2
    figure = Figure((8.6, 1.9 + 0.27 * len(effects)))
    model, data = figure.subplots(1, 2, sharey=True)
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
        if not is_binary:
            label += f" \N{RIGHTWARDS ARROW} {shortened(effect.diagnosis, 16)}"
        labels.append(marked(label, unsupported=unsupported))
    model.set_yticks(range(len(labels)), labels, fontsize=8.5)
    model.set_ylim(len(labels) - 0.4, -0.6)
    folds = "\nand its range over the folds" if any(e.lowest is not None for e in effects) else ""
    model.set_title(f"The model's effect{folds}", fontsize=10)
    data.set_title("The association in the data\nand its 95% interval", fontsize=10)
    for axes in (model, data):
        axes.axvline(0, color=GREY, linewidth=0.8)
        percent_grid(axes, "x", decimals=0, symbol="")
    about = f"'{shortened(effects[0].diagnosis, 30)}'" if is_binary and effects else "the diagnosis"
    note = f"In percentage points of {about}. {UNSUPPORTED_NOTE}"
    if left_out:
        note += f" {left_out:,} smaller effects are left out."
    figure.supxlabel(textwrap.fill(note, 110), fontsize=9)
    return figure
