"""zᵀK(d)z for every translation d at once, where K(d) is that clone's term of the covariance.

With φ(k) = Σ (−i)^ℓ √P Δ_ℓ(k) z_ℓm Y_ℓm(k̂), the primordial field that the filtered sky z implies, it is

    S(d) = 4π ∫dk/k ∫dΩ |φ|² exp(ik·d) = 16π² Σ_LM i^L Y_LM(d̂) ∫dk/k j_L(k|d|) g_LM(k)

for the coefficients g_LM of |φ|² on each shell of k. This is Eq. 26 of docs/methods.md. Only even L occur, so
half of each sphere is enough.

ducc0 transforms one map at a time. Here hundreds share each Legendre matrix, which is several times as fast.
"""

import functools
import math
from collections.abc import Iterator

import ducc0
import numpy as np
import scipy.fft

from ...aliases import Array, Floats, Singles
from ...cosmology.parameters import Cosmology
from ...cosmology.transfer import transfer_functions
from ...sphere import harmonics
from ...sphere.bessel import spherical_bessel
from .grids import distances_for, legendre_of, reach_for, singles, step_of_k

_ALIAS_MARGIN = 1.02
_SHELLS_A_BATCH, _DISTANCES_A_BATCH = 32, 32  # tuned


class TranslationScan:
    """S at the `distances`, toward `directions_for` its ℓmax, which cover the northern hemisphere."""

    def __init__(self, cosmology: Cosmology, lmax: int, fields: str, reach: float, distances: Floats) -> None:
        self.lmax, self.distances = lmax, distances
        transfer, diameter = transfer_functions(cosmology, lmax, fields), cosmology.lss_diameter
        step = step_of_k(cosmology, distances[-1], _ALIAS_MARGIN)
        k = np.arange(step, 2 * reach / diameter, step)
        self._transfer = singles(transfer.at(k) * (-1) ** (np.arange(lmax + 1) // 2)[:, None])
        self._radial = np.empty((lmax + 1, len(distances), len(k)), np.float32)  # (L/2, distance, shell)
        weights = 16 * np.pi**2 * (-1) ** np.arange(lmax + 1)[:, None] * step / k
        for place, distance in enumerate(distances):
            self._radial[:, place] = singles(
                weights * spherical_bessel(2 * lmax, np.array([distance * diameter]), k)[::2, 0]
            )

        cosines, ring_weights = (each[lmax + 1 :] for each in np.polynomial.legendre.leggauss(2 * lmax + 2))
        self._longitudes = scipy.fft.next_fast_len(4 * lmax + 1, real=True)
        self._synthesis = [_legendre(cosines, lmax, parity) for parity in (0, 1)]
        areas = (4 * np.pi * ring_weights / self._longitudes).astype(np.float32)  # both hemispheres
        self._analysis = [table * areas for table in _legendre(cosines, 2 * lmax, 0)]
        colatitudes, self._rings = _northern_rings(lmax)
        self._toward_clones = _legendre(np.cos(colatitudes), 2 * lmax, 0)
        self._starts = np.cumsum([0, *map(len, self._analysis)])  # of each M among the rows (M, even L)

    def __call__(self, filtered: Array) -> Iterator[Singles]:
        """S (direction) at each distance in turn, for healpy rows z as (field, lm)."""
        at_distances = self._radial_integral(self._squared_field(filtered))
        for first in range(0, len(self.distances), _DISTANCES_A_BATCH):
            batch = at_distances[:, first : first + _DISTANCES_A_BATCH].view(np.float32)
            by_ring = np.empty(
                (len(self._toward_clones), len(self._rings["nphi"]), batch.shape[1]), np.float32
            )
            for order, table in enumerate(self._toward_clones):
                np.matmul(table.T, batch[self._starts[order] : self._starts[order + 1]], out=by_ring[order])
            yield from ducc0.sht.leg2map(leg=by_ring.view(np.complex64).T, **self._rings)

    def _squared_field(self, filtered: Array) -> Array:
        """g as (row, shell). The even multipoles make φ's real part, and the odd ones its imaginary part."""
        ell, shells = harmonics.healpy_lm(self.lmax)[0], self._transfer.shape[-1]
        filtered, squared = filtered.astype(np.complex64), np.empty((self._starts[-1], shells), np.complex64)
        for first in range(0, shells, _SHELLS_A_BATCH):
            batch = slice(first, first + _SHELLS_A_BATCH)
            field = (filtered[..., None] * self._transfer[:, ell, batch]).sum(axis=0)
            power, imaginary = (self._on_the_shells(field, parity) for parity in (0, 1))
            power *= power
            power += np.square(imaginary, out=imaginary)
            by_ring = scipy.fft.rfft(power, axis=0).view(np.float32)
            target = squared[:, batch].view(np.float32)
            for order, table in enumerate(self._analysis):
                np.matmul(table, by_ring[order], out=target[self._starts[order] : self._starts[order + 1]])
        return squared

    def _on_the_shells(self, field: Array, parity: int) -> Singles:
        """One parity's multipoles of healpy columns (lm, shell), as (longitude, northern ring, shell)."""
        by_ring = np.zeros((self._longitudes // 2 + 1, self.lmax + 1, field.shape[1]), np.complex64)
        for m, table in enumerate(self._synthesis[parity]):
            lowest, end = (
                harmonics.healpy_index(ell, m, self.lmax) for ell in (m + (m + parity) % 2, self.lmax + 1)
            )
            np.matmul(table.T, field[lowest:end:2].view(np.float32), out=by_ring[m].view(np.float32))
        return scipy.fft.irfft(by_ring, self._longitudes, axis=0, norm="forward")

    def _radial_integral(self, squared: Array) -> Array:
        """16π² i^L ∫dk/k j_L g_LM, as (row, distance)."""
        result = np.empty((len(squared), len(self.distances)), np.complex64)
        for half, radial in enumerate(self._radial):
            orders = np.arange(2 * half + 1)
            rows = self._starts[orders] + half - (orders + 1) // 2
            by_shell = np.ascontiguousarray(squared[rows].T).view(np.float32)
            result[rows] = (radial @ by_shell).view(np.complex64).T
        return result


def _northern_rings(lmax: int) -> tuple[Floats, dict[str, Array]]:
    """Their colatitudes, and ducc0's description of them. Unlike HEALPix's, each has a quick length."""
    count = math.ceil(np.pi / 2 * lmax)  # so that points are 1/ℓmax apart
    colatitudes = (np.arange(count) + 0.5) * np.pi / 2 / count
    sizes = [scipy.fft.next_fast_len(math.ceil(4 * count * sine), real=True) for sine in np.sin(colatitudes)]
    starts = np.cumsum([0, *sizes[:-1]]).astype(np.uintp)
    return colatitudes, {"nphi": np.array(sizes, np.uintp), "phi0": np.zeros(count), "ringstart": starts}


def directions_for(lmax: int) -> Floats:
    """Unit vectors (direction, 3). S is the same for the opposite ones."""
    colatitudes, rings = _northern_rings(lmax)
    sizes = rings["nphi"].astype(int)
    longitudes = np.concatenate([np.arange(size) * 2 * np.pi / size for size in sizes])
    return ducc0.healpix.ang2vec(np.column_stack([np.repeat(colatitudes, sizes), longitudes]))


@functools.lru_cache(maxsize=1)
def translation_scan(cosmology: Cosmology, lmax: int, fields: str) -> TranslationScan:
    return TranslationScan(cosmology, lmax, fields, reach_for(lmax), distances_for(lmax))


def _legendre(cosines: Floats, lmax: int, parity: int) -> list[Singles]:
    """For each m, Y_ℓm(θ, 0) as (ℓ of this parity, ring)."""
    return [legendre_of(cosines, lmax, m)[(m + parity) % 2 :: 2].copy() for m in range(lmax + 1)]
