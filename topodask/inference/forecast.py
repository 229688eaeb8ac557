"""The size of a manifold as one sky tells it, and forecasts of what any sky could tell."""

from collections.abc import Callable, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..cosmology.parameters import Cosmology
from ..errors import InputError, real_number, whole_number
from ..geometry.manifolds import Manifold, manifold
from ..skies.simulate import simulate
from ..theory.interface import checked, kl_divergence
from .evidence import evidence

Family = str | Callable[[float], Manifold]
"""A topology's name, whose `L` is the size, or a function from a size to a manifold."""

_RESAMPLES = 200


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


def _posterior(factors: NDArray[Any], log_prior: NDArray[Any], level: float) -> tuple[NDArray[Any], ...]:
    total = np.logaddexp.reduce(factors + log_prior, axis=-1)
    posterior = np.exp(factors + log_prior - total[..., None])
    likelier = np.einsum("...ij,...j->...i", posterior[..., None, :] > posterior[..., None], posterior)
    return total, posterior, likelier < level


def forecast(
    family: Family,
    sizes: ArrayLike,
    *,
    lmax: int | Sequence[int] = 30,
    n: int = 500,
    false_alarm: float = 0.01,
    orientation: str = "unknown",
    fields: str = "T",
    seed: int = 0,
    cosmology: Cosmology | None = None,
) -> xr.Dataset:
    """What a full, noiseless sky can tell, against the size `L` and `lmax`.

    `kl_forward` is KL(manifold‖cover) and `kl_reverse` the other. From `n` skies of each, manifold and E18,
    (`n=0`: none) come the `detection_rate` at the `false_alarm` rate, the `threshold` on the log Bayes factor
    that gives it, and the best possible `accuracy`; each rate has a standard `…_error`.
    """
    manifolds = by_size(family, sizes)
    lmaxes = sorted(
        {checked(manifold("E18"), cosmology, each, fields)[2] for each in np.ravel(lmax).tolist()}
    )
    n, false_alarm = whole_number("n", n, 0), real_number("false_alarm", false_alarm, positive=True, high=1)
    cells = [(member, each) for member in manifolds.values() for each in lmaxes]
    divergence = dask.delayed(kl_divergence, name="kl-divergence")
    divergences = [divergence(*cell, cosmology=cosmology, fields=fields) for cell in cells]
    factors = []
    for member in manifolds.values() if n else ():
        classes = {"manifold": member, "cover": manifold("E18")}
        skies = simulate(classes, n=n, lmax=lmaxes[-1], seed=seed, fields=fields, cosmology=cosmology)
        scores = [evidence(skies, member, orientation=orientation, lmax=each) for each in lmaxes]
        factors += [score.log_bayes_factor.data for score in scores]
    divergences, factors = dask.compute(divergences, factors)
    columns = dict(zip(("kl_forward", "kl_reverse"), np.transpose(divergences), strict=True))
    if n:
        rates = [_rates_with_errors(logs, false_alarm, seed) for logs in factors]
        columns |= {name: [cell[name] for cell in rates] for name in rates[0]}
    shape = len(manifolds), len(lmaxes)
    return xr.Dataset(
        {name: (("L", "lmax"), np.reshape(values, shape)) for name, values in columns.items()},
        {"L": list(manifolds), "lmax": lmaxes},
        {"n": n, "false_alarm": false_alarm, "orientation": orientation, "fields": fields, "seed": seed},
    )


def _rates(logs: NDArray[Any], false_alarm: float) -> tuple[float, float, float]:
    """Detection rate, accuracy and threshold, from the log Bayes factors of equally many skies of each kind.

    Given its factor B, a sky is the manifold's with probability B/(1 + B). Counting each sky by those shares,
    and not by its label, reaches false-alarm rates far below 1/n.
    """
    from scipy.special import expit

    logs = np.sort(logs)[::-1]
    detected, false = (np.append(0, np.cumsum(share) / share.sum()) for share in (expit(logs), expit(-logs)))
    rate, threshold = np.interp(false_alarm, false, detected), np.interp(false_alarm, false[1:], logs)
    return float(rate), float(expit(abs(logs)).mean()), float(threshold)


def _rates_with_errors(logs: NDArray[Any], false_alarm: float, seed: int) -> dict[str, float]:
    random, halves = np.random.default_rng(seed), logs.reshape(2, -1)
    resampled = [
        np.concatenate([random.choice(half, len(half)) for half in halves]) for _ in range(_RESAMPLES)
    ]
    errors = np.std([_rates(each, false_alarm)[:2] for each in resampled], axis=0)
    names = "detection_rate", "accuracy", "threshold", "detection_rate_error", "accuracy_error"
    return dict(zip(names, [*_rates(logs, false_alarm), *errors], strict=True))
