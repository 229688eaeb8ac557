"""Figures of a search over shapes: the ranking, the Bayes factor against distance, and corner plots."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..aliases import Floats
from ..files import slug
from ..geometry.catalogue import TOPOLOGIES
from ..inference.shapes.results import NO_PARAMETERS, ORIENTATION, samples_of
from ..inference.verdicts import EXCLUSION_LEVEL
from .canvas import COLOURS, Sketch, label, panels

_MOST_CORNERS, _MOST_PARAMETERS = 20, 9
_BINS = 12
_LARGEST_DOT = 45  # points²
_INCHES_A_PANEL, _MARGIN_INCHES = 1.05, 0.75


def file_stem(family: str) -> str:
    return family if family in TOPOLOGIES else slug(family)


def overview_sketches(ranked: xr.Dataset) -> Iterator[Sketch]:
    by_family = ranked.drop_dims("sample")
    lines = "The dashed lines are odds of 20 to 1, either way."
    yield Sketch("families", f"Each family's Bayes factor against E18. {lines}", partial(_ranking, by_family))
    yield Sketch(
        "distances",
        "The same, if a family's prior were cut to one range of the distance to the nearest clone."
        " The ranges hold equal shares of that prior. Each has few draws, so its error is rough.",
        partial(_by_distance, by_family),
    )


def corner_sketches(ranked: xr.Dataset) -> Iterator[Sketch]:
    """Of the likeliest families that have a parameter."""
    for family in ranked["family"].values[:_MOST_CORNERS].tolist():
        samples = samples_of(ranked, family)
        names = [name for name in samples if name not in (*NO_PARAMETERS, *ORIENTATION)][:_MOST_PARAMETERS]
        if names:
            shapes = samples.groupby(names, as_index=False)["weight"].sum()
            caption = f"The posterior of {family}. Each dot is a draw, and its area is its weight."
            yield Sketch(f"corner-{file_stem(family)}", caption, partial(_corner, shapes, names))


def _ranking(ranked: xr.Dataset) -> Figure:
    rows = np.arange(ranked.sizes["family"])
    figure, (axes,) = panels(1, width=6.5, height=1 + 0.24 * len(rows))
    for chosen, face, meaning in (
        (ranked["converged"].values, COLOURS[0], None),
        (~ranked["converged"].values, "w", "not converged"),
    ):
        if chosen.any():
            values, errors = ranked["log_bayes_factor"].values[chosen], ranked["error"].values[chosen]
            axes.errorbar(
                values, rows[chosen], xerr=errors, fmt="o", color=COLOURS[0], mfc=face, ms=5, label=meaning
            )
    axes.axvline(0, color="0.6", lw=0.8)
    for sign in (-1, 1):
        axes.axvline(sign * math.log(EXCLUSION_LEVEL), color="0.6", lw=0.8, ls="--")
    axes.set_yticks(rows, [label(name, 40) for name in ranked["family"].values.tolist()])
    axes.set(xlabel="ln Bayes factor against E18", ylim=(len(rows) - 0.4, -0.6))
    if not ranked["converged"].all():
        axes.legend()
    return figure


def _by_distance(ranked: xr.Dataset) -> Figure:
    figure, axes_list = panels(ranked.sizes["family"], width=2.1, height=1.7, columns=5)
    reach = np.nanmax(abs(ranked["band_log_bayes_factor"]) + ranked["band_error"])
    for axes, family in zip(axes_list, ranked["family"].values.tolist(), strict=True):
        own = ranked.sel(family=family)
        middle, half = (own["near"] + own["far"]).values / 2, (own["far"] - own["near"]).values / 2
        axes.axhline(0, color="0.6", lw=0.8)
        axes.errorbar(
            middle,
            own["band_log_bayes_factor"].values,
            own["band_error"].values,
            half,
            "o",
            ms=3,
            lw=1,
            color=COLOURS[0],
        )
        axes.set_title(label(family, 22))
        if reach < -math.log(EXCLUSION_LEVEL):  # one scale for all, unless that would flatten most
            axes.set_ylim(-1.1 * reach, 1.1 * reach)
    figure.supxlabel("nearest clone / diameter of the last-scattering surface", size="medium")
    figure.supylabel("ln Bayes factor", size="medium")
    return figure


def _corner(shapes: pd.DataFrame, names: list[str]) -> Figure:
    """With fixed margins, since a layout engine takes seconds for so many panels."""
    side = max(_INCHES_A_PANEL * len(names), 2.5) + _MARGIN_INCHES
    figure, margin = Figure(figsize=(side, side)), _MARGIN_INCHES / side
    grid = figure.add_gridspec(
        len(names), len(names), left=margin, bottom=margin, right=0.98, top=0.98, wspace=0.1, hspace=0.1
    )
    weights = shapes["weight"].to_numpy()
    limits = {name: _range(shapes[name].to_numpy(), weights) for name in names}
    for row, column in np.transpose(np.tril_indices(len(names))).tolist():
        axes, across, up = figure.add_subplot(grid[row, column]), names[column], names[row]
        if row == column:
            axes.hist(
                shapes[across],
                _BINS,
                range=limits[across],
                weights=weights,
                color=COLOURS[0],
                histtype="stepfilled",
            )
        else:
            sizes = _LARGEST_DOT * weights / max(weights.max(), 1 / _LARGEST_DOT)
            axes.scatter(shapes[across], shapes[up], sizes, COLOURS[0], alpha=0.5, lw=0)
            axes.set_ylim(limits[up])
        axes.set_xlim(limits[across])
        _mark(axes, across if row == len(names) - 1 else None, up if column == 0 < row else None)
    return figure


def _range(values: Floats, weights: Floats) -> tuple[float, float]:
    """All but a thousandth of the weight, and a margin."""
    low, high = np.quantile(values, [5e-4, 1 - 5e-4], weights=weights, method="inverted_cdf")
    margin = 0.08 * (high - low) or 1e-3
    return low - margin, high + margin


def _mark(axes: Axes, across: str | None, up: str | None) -> None:
    for axis, name in ((axes.xaxis, across), (axes.yaxis, up)):
        if name is None:
            axis.set_ticks([])
        else:
            axis.set_major_locator(MaxNLocator(3, prune="both"))
            axis.set_label_text(name.replace("_", " "))
    axes.ticklabel_format(useOffset=False)
    axes.tick_params(labelsize="small")
    axes.tick_params("x", rotation=30)
