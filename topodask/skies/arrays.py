"""A user's own coefficients as a dataset of skies."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError, one_of
from ..physics import harmonics
from . import schema
from .keys import factorize
from .units import check_power, microkelvin_per

DEFAULT_LABEL = "sky"

# D_ℓ in µK² that passes for µK. The CMB has 1e3, so this takes toy skies too, yet no sky in mK or nK.
_PLAUSIBLE_POWER = (1e-2, 1e8)


def as_skies(
    alm: ArrayLike,
    label: str | Sequence[str] | None = None,
    *,
    unit: str | None = None,
    fields: str | None = None,
) -> xr.Dataset:
    """Make a dataset from complex coefficients in healpy's order, (lm,) or (sample, lm).

    With temperature and E modes the shape is (sample, 2, lm), or (2, lm) together with `fields="TE"`. `label`
    is one name for all skies or one for each. The monopole and the dipole are removed. `unit` is "K", "mK" or
    "uK". Without it the coefficients are taken as µK, and refused if their power rules that out.
    """
    rows = coefficient_rows(alm, fields)
    if unit is None:
        check_power(rows, "alm", "uK", _PLAUSIBLE_POWER)
    else:
        rows *= microkelvin_per(unit)
    return own_skies(rows, label, {"method": "array"})


def coefficient_rows(alm: ArrayLike, fields: str | None = None) -> NDArray[np.complex64]:
    """A checked copy of `alm` as (sample, [field,] lm), without monopole and dipole."""
    try:
        given = np.asarray(alm)
    except ValueError as error:
        raise InputError("alm must be an array whose rows have one length") from error
    if given.dtype.kind != "c":
        raise InputError(
            f"alm must be complex coefficients, not {given.dtype}; read_sky reads maps and files"
        )
    polarized = given.ndim == 3 if fields is None else one_of("fields", fields, harmonics.FIELDS) == "TE"
    rank = 3 if polarized else 2
    if given.ndim not in (rank - 1, rank) or given.size == 0 or (polarized and given.shape[-2] != 2):
        shapes = "(sample, 2, lm) or (2, lm) for T and E" if polarized else "(sample, lm) or (lm,)"
        raise InputError(f"alm must have the shape {shapes}, not {given.shape}")
    ell, m = harmonics.healpy_lm(harmonics.lmax_of(given.shape[-1]))
    with np.errstate(over="ignore"):
        rows = np.array(given, np.complex64, order="C", ndmin=rank)
    if not np.isfinite(rows).all():
        raise InputError("alm must be finite, but it holds NaN or infinity")
    rows[..., ell < harmonics.LMIN] = 0
    axial = rows[..., m == 0]
    if np.abs(axial.imag).max() > 1e-4 * np.abs(axial).max():
        raise InputError(
            "alm: the m = 0 coefficients of a real sky are real, and these are not;"
            " the order must be healpy's, with ℓ = 0…lmax for m = 0 first"
        )
    rows[..., m == 0] = axial.real
    return rows


def own_skies(
    rows: NDArray[np.complex64], label: str | Sequence[str] | None, recipe: Mapping[str, Any]
) -> xr.Dataset:
    """A dataset of skies that were not simulated here. A sky's parent is the hash of its coefficients."""
    labels = np.array(DEFAULT_LABEL if label is None else label, object)
    if labels.shape not in ((), (len(rows),)):
        raise InputError(
            f"label must be one name or one for each of the {len(rows)} skies, not {labels.size}"
        )
    names, codes = factorize(np.broadcast_to(labels, len(rows)))
    # Classes are often numbered, and a number is a fair name.
    names = [schema.class_name(str(name) if isinstance(name, int | np.integer) else name) for name in names]
    hashes = b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows)
    coordinates = {
        "label": np.array(names, object)[codes],
        "manifold": np.zeros(len(rows), np.int32),
        "parent": np.frombuffer(hashes, "<i8").copy(),
        "provenance": np.repeat(np.array([schema.new_record(recipe)], object), len(rows)),
    }
    return schema.build(rows, coordinates)
