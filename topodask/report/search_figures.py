"""Figures of a search: the score against size, the best orientation, and the simulations."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..aliases import Array, Floats
from ..cosmology.parameters import Cosmology
from ..geometry.manifolds import Manifold, manifold
from ..inference.fit import hypothesis_for
from ..inference.verdicts import combined
from ..skies import schema
from ..skies.instrument.observe import response_of
from ..sphere.fields import by_field
from ..sphere.rotation import in_the_sky
from ..sphere.spectra import band_powers
from .canvas import COLOURS, Sketch, Where, label, legend, panels
from .maps import draw_clones

_SHOWN_CLONES, _SHOWN_REACH = 12, 1.3


def search_sketches(
    found: xr.Dataset,
    best: int,
    sky: xr.Dataset,
    clones: Floats,
    spectra: dict[str, Floats],
) -> Iterator[Sketch]:
    """Every figure of one sky's search.

    `spectra` holds the measured spectra (sky, field, field, ℓ) of some skies of each hypothesis.
    """
    bands = " The bands hold 90% of the simulated skies." if "cover_scores" in found else ""
    yield Sketch("sizes", f"The {_name(found)} at each size tried.{bands}", partial(draw_sizes, found))
    yield spectrum_sketch(found, spectra)
    yield Sketch(
        "orientation",
        f"The sky as it was searched, and the best orientation of {found['manifold'][best].item()}:"
        " the directions of the observer's nearest clones, and the circles that would match if they lie near"
        " enough. Every sky has a best orientation, so this is no evidence.",
        partial(draw_clones, *temperature_and_mask(sky), clones),
    )
    if {"null_scores", "cover_scores"} & set(found):
        caption = "The sky among the covering space's simulations, with all sizes combined."
        yield Sketch("simulations", caption, partial(draw_simulations, found))


def nearest_clones(member: Manifold, cosmology: Cosmology, orientation: xr.Dataset) -> Floats:
    """The clones' positions (n, 3) in the sky's frame and in L_LSS."""
    if member.is_cover:
        return np.empty((0, 3))
    clones = member.group(cosmology).nearest_clones(_SHOWN_CLONES, _SHOWN_REACH)
    angles = [orientation[name].item() for name in schema.ANGLES]
    return in_the_sky(clones, angles, orientation["mirrored"].item()) / cosmology.lss_diameter


def temperature_and_mask(skies: xr.Dataset) -> tuple[Array, Array | None]:
    """Of the first sky."""
    response = response_of(skies)
    return by_field(skies.alm[:1].values)[0, 0], response.weights if response and response.mask else None


def simulated_spectra(sky: xr.Dataset, best: Manifold, cosmology: Cosmology) -> dict[str, Floats]:
    """The measured spectra of some skies of the covering space, and of the `best` manifold."""
    spaces = {"covering space": manifold("E18"), str(best): best}
    return {name: hypothesis_for(sky, space, cosmology).simulated_spectra() for name, space in spaces.items()}


def spectrum_sketch(found: xr.Dataset, spectra: dict[str, Floats]) -> Sketch:
    return Sketch(
        "spectrum",
        "The sky's spectrum, with the beam divided out and nothing else undone. The bands hold 95% of the"
        " skies of the covering space and of the best manifold, seen through the same mask and noise.",
        partial(draw_spectrum, found[["spectrum"]], spectra),
    )


def _name(found: xr.Dataset) -> str:
    return "score" if found.attrs["statistic"] == "score" else "log Bayes factor"


def draw_sizes(found: xr.Dataset, ax: Where) -> Figure:
    figure, (axes,) = panels(ax, 1, width=7.5, height=4)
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
    legend(axes, axes.get_legend_handles_labels(), "upper center", 3)
    return figure


def draw_spectrum(found: xr.Dataset, simulated: dict[str, Floats], ax: Where) -> Figure:
    fields, ell = found["field"].values, found["ell"].values
    figure, axes_list = panels(ax, len(fields), width=7.5, height=3.4, columns=1)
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
    legend(axes_list[0], axes_list[0].get_legend_handles_labels(), "upper center", 3)
    return figure


def draw_simulations(found: xr.Dataset, ax: Where) -> Figure:
    cover = combined(found["null_scores" if "null_scores" in found else "cover_scores"].values)
    figure, (axes,) = panels(ax, 1, width=5, height=3)
    axes.hist(cover, bins=40, color=COLOURS[0], alpha=0.6, label="covering space")
    axes.axvline(found["combined"].item(), color="k", label=f"this sky, p = {found['p_value'].item():.2g}")
    axes.set(xlabel=f"combined {_name(found)}", ylabel="simulations")
    axes.legend()
    return figure
