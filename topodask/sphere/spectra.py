"""The spectra that skies have, as against those that a theory gives them."""

import math

import numba
import numpy as np

from ..aliases import Array, Floats
from .fields import by_field
from .harmonics import LMIN, lmax_of, real_index


def measured_spectra(alm: Array) -> Floats:
    """Ĉ_ℓ = Σ_m Re(a_ℓm b*_ℓm) / (2ℓ + 1) of healpy rows (sky, [field,] lm), as (sky, field, field, ℓ).

    ℓ runs from 0, and the monopole and dipole count as zero. No rotation or reflection changes the result.
    """
    rows = np.ascontiguousarray(by_field(alm))
    lmax = lmax_of(rows.shape[-1])
    spectra = _sum_over_m(rows, lmax) / (2 * np.arange(lmax + 1) + 1)
    spectra[..., :LMIN] = 0
    return spectra


def mean_over_m(values: Array) -> Floats:
    """The mean within each ℓ of any numbers along a real vector (..., real), as (..., ℓ from 0)."""
    ell = np.arange(LMIN, math.isqrt(values.shape[-1] + LMIN**2))
    means = np.zeros((*values.shape[:-1], ell[-1] + 1))
    means[..., LMIN:] = np.add.reduceat(values, real_index(ell, -ell), axis=-1) / (2 * ell + 1)
    return means


def band_powers(spectra: Array) -> Floats:
    """D_ℓ = ℓ(ℓ + 1) C_ℓ / 2π of spectra (..., ℓ from 0)."""
    ell = np.arange(spectra.shape[-1])
    return spectra * ell * (ell + 1) / (2 * np.pi)


@numba.njit(cache=True, nogil=True)
def _sum_over_m(alm: Array, lmax: int) -> Floats:
    skies, fields, _ = alm.shape
    sums = np.zeros((skies, fields, fields, lmax + 1))
    for sky, first, second in np.ndindex(skies, fields, fields):
        start = 0
        for m in range(lmax + 1):
            weight = 2.0 if m else 1.0  # a_ℓ,−m is not stored
            a, b, total = alm[sky, first, start:], alm[sky, second, start:], sums[sky, first, second, m:]
            for i in range(len(total)):
                total[i] += weight * (np.float64(a[i].real) * b[i].real + np.float64(a[i].imag) * b[i].imag)
            start += len(total)
    return sums
