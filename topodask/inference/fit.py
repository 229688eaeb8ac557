"""The test of fit for a dataset of skies: its hypotheses, and the test as a step of a Dask graph."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.delayed import Delayed

from ..aliases import Array, Floats
from ..cosmology.parameters import Cosmology
from ..geometry.manifolds import Manifold, manifold
from ..skies import schema
from ..skies.instrument.observe import response_of
from ..skies.origins import Origin, origins_of
from ..sphere.fields import FIELDS, dimensions
from ..sphere.harmonics import LMIN
from ..sphere.spectra import measured_spectra
from .goodness import FitTest, Hypothesis

# Skies that were made by the mode sum may have an ℓmax at which 512 more would be too slow or too large.
_MOST_SUMMED_LMAX = 30


def hypotheses_of(origins: Iterable[Origin], skies: xr.Dataset, lmax: int) -> list[Hypothesis]:
    """That skies with the fields and the instrument of `skies` come from each simulated one of `origins`.

    There are none for a mask that has no matrices, since each would take hundreds of maps.
    """
    fields, response, hypotheses = schema.fields_of(skies), response_of(skies), list[Hypothesis]()
    if response and not response.has_matrices(fields):
        return hypotheses
    for origin in origins:
        if space := origin.manifold:
            is_summed = origin.record.get("method") == "modes" and not space.is_cover
            reach = min(lmax, _MOST_SUMMED_LMAX) if is_summed else lmax
            fraction = origin.record.get("power_fraction")
            hypotheses.append(Hypothesis(space, origin.cosmology, reach, fields, response, fraction))
    return list(dict.fromkeys(hypotheses))


def hypothesis_for(skies: xr.Dataset, space: Manifold, cosmology: Cosmology) -> Hypothesis:
    """That skies of this shape and instrument come from `space`."""
    return Hypothesis(space, cosmology, schema.lmax_of(skies), schema.fields_of(skies), response_of(skies))


def fit_test(skies: xr.Dataset, manifolds: Iterable[Manifold], cosmology: Cosmology) -> FitTest:
    """The test that the covering space, one of `manifolds`, or their own provenance made the skies."""
    cover = hypothesis_for(skies, manifold("E18"), cosmology)
    tried = [dataclasses.replace(cover, manifold=space) for space in manifolds]
    others = dict.fromkeys([*hypotheses_of(origins_of(skies)[0], skies, cover.lmax), *tried])
    subject = "neither the covering space nor any manifold tried"
    return FitTest([cover], list(others), skies.sizes["sample"], subject)


def checked_alm(alm: da.Array, test: FitTest) -> da.Array:
    """The same lazy skies, each block of which must pass `test` before anything can use it."""
    return alm.map_blocks(test, meta=alm, name=f"test-fit-{tokenize(alm, test)}")


def confirmed_scores(
    scores: da.Array, skies: xr.Dataset, manifolds: Sequence[Manifold], cosmology: Cosmology
) -> da.Array:
    """The lazy scores (sky, manifold), if each sky fits E18, its likeliest manifold or its provenance."""
    test = fit_test(skies, [], cosmology)
    test = dataclasses.replace(test, subject="neither the covering space nor the likeliest manifold tried")
    cover = hypothesis_for(skies, manifold("E18"), cosmology)
    tried = [dataclasses.replace(cover, manifold=space) for space in manifolds]
    alm = schema.lazy_alm(skies).rechunk({0: scores.chunks[0]})
    return da.blockwise(
        functools.partial(_confirm_block, test, tried),
        ("sample", "manifold"),
        *(scores.rechunk({1: -1}), ("sample", "manifold")),
        *(alm, dimensions(cover.fields)),
        concatenate=True,
        meta=scores,
        name=f"confirm-fit-{tokenize(scores, test)}",
    )


def _confirm_block(test: FitTest, tried: Sequence[Hypothesis], scores: Array, alm: Array) -> Array:
    test.confirm(alm, scores["log_ratio"], tried)
    return scores


def spectrum_variables(spectra: Floats, of_cover: Floats, of_best: Floats) -> xr.Dataset:
    """The measured `spectra` (sky, field, field, ℓ) for a result, with their p-values in two hypotheses."""
    by_field = np.einsum("sffl->sfl", spectra)[..., LMIN:]
    variables = {
        "spectrum": (("sample", "field", "ell"), by_field, {"units": "uK^2"}),
        "fit_p_value": ("sample", of_cover),
        "best_fit_p_value": ("sample", of_best),
    }
    return xr.Dataset(
        variables, {"field": list(FIELDS)[: spectra.shape[1]], "ell": np.arange(LMIN, spectra.shape[-1])}
    )


def lazy_spectra(alm: da.Array) -> Delayed:
    """The measured spectra (sky, field, field, ℓ) of lazy skies."""
    measure = dask.delayed(measured_spectra, name="measure-spectra", pure=True)
    return dask.delayed(np.concatenate, pure=True)([measure(block) for block in alm.to_delayed().ravel()])
