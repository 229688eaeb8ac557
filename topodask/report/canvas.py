"""What the report's figures share: their style, their panels and their files."""

import io
import math
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ..errors import InputError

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
    "pdf.fonttype": 42,  # TrueType, which journals ask for
}
_DPI, _PDF_DPI = 130, 300

Where = Axes | Sequence[Axes] | Literal["offscreen"] | None
"""A user's axes; None for a new figure of pyplot's; or "offscreen" for one that pyplot never sees."""

_styling = threading.Lock()  # matplotlib has one style for all threads


@dataclass(frozen=True)
class Picture:
    """A finished figure. `name` is its file's name without the suffix."""

    name: str
    caption: str
    png: bytes
    pdf: bytes | None = None


@dataclass(frozen=True)
class Sketch:
    """A figure that is yet to be drawn, by any process."""

    name: str
    caption: str
    draw: Callable[[Where], Figure]

    def render(self, pdf: bool = False) -> Picture:
        """Draw it in the reports' style, whatever the user's own is."""
        png, vector = io.BytesIO(), io.BytesIO()
        with _styling, matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
            # A name in a script that the font lacks is still right in the page's tables.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = self.draw("offscreen")
            figure.set_dpi(_DPI)
            # `savefig` would draw it twice.
            FigureCanvasAgg(figure).print_png(png, pil_kwargs={"compress_level": 3})
            if pdf:
                figure.savefig(vector, format="pdf", dpi=_PDF_DPI, metadata={"CreationDate": None})
        return Picture(self.name, self.caption, png.getvalue(), vector.getvalue() or None)


class _OwnFigure(Figure):
    """One whose layout is topodask's, and so has room for a legend beside its panels."""


def new_figure(where: Where, **options: Any) -> Figure:
    if where is not None:
        return _OwnFigure(**options)
    from matplotlib import pyplot

    return pyplot.figure(FigureClass=_OwnFigure, **options)


def given_axes(where: Where, count: int) -> list[Any]:
    """A user's axes, or none."""
    if where is None or isinstance(where, str):
        return []
    given = np.ravel(np.array(where, object)).tolist()
    if len(given) != count or not all(isinstance(axes, Axes) for axes in given):
        raise InputError(f"ax must be {count} of matplotlib's axes, one for each panel, not {where!r:.60}")
    return list(given)


def panels(
    where: Where, count: int, *, width: float, height: float, columns: int = 4, **options: Any
) -> tuple[Figure, list[Any]]:
    """`count` panels and their figure. New ones are each `width` by `height` inches, with these `options`."""
    if given := given_axes(where, count):
        return given[0].figure, given
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = new_figure(where, figsize=(columns * width + 0.8, rows * height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, subplot_kw=options).ravel()
    for spare in axes[count:]:
        spare.remove()
    return figure, list(axes[:count])


def legend(axes: Any, entries: tuple[Iterable[Any], Iterable[str]], place: str, columns: int = 1) -> None:
    """One for all panels, at this `place` outside them. In a user's figure it stays within the `axes`."""
    handles, labels = list(entries[0]), list(entries[1])
    if isinstance(axes.figure, _OwnFigure):
        options: dict[str, Any] = {"loc": f"outside {place}", "ncols": columns}
        axes.figure.legend(handles, labels, **options)
    else:
        axes.legend(handles, labels, fontsize="small")


def distinct_labels(names: Sequence[str], width: int, lines: int) -> list[str]:
    """The `label` of each name, on lines that are made longer until the labels differ as the names do."""
    for wider in range(width, max(width, *map(len, names)) + 1):
        if len(set(labels := [label(name, wider, lines) for name in names])) == len(set(names)):
            break
    return labels


def label(name: str, width: int = 26, lines: int = 3) -> str:
    """A user's name on at most so many `lines` of `width` characters."""
    wrapped = textwrap.wrap(name, width) if lines > 1 else [name]
    if len(wrapped) > lines or len(wrapped[-1] if wrapped else "") > width:
        # The end of a name, as in a sweep's, is often what tells it from the others.
        wrapped[lines - 1 :] = [f"{wrapped[lines - 1][: width // 2 - 1]}…{name[-(width // 2) :]}"]
    return "\n".join(wrapped)
