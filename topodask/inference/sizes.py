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
    """Each sky's posterior over a grid of sizes, given that the manifold is one of them.

    Below L = 1 the likelihood is about 0.005 wide in L, and a coarser grid can step over it.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK.
    family
        A topology's name, whose `L` is the size, or a function from a size to a manifold.
    sizes
        The sizes in L_LSS, rising.
    prior
        A weight for each size; by default equal ones.
    level
        The share of the posterior that is credible.
    **options
        Those of `evidence`.

    Returns
    -------
    xarray.Dataset
        Lazy. Over (sample, L): the `posterior`, each size's `log_bayes_factor` against E18, and `credible`,
        which marks the fewest sizes that hold `level`. Over sample: their extremes `lower` and `upper`, the
        `best` size, and the whole family's `log_evidence`.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> td.size_posterior(skies, "E1", [0.2, 0.3, 0.4]).best.values.tolist()
    [0.3, 0.3]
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
