"""A family of manifolds by size, and the size as one sky tells it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..aliases import Array
from ..errors import InputError, real_number
from ..geometry.manifolds import Manifold, manifold
from .evidence import evidence

Family = str | Callable[[float], Manifold]
"""A topology's name, whose `L` is the size, or a function from a size to a manifold."""


def by_size(family: Family, sizes: ArrayLike) -> dict[float, Manifold]:
    """The family's manifold at each of the sizes, which must rise."""
    grid = [real_number("sizes", size, positive=True) for size in np.ravel(np.array(sizes, object))]
    if not grid or (np.diff(grid) <= 0).any():
        raise InputError(f"sizes must be one or more numbers in rising order, not {sizes!r}")
    return {size: family(size) if callable(family) else manifold(family, L=size) for size in grid}


def size_posterior(
    skies: xr.Dataset,
    family: Family,
    sizes: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    level: float = 0.95,
    **options: Any,
) -> xr.Dataset:
    """Each sky's `posterior` over a grid of sizes `L`, given that the manifold is one of them. Lazy.

    `prior` holds a weight for each size; the default is equal weights. `credible` marks the fewest sizes that
    hold `level` of the posterior, `lower` and `upper` are their extremes, and `best` is the most probable.
    `log_bayes_factor` is each size's against E18, and `log_evidence` the whole family's. `options` go to
    `evidence`. Below L = 1 the likelihood is about 0.005 wide in L, and a coarser grid can step over it.
    """
    manifolds = by_size(family, sizes)
    level = real_number("level", level, positive=True, high=1)
    weights = np.ones(len(manifolds)) if prior is None else np.asarray(prior, float)
    if (
        weights.shape != (len(manifolds),)
        or not (np.isfinite(weights) & (weights >= 0)).all()
        or not weights.any()
    ):
        raise InputError(f"prior must be {len(manifolds)} finite weights, one for each size, none negative")
    with np.errstate(divide="ignore"):
        log_prior = np.log(weights / weights.sum())
    factors = evidence(skies, manifolds, **options).log_bayes_factor.rename(model="L")
    total, posterior, credible = xr.apply_ufunc(
        _posterior,
        factors,
        kwargs={"log_prior": log_prior, "level": level},
        input_core_dims=[["L"]],
        output_core_dims=[[], ["L"], ["L"]],
        output_dtypes=[float, float, bool],
        dask="parallelized",
    )
    variables = {
        "posterior": posterior,
        "credible": credible,
        "log_bayes_factor": factors,
        "log_evidence": total,
    }
    chosen = factors["L"].where(credible)
    limits = {"best": posterior.idxmax("L"), "lower": chosen.min("L"), "upper": chosen.max("L")}
    return xr.Dataset(variables | limits, attrs={"level": level})


def _posterior(factors: Array, log_prior: Array, level: float) -> tuple[Array, ...]:
    total = np.logaddexp.reduce(factors + log_prior, axis=-1)
    posterior = np.exp(factors + log_prior - total[..., None])
    likelier = np.einsum("...ij,...j->...i", posterior[..., None, :] > posterior[..., None], posterior)
    return total, posterior, likelier < level
