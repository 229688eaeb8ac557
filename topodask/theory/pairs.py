"""One coset's share of a covariance, held as one function on the sphere for each pair of multipoles.

In Eq. 2.6 of the paper, m and m′ enter only through two harmonics of one direction, k̂. So for multipoles
a = (field, ℓ) and b = (field′, ℓ′), all the rest can be gathered in one function f_ab = Σ_LM S^{LM}_ab R_LM:

    K_{am,bm′} = (−1)^⌊(ℓ−ℓ′)/2⌋ ∫dΩ R_ℓm R_ℓ′m′ f_ab                            (Eq. 4 of docs/methods.md)

Wavevectors k add to S by Eq. 5, and the observer's clones d by Eq. 7:

    S^{LM}_ab += 32π⁴/V  P Δ_a Δ_b / k³  R_LM(k̂)  × cos k·T for even L, and sin k·T for odd L
    S^{LM}_ab += 16π² (−1)^⌊L/2⌋ R_LM(d̂) ∫dk/k P Δ_a Δ_b j_L(k|d|)

Each is a factor of (pair, |k|) times a factor of (|k|, LM), so for each L it is a matrix product.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ..aliases import Floats, Integers
from ..cosmology.transfer import Transfer
from ..sphere.bessel import spherical_bessel
from ..sphere.harmonics import LMIN, real_harmonics, real_index, real_lm, real_size
from ..sphere.symmetry import AxialSymmetry

_MODE_FACTOR = (4 * np.pi) ** 2 * 2 * np.pi**2  # Eq. 2.6
_CLONE_FACTOR = _MODE_FACTOR * 4 * np.pi / (2 * np.pi) ** 3  # times the plane wave's 4π, and d³k/(2π)³
_SAME_RADIUS = 1e-11  # a relative difference that is only rounding

# These two are tuned, and change only the speed and the memory.
_WORKSPACE = 2**22  # numbers in a temporary array
_LEAST_BATCH = 256


class _Layout(NamedTuple):
    """Where S^{LM}_ab stands in one flat array: for each L a matrix of pairs by M, end to end.

    The pairs are sorted by the parity of ℓ + ℓ′, and then by ℓ + ℓ′. Eq. 4 sees only the L of that parity up
    to that sum, so the pairs that need one L are a run. The columns are the (L, M) that symmetry allows.
    """

    first_pair: Integers
    """Of each L's run."""
    end_pair: Integers
    first_column: Integers
    """Of each L, and then the end."""
    column_m: Integers
    offsets: Integers
    """Where each L's matrix starts, and then the end."""


