"""Figures of a search: the score against size, the best orientation, and the simulations."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator
from scipy.spatial.transform import Rotation

from ..aliases import Array, Floats
from ..cosmology.parameters import Cosmology
from ..geometry.manifolds import Manifold, manifold
from ..inference.fit import hypothesis_for
from ..sphere.spectra import band_powers
from .canvas import COLOURS, Sketch, label, panels
from .sky_figures import mollweide


def search_sketches(
    found: xr.Dataset,
    best: int,
    alm: Array,
    clones: Floats,
    cover: Floats | None,
    spectra: dict[str, Floats],
) -> Iterator[Sketch]:
    """Every figure of one sky's search.

    `cover` holds the combined scores of the simulations, if any, and `spectra` the measured spectra
    (sky, field, field, ℓ) of some skies of each hypothesis.
    """
    bands = " The bands hold 90% of the simulated skies." if "cover_scores" in found else ""
    yield Sketch("sizes", f"The {_name(found)} at each size tried.{bands}", partial(_sizes, found))
    yield spectrum_sketch(found, spectra)
    yield Sketch(
        "orientation",
        f"The sky as it was searched, and the best orientation of {found['manifold'][best].item()}:"
        " the directions of the observer's nearest clones, and the circles that would match if they lie near"
        " enough. Every sky has a best orientation, so this is no evidence.",
        partial(sky_with_clones, alm, clones),
    )
    if cover is not None:
        caption = "The sky among the covering space's simulations, with all sizes combined."
        yield Sketch("simulations", caption, partial(_simulations, found, cover))


def simulated_spectra(sky: xr.Dataset, best: Manifold, cosmology: Cosmology) -> dict[str, Floats]:
    """The measured spectra of some skies of the covering space, and of the `best` manifold."""
    spaces = {"covering space": manifold("E18"), str(best): best}
    return {name: hypothesis_for(sky, space, cosmology).simulated_spectra() for name, space in spaces.items()}


def spectrum_sketch(found: xr.Dataset, spectra: dict[str, Floats]) -> Sketch:
    return Sketch(
        "spectrum",
        "The sky's spectrum, with the beam divided out and nothing else undone. The bands hold 95% of the"
        " skies of the covering space and of the best manifold, seen through the same mask and noise.",
        partial(_spectrum, found[["spectrum"]], spectra),
    )


def _name(found: xr.Dataset) -> str:
    return "score" if found.attrs["statistic"] == "score" else "log Bayes factor"


def _sizes(found: xr.Dataset) -> Figure:
    figure, (axes,) = panels(1, width=7.5, height=4)
    sizes, score, excluded = (
        found["L"].values,
        found[found.attrs["statistic"]].values,
        found["excluded"].values,
    )
    simulated = (("cover_scores", "covering space", COLOURS[0]), ("manifold_scores", "that size", COLOURS[1]))
    for name, kind, colour in simulated:
        if name in found:
            low, middle, high = np.quantile(found[name], [0.05, 0.5, 0.95], axis=0)
            axes.fill_between(sizes, low, high, color=colour, alpha=0.2, lw=0)
            axes.plot(sizes, middle, "_-", color=colour, lw=1, label=f"simulated: {kind}")
    axes.axhline(0, color="0.6", lw=0.8)
    axes.plot(sizes, score, "k-", lw=0.8)
    if found.attrs["statistic"] == "score":
        exact = found["log_bayes_factor"].values, found["error"].values
        axes.errorbar(sizes, *exact, fmt="s", ms=3, color=COLOURS[2], label="its log Bayes factor")
    undecided = found["undecided"].values if "undecided" in found else np.zeros_like(excluded)
    verdicts = (
        (~excluded & ~undecided, "k", "this sky"),
        (undecided, "0.7", "undecided"),
        (excluded, "w", "excluded at 95%"),
    )
    for chosen, face, meaning in verdicts:
        if chosen.any():
            axes.plot(sizes[chosen], score[chosen], "ko", mfc=face, ms=5, label=meaning)
    axes.set(xlabel="L / diameter of the last-scattering surface", ylabel=_name(found))
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def _spectrum(found: xr.Dataset, simulated: dict[str, Floats]) -> Figure:
    fields, ell = found["field"].values, found["ell"].values
    figure, axes_list = panels(len(fields), width=7.5, height=3.4, columns=1)
    for place, (axes, field) in enumerate(zip(axes_list, fields, strict=True)):
        for (name, spectra), colour in zip(simulated.items(), COLOURS, strict=False):
            powers = band_powers(spectra[:, place, place])[:, ell]
            low, middle, high = np.quantile(powers, [0.025, 0.5, 0.975], axis=0)
            axes.fill_between(ell, low, high, color=colour, alpha=0.2, lw=0)
            axes.plot(ell, middle, color=colour, lw=1, label=label(f"simulated: {name}", 40))
        measured = band_powers(np.pad(found["spectrum"].values[place], (ell[0], 0)))[ell]
        axes.plot(ell, measured, "ko", ms=4, label="this sky")
        axes.set(xlabel="ℓ", ylabel=f"ℓ(ℓ+1) Cℓ / 2π of {field}{field}  [µK²]", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*axes_list[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def sky_with_clones(alm: Array, clones: Floats) -> Figure:
    """A map, with the directions of `clones` (n, 3) in L_LSS, and their circles."""
    figure, (axes,) = panels(1, width=7.5, height=3.9)
    sky = mollweide(alm, width=900)
    limit = np.nanmax(np.abs(sky))
    image = axes.imshow(sky, cmap="RdBu_r", vmin=-limit, vmax=limit, extent=(-2, 2, -1, 1))
    axes.add_patch(Ellipse((0, 0), 4, 2, fill=False, lw=1, color="0.3", clip_on=False))
    for clone in clones:
        distance = np.linalg.norm(clone)
        axes.plot(*_projected(clone[None] / distance), "X", color="k", mec="w", ms=11)
        if distance < 1:
            axes.plot(*_projected(circle_of(clone, 1500)), "k.", ms=0.8)
    axes.set_axis_off()
    figure.colorbar(image, ax=axes, shrink=0.7, label="µK")
    return figure


def circle_of(clone: Floats, points: int) -> Floats:
    """Unit vectors along the circle in which two last-scattering surfaces cut, halfway to the clone."""
    distance, turn = np.linalg.norm(clone), np.linspace(0, 2 * np.pi, points)
    radius = np.sqrt(1 - distance**2)
    ring = np.column_stack([radius * np.cos(turn), radius * np.sin(turn), np.full_like(turn, distance)])
    return Rotation.align_vectors(clone, [0, 0, 1])[0].apply(ring)


def _projected(units: Floats) -> tuple[Floats, Floats]:
    """Where `mollweide` puts unit vectors, on an image from −2 to 2 and from −1 to 1."""
    table = np.linspace(-np.pi / 2, np.pi / 2, 2001)
    angle = np.interp(units[:, 2], (2 * table + np.sin(2 * table)) / np.pi, table)
    return -2 * np.arctan2(units[:, 1], units[:, 0]) / np.pi * np.cos(angle), np.sin(angle)


def _simulations(found: xr.Dataset, cover: Floats) -> Figure:
    figure, (axes,) = panels(1, width=5, height=3)
    axes.hist(cover, bins=40, color=COLOURS[0], alpha=0.6, label="covering space")
    axes.axvline(found["combined"].item(), color="k", label=f"this sky, p = {found['p_value'].item():.2g}")
    axes.set(xlabel=f"combined {_name(found)}", ylabel="simulations")
    axes.legend()
    return figure
