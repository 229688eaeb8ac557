"""Figures of a search for circles."""

from collections.abc import Iterator
from functools import partial

import ducc0
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ..aliases import Array, Floats
from ..inference.circles.motions import about_axes
from ..sphere import harmonics
from .canvas import COLOURS, Sketch, Where, legend, panels
from .maps import circle_of, draw_clones, of_pixels, show, values_at
from .search_figures import temperature_and_mask

SHOWN_RADII = (0.5, 0.9, 0.97, 1.0)
_POINTS_A_CIRCLE = 720
_LOWEST_SHOWN_ELL = 20  # longer waves are mostly the late ISW effect, which does not match


def best_pair(found: xr.Dataset) -> Floats:
    """The best candidate's clone and its partner, in L_LSS."""
    return found["distance"].values[0] * np.array(
        [found[name].values[0] for name in ("direction", "partner")]
    )


def circles_sketches(found: xr.Dataset, sky: xr.Dataset) -> Iterator[Sketch]:
    temperature, mask = temperature_and_mask(sky)
    yield Sketch(
        "distances",
        "The highest significance at each distance, beside that of a real clone in 90% of the directions.",
        partial(
            draw_significance,
            found[["highest", "expected", "directions_excluded", "confidence", "limit_from"]],
        ),
    )
    yield Sketch(
        "excluded",
        "The share of the clones toward each pixel that are excluded, at four distances.",
        partial(draw_excluded, found["excluded"].sel(radius=list(SHOWN_RADII), method="nearest")),
    )
    yield Sketch(
        "circles",
        "The sky as it was searched, and its best pair of clones. Every sky has one, so this is no evidence.",
        partial(draw_clones, temperature, mask, best_pair(found)),
    )
    if found["distance"][0] < 1:
        yield Sketch(
            "temperatures",
            f"The temperature along both circles, from ℓ = {_LOWEST_SHOWN_ELL} on. The Doppler term"
            " keeps even a true pair from matching exactly.",
            partial(draw_temperatures, temperature, found.drop_dims("radius").isel(candidate=0)),
        )


def _matrix(candidate: xr.Dataset) -> Floats:
    twist = candidate["twist"].item()
    return (
        about_axes(candidate["turn_axis"].values[None], twist)[0]
        if twist or candidate["mirrored"]
        else np.eye(3)
    )


def draw_significance(found: xr.Dataset, ax: Where) -> Figure:
    figure, (upper, lower) = panels(ax, 2, width=7.5, height=2.8, columns=1)
    radius = found["radius"].values
    low, middle, high = np.quantile(found["expected"].values, [0.05, 0.5, 0.95], axis=1)
    upper.fill_between(radius, low, high, color=COLOURS[1], alpha=0.2, lw=0)
    upper.plot(radius, middle, color=COLOURS[1], label="a real clone")
    upper.plot(radius, found["highest"], "k", lw=0.8, label="this sky")
    upper.set(ylabel="significance  [σ]", ylim=(0, None))
    lower.plot(radius, found["directions_excluded"], color=COLOURS[0], label="share of clones excluded")
    lower.plot(radius, found["confidence"], color=COLOURS[2], label="confidence against the family")
    if (nearest := found["limit_from"].item()) > radius[0] + np.diff(radius)[0]:
        lower.axvspan(radius[0], nearest, color="0.9", lw=0, label="too near for this ℓmax")
    lower.set(xlabel="distance of the clone / diameter of the last-scattering surface", ylim=(0, 1.03))
    for axes in (upper, lower):
        axes.legend()
    return figure


def draw_excluded(shares: xr.DataArray, ax: Where) -> Figure:
    figure, axes_list = panels(ax, len(shares), width=3.7, height=2.2, columns=2)
    for axes, own in zip(axes_list, shares, strict=True):
        image = show(axes, of_pixels(own.values, 480), vmin=0, vmax=1)
        axes.set_title(f"{own['radius'].item():.2f}")
    figure.colorbar(image, ax=axes_list, shrink=0.7, label="share excluded")
    return figure


def draw_temperatures(temperature: Array, candidate: xr.Dataset, ax: Where) -> Figure:
    clone, matrix = candidate["distance"].item() * candidate["direction"].values, _matrix(candidate)
    figure, (axes,) = panels(ax, 1, width=7.5, height=2.8)
    short_waves = temperature * (
        harmonics.healpy_lm(harmonics.lmax_of(len(temperature)))[0] >= _LOWEST_SHOWN_ELL
    )
    toward = circle_of(clone, _POINTS_A_CIRCLE)
    for points, name, colour in zip(
        (toward, (toward - 2 * clone) @ matrix),
        ("toward the clone", "toward its partner"),
        COLOURS,
        strict=False,
    ):
        values = values_at(short_waves, ducc0.healpix.vec2ang(points))
        axes.plot(np.linspace(0, 360, len(values)), values, color=colour, lw=0.9, label=name)
    axes.set(xlabel="angle around the circle  [°]", ylabel="µK", xlim=(0, 360))
    legend(axes, axes.get_legend_handles_labels(), "upper center", 2)
    return figure
