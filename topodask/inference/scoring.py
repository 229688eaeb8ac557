"""The Dask graph that scores skies against manifolds. `evidence`, `search` and the rest are built on it."""

import itertools
from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.delayed import Delayed

from ..cosmology.parameters import Cosmology
from ..errors import InputError
from ..geometry.manifolds import Manifold
from ..resources import current_capacity
from ..skies import schema
from ..skies.instrument.observe import matrices_task, response_of
from ..sphere.fields import dimensions
from ..theory.covariance import MAX_COVARIANCE_LMAX
from ..theory.interface import checked
from .likelihood import SkyLikelihood
from .methods import AtOrientation, Method, Sampling
from .so3.orientations import MAX_ORIENTATION_LMAX

_SCANS_A_TASK = 128  # at ℓmax = 30, about half a second for cubes
_FEWEST_SKIES_A_TASK = 32  # the batch in which skies are coupled
_SAMPLED_A_TASK = 4  # skies, of about a second each
_TEMPLATES_A_TASK = 8  # they share the work on a sky, and travel to the worker together
_BYTES_A_TASK = 2**30  # of the manifolds that one task holds


def require_scannable(lmax: int) -> None:
    _require_at_most(lmax, MAX_ORIENTATION_LMAX, "unknown")


def _require_at_most(lmax: int, limit: int, orientation: str) -> None:
    if lmax > limit:
        raise InputError(
            f"lmax must be at most {limit} with the orientation {orientation}, not {lmax};"
            f" take lmax from 2 to {limit}"
        )


def likelihood_for(
    skies: xr.Dataset, manifolds: Sequence[Manifold], cosmology: Cosmology | None, *, orientation_known: bool
) -> SkyLikelihood:
    """The likelihood of valid `skies`. What no cluster could do with these manifolds is refused here."""
    lmax, fields = schema.lmax_of(skies), schema.fields_of(skies)
    if orientation_known:
        _require_at_most(lmax, MAX_COVARIANCE_LMAX, "known")
    else:
        require_scannable(lmax)
    cosmology = cosmology or schema.cosmology_of(skies) or Cosmology()
    for manifold in manifolds:
        checked(manifold, cosmology, lmax, fields)
    likelihood = SkyLikelihood(cosmology, lmax, fields, response_of(skies))
    likelihood.require_regular(manifolds)
    return likelihood


class Scorer:
    """Scores skies by one method. Its graphs share the filters, and what is prepared of each manifold."""

    def __init__(self, method: Method) -> None:
        self.method, self.likelihood = method, method.likelihood
        # As a task of its own, the likelihood and its mask stand once in a graph.
        self._shared = dask.delayed(method, name=f"likelihood-{tokenize(method)}", traverse=False)
        self.filters: Delayed | None = None
        if (response := self.likelihood.response) and self.likelihood.is_masked:
            task = matrices_task(response, self.likelihood.cosmology, self.likelihood.fields)
            matrices = Delayed(task.key, {task.key: task})
            name = f"wiener-filter-{tokenize(method, task.key)}"
            self.filters = dask.delayed(type(method).filters)(self._shared, matrices, dask_key_name=name)

    def require_memory(self, manifolds: Sequence[Manifold]) -> None:
        """Refuse manifolds that no worker could prepare."""
        cost = self.likelihood.cost(manifolds, 0, orientation_known=isinstance(self.method, AtOrientation))
        current_capacity().require(
            f"the likelihood at lmax={self.likelihood.lmax}", cost.memory, "lower lmax"
        )

    def scores(self, alm: da.Array, manifolds: Sequence[Manifold]) -> da.Array:
        """A record of the method's `dtype` for each (sky, manifold)."""
        together = min(len(manifolds), max(1, _BYTES_A_TASK // self.likelihood.matrix_bytes))
        if isinstance(self.method, Sampling):
            together, alm = 1, _in_pieces(alm, _SAMPLED_A_TASK)
        elif not isinstance(self.method, AtOrientation):
            # A few skies are little work, so they go to each template instead of all templates to them.
            together = min(together, _TEMPLATES_A_TASK if len(alm) >= _FEWEST_SKIES_A_TASK else 1)
            alm = _in_pieces(alm, max(_FEWEST_SKIES_A_TASK, _SCANS_A_TASK // together))
        prepared = [self._prepared(manifold) for manifold in manifolds]
        groups = [prepared[start : start + together] for start in range(0, len(prepared), together)]
        return da.concatenate([self._score(alm, group) for group in groups], axis=1)

    def _prepared(self, manifold: Manifold) -> Delayed:
        inputs = self._shared, manifold, self.filters
        name = f"prepare-likelihood-{tokenize(inputs)}"
        return dask.delayed(type(self.method).prepared)(*inputs, dask_key_name=name)

    def _score(self, alm: da.Array, prepared: Sequence[Delayed]) -> da.Array:
        return da.blockwise(
            type(self.method).scores,
            ("sample", "manifold"),
            *(self._shared, None),
            *(alm, dimensions(self.likelihood.fields)),
            *itertools.chain.from_iterable((each, None) for each in [self.filters, *prepared]),
            new_axes={"manifold": len(prepared)},
            concatenate=True,
            meta=np.empty((0, 0), self.method.dtype),
            token="score-skies",
        )


def _in_pieces(alm: da.Array, most: int) -> da.Array:
    """Chunks of at most so many skies, none of which needs two of the given ones."""
    pieces = [min(most, size - start) for size in alm.chunks[0] for start in range(0, size, most)]
    return alm.rechunk({0: tuple(pieces)})
