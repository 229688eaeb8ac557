"""What `topodask circles` leaves: its numbers as JSON and netCDF, and a page with its figures."""

from pathlib import Path

import numpy as np
import xarray as xr

from ..aliases import Record
from ..cosmology.parameters import Cosmology
from ..sphere.turns import direction_of
from .circles_figures import SHOWN_RADII, circles_sketches
from .page import render, write_page
from .search_folder import about, write_results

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


def write_circles(
    sky: xr.Dataset, found: xr.Dataset, cosmology: Cosmology, folder: Path, *, pdf: bool = False
) -> list[str]:
    """Write the results of `circles` to `folder`. Returns its conclusions in words."""
    by_radius = found[["highest", "directions_excluded", "confidence"]]
    results = about(sky, found, cosmology) | {
        "candidates": [_candidate(found.isel(candidate=place)) for place in range(found.sizes["candidate"])],
        "radii": by_radius.to_dataframe().reset_index().to_dict("records"),
    }
    conclusions = _conclusions(
        results, by_radius["directions_excluded"].sel(radius=list(SHOWN_RADII), method="nearest")
    )
    (pictures,) = render([circles_sketches(found, sky)], pdf=pdf)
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
        f"{share:.0%} at {radius:g}" for radius, share in zip(SHOWN_RADII, excluded.values, strict=True)
    )
    limit = f"none is excluded; at this ℓmax only those from {results['limit_from']:.2g} on could be"
    if np.isfinite(results["limit"]):
        span = f"from {results['limit_from']:.2g} to {results['limit']:.3f}"
        limit = f"a shortest translation {span} is excluded at 95%"
    return [
        f"Best pair of circles: {best['significance']:.1f}σ, for a clone {best['distance']:.3f} away toward"
        f" ({best['longitude']:.1f}°, {best['latitude']:.1f}°), {best['motion']}.",
        f"p = {results['p_value']:.2g} for the whole search, from {results['simulations']} simulations.",
        f"{_SEARCHED[results['motions']][0]} excluded at 95%: {shares}.",
        f"Of all sizes with the shape of {results['family']}, {limit}.",
    ]