class PairFunctions:
    """The coefficients S^{LM}_ab for a ≤ b and ℓ, ℓ′ ≤ `lmax`, of functions with a known symmetry.

    Multipoles are numbered by field and then by ℓ. Pair n joins the multipoles `first[n]` and `second[n]`.
    """

    def __init__(self, transfer: Transfer, lmax: int, symmetry: AxialSymmetry) -> None:
        self.transfer, self.lmax = transfer, lmax
        self.ell = np.tile(np.arange(LMIN, lmax + 1), len(transfer.fields))
        degrees = np.arange(2 * lmax + 1)

        def evens_first(number: Integers) -> Integers:
            return number % 2 * len(degrees) + number

        first, second = np.triu_indices(len(self.ell))
        keys = evens_first(self.ell[first] + self.ell[second])
        order = np.argsort(keys, kind="stable")
        self.first, self.second = first[order], second[order]
        first_pair = np.searchsorted(keys[order], evens_first(degrees))
        even_pairs = np.count_nonzero(keys < len(degrees))
        end_pair = np.where(degrees % 2 == 0, even_pairs, len(keys))

        degree, m = real_lm(2 * lmax, lmin=0)
        self._allowed = symmetry.labels(degree, m) == 0
        first_column = np.searchsorted(degree[self._allowed], np.arange(len(degrees) + 1))
        offsets = np.append(0, np.cumsum((end_pair - first_pair) * np.diff(first_column)))
        self._layout = _Layout(first_pair, end_pair, first_column, m[self._allowed], offsets)
        self.harmonic_count, self.size = int(first_column[-1]), int(offsets[-1])

    @functools.cached_property
    def values(self) -> Floats:
        """S, flat. It is made on first use, since the choice of a split needs only its `size`."""
        return np.zeros(self.size)

    def add_wavevectors(
        self, vectors: Floats, measure: Floats, shift: Floats, window: Callable[[Floats], Floats]
    ) -> None:
        """Eq. 5: add the modes k ≠ 0, each of weight `measure` (1/V on a lattice), for a coset's `shift`."""
        if not len(vectors):
            return
        phase = vectors @ shift
        batch = _batch(max(len(self.first), self.harmonic_count))
        for k, angular in self._shells(vectors, measure * np.cos(phase), measure * np.sin(phase), batch):
            radial = self._powers(k, _MODE_FACTOR * window(k) / k**3)
            for _, pairs, columns, part in self._degrees():
                part += radial[pairs] @ angular[columns].T

    def add_clones(self, clones: Floats, counts: Floats, k: Floats, dk: Floats) -> None:
        """Eq. 7: add clones, each `counts` times, with ∫dk taken on the nodes `k` with the weights `dk`."""
        for radii, angular in self._shells(clones, counts, counts, _LEAST_BATCH):
            batch = _batch(max(len(self.first), len(radii) * (2 * self.lmax + 1)))
            for start in range(0, len(k), batch):
                nodes = slice(start, start + batch)
                radial = self._powers(k[nodes], _CLONE_FACTOR * dk[nodes] / k[nodes])
                bessel = spherical_bessel(2 * self.lmax, radii, k[nodes])
                for degree, pairs, columns, part in self._degrees():
                    signed = (-1) ** (degree // 2) * angular[columns].T
                    part += np.linalg.multi_dot([radial[pairs], bessel[degree].T, signed])

    def strips(self) -> Iterator[tuple[int, int, Floats]]:
        """Eq. 4: (field, ℓ, its rows of K as (m, field′, real)), filled from that multipole onwards."""
        legendre, weights = _legendre(self.lmax)
        size = real_size(self.lmax)
        fields = np.arange(len(self.ell)) // (self.lmax + 1 - LMIN)
        centres = fields * size + real_index(self.ell, 0)  # each multipole's column for m′ = 0
        for multipole, ell in enumerate(self.ell.tolist()):
            pairs = np.flatnonzero(self.first == multipole)
            others = self.second[pairs]
            partners = np.column_stack([pairs, self.ell[others], centres[others]])
            strip = np.zeros((2 * ell + 1, len(self.transfer.fields) * size))
            _fill_strip(self.values, self._layout, legendre, weights, ell, partners, strip)
            yield fields[multipole], ell, strip.reshape(2 * ell + 1, -1, size)

    def _degrees(self) -> Iterator[tuple[int, slice, slice, Floats]]:
        """For each L in use: L, its pairs, its columns, and a view of its matrix."""
        first_pair, end_pair, first_column, _, offsets = self._layout
        for degree in np.flatnonzero(np.diff(offsets)).tolist():
            pairs = slice(first_pair[degree], end_pair[degree])
            columns = slice(first_column[degree], first_column[degree + 1])
            part = self.values[offsets[degree] : offsets[degree + 1]]
            yield degree, pairs, columns, part.reshape(pairs.stop - pairs.start, -1)

    def _powers(self, k: Floats, weight: Floats) -> Floats:
        """P Δ_a Δ_b times a weight, as (pair, k)."""
        delta = self.transfer.at(k)[:, LMIN : self.lmax + 1].reshape(len(self.ell), -1)
        powers = (delta * weight)[self.first]
        powers *= delta[self.second]
        return powers

    def _shells(
        self, points: Floats, even: Floats, odd: Floats, batch: int
    ) -> Iterator[tuple[Floats, Floats]]:
        """Distinct radii, `batch` at a time, with Σ R_LM over the points at each, as (column, radius).

        Each point has the weight `even` for even L, and `odd` for odd L.
        """
        radius = np.linalg.norm(points, axis=1)
        points = np.where(radius[:, None] > 0, points, 1.0)  # at the origin any direction serves
        order = np.argsort(radius)
        radius = radius[order]
        starts_shell = np.append(True, np.diff(radius) > _SAME_RADIUS * radius[1:])
        shell, radii = np.cumsum(starts_shell) - 1, radius[starts_shell]
        parities = np.repeat(np.arange(2 * self.lmax + 1) % 2, np.diff(self._layout.first_column))
        step = _batch(4 * self.harmonic_count)  # a quarter of the workspace
        for first in range(0, len(radii), batch):
            these = radii[first : first + batch]
            sums = np.zeros((self.harmonic_count, len(these)))
            start, stop = np.searchsorted(shell, [first, first + batch])
            for begin in range(start, stop, step):
                part = slice(begin, min(begin + step, stop))
                chosen = order[part]
                harmonics = real_harmonics(points[chosen], 2 * self.lmax, wanted=self._allowed)
                weights = np.stack([even[chosen], odd[chosen]])
                _add_to_shells(harmonics, weights, parities, shell[part] - first, sums)
            yield these, sums


def _batch(numbers_each: int) -> int:
    """How many things of this size fit the workspace."""
    return max(_LEAST_BATCH, _WORKSPACE // numbers_each)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_to_shells(
    harmonics: Floats, weights: Floats, parities: Integers, shell: Integers, sums: Floats
) -> None:
    """Add `harmonics` (column, point) times `weights` (parity, point) to `sums`. The points are by shell."""
    for column in range(len(harmonics)):
        values, weight, target = harmonics[column], weights[parities[column]], sums[column]
        total = 0.0
        for i in range(len(shell)):
            total += values[i] * weight[i]
            if i + 1 == len(shell) or shell[i + 1] != shell[i]:
                target[shell[i]] += total
                total = 0.0


@functools.lru_cache(maxsize=4)
def _legendre(lmax: int) -> tuple[Floats, Floats]:
    """R_LM(θ, 0) as (`_row`(L, M), ring), and the rings' Gauss–Legendre weights.

    Eq. 4's integrand is an even polynomial in cos θ of degree 4ℓmax at most. So 2ℓmax + 2 nodes are exact,
    and the northern half of them will do.
    """
    cosines, weights = (values[lmax + 1 :] for values in np.polynomial.legendre.leggauss(2 * lmax + 2))
    meridian = np.column_stack([np.sqrt(1 - cosines**2), np.zeros_like(cosines), cosines])
    return real_harmonics(meridian, 2 * lmax, wanted=real_lm(2 * lmax, lmin=0)[1] >= 0), 2 * weights


@numba.njit(cache=True, nogil=True, inline="always")
def _row(ell: int, m: int) -> int:
    return ell * (ell + 1) // 2 + m


@numba.njit(cache=True, nogil=True, fastmath=True)
def _fill_strip(
    values: Floats,
    layout: _Layout,
    legendre: Floats,
    weights: Floats,
    ell: int,
    partners: Integers,
    strip: Floats,
) -> None:
    """Eq. 4 for one multipole. A row of `partners` is (the pair, ℓ′, the strip's column for m′ = 0).

    In φ, a product such as cos mφ cos nφ = ½ cos (m − n)φ + ½ cos (m + n)φ picks two of f's moments.
    """
    first_pair, _, first_column, column_m, offsets = layout
    for pair, other, centre in partners:
        # On each ring, ½∫dφ f cos Mφ at row M, and ½∫dφ f sin Mφ at row −M.
        moments = np.zeros((2 * (ell + other) + 1, len(weights)))
        present = np.zeros(len(moments), np.bool_)
        for degree in range(abs(ell - other), ell + other + 1, 2):
            orders = column_m[first_column[degree] : first_column[degree + 1]]
            coefficients = values[offsets[degree] + (pair - first_pair[degree]) * len(orders) :]
            for column, order in enumerate(orders):
                present[order] = True
                coefficient = coefficients[column]
                moment, harmonic = moments[order], legendre[_row(degree, abs(order))]
                for ring in range(len(weights)):
                    moment[ring] += coefficient * harmonic[ring]
        sign = -1 if (ell - other) // 2 % 2 else 1
        moments *= sign * np.pi / 2 * weights  # ∫dφ cos² Mφ = π,
        moments[0] *= 2  # but 2π for M = 0
        for m in range(ell + 1):
            left = legendre[_row(ell, m)]
            for n in range(other + 1):
                right = legendre[_row(other, n)]
                cos_gap = _sum_rings(left, right, moments, present, abs(m - n))
                cos_sum = _sum_rings(left, right, moments, present, m + n)
                sin_gap = np.sign(m - n) * _sum_rings(left, right, moments, present, -abs(m - n))
                sin_sum = _sum_rings(left, right, moments, present, -m - n)
                # Where m or n is zero there is no sine, and the later lines write over the earlier.
                strip[ell - m, centre - n] = cos_gap - cos_sum
                strip[ell - m, centre + n] = sin_sum + sin_gap
                strip[ell + m, centre - n] = sin_sum - sin_gap
                strip[ell + m, centre + n] = cos_gap + cos_sum


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _sum_rings(left: Floats, right: Floats, moments: Floats, present: NDArray[np.bool_], order: int) -> float:
    """The integral in θ of two harmonics and one moment, which symmetry may have made zero."""
    total = 0.0
    if present[order]:
        moment = moments[order]
        for ring in range(len(left)):
            total += left[ring] * right[ring] * moment[ring]
    return total
