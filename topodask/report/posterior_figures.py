"""Figures of a search over shapes: the ranking, the Bayes factor against distance, and corner plots."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..aliases import Floats
from ..errors import one_of
from ..files import slug
from ..geometry.catalogue import TOPOLOGIES
from ..inference.shapes.results import NO_PARAMETERS, ORIENTATION, samples_of
from ..inference.verdicts import EXCLUSION_LEVEL
from .canvas import COLOURS, Sketch, Where, given_axes, label, new_figure, panels

_MOST_CORNERS, _MOST_PARAMETERS = 20, 9
_BINS, _COLUMNS = 12, 5
_LARGEST_DOT = 45  # points²
_INCHES_A_PANEL, _MARGIN_INCHES = 1.05, 0.75


def file_stem(family: str) -> str:
    return family if family in TOPOLOGIES else slug(family)


def overview_sketches(ranked: xr.Dataset) -> Iterator[Sketch]:
    by_family = ranked.drop_dims("sample")
    lines = "The dashed lines are odds of 20 to 1, either way."
    yield Sketch(
        "families", f"Each family's Bayes factor against E18. {lines}", partial(draw_families, by_family)
    )
    yield Sketch(
        "distances",
        "The same, if a family's prior were cut to one range of the distance to the nearest clone."
        " The ranges hold equal shares of that prior. Each has few draws, so its error is rough.",
        partial(draw_distances, by_family),
    )


def corner_sketches(ranked: xr.Dataset) -> Iterator[Sketch]:
    """Of the likeliest families that have a parameter."""
    for family in ranked["family"].values[:_MOST_CORNERS].tolist():
        if len(shapes := shapes_of(ranked, family)):
            caption = f"The posterior of {family}. Each dot is a draw, and its area is its weight."
            yield Sketch(f"corner-{file_stem(family)}", caption, partial(draw_corner, shapes))


def shapes_of(found: xr.Dataset, family: str, names: Sequence[str] | None = None) -> pd.DataFrame:
    """The distinct values of some parameters, and last their weight. Empty if there are none."""
    samples = samples_of(found, family)
    if names is None:
        names = [name for name in samples if name not in (*NO_PARAMETERS, *ORIENTATION)][:_MOST_PARAMETERS]
    chosen = [
        one_of("parameters", name, [each for each in samples if each not in NO_PARAMETERS]) for name in names
    ]
    return samples.groupby(chosen, as_index=False)["weight"].sum() if chosen else pd.DataFrame()


def draw_families(ranked: xr.Dataset, ax: Where) -> Figure:
    rows = np.arange(ranked.sizes["family"])
    figure, (axes,) = panels(ax, 1, width=6.5, height=1 + 0.24 * len(rows))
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
    axes.set_yticks(rows, [label(name, 40, lines=1) for name in ranked["family"].values.tolist()])
    axes.set(xlabel="ln Bayes factor against E18", ylim=(len(rows) - 0.4, -0.6))
    if not ranked["converged"].all():
        axes.legend()
    return figure


def draw_distances(ranked: xr.Dataset, ax: Where) -> Figure:
    figure, axes_list = panels(ax, ranked.sizes["family"], width=2.1, height=2.1, columns=_COLUMNS)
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
        axes.set_title(label(family, 20))
        if reach < -math.log(EXCLUSION_LEVEL):  # one scale for all, unless that would flatten most
            axes.set_ylim(-1.1 * reach, 1.1 * reach)
    for axes in axes_list[-_COLUMNS:]:
        axes.set_xlabel("nearest clone / L_LSS")
    for axes in axes_list[::_COLUMNS]:
        axes.set_ylabel("ln Bayes factor")
    return figure


def _corner_panels(ax: Where, count: int) -> tuple[Figure, list[Axes]]:
    """The lower triangle, row by row. Its margins are fixed, since a layout engine would take seconds."""
    if given := given_axes(ax, count**2):
        for axes in np.reshape(given, (count, count))[np.triu_indices(count, 1)]:
            axes.set_axis_off()
        return given[0].figure, list(np.reshape(given, (count, count))[np.tril_indices(count)])
    side = max(_INCHES_A_PANEL * count, 2.5) + _MARGIN_INCHES
    figure, margin = new_figure(ax, figsize=(side, side)), _MARGIN_INCHES / side
    grid = figure.add_gridspec(
        count, count, left=margin, bottom=margin, right=0.98, top=0.98, wspace=0.1, hspace=0.1
    )
    return figure, [
        figure.add_subplot(grid[row, column]) for row in range(count) for column in range(row + 1)
    ]


def draw_corner(shapes: pd.DataFrame, ax: Where) -> Figure:
    names = list(shapes.columns[:-1])
    figure, axes_list = _corner_panels(ax, len(names))
    weights = shapes["weight"].to_numpy()
    limits = {name: _range(shapes[name].to_numpy(), weights) for name in names}
    for axes, row, column in zip(axes_list, *np.tril_indices(len(names)), strict=True):
        across, up = names[column], names[row]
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
