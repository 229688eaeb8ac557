"""The orderings of the a_lm, the real basis, and the real harmonics.

A sky is either a complex row in healpy's order (m ≥ 0, from ℓ = 0) or a real vector (from ℓ = 2) with

    x[ℓ² + ℓ + m − 4] = a_ℓ0 for m = 0,  √2 Re a_ℓm for m > 0,  −√2 Im a_ℓ|m| for m < 0,

so that T = Σ x_ℓm R_ℓm, where R_ℓm is Y_ℓ0, √2 Re Y_ℓm or √2 Im Y_ℓ|m|, with the Condon–Shortley sign.
The real vector of temperature and polarization is the T part followed by the E part.
"""

import functools
import math
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..aliases import Array, Floats, Integers
from ..errors import InputError, one_of

LMIN = 2
ORDERINGS = ("lm", "ml")


def alm_size(lmax: int) -> int:
    """The length of a healpy row."""
    return (lmax + 1) * (lmax + 2) // 2


def lmax_of(size: int) -> int:
    """The ℓmax of a healpy row of this length."""
    lmax = (math.isqrt(8 * size + 1) - 3) // 2
    if lmax < LMIN or alm_size(lmax) != size:
        raise InputError(
            f"{size} coefficients are not (lmax + 1)(lmax + 2)/2 for any lmax of at least {LMIN}"
        )
    return lmax


def healpy_index(ell: Any, m: Any, lmax: int) -> Any:
    """The place of a_ℓm, m ≥ 0, in a healpy row (Eq. 2.7)."""
    return m * (2 * lmax + 1 - m) // 2 + ell


def healpy_lm(lmax: int) -> tuple[Integers, Integers]:
    """ℓ and m along a healpy row."""
    m, ell = np.triu_indices(lmax + 1)
    return ell, m


def ordering_index(lmax: int, ordering: str, lmin: int = 0, stored_lmax: int | None = None) -> Integers:
    """Indices that take ℓ = lmin…lmax from a healpy row, ℓ-major ("lm") or m-major ("ml", healpy's own)."""
    by_ell = one_of("ordering", ordering, ORDERINGS) == "lm"
    ell, m = np.tril_indices(lmax + 1) if by_ell else healpy_lm(lmax)
    return healpy_index(ell, m, lmax if stored_lmax is None else stored_lmax)[ell >= lmin]


def real_size(lmax: int) -> int:
    """The length of one field's real vector."""
    return (lmax + 1) ** 2 - LMIN**2


def real_index(ell: Any, m: Any) -> Any:
    """The place of x_ℓm in one field's real vector."""
    return ell * ell + ell + m - LMIN**2


def real_lm(lmax: int, lmin: int = LMIN) -> tuple[Integers, Integers]:
    """ℓ and m along one field's real vector."""
    ell = np.repeat(np.arange(lmin, lmax + 1), 2 * np.arange(lmin, lmax + 1) + 1)
    return ell, np.arange(len(ell)) + lmin**2 - ell * (ell + 1)


@functools.cache
def real_layout(lmax: int) -> tuple[Integers, Floats]:
    """(place, scale) with x = row[place] · scale, for a healpy row viewed as alternating Re and Im."""
    ell, m = real_lm(lmax)
    return 2 * healpy_index(ell, abs(m), lmax) + (m < 0), np.where(m == 0, 1.0, math.sqrt(2) * np.sign(m))


def to_real(alm: Array) -> Array:
    """Healpy rows (..., lm) as real vectors (..., real), at the same precision."""
    place, scale = real_layout(lmax_of(alm.shape[-1]))
    real = np.take(np.ascontiguousarray(alm).view(alm.real.dtype), place, axis=-1)
    real *= scale.astype(real.dtype)
    return real


def from_real(real: Array) -> Array:
    """Real vectors (..., real) as healpy rows (..., lm), at the same precision."""
    lmax = math.isqrt(real.shape[-1] + LMIN**2) - 1
    place, scale = real_layout(lmax)
    source, factor = np.zeros(2 * alm_size(lmax), int), np.zeros(2 * alm_size(lmax), real.dtype)
    source[place], factor[place] = np.arange(len(place)), 1 / scale
    parts = np.take(real, source, axis=-1)  # a gather is several times faster than a scatter
    parts *= factor
    return parts.view(np.result_type(real.dtype, np.complex64))


def complex_basis(lmax: int) -> Any:
    """The sparse unitary U with a = U x, where a runs over all m at index ℓ² + ℓ + m − 4."""
    import scipy.sparse

    ell, m = real_lm(lmax)
    sign = np.where(m < 0, (-1.0) ** m, 1.0) / math.sqrt(2)
    cosine, sine = np.where(m == 0, 1.0, sign), -1j * np.sign(m) * sign
    rows = np.tile(np.arange(len(m)), 2)
    columns = np.concatenate([real_index(ell, abs(m)), real_index(ell, -abs(m))])
    return scipy.sparse.csr_array((np.concatenate([cosine, sine]), (rows, columns)))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _fill_harmonics(units: Floats, lmax: int, rows: Integers, out: Array) -> None:
    # The recurrence runs on R_ℓm / sin^m θ, and (x + iy)^m restores the rest.
    for start in range(0, units.shape[1], 512):
        x, y, z = units[0, start : start + 512], units[1, start : start + 512], units[2, start : start + 512]
        count = len(x)
        cosine, sine = np.ones(count), np.zeros(count)
        diagonal = math.sqrt(1 / (4 * math.pi))
        for m in range(lmax + 1):
            if m > 0:
                diagonal *= -math.sqrt((2 * m + 1) / (2 * m) * (2 if m == 1 else 1))
                cosine, sine = cosine * x - sine * y, sine * x + cosine * y
            ells = np.arange(m, lmax + 1)
            if max(rows[ells * ells + ells - m].max(), rows[ells * ells + ells + m].max()) < 0:
                continue
            previous, current = np.zeros(count), np.full(count, diagonal)
            for ell in range(m, lmax + 1):
                if ell > m:
                    a = math.sqrt((4 * ell * ell - 1) / (ell * ell - m * m))
                    b = math.sqrt(((ell - 1) ** 2 - m * m) / (4 * (ell - 1) ** 2 - 1))
                    for i in range(count):
                        previous[i] = a * (z[i] * current[i] - b * previous[i])
                    previous, current = current, previous
                for row, azimuthal in (
                    (rows[ell * ell + ell - m], sine),
                    (rows[ell * ell + ell + m], cosine),
                ):
                    if row >= 0:
                        target = out[row, start:]
                        for i in range(count):
                            target[i] = current[i] * azimuthal[i]


def real_harmonics(
    directions: Array,
    lmax: int,
    dtype: DTypeLike = np.float64,
    *,
    wanted: NDArray[np.bool_] | None = None,
) -> Array:
    """R_ℓm at non-zero vectors (n, 3), as (real, n). Good to ℓ = 1,000.

    `wanted`, a mask over ℓ² + ℓ + m from ℓ = 0, chooses other rows than those of ℓ ≥ 2.
    """
    if wanted is None:
        wanted = np.arange((lmax + 1) ** 2) >= LMIN**2
    units = np.ascontiguousarray(
        (directions / np.linalg.norm(directions, axis=1, keepdims=True)).T, np.float64
    )
    out = np.empty((np.count_nonzero(wanted), len(directions)), dtype)
    _fill_harmonics(units, lmax, np.where(wanted, np.cumsum(wanted) - 1, -1), out)
    return out
