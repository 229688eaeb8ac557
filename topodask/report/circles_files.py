"""What `topodask circles` leaves: its numbers as JSON and netCDF, and a page with its figures."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ducc0
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ..aliases import Array, Floats, Record
from ..cosmology.parameters import Cosmology
from ..inference.circles.motions import about_axes
from ..sphere import harmonics, pixels
from ..sphere.fields import by_field
from ..sphere.turns import direction_of
from .canvas import COLOURS, Sketch, panels
from .page import render, write_page
from .search_figures import circle_of, sky_with_clones
from .search_folder import about, write_results
from .sky_figures import projected, values_at

_SHOWN_RADII = (0.5, 0.9, 0.97, 1.0)
_SEARCHED = {
    "translations": (
        "Directions in which a clone that is not turned is",
        "Only pure translations were searched.",
    ),
    "back-to-back": (
        "Back-to-back clones, of any direction and twist, that are",
        "Only clones that lie opposite their partners were searched, with any twist, mirrored or not.",
    ),
    "all": (
        "Turned and mirrored clones, about any axis, that are",
        "Twists that no lattice allows were searched only about the clone's own direction.",
    ),
}
_POINTS_A_CIRCLE = 720
_LOWEST_SHOWN_ELL = 20  # longer waves are mostly the late ISW effect, which does not match


def write_circles(sky: xr.Dataset, found: xr.Dataset, cosmology: Cosmology, folder: Path) -> list[str]:
    """Write the results of `circles` to `folder`. Returns its conclusions in words."""
    by_radius = found[["highest", "directions_excluded", "confidence"]]
    results = about(sky, found, cosmology) | {
        "candidates": [_candidate(found.isel(candidate=place)) for place in range(found.sizes["candidate"])],
        "radii": by_radius.to_dataframe().reset_index().to_dict("records"),
    }
    conclusions = _conclusions(
        results, by_radius["directions_excluded"].sel(radius=list(_SHOWN_RADII), method="nearest")
    )
    (pictures,) = render([_sketches(found, by_field(sky.alm.values)[0, 0])])
    write_results(folder, results, found)
    write_page(
        folder,
        "circles.html",
        pictures,
        results=results,
        conclusions=conclusions,
        shown=pictures,
        scope=_SEARCHED[found.attrs["motions"]][1],
    )
    return conclusions


def _candidate(own: xr.Dataset) -> Record:
    record = {name: own[name].item() for name in ("distance", "twist", "mirrored", "significance", "if_real")}
    for prefix, name in (("", "direction"), ("partner_", "partner"), ("axis_", "turn_axis")):
        record[f"{prefix}longitude"], record[f"{prefix}latitude"] = direction_of(own[name].values)
    return record | {
        "motion": "mirrored" if record["mirrored"] else f"turned by {np.degrees(record['twist']) + 0:.1f}°"
    }


def _conclusions(results: Record, excluded: xr.DataArray) -> list[str]:
    best = results["candidates"][0]
    shares = ", ".join(
        f"{share:.0%} at {radius:g}" for radius, share in zip(_SHOWN_RADII, excluded.values, strict=True)
    )
    limit = "no size is excluded"
    if np.isfinite(results["limit"]):
        span = f"from {results['limit_from']:.2g} to {results['limit']:.3f}"
        limit = f"a shortest translation {span} is excluded at 95%"
    return [
        f"Best pair of circles: {best['significance']:.1f}σ, for a clone {best['distance']:.3f} away toward"
        f" ({best['longitude']:.1f}°, {best['latitude']:.1f}°), {best['motion']}.",
        f"p = {results['p_value']:.2g} for the whole search, from {results['simulations']} simulations.",
        f"{_SEARCHED[results['motions']][0]} excluded at 95%: {shares}.",
        f"For the shape of {results['family']}, {limit}.",
    ]


def _sketches(found: xr.Dataset, temperature: Array) -> Iterator[Sketch]:
    best = found.isel(candidate=0)
    clone, partner = (best["distance"].item() * best[name].values for name in ("direction", "partner"))
    yield Sketch(
        "distances",
        "The highest significance at each distance, beside that of a real clone in 90% of the directions.",
        partial(_by_distance, found[["highest", "expected", "directions_excluded", "confidence"]]),
    )
    yield Sketch(
        "excluded",
        "The share of the clones toward each pixel that are excluded, at four distances.",
        partial(_excluded, found["excluded"].sel(radius=list(_SHOWN_RADII), method="nearest")),
    )
    yield Sketch(
        "circles",
        "The sky as it was searched, and its best pair of clones. Every sky has one, so this is no evidence.",
        partial(sky_with_clones, temperature, np.array([clone, partner])),
    )
    if np.linalg.norm(clone) < 1:
        yield Sketch(
            "temperatures",
            f"The temperature along both circles, from ℓ = {_LOWEST_SHOWN_ELL} on. The Doppler term"
            " keeps even a true pair from matching exactly.",
            partial(_along_circles, temperature, clone, _matrix(best)),
        )


def _matrix(candidate: xr.Dataset) -> Floats:
    twist = candidate["twist"].item()
    return (
        about_axes(candidate["turn_axis"].values[None], twist)[0]
        if twist or candidate["mirrored"]
        else np.eye(3)
    )


def _by_distance(found: xr.Dataset) -> Figure:
    figure, (upper, lower) = panels(2, width=7.5, height=2.8, columns=1)
    radius = found["radius"].values
    low, middle, high = np.quantile(found["expected"].values, [0.05, 0.5, 0.95], axis=1)
    upper.fill_between(radius, low, high, color=COLOURS[1], alpha=0.2, lw=0)
    upper.plot(radius, middle, color=COLOURS[1], label="a real clone")
    upper.plot(radius, found["highest"], "k", lw=0.8, label="this sky")
    upper.set(ylabel="significance  [σ]", ylim=(0, None))
    lower.plot(radius, found["directions_excluded"], color=COLOURS[0], label="share of clones excluded")
    lower.plot(radius, found["confidence"], color=COLOURS[2], label="confidence against the family")
    lower.set(xlabel="distance of the clone / diameter of the last-scattering surface", ylim=(0, 1.03))
    for axes in (upper, lower):
        axes.legend()
    return figure


def _excluded(shares: xr.DataArray) -> Figure:
    figure, axes_list = panels(len(shares), width=3.7, height=2.2, columns=2)
    for axes, own in zip(axes_list, shares, strict=True):
        values = partial(_in_pixels, own.values)
        image = axes.imshow(projected(values, 480), vmin=0, vmax=1)
        axes.set_title(f"{own['radius'].item():.2f}")
        axes.set_axis_off()
    figure.colorbar(image, ax=axes_list, shrink=0.7, label="share excluded")
    return figure


def _in_pixels(values: Floats, places: Floats) -> Floats:
    return values[ducc0.healpix.Healpix_Base(pixels.nside_of(len(values)), "RING").ang2pix(places)]


def _along_circles(temperature: Array, clone: Floats, matrix: Floats) -> Figure:
    figure, (axes,) = panels(1, width=7.5, height=2.8)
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
    figure.legend(loc="outside upper center", ncols=2)
    return figure
