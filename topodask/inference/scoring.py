"""The Dask graph that scores skies against manifolds. `evidence`, `search` and the rest are built on it."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.delayed import Delayed

from ..aliases import Array
from ..cosmology.parameters import Cosmology
from ..errors import InputError
from ..geometry.manifolds import Manifold
from ..resources import current_capacity
from ..skies import schema
from ..skies.instrument.observe import matrices_task, response_of
from ..sphere.blocks import QuadraticForm
from ..sphere.fields import dimensions
from ..theory.covariance import MAX_COVARIANCE_LMAX
from ..theory.interface import checked
from .filtering import Filter
from .likelihood import SkyLikelihood
from .so3.orientations import MAX_ORIENTATION_LMAX, Template, average_over_orientations

KNOWN = np.dtype([("log_ratio", float)])
"""What is found for a sky and an aligned manifold."""
UNKNOWN = np.dtype(
    [(name, float) for name in ("log_ratio", "error", "log_max_ratio", *schema.ANGLES)] + [("mirrored", bool)]
)
"""The same for an unknown orientation: the ratio's mean and its error, and the best orientation."""

_SCANS_A_TASK = 128  # at ℓmax = 30, about half a second for cubes
_FEWEST_SKIES_A_TASK = 32  # the batch in which skies are coupled
_TEMPLATES_A_TASK = 8  # they share the work on a sky, and travel to the worker together
_BYTES_A_TASK = 2**30  # of the manifolds that one task holds


class Scorer:
    """Scores skies of one shape and instrument. Its graphs share the filter and each manifold's template."""

    def __init__(self, likelihood: SkyLikelihood, *, orientation_known: bool, mirror_images: bool) -> None:
        self.likelihood, self.orientation_known, self.mirror_images = (
            likelihood,
            orientation_known,
            mirror_images,
        )
        # As a task of its own, the likelihood and its mask stand once in a graph.
        self._shared = dask.delayed(likelihood, name=f"likelihood-{tokenize(likelihood)}", traverse=False)
        self._filter: Delayed | None = None
        if likelihood.response and not likelihood.is_exact:
            task = matrices_task(likelihood.response, likelihood.cosmology, likelihood.fields)
            matrices = Delayed(task.key, {task.key: task})
            name = f"wiener-filter-{tokenize(task.key)}"
            self._filter = dask.delayed(SkyLikelihood.filter)(self._shared, matrices, dask_key_name=name)

    @classmethod
    def of(
        cls,
        skies: xr.Dataset,
        manifolds: Sequence[Manifold],
        cosmology: Cosmology | None,
        *,
        orientation_known: bool = False,
        mirror_images: bool = True,
    ) -> Self:
        """The scorer of valid `skies`. What no cluster could do with these manifolds is refused here."""
        lmax, fields = schema.lmax_of(skies), schema.fields_of(skies)
        limit, kind = (
            (MAX_COVARIANCE_LMAX, "known") if orientation_known else (MAX_ORIENTATION_LMAX, "unknown")
        )
        if lmax > limit:
            raise InputError(
                f"lmax must be at most {limit} with the orientation {kind}, not {lmax};"
                f" take lmax from 2 to {limit}"
            )
        cosmology = cosmology or schema.cosmology_of(skies) or Cosmology()
        for manifold in manifolds:
            checked(manifold, cosmology, lmax, fields)
        likelihood = SkyLikelihood(cosmology, lmax, fields, response_of(skies))
        likelihood.require_regular(manifolds)
        return cls(likelihood, orientation_known=orientation_known, mirror_images=mirror_images)

    def require_memory(self, manifolds: Sequence[Manifold]) -> None:
        """Refuse manifolds that no worker could prepare."""
        cost = self.likelihood.cost(manifolds, 0, orientation_known=self.orientation_known)
        current_capacity().require(
            f"the likelihood at lmax={self.likelihood.lmax}", cost.memory, "lower lmax"
        )

    def scores(self, alm: da.Array, manifolds: Sequence[Manifold]) -> da.Array:
        """A record of `KNOWN` or `UNKNOWN` for each (sky, manifold)."""
        together = min(len(manifolds), max(1, _BYTES_A_TASK // self.likelihood.matrix_bytes))
        if not self.orientation_known:
            # A few skies are little work, so they go to each template instead of all templates to them.
            together = min(together, _TEMPLATES_A_TASK if len(alm) >= _FEWEST_SKIES_A_TASK else 1)
            alm = _in_pieces(alm, max(_FEWEST_SKIES_A_TASK, _SCANS_A_TASK // together))
        prepared = [self._prepared(manifold) for manifold in manifolds]
        groups = [prepared[start : start + together] for start in range(0, len(prepared), together)]
        return da.concatenate([self._score(alm, group) for group in groups], axis=1)

    def _prepared(self, manifold: Manifold) -> Delayed:
        inputs = self._shared, manifold, self._filter, self.orientation_known, self.mirror_images
        name = f"prepare-likelihood-{tokenize(inputs)}"
        return dask.delayed(_prepare)(*inputs, dask_key_name=name)

    def _score(self, alm: da.Array, prepared: Sequence[Delayed]) -> da.Array:
        shared = [self._shared, self._filter, *prepared]
        return da.blockwise(
            _score_block,
            ("sample", "manifold"),
            *(alm, dimensions(self.likelihood.fields)),
            *itertools.chain.from_iterable((each, None) for each in shared),
            new_axes={"manifold": len(prepared)},
            concatenate=True,
            meta=np.empty((0, 0), KNOWN if self.orientation_known else UNKNOWN),
            token="score-skies",
        )


def _in_pieces(alm: da.Array, most: int) -> da.Array:
    """Chunks of at most so many skies, none of which needs two of the given ones."""
    pieces = [min(most, size - start) for size in alm.chunks[0] for start in range(0, size, most)]
    return alm.rechunk({0: tuple(pieces)})


def _prepare(
    likelihood: SkyLikelihood, manifold: Manifold, wiener: Filter | None, known: bool, mirror_images: bool
) -> QuadraticForm | Template:
    form = likelihood.form(manifold, wiener)
    return form if known else Template(form, likelihood.lmax, mirror_images=mirror_images)


def _score_block(alm: Array, likelihood: SkyLikelihood, wiener: Filter | None, *prepared: Any) -> Array:
    data = likelihood.data(alm, wiener)
    if isinstance(prepared[0], QuadraticForm):
        return np.rec.fromarrays([np.column_stack([form(data) for form in prepared])], KNOWN).view(
            KNOWN, np.ndarray
        )
    found = average_over_orientations(data, prepared)
    psi, theta, phi = np.moveaxis(found.angles, -1, 0)
    columns = [found.log_mean, found.error, found.log_max, psi, theta, phi, found.mirrored]
    return np.rec.fromarrays(columns, UNKNOWN).view(UNKNOWN, np.ndarray)
