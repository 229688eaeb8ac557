"""Forecasts of what any sky could tell of a manifold."""

from collections.abc import Sequence

import dask
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..aliases import Array
from ..cosmology.parameters import Cosmology
from ..errors import real_number, whole_number
from ..geometry.manifolds import manifold
from ..skies import schema
from ..skies.instrument.instrument import Instrument
from ..skies.instrument.observe import checked_response, observe
from ..skies.rotate import rotate
from ..skies.simulate import simulate
from ..theory.interface import checked
from .evidence import evidence, known_angles
from .information import kl_divergence
from .likelihood import TOLERANCE_FOR_RATES
from .sizes import Family, by_size

_RESAMPLES = 200


def forecast(
    family: Family,
    sizes: ArrayLike,
    *,
    lmax: int | Sequence[int] = 30,
    n: int = 500,
    false_alarm: float = 0.01,
    orientation: str = "unknown",
    fields: str = "T",
    instrument: Instrument | None = None,
    seed: int = 0,
    cosmology: Cosmology | None = None,
) -> xr.Dataset:
    """What a sky can tell of a family of manifolds, against its size and ℓmax.

    Parameters
    ----------
    family
        A topology's name, whose `L` is the size, or a function from a size to a manifold.
    sizes
        The sizes in L_LSS, rising.
    lmax
        The largest ℓ, or a list of them.
    n
        The skies to simulate of each manifold, and of E18. With 0 there are only the divergences.
    false_alarm
        The share of E18's skies that may be taken for the manifold's.
    orientation
        "unknown" or "known", as in `evidence`.
    fields
        "T" for temperature, or "TE" with E-mode polarization.
    instrument
        A mask, a beam and noise; by default none. Under a mask the divergences are means over orientations.
    seed
        Fixes the skies.
    cosmology
        The cosmology; by default Planck 2018.

    Returns
    -------
    xarray.Dataset
        Over (L, lmax): `kl_forward` and `kl_reverse` in nats; the `detection_rate` at the false-alarm rate,
        the `threshold` on ln B that gives it, and the best possible `accuracy`. Each rate has a standard
        `…_error`.

    Examples
    --------
    >>> outlook = td.forecast("E1", [0.3, 2.0], lmax=8, n=20)
    >>> outlook.accuracy.values.round(1).ravel().tolist()
    [1.0, 0.5]
    """
    manifolds = by_size(family, sizes)
    lmaxes = sorted(
        {checked(manifold("E18"), cosmology, each, fields)[2] for each in np.ravel(lmax).tolist()}
    )
    n, false_alarm = whole_number("n", n, 0), real_number("false_alarm", false_alarm, positive=True, high=1)
    cells = [(member, each) for member in manifolds.values() for each in lmaxes]
    divergence = dask.delayed(kl_divergence, name="kl-divergence")
    responses = {each: instrument and checked_response(instrument, each, fields) for each in lmaxes}
    shared = {each: dask.delayed(response, traverse=False) for each, response in responses.items()}
    divergences = [
        divergence(member, each, cosmology=cosmology, fields=fields, instrument=shared[each])
        for member, each in cells
    ]
    factors, angles = [], known_angles(orientation)
    for member in manifolds.values() if n else ():
        classes = {"manifold": member, "cover": manifold("E18")}
        skies = simulate(classes, n=n, lmax=lmaxes[-1], seed=seed, fields=fields, cosmology=cosmology)
        if angles is None and any(response and response.mask for response in responses.values()):
            skies = rotate(skies, seed=seed)  # only a mask makes the orientation matter
        elif angles and any(angles):
            skies = rotate(skies, angles=angles)
        for each, response in responses.items():
            seen = schema.truncate(skies, each)
            seen = observe(seen, response, seed=seed) if response else seen
            found = evidence(seen, member, orientation=orientation, tolerance=TOLERANCE_FOR_RATES)
            factors.append(found.log_bayes_factor.data)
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


def _rates(logs: Array, false_alarm: float) -> tuple[float, float, float]:
    """Detection rate, accuracy and threshold, from the log Bayes factors of equally many skies of each kind.

    Given its factor B, a sky is the manifold's with probability B/(1 + B). Counting each sky by those shares,
    and not by its label, reaches false-alarm rates far below 1/n.
    """
    from scipy.special import expit

    logs = np.sort(logs)[::-1]
    detected, false = (np.append(0, np.cumsum(share) / share.sum()) for share in (expit(logs), expit(-logs)))
    rate, threshold = np.interp(false_alarm, false, detected), np.interp(false_alarm, false[1:], logs)
    return float(rate), float(expit(abs(logs)).mean()), float(threshold)


def _rates_with_errors(logs: Array, false_alarm: float, seed: int) -> dict[str, float]:
    random, halves = np.random.default_rng(seed), logs.reshape(2, -1)
    resampled = [
        np.concatenate([random.choice(half, len(half)) for half in halves]) for _ in range(_RESAMPLES)
    ]
    errors = np.std([_rates(each, false_alarm)[:2] for each in resampled], axis=0)
    names = "detection_rate", "accuracy", "threshold", "detection_rate_error", "accuracy_error"
    return dict(zip(names, [*_rates(logs, false_alarm), *errors], strict=True))
