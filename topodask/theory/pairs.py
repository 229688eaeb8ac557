"""One coset's share of a covariance, held as one function on the sphere for each pair of multipoles.

For multipoles a = (field, ℓ) and b = (field′, ℓ′), with f_ab = Σ S^{LM}_ab R_LM,

    K_{am,bm′} = (−1)^⌊(ℓ−ℓ′)/2⌋ ∫dΩ R_ℓm R_ℓ′m′ f_ab.

Only L ≤ ℓ + ℓ′ of the parity of ℓ + ℓ′ counts. Wavevectors and clones both add to S by matrix products.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from ..aliases import Floats, Integers
from ..cosmology.transfer import Transfer
from ..sphere.bessel import spherical_bessel
from ..sphere.harmonics import LMIN, real_harmonics, real_index, real_lm, real_size
from ..sphere.symmetry import AxialSymmetry

_WORKSPACE = 2**22  # numbers in a temporary array


class PairFunctions:
    """The coefficients S^{LM}_ab for a ≤ b and ℓ, ℓ′ ≤ `lmax`, of functions with a known symmetry."""

    def __init__(self, transfer: Transfer, lmax: int, symmetry: AxialSymmetry) -> None:
        self.transfer, self.lmax = transfer, lmax
        self.ell = np.tile(np.arange(LMIN, lmax + 1), len(transfer.fields))
        first, second = np.triu_indices(len(self.ell))
        # In this order the pairs that one L reaches are a run of rows.
        total = self.ell[first] + self.ell[second]
        key, degrees = total % 2 * (2 * lmax + 2) + total, np.arange(2 * lmax + 1)
        order = np.argsort(key, kind="stable")
        self.first, self.second = first[order], second[order]
        self.row_start = np.searchsorted(key[order], degrees % 2 * (2 * lmax + 2) + degrees)
        self.row_stop = np.searchsorted(key[order], (degrees % 2 + 1) * (2 * lmax + 2))
        degree, m = real_lm(2 * lmax, lmin=0)
        self.wanted = symmetry.labels(degree, m) == 0
        self.column_m = m[self.wanted]
        self.column_start = np.searchsorted(degree[self.wanted], np.arange(2 * lmax + 2))
        self.offsets = np.append(0, np.cumsum((self.row_stop - self.row_start) * np.diff(self.column_start)))

    @functools.cached_property
    def values(self) -> Floats:
        """S, as a matrix of pairs by M for each L, end to end."""
        return np.zeros(self.offsets[-1])

    def _degrees(self) -> Iterator[tuple[int, slice, slice, Floats]]:
        """For each L in use: its pairs, its harmonics and its part of S."""
        for degree in np.flatnonzero(np.diff(self.offsets)).tolist():
            rows = slice(self.row_start[degree], self.row_stop[degree])
            part = self.values[self.offsets[degree] : self.offsets[degree + 1]].reshape(
                rows.stop - rows.start, -1
            )
            yield degree, rows, slice(*self.column_start[degree : degree + 2]), part

    def _products(self, k: Floats, weight: Floats) -> Floats:
        """P Δ_a Δ_b times a weight, as (pair, k)."""
        delta = self.transfer.at(k)[:, LMIN : self.lmax + 1].reshape(len(self.ell), -1)
        products = (delta * weight)[self.first]
        products *= delta[self.second]
        return products

    def _shells(
        self, points: Floats, even: Floats, odd: Floats, most: int
    ) -> Iterator[tuple[Floats, Floats]]:
        """Batches of distinct radii, with Σ R_LM over the points at each, weighted by L's parity."""
        radius = np.linalg.norm(points, axis=1)
        order = np.argsort(radius)
        shell = np.cumsum(np.append(0, np.diff(radius[order]) > 1e-11 * radius[order][1:]))
        points = np.where(radius[:, None] > 0, points, 1.0)  # at the origin any direction serves
        is_odd = np.repeat(np.arange(2 * self.lmax + 1) % 2, np.diff(self.column_start))
        step = max(256, _WORKSPACE // 4 // len(is_odd))
        for first in range(0, shell[-1] + 1, most):
            start, stop = np.searchsorted(shell, [first, first + most])
            sums = np.zeros((len(is_odd), shell[stop - 1] + 1 - first))
            for begin in range(start, stop, step):
                part = slice(begin, min(begin + step, stop))
                chosen = order[part]
                harmonics = real_harmonics(points[chosen], 2 * self.lmax, wanted=self.wanted)
                _add_to_shells(
                    harmonics, np.stack([even[chosen], odd[chosen]]), is_odd, shell[part] - first, sums
                )
            yield radius[order[np.searchsorted(shell, first + np.arange(sums.shape[1]))]], sums

    def add_wavevectors(
        self, vectors: Floats, measure: Floats, shift: Floats, window: Callable[[Floats], Floats]
    ) -> None:
        """Add the modes k ≠ 0, each of weight `measure` (1/V on a lattice), for a coset's `shift`."""
        if not len(vectors):
            return
        phase = vectors @ shift
        most = max(256, _WORKSPACE // max(len(self.first), len(self.column_m)))
        for k, sums in self._shells(vectors, measure * np.cos(phase), measure * np.sin(phase), most):
            products = self._products(k, 32 * np.pi**4 * window(k) / k**3)
            for _, rows, columns, part in self._degrees():
                part += products[rows] @ sums[columns].T

    def add_clones(self, clones: Floats, counts: Floats, k: Floats, dk: Floats) -> None:
        """Add clones, each `counts` times, with ∫dk taken on the nodes `k` with the weights `dk`."""
        for radii, sums in self._shells(clones, counts, counts, 256):
            step = max(256, _WORKSPACE // max(len(self.first), len(radii) * (2 * self.lmax + 1)))
            for start in range(0, len(k), step):
                nodes = slice(start, start + step)
                products = self._products(k[nodes], 16 * np.pi**2 * dk[nodes] / k[nodes])
                bessel = spherical_bessel(2 * self.lmax, radii, k[nodes])
                for degree, rows, columns, part in self._degrees():
                    signed = (-1) ** (degree // 2) * sums[columns].T
                    part += np.linalg.multi_dot([products[rows], bessel[degree].T, signed])

    def strips(self) -> Iterator[tuple[int, int, Floats]]:
        """(field, ℓ, its rows of K as (m, field′, real)), filled from that multipole onwards."""
        legendre, weights = _legendre(self.lmax)
        size = real_size(self.lmax)
        starts = np.arange(len(self.ell)) // (self.lmax + 1 - LMIN) * size + real_index(self.ell, -self.ell)
        layout = (self.offsets, self.row_start, self.column_start, self.column_m)
        for multipole, ell in enumerate(self.ell.tolist()):
            pairs = np.flatnonzero(self.first == multipole)
            partners = self.second[pairs]
            strip = np.zeros((2 * ell + 1, len(self.transfer.fields) * size))
            _integrate(
                self.values,
                layout,
                legendre,
                weights,
                ell,
                pairs,
                self.ell[partners],
                starts[partners],
                strip,
            )
            yield starts[multipole] // size, ell, strip.reshape(2 * ell + 1, -1, size)


@functools.lru_cache(maxsize=4)
def _legendre(lmax: int) -> tuple[Floats, Floats]:
    """R_LM(θ, 0) at row L(L+1)/2 + M, and weights in cos θ. The integrands are even, so half the nodes do."""
    cosines, weights = (values[lmax + 1 :] for values in np.polynomial.legendre.leggauss(2 * lmax + 2))
    meridian = np.column_stack([np.sqrt(1 - cosines**2), 0 * cosines, cosines])
    return real_harmonics(meridian, 2 * lmax, wanted=real_lm(2 * lmax, lmin=0)[1] >= 0), 2 * weights


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_to_shells(
    harmonics: Floats, weights: Floats, is_odd: Integers, shell: Integers, sums: Floats
) -> None:
    for row in range(len(harmonics)):
        values, weight, target = harmonics[row], weights[is_odd[row]], sums[row]
        total = 0.0
        for i in range(len(shell)):
            total += values[i] * weight[i]
            if i + 1 == len(shell) or shell[i + 1] != shell[i]:
                target[shell[i]] += total
                total = 0.0


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _overlap(left: Floats, right: Floats, moments: Floats, present: NDArray[np.bool_], order: int) -> float:
    total = 0.0
    if present[order]:
        moment = moments[order]
        for node in range(len(left)):
            total += left[node] * right[node] * moment[node]
    return total


@numba.njit(cache=True, nogil=True, fastmath=True)
def _integrate(
    values: Floats,
    layout: Any,
    legendre: Floats,
    weights: Floats,
    ell: int,
    pairs: Integers,
    partner_ells: Integers,
    partner_starts: Integers,
    strip: Floats,
) -> None:
    offsets, row_start, column_start, column_m = layout
    for pair, other, start in zip(pairs, partner_ells, partner_starts):  # noqa: B905 (Numba has no strict)
        # ½∫dφ f cos Mφ at row M, and ½∫dφ f sin Mφ at row −M, on each ring.
        moments = np.zeros((2 * (ell + other) + 1, len(weights)))
        present = np.zeros(len(moments), np.bool_)
        for degree in range(abs(ell - other), ell + other + 1, 2):
            orders = column_m[column_start[degree] : column_start[degree + 1]]
            coefficients = values[offsets[degree] + (pair - row_start[degree]) * len(orders) :]
            for column, order in enumerate(orders):
                moment, ring = moments[order], legendre[degree * (degree + 1) // 2 + abs(order)]
                present[order], coefficient = True, coefficients[column]
                for node in range(len(weights)):
                    moment[node] += coefficient * ring[node]
        moments *= weights * (np.pi / 2 if (ell - other) // 2 % 2 == 0 else -np.pi / 2)
        moments[0] *= 2
        centre = start + other
        for m in range(ell + 1):
            left = legendre[ell * (ell + 1) // 2 + m]
            for n in range(other + 1):
                right = legendre[other * (other + 1) // 2 + n]
                cos_gap = _overlap(left, right, moments, present, abs(m - n))
                cos_sum = _overlap(left, right, moments, present, m + n)
                sin_gap = np.sign(m - n) * _overlap(left, right, moments, present, -abs(m - n))
                sin_sum = _overlap(left, right, moments, present, -m - n)
                # Where m or n is zero there is no sine, and the later lines write over the earlier.
                strip[ell - m, centre - n] = cos_gap - cos_sum
                strip[ell - m, centre + n] = sin_sum + sin_gap
                strip[ell + m, centre - n] = sin_sum - sin_gap
                strip[ell + m, centre + n] = cos_gap + cos_sum
