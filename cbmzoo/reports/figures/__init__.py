"""Pictures. They are drawn inside `render`, where a name such as `$x$` stays plain text."""

import warnings
from collections.abc import Callable, Sequence
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cbmzoo._helpers.folders import PICTURE_SUFFIXES, check_output, write_atomically

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#8C6D31", "#6A51A3"]
MARKERS = "osD^vP*X<>"
GREY = "#5F6B7A"
_STYLE = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,
    "savefig.dpi": 130,
}


def render(draw: Callable[[], Figure | None], kinds: Sequence[str]) -> dict[str, bytes]:
    """The figure as a file of each kind. Nothing, if `draw` has nothing to show."""
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        if (figure := draw()) is None:
            return {}
        for kind in kinds:
            figure.savefig(content := BytesIO(), format=kind)
            files[kind] = content.getvalue()
            figure.set_layout_engine("none")  # The next kind takes the same layout.
    return files


def series_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def percent_grid(axes: Axes, sides: str, **formatting: Any) -> None:
    """Draws a faint grid, and writes the ticks of `sides` ("x", "y" or "xy") as percentages."""
    for side in sides:
        getattr(axes, f"{side}axis").set_major_formatter(PercentFormatter(1, **formatting))
    axes.grid(alpha=0.25)


def shortened(name: str, width: int) -> str:
    name = " ".join(name.split())
    return name if len(name) <= width else f"{name[: width - 1]}\N{HORIZONTAL ELLIPSIS}"


def new_picture(stem: str) -> Path:
    """A .png file in the working folder that does not exist yet."""
    names = (Path(f"{stem}-{n}.png" if n > 1 else f"{stem}.png") for n in count(1))
    return next(name for name in names if not name.exists())


def save(draw: Callable[[], Figure], path: str | Path, *, overwrite: bool) -> None:
    path = check_output(path, PICTURE_SUFFIXES, overwrite=overwrite)
    kind = path.suffix.lower().removeprefix(".")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, render(draw, [kind])[kind])
