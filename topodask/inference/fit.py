"""The test of fit for a dataset of skies: its hypotheses, and the test as a step of a Dask graph."""

import dataclasses
from collections.abc import Iterable

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.delayed import Delayed

from ..cosmology.parameters import Cosmology
from ..geometry.manifolds import Manifold, manifold
from ..skies import schema
from ..skies.instrument.observe import response_of
from ..skies.origins import origins_of
from ..sphere.spectra import measured_spectra
from .goodness import FitTest, Hypothesis


def own_hypotheses(skies: xr.Dataset, lmax: int) -> list[Hypothesis]:
    """The ways in which the simulated ones among these skies were made, by their own account."""
    fields, response = schema.fields_of(skies), response_of(skies)
    hypotheses = [
        Hypothesis(space, origin.cosmology, lmax, fields, response, origin.record.get("power_fraction"))
        for origin in origins_of(skies)[0]
        if (space := origin.manifold)
    ]
    return list(dict.fromkeys(hypotheses))


def hypothesis_for(skies: xr.Dataset, space: Manifold, cosmology: Cosmology) -> Hypothesis:
    """That skies of this shape and instrument come from `space`."""
    return Hypothesis(space, cosmology, schema.lmax_of(skies), schema.fields_of(skies), response_of(skies))


def fit_test(skies: xr.Dataset, manifolds: Iterable[Manifold], cosmology: Cosmology) -> FitTest:
    """The test that the covering space, one of `manifolds`, or their own provenance made the skies."""
    cover = hypothesis_for(skies, manifold("E18"), cosmology)
    tried = [dataclasses.replace(cover, manifold=space) for space in manifolds]
    others = dict.fromkeys([*own_hypotheses(skies, cover.lmax), *tried])
    subject = "neither the covering space nor any manifold tried"
    return FitTest([cover], list(others), skies.sizes["sample"], subject)


def checked_alm(alm: da.Array, test: FitTest) -> da.Array:
    """The same lazy skies, each block of which must pass `test` before anything can use it."""
    return alm.map_blocks(test, meta=alm, name=f"test-fit-{tokenize(alm, test)}")


def lazy_spectra(alm: da.Array) -> Delayed:
    """The measured spectra (sky, field, field, ℓ) of lazy skies."""
    measure = dask.delayed(measured_spectra, name="measure-spectra", pure=True)
    return dask.delayed(np.concatenate, pure=True)([measure(block) for block in alm.to_delayed().ravel()])
