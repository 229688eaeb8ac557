"""The Bayes factor of each sky for a manifold against the covering space, and its best orientation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from numpy.typing import NDArray

from ..cosmology.parameters import Cosmology
from ..errors import InputError, one_of
from ..files import require_memory
from ..geometry.manifolds import Manifold
from ..skies import schema
from ..skies.origins import checked_alm, fit_test
from ..sphere import harmonics
from ..sphere.symmetry import unturn
from ..theory.covariance import MAX_COVARIANCE_LMAX
from ..theory.interface import checked
from .likelihood import QuadraticForm, likelihood_ratio
from .so3.orientations import MAX_ORIENTATION_LMAX, Template, average_over_orientations

Model = Manifold | Sequence[Manifold]
"""One manifold, or a list of them with equal prior weights."""

_KNOWN = np.dtype([("log_bayes_factor", float), ("member", np.int32)])
_UNKNOWN = np.dtype(
    _KNOWN.descr
    + [(name, float) for name in ("error", "log_max_ratio", *schema.ANGLES)]
    + [("mirrored", bool)]
)
_TASK_SKIES = 128  # at ℓmax = 30, about half a second for each cube
_TASK_BYTES = 2**30  # of the manifolds that one task holds
_MAY_BE_SINGULAR = 0.15  # the nearest clone, in L_LSS


def evidence(
    skies: xr.Dataset,
    manifold: Model | Mapping[Any, Model],
    *,
    orientation: str = "unknown",
    mirror_images: bool = True,
    lmax: int | None = None,
    cosmology: Cosmology | None = None,
    check_fit: bool = True,
) -> xr.Dataset:
    """The exact `log_bayes_factor` of each sky for `manifold` against E18, as a lazy dataset.

    A list of manifolds is their mixture, and `member` is the most probable of them. A mapping from names to
    either adds the dimension `model`. `orientation="known"` takes the sky's axes to be the manifold's, and
    "unknown" averages over all rotations and, unless `mirror_images=False`, the mirror image. It also gives
    the `error` of that average, and the best orientation: `psi`, `theta` and `phi` turn an aligned sky,
    inverted first if `mirrored`, into this one. `log_max_ratio` is the log likelihood ratio there, which is
    not evidence. The cosmology defaults to that of the skies. Call `.compute()` before reading several
    variables.

    A sky whose spectra fit neither E18, nor any of the manifolds, nor its own provenance is refused when
    the result is computed. `check_fit=False` scores it all the same, to study what such a sky does.
    """
    skies = schema.validate(skies)
    unknown = one_of("orientation", orientation, ("unknown", "known")) == "unknown"
    if not schema.is_ideal(skies):
        raise InputError(
            "these skies were seen through a mask or with noise, so the full-sky Bayes factor does not "
            "apply; use topodask.search, which calibrates a statistic on simulations"
        )
    skies = schema.truncate(skies, schema.lmax_of(skies) if lmax is None else lmax)
    limit = MAX_ORIENTATION_LMAX if unknown else MAX_COVARIANCE_LMAX
    if schema.lmax_of(skies) > limit:
        raise InputError(
            f"lmax must be at most {limit} with the orientation {orientation}, not {schema.lmax_of(skies)}; "
            f"pass lmax={limit} or less"
        )
    models = list(manifold.values()) if isinstance(manifold, Mapping) else [manifold]
    mixtures = [list(model) if isinstance(model, list | tuple) else [model] for model in models]
    if not mixtures or not all(mixtures):
        raise InputError("manifold: give at least one manifold, in every list")
    cosmology = cosmology or schema.cosmology_of(skies)
    scores = _scores(skies, mixtures, cosmology, unknown, bool(mirror_images), bool(check_fit))
    variables = {name: (("sample", "model"), scores[name]) for name in scores.dtype.names}
    coords: dict[Any, Any] = {
        name: values.variable
        for name, values in skies.coords.items()
        if values.dims == ("sample",) and name not in variables and name != "provenance"
    }
    result = xr.Dataset(
        variables, coords, {"orientation": orientation.lower(), "lmax": schema.lmax_of(skies)}
    )
    return (
        result.assign_coords(model=list(manifold)) if isinstance(manifold, Mapping) else result.isel(model=0)
    )


def align(
    skies: xr.Dataset, manifold: Model, *, lmax: int | None = None, cosmology: Cosmology | None = None
) -> xr.Dataset:
    """Turn each sky lazily to the axes in which `manifold` fits it best, inverting it for a mirror image.

    The orientation is found from ℓ ≤ `lmax`. The result keeps its parents, and drops their angles.
    """
    if isinstance(manifold, Mapping):
        raise InputError("align takes one manifold or one list of them, not a mapping")
    skies = schema.validate(skies)
    best = evidence(skies, manifold, lmax=lmax, cosmology=cosmology)
    alm = schema.lazy_alm(skies)
    axes = _axes(alm)
    columns = [item for name in (*schema.ANGLES, "mirrored") for item in (best[name].data, "s")]
    aligned = da.blockwise(_align_block, axes, alm, axes, *columns, meta=alm._meta, token="align-skies")
    members = [manifold] if isinstance(manifold, Manifold) else manifold
    step = {"aligned_to": [member.to_dict() for member in members], "lmax": best.attrs["lmax"]}
    provenance = schema.amend_provenance(skies, lambda old: {"rotations": [*old.get("rotations", []), step]})
    skies = skies.drop_vars(schema.ANGLES, errors="ignore").assign(
        alm=(skies.alm.dims, aligned, skies.alm.attrs)
    )
    return skies.assign_coords(provenance=schema.along_sample(provenance))


def _axes(alm: da.Array) -> str:
    return "sfl" if alm.ndim == 3 else "sl"


def _align_block(alm: NDArray[Any], *best: NDArray[Any]) -> NDArray[Any]:
    real = harmonics.to_real(alm.reshape(len(alm), -1, alm.shape[-1]))
    return harmonics.from_real(unturn(real, np.column_stack(best[:3]), best[3])).reshape(alm.shape)


def _scores(
    skies: xr.Dataset,
    mixtures: list[list[Any]],
    cosmology: Cosmology | None,
    unknown: bool,
    mirrors: bool,
    check_fit: bool,
) -> da.Array:
    """A record for each (sky, mixture). Each manifold is prepared once, and many share the work on a sky."""
    lmax, fields = schema.lmax_of(skies), schema.fields_of(skies)
    for mixture in mixtures:
        for member in mixture:
            _, cosmology, _, _ = checked(member, cosmology, lmax, fields)
    assert cosmology is not None
    manifolds = list(dict.fromkeys(member for mixture in mixtures for member in mixture))
    matrix_bytes = 8 * (len(fields) * harmonics.real_size(lmax)) ** 2
    require_memory(f"the evidence at lmax={lmax}", 4 * matrix_bytes + unknown * 1.1 * lmax**5)
    for member in manifolds:
        if member.group(cosmology).nearest_clone() < _MAY_BE_SINGULAR * cosmology.lss_diameter:
            likelihood_ratio(member, cosmology, lmax, fields)  # to refuse now, and not in some task

    alm = schema.lazy_alm(skies)
    if check_fit:
        alm = checked_alm(alm, fit_test(skies, manifolds, cosmology))
    if unknown:
        most = max(32, _TASK_SKIES // len(manifolds))
        pieces = [min(most, size - start) for size in alm.chunks[0] for start in range(0, size, most)]
        alm = alm.rechunk({0: tuple(pieces)})
    dtype, parts = _UNKNOWN if unknown else _KNOWN, []
    step = max(1, _TASK_BYTES // matrix_bytes)
    for start in range(0, len(manifolds), step):
        inputs = [
            (member, cosmology, lmax, fields, unknown, mirrors) for member in manifolds[start : start + step]
        ]
        prepared = [
            dask.delayed(_prepare)(*each, dask_key_name=f"prepare-likelihood-{tokenize(each)}")
            for each in inputs
        ]
        arguments = [alm, _axes(alm), *[item for each in prepared for item in (each, None)]]
        layout = {"new_axes": {"m": len(prepared)}, "concatenate": True, "meta": np.empty((0, 0), dtype)}
        parts.append(da.blockwise(_score_block, "sm", *arguments, token="score-skies", **layout))
    place = {member: column for column, member in enumerate(manifolds)}
    columns = tuple(tuple(place[member] for member in mixture) for mixture in mixtures)
    scores = da.concatenate(parts, axis=1).rechunk({1: -1})
    chunks = scores.chunks[0], (len(mixtures),)
    return scores.map_blocks(_mix, columns=columns, chunks=chunks, meta=scores._meta, token="mix-scores")


def _prepare(
    manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str, unknown: bool, mirrors: bool
) -> Any:
    form = likelihood_ratio(manifold, cosmology, lmax, fields)
    return Template(form, lmax, mirror_images=mirrors) if unknown else form


def _score_block(alm: NDArray[Any], *prepared: Any) -> NDArray[Any]:
    if not np.isfinite(alm).all():
        raise InputError("alm must be finite, and these skies hold NaN or infinity")
    real = harmonics.to_real(alm)
    real = real.reshape(len(real), math.prod(real.shape[1:]))
    if isinstance(prepared[0], QuadraticForm):
        scores = np.zeros((len(alm), len(prepared)), _KNOWN)
        scores["log_bayes_factor"] = np.column_stack([form(real) for form in prepared])
        return scores
    found = average_over_orientations(real, prepared)
    values = found.log_mean, 0, found.error, found.log_max, *np.moveaxis(found.angles, -1, 0), found.mirrored
    scores = np.zeros((len(alm), len(prepared)), _UNKNOWN)
    for name, value in zip(_UNKNOWN.names or (), values, strict=True):
        scores[name] = value
    return scores


def _mix(scores: NDArray[Any], columns: Sequence[Sequence[int]]) -> NDArray[Any]:
    mixed = np.empty((len(scores), len(columns)), scores.dtype)
    for model, members in zip(mixed.T, columns, strict=True):
        own = scores[:, list(members)]
        logs = own["log_bayes_factor"]
        total = np.logaddexp.reduce(logs, axis=1)
        model[:] = own[np.arange(len(own)), logs.argmax(axis=1)]
        model["member"], model["log_bayes_factor"] = logs.argmax(axis=1), total - math.log(len(members))
        if scores.dtype == _UNKNOWN:
            model["error"] = (own["error"] * np.exp(logs - total[:, None])).sum(axis=1)
    return mixed
