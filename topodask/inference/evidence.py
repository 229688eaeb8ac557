"""The Bayes factor of each sky for a manifold against the covering space, and its best orientation."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from ..aliases import Array
from ..cosmology.parameters import Cosmology
from ..errors import InputError, brief, one_of, real_number
from ..geometry.manifolds import Manifold
from ..skies import schema
from ..sphere import harmonics
from ..sphere.fields import by_field, dimensions
from ..sphere.symmetry import unturn
from .fit import confirmed_scores
from .likelihood import TOLERANCE
from .methods import AtOrientation, averaging
from .scoring import Scorer, likelihood_for

Mixture = Manifold | Sequence[Manifold]
"""One manifold, or a list of them with equal prior weights."""


def evidence(
    skies: xr.Dataset,
    manifold: Mixture | Mapping[Any, Mixture],
    *,
    orientation: str | Sequence[float] = "unknown",
    mirror_images: bool = True,
    tolerance: float = TOLERANCE,
    lmax: int | None = None,
    cosmology: Cosmology | None = None,
    check_fit: bool = True,
) -> xr.Dataset:
    """The exact Bayes factor of each sky for a manifold against the covering space.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK. They may have noise and a mask.
    manifold
        A manifold, or a list of them for their mixture with equal weights. A mapping from names to either
        adds the dimension `model`.
    orientation
        "unknown" averages over all rotations, up to ℓmax = 60. "known" takes the sky's axes to be the
        manifold's, up to 100. So do three angles (psi, theta, phi) in radians, once they have turned it.
    mirror_images
        Whether an unknown orientation includes the mirror image.
    tolerance
        Under a mask, orientations are sampled until the standard `error` of ln B is about this (0.03–1).
    lmax
        The largest ℓ to use; by default the skies'. Masked skies must be read with it instead.
    cosmology
        By default the one that the skies were simulated in, or else Planck 2018.
    check_fit
        A sky whose spectra fit neither E18, nor its likeliest manifold, nor its own provenance is refused
        when the result is computed. False scores it all the same, to study what such a sky does.

    Returns
    -------
    xarray.Dataset
        Lazy, over (sample, [model]), so call `.compute()` before reading several variables.
        `log_bayes_factor` is in nats, and `member` is a mixture's most probable manifold. An unknown
        orientation adds the average's `error` and the best orientation: `psi`, `theta` and `phi` in radians
        turn an aligned sky, inverted first if `mirrored`, into this one. `log_max_ratio` is the log
        likelihood ratio there, which is not evidence.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> found = td.evidence(td.rotate(skies, seed=2), td.manifold("E1", L=0.3)).compute()
    >>> (found.log_bayes_factor.values > 5).tolist()
    [True, True]
    """
    skies = schema.validate(skies)
    angles, tolerance = known_angles(orientation), checked_tolerance(tolerance)
    skies = schema.truncate(skies, schema.lmax_of(skies) if lmax is None else lmax)
    given = list(manifold.values()) if isinstance(manifold, Mapping) else [manifold]
    mixtures: list[Any] = [list(each) if isinstance(each, list | tuple) else [each] for each in given]
    if not mixtures or not all(mixtures):
        raise InputError("manifold: give at least one manifold, in every list")
    members = [member for mixture in mixtures for member in mixture]
    likelihood = likelihood_for(skies, members, cosmology, orientation_known=angles is not None)
    scorer = Scorer(
        averaging(likelihood, mirror_images=bool(mirror_images), tolerance=tolerance)
        if angles is None
        else AtOrientation(likelihood, angles)
    )
    manifolds = list(dict.fromkeys(members))
    scorer.require_memory(manifolds)

    scores = scorer.scores(schema.lazy_alm(skies), manifolds)
    if check_fit:
        scores = confirmed_scores(scores, skies, manifolds, scorer.likelihood.cosmology)
    scores = _mixed(scores, manifolds, mixtures)
    variables = {name: (("sample", "model"), scores[name]) for name in scores.dtype.names}
    coords: dict[Any, Any] = {
        name: values.variable
        for name, values in skies.coords.items()
        if values.dims == ("sample",) and name not in variables and name != "provenance"
    }
    result = xr.Dataset(
        variables,
        coords,
        {"orientation": "unknown" if angles is None else "known", "lmax": schema.lmax_of(skies)},
    )
    return (
        result.assign_coords(model=list(manifold)) if isinstance(manifold, Mapping) else result.isel(model=0)
    )


def known_angles(orientation: str | Sequence[float]) -> tuple[float, float, float] | None:
    """The (psi, theta, phi) that an `orientation` gives, if it is known."""
    if isinstance(orientation, str):
        return (0, 0, 0) if one_of("orientation", orientation, ("unknown", "known")) == "known" else None
    if np.shape(orientation) != (3,):
        raise InputError(f"orientation must be 'unknown', 'known' or three angles, not {brief(orientation)}")
    psi, theta, phi = (real_number("orientation", angle) for angle in orientation)
    return psi, theta, phi


def checked_tolerance(tolerance: float) -> float:
    return real_number("tolerance", tolerance, low=0.03, high=1)


def align(
    skies: xr.Dataset,
    manifold: Mixture,
    *,
    lmax: int | None = None,
    cosmology: Cosmology | None = None,
    check_fit: bool = True,
) -> xr.Dataset:
    """Turn each sky lazily to the axes in which a manifold fits it best, inverting it for a mirror image.

    Parameters
    ----------
    skies
        A dataset with `alm(sample, [field,] lm)` in µK.
    manifold
        A manifold, or a list of which each sky takes the most probable.
    lmax
        The orientation is found from the multipoles up to this, at most 60.
    cosmology
        By default the one that the skies were simulated in, or else Planck 2018.
    check_fit
        As in `evidence`.

    Returns
    -------
    xarray.Dataset
        Skies of the same shape. They keep their parents, and drop their angles.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> torus = td.manifold("E1", L=0.3)
    >>> aligned = td.align(td.rotate(skies, seed=2), torus)
    >>> (td.evidence(aligned, torus, orientation="known").log_bayes_factor.values > 5).tolist()
    [True, True]
    """
    if isinstance(manifold, Mapping):
        raise InputError("align takes one manifold or one list of them, not a mapping")
    skies = schema.validate(skies)
    if schema.is_masked(skies):
        raise InputError("masked skies cannot be turned; `evidence` gives their best orientation")
    best = evidence(skies, manifold, lmax=lmax, cosmology=cosmology, check_fit=check_fit)
    alm = schema.lazy_alm(skies)
    axes = dimensions(schema.fields_of(skies))
    columns = [item for name in (*schema.ANGLES, "mirrored") for item in (best[name].data, axes[:1])]
    aligned = da.blockwise(_align_block, axes, alm, axes, *columns, meta=alm, token="align-skies")
    members = [manifold] if isinstance(manifold, Manifold) else manifold
    step = {"aligned_to": [member.to_dict() for member in members], "lmax": best.attrs["lmax"]}
    provenance = schema.amend_provenance(skies, lambda old: {"rotations": [*old.get("rotations", []), step]})
    skies = skies.drop_vars(schema.ANGLES, errors="ignore").assign(
        alm=(skies.alm.dims, aligned, skies.alm.attrs)
    )
    return skies.assign_coords(provenance=schema.along_sample(provenance))


def _align_block(alm: Array, *best: Array) -> Array:
    real = harmonics.to_real(by_field(alm))
    return harmonics.from_real(unturn(real, np.column_stack(best[:3]), best[3])).reshape(alm.shape)


def _mixed(scores: da.Array, manifolds: list[Manifold], mixtures: list[list[Manifold]]) -> da.Array:
    """A record for each (sky, mixture), from those for each (sky, manifold)."""
    place = {member: column for column, member in enumerate(manifolds)}
    columns = tuple(tuple(place[member] for member in mixture) for mixture in mixtures)
    _, *others = scores.dtype.descr
    dtype = np.dtype([("log_bayes_factor", float), ("member", np.int32), *others])
    return scores.rechunk({1: -1}).map_blocks(
        functools.partial(_mix_block, columns=columns, dtype=dtype),
        chunks=(scores.chunks[0], (len(mixtures),)),
        meta=np.empty((0, 0), dtype),
        token="mix-scores",
    )


def _mix_block(scores: Array, columns: Sequence[Sequence[int]], dtype: np.dtype[Any]) -> Array:
    """A mixture's Bayes factor is the mean of its members'. Its orientation is its likeliest member's."""
    mixed = np.empty((len(scores), len(columns)), dtype)
    _, *others = scores.dtype.names or ()
    for mixture, members in zip(mixed.T, columns, strict=True):
        own = scores[:, list(members)]
        logs = own["log_ratio"]
        total, likeliest = np.logaddexp.reduce(logs, axis=1), logs.argmax(axis=1)
        mixture["log_bayes_factor"] = total - math.log(len(members))
        mixture["member"] = likeliest
        for name in others:
            mixture[name] = own[name][np.arange(len(own)), likeliest]
        if "error" in others:
            mixture["error"] = (own["error"] * np.exp(logs - total[:, None])).sum(axis=1)
    return mixed
