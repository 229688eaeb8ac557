"""What the report's figures share: their style, their panels and their files."""

import io
import math
import textwrap
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

# Figures of more classes than this show the first ones, and say so; tables show all.
MAX_CLASSES = 12
# Okabe and Ito's colours, which colour-blind readers tell apart, then four of Tol's.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933"),
    *("#332288", "#882255", "#44AA99", "#888888"),
)
STYLE: Any = {
    "text.parse_math": False,  # class names are users' text, and may hold a $
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "image.interpolation": "nearest",
}
_DPI = 130

_styling = threading.Lock()  # matplotlib has one style for all threads


@dataclass(frozen=True)
class Picture:
    """A finished figure. `name` is its file's name without the suffix."""

    name: str
    caption: str
    png: bytes


@dataclass(frozen=True)
class Sketch:
    """A figure that is yet to be drawn, by any process."""

    name: str
    caption: str
    draw: Callable[[], Figure]

    def render(self) -> Picture:
        """Draw it in the reports' style, whatever the user's own is."""
        buffer = io.BytesIO()
        with _styling, matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
            # A name in a script that the font lacks is still right in the page's tables.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = self.draw()
            figure.set_dpi(_DPI)
            # `savefig` would draw it twice.
            FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
        return Picture(self.name, self.caption, buffer.getvalue())


def panels(count: int, *, width: float, height: float, columns: int = 4) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each `width` by `height` inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(columns * width + 0.8, rows * height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for spare in axes[count:]:
        spare.remove()
    return figure, list(np.asarray(axes[:count]))


def label(name: str, width: int = 26) -> str:
    """A user's name on at most three lines of `width` characters."""
    return "\n".join(textwrap.wrap(name, width, max_lines=3, placeholder="…"))
