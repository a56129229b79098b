"""What a model has learnt: each state's effect, beside the association in the data."""

import textwrap
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cbmzoo._helpers.arguments import checks_types
from cbmzoo.analysis.results.effects import Learnt
from cbmzoo.reports.effect_tables import MARK, is_marked, shown_effects
from cbmzoo.reports.figures import COLOURS, GREY, new_picture, save, shortened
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
        allow_rare: Name the classes and states that hardly any patients have.
    """
    path = Path(path).expanduser() if path else new_picture("effects")
    shown = learnt if allow_rare else without_rare_words(learnt, learnt.neutral_names)
    save(lambda: effects_figure(shown), path, overwrite=overwrite)
    return path


def effects_figure(learnt: Learnt) -> Figure:
    shown, more = shown_effects(learnt, MOST_ROWS)
    figure, several = Figure((8.6, 1.9 + 0.27 * len(shown))), bool(learnt.classes[2:])
    model, data = figure.subplots(1, 2, sharey=True)
    for row, one in enumerate(shown):
        colour = COLOURS[3] if is_marked(one) else COLOURS[0]
        for axes, value, ends, own in [
            (model, one.effect, (one.lowest, one.highest), colour),
            (data, one.association, (one.low, one.high), GREY),
        ]:
            if None not in ends:
                axes.plot(ends, [row, row], color=own, linewidth=1.5)
            if value is None:
                axes.text(0, row, " too few patients", color=GREY, fontsize=7, va="center")
            else:
                axes.plot(value, row, "o", color=own, markersize=4.5)
    labels = [
        f"{shortened(one.concept, 24)}: {shortened(one.state, 22)}"
        + f" \N{RIGHTWARDS ARROW} {shortened(one.diagnosis, 16)}" * several
        + f" {MARK}" * is_marked(one)
        for one in shown
    ]
    model.set_yticks(range(len(shown)), labels, fontsize=8.5)
    model.set_ylim(len(shown) - 0.4, -0.6)
    folds = "\nand its range over the folds" * any(one.lowest is not None for one in shown)
    model.set_title(f"The model's effect{folds}", fontsize=10)
    data.set_title("The association in the data\nand its 95% interval", fontsize=10)
    for axes in (model, data):
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
        axes.grid(alpha=0.25)
    about = "the diagnosis" if several or not shown else f"'{shortened(shown[0].diagnosis, 30)}'"
    note = f"In percentage points of {about}. {MARK} The data does not clearly show this effect."
    note += f" {more:,} smaller ones are left out." * bool(more)
    figure.supxlabel(textwrap.fill(note, 110), fontsize=9)
    return figure
