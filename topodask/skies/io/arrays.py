"""A user's own coefficients as a dataset of skies."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ...aliases import Array
from ...errors import InputError
from ...sphere import harmonics
from ...sphere.fields import checked_fields, is_polarized
from .. import schema
from ..keys import factorize
from . import units

DEFAULT_LABEL = "sky"

# D_ℓ in µK² that passes for µK. The CMB has 1e3, so this takes toy skies too, yet no sky in mK or nK.
_PLAUSIBLE_POWER = (1e-2, 1e8)
_POLARIZED_SHARE = 0.02  # E and B have less of the temperature's power than this, even with WMAP's noise


def as_skies(
    alm: ArrayLike,
    label: str | Sequence[str] | None = None,
    *,
    unit: str | None = None,
    fields: str | None = None,
) -> xr.Dataset:
    """Make a dataset from your own coefficients. The monopole and the dipole are removed.

    Parameters
    ----------
    alm
        Complex, in healpy's order: (lm,), (sample, lm) or (sample, field, lm). The fields are T and E, or
        healpy's T, E and B, whose B is dropped.
    label
        One name for all skies, or one for each.
    unit
        "K", "mK" or "uK". Without it the coefficients are taken as µK, and refused if their power makes that
        unlikely.
    fields
        "T" or "TE"; by default as the shape says. One sky's (field, lm) needs "TE".

    Returns
    -------
    xarray.Dataset
        `alm(sample, [field,] lm)` in µK. A sky's `parent` is the hash of its coefficients.

    Examples
    --------
    >>> skies = td.simulate({"torus": td.manifold("E1", L=0.3)}, n=2, lmax=8, seed=1)
    >>> td.as_skies(1e-6 * skies.alm.values, label="mine", unit="K").label.values.tolist()
    ['mine', 'mine']
    """
    rows = coefficient_rows(alm, fields)
    if np.ndim(alm) == 2 and np.ndim(np.array(label, object)) == 0:
        refuse_fields_as_skies(rows, "alm")
    if unit is not None:
        rows *= units.microkelvin_per(unit)
    # A pattern of a few multipoles has a median of zero, and says nothing about its unit.
    elif (power := np.median(units.plateau(rows))) and not _PLAUSIBLE_POWER[0] <= power <= _PLAUSIBLE_POWER[
        1
    ]:
        raise InputError(f"{units.wrong_unit('alm', 'uK', power)}, or say unit='uK' if that is right")
    return own_skies(rows, label, {"method": "array"})


def refuse_fields_as_skies(rows: NDArray[np.complex64], name: str) -> None:
    """Refuse two or three rows of temperature that look like healpy's (T, E) or (T, E, B) of one sky."""
    if rows.ndim != 2 or len(rows) not in (2, 3):
        return
    first, *others = (units.plateau(row[None]).sum() for row in rows)
    if max(others) < _POLARIZED_SHARE * first:
        raise InputError(
            f"{name}: these {len(rows)} rows look like T and the polarization of one sky; give fields='TE',"
            " or the first row alone (column=0 of a file). Separate skies may have the shape (sample, 1, lm)"
        )


def coefficient_rows(alm: ArrayLike, fields: str | None = None) -> NDArray[np.complex64]:
    """A checked copy of `alm` as (sample, [field,] lm), without monopole, dipole and B modes."""
    try:
        given = np.asarray(alm)
    except ValueError as error:
        raise InputError("alm must be an array whose rows have one length") from error
    if given.dtype.kind != "c":
        raise InputError(
            f"alm must be complex coefficients, not {given.dtype}; read_sky reads maps and files"
        )
    given = _wanted_fields(given, fields)
    ell, m = harmonics.healpy_lm(harmonics.lmax_of(given.shape[-1]))
    with np.errstate(over="ignore"):
        rows = np.array(given, np.complex64, order="C")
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


def _wanted_fields(alm: Array, fields: str | None) -> Array:
    """A view of `alm` as (sample, lm) for "T", or as (sample, 2, lm) for "TE"."""
    has_several = alm.ndim == 3 and alm.shape[1] > 1
    polarized = has_several if fields is None else is_polarized(checked_fields(fields))
    if alm.size and alm.ndim in (1, 2, 3):
        if alm.ndim == 3:
            skies = alm
        else:
            skies = np.atleast_2d(alm)[None] if polarized else np.atleast_2d(alm)[:, None]
        if polarized and skies.shape[1] in (2, 3):
            return skies[:, :2]
        if not polarized and skies.shape[1] <= 3:
            return skies[:, 0]
    shapes = (
        "(sample, field, lm) or (field, lm), with T, E and maybe B" if polarized else "(sample, lm) or (lm,)"
    )
    raise InputError(f"alm must have the shape {shapes}, not {alm.shape}")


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
