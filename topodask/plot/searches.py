"""Figures of what `search`, `posterior` and `circles` find, or their commands leave in results.nc."""

import json
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..cosmology.parameters import Cosmology
from ..errors import InputError, one_of, whole_number
from ..geometry.manifolds import Manifold
from ..inference.posterior import best_sample
from ..report import circles_figures, posterior_figures, search_figures
from ..report.canvas import Where
from ..report.maps import draw_clones
from ..skies import schema

_A_VARIABLE_OF = {"search": "cls_upper", "posterior": "sample_family", "circles": "highest"}


def sizes(found: xr.Dataset, *, ax: Where = None) -> Figure:
    """Of `search`: the score against the size, with the simulations' bands and the verdicts."""
    return search_figures.draw_sizes(_of("search", found), ax)


def simulations(found: xr.Dataset, *, ax: Where = None) -> Figure:
    """Of `search`: the sky among the covering space's simulations, with all sizes combined."""
    if not {"null_scores", "cover_scores"} & set(found := _of("search", found)):
        raise InputError("this search had no simulations; give it simulations=")
    return search_figures.draw_simulations(found, ax)


def spectrum(
    found: xr.Dataset,
    sky: xr.Dataset,
    best: Manifold | None = None,
    *,
    cosmology: Cosmology | None = None,
    ax: Where = None,
) -> Figure:
    """Of `search` or `posterior`: the sky's spectrum beside the covering space's and the `best` manifold's.

    It has a panel for each field. A posterior knows its own best manifold.
    """
    sky = _one(sky)
    if best is None and not _is_of("search", found):
        best = Manifold.from_dict(json.loads(best_sample(_of("posterior", found))["manifold"].item()))
    elif not _is_of("posterior", found):
        _at_its_best(found := _of("search", found), best)
    assert best is not None
    spectra = search_figures.simulated_spectra(
        sky, best, cosmology or schema.cosmology_of(sky) or Cosmology()
    )
    return search_figures.draw_spectrum(found, spectra, ax)


def clones(
    found: xr.Dataset,
    sky: xr.Dataset,
    best: Manifold | None = None,
    *,
    cosmology: Cosmology | None = None,
    ax: Where = None,
) -> Figure:
    """The sky, with clones and their circles: the best pair of `circles`, or the best match of `search`.

    For `search`, give as `best` the manifold whose Bayes factor is highest.
    """
    sky = _one(sky)
    if best is None and not _is_of("search", found):
        places = circles_figures.best_pair(_of("circles", found))
    else:
        own = _at_its_best(_of("search", found), best)
        assert best is not None
        places = search_figures.nearest_clones(
            best, cosmology or schema.cosmology_of(sky) or Cosmology(), own
        )
    return draw_clones(*search_figures.temperature_and_mask(sky), places, ax)


def families(found: xr.Dataset, *, ax: Where = None) -> Figure:
    """Of `posterior`: each family's Bayes factor against the covering space."""
    return posterior_figures.draw_families(
        _of("posterior", found).sortby("log_bayes_factor", ascending=False), ax
    )


def distances(found: xr.Dataset, *, ax: Where = None) -> Figure:
    """Of `posterior`: the Bayes factor against the nearest clone's distance, with a panel for each family."""
    return posterior_figures.draw_distances(_of("posterior", found), ax)


def corner(
    found: xr.Dataset, family: str, parameters: Sequence[str] | None = None, *, ax: Where = None
) -> Figure:
    """Of `posterior`: one family's draws. For n `parameters`, by default its first nine, `ax` is n by n."""
    family = one_of("family", family, _of("posterior", found)["family"].values.tolist())
    if not len(shapes := posterior_figures.shapes_of(found, family, parameters)):
        raise InputError(f"{family} has no parameter to show")
    return posterior_figures.draw_corner(shapes, ax)


def significance(found: xr.Dataset, *, ax: Where = None) -> Figure:
    """Of `circles`, in two panels against the distance: the highest significance, and what is excluded."""
    return circles_figures.draw_significance(_of("circles", found), ax)


def excluded(
    found: xr.Dataset, radii: ArrayLike = circles_figures.SHOWN_RADII, *, ax: Where = None
) -> Figure:
    """Of `circles`: where clones are excluded, with a panel for each of the distances `radii`."""
    return circles_figures.draw_excluded(
        _of("circles", found)["excluded"].sel(radius=np.ravel(radii), method="nearest"), ax
    )


def temperatures(found: xr.Dataset, sky: xr.Dataset, candidate: int = 0, *, ax: Where = None) -> Figure:
    """Of `circles`: the temperature along both circles of a candidate."""
    last = _of("circles", found).sizes["candidate"] - 1
    own = found.isel(candidate=whole_number("candidate", candidate, 0, last))
    if own["distance"] >= 1:
        raise InputError(f"candidate {candidate} is {own['distance'].item():.3f} away, and so has no circles")
    return circles_figures.draw_temperatures(search_figures.temperature_and_mask(_one(sky))[0], own, ax)


def _at_its_best(found: xr.Dataset, best: Manifold | None) -> xr.Dataset:
    """A search's likeliest size. It has only the name of that manifold, which the user must give."""
    own = found.isel(L=found["log_bayes_factor" if "log_bayes_factor" in found else "score"].values.argmax())
    if str(best) != own["manifold"].item():
        raise InputError(f"best must be this search's {own['manifold'].item()}, not {best}")
    return own


def _is_of(kind: str, found: xr.Dataset) -> bool:
    return isinstance(found, xr.Dataset) and _A_VARIABLE_OF[kind] in found


def _of(kind: str, found: xr.Dataset) -> xr.Dataset:
    if not _is_of(kind, found):
        raise InputError(f"this figure needs what td.{kind} returns")
    if kind == "search" and "sample" in found.dims:
        schema.require_one_sky(found)
        return found.isel(sample=0)
    return found


def _one(sky: xr.Dataset) -> xr.Dataset:
    schema.require_one_sky(sky := schema.validate(sky))
    return sky
