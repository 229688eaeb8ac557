"""Figures of a dataset's temperature: of its first twelve classes, from up to 10,000 skies each."""

import dask
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ..aliases import Arrays
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError
from ..geometry.manifolds import manifold
from ..inference.fit import hypothesis_for
from ..report import sky_figures
from ..report.canvas import MAX_CLASSES, Where
from ..report.search_figures import temperature_and_mask
from ..skies import schema
from ..skies.instrument.observe import response_of
from ..study.summary import MAX_SKIES, moments


def maps(skies: xr.Dataset, *, ax: Where = None) -> Figure:
    """The first sky of each class, each in a panel, with a graticule every 30° and the mask's outline."""
    return sky_figures.draw_maps(*_summary(skies, 1), ax)


def samples(skies: xr.Dataset, *, ax: Where = None) -> Figure:
    """The coefficients of the first sky of each class, each in a panel (the paper's Figure 2)."""
    return sky_figures.draw_samples(*_summary(skies, 1), ax)


def products(skies: xr.Dataset, *, ax: Where = None) -> Figure:
    """The products of those coefficients, with a panel for each class (the paper's Figure 3)."""
    return sky_figures.draw_products(*_summary(skies, 1), ax)


def spectra(skies: xr.Dataset, *, ax: Where = None) -> Figure:
    """Two panels: each class's mean spectrum with its scatter, and its ratio to the covering space's.

    With one instrument, that is the mean of 512 skies through it, unless a mask has an ℓmax above 100.
    """
    arrays, names = _summary(skies := schema.validate(skies), MAX_SKIES)
    response = response_of(skies) if len(schema.distinct(skies, "instrument")) == 1 else None
    if response is None or not response.has_matrices(schema.fields_of(skies)):
        return sky_figures.draw_spectra(arrays, names, ax)
    seen = hypothesis_for(skies, manifold("E18"), _cosmology(skies)).envelope.mean[0, 0]
    return sky_figures.draw_spectra(arrays | {"cl_cover": seen}, names, ax, "as observed")


def coefficients(skies: xr.Dataset, *, ax: Where = None) -> Figure:
    """The lowest coefficients' mean and scatter, with a panel for each class (the paper's Figure 1)."""
    return sky_figures.draw_coefficients(*_summary(skies, MAX_SKIES), ax)


def generators(skies: xr.Dataset, *, ax: Where = None) -> Figure:
    """Four panels that compare two classes which should be alike (the paper's Figures 11 and 12)."""
    arrays, names = _summary(skies, MAX_SKIES)
    if len(names) != 2 or arrays["count"].min() < 2:
        raise InputError("this figure needs two classes, each of several skies")
    return sky_figures.draw_generators(arrays, names, 0, 1, ax)


def _cosmology(skies: xr.Dataset) -> Cosmology:
    return schema.cosmology_of(skies.isel(sample=[0])) or Cosmology()


def _summary(skies: xr.Dataset, most: int) -> tuple[Arrays, list[str]]:
    skies = schema.validate(skies)
    names, truth = schema.classes_of(skies)
    names = names[:MAX_CLASSES]
    found = dask.compute(
        *(moments(skies.isel(sample=np.flatnonzero(truth == n)[:most])) for n in range(len(names)))
    )
    cover = transfer_functions(_cosmology(skies), schema.lmax_of(skies)).spectra()[0, 0]
    arrays = {key: np.stack([own[key] for own in found]) for key in found[0]} | {"cl_cover": cover}
    mask = temperature_and_mask(skies)[1] if schema.is_masked(skies) else None
    return arrays | ({} if mask is None else {"mask": mask}), names
