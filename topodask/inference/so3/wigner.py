"""The Fourier transform on SO(3): from coefficients F^L_{MM′} to values on a grid of Euler angles.

    f(ψ, θ, φ) = Σ_LMM′ F^L_{MM′} exp(iM′φ) d^L_{M′M}(θ) exp(iMψ)               (Eq. 13 of docs/methods.md)
    d^L_{M′M}(θ) = i^(M−M′) Σ_μ Δ^L_{μM′} Δ^L_{μM} exp(iμθ),  Δ^L = d^L(π/2)      (Eq. 14)

Once L is summed, f is a trigonometric series in all three angles, and three matrix products sum μ, M′ and M.
f is real, so only μ, M, M′ ≥ 0 are kept, with cosines and sines. For such transforms see Kostelec and
Rockmore, J. Fourier Anal. Appl. 14, 145 (2008).

    coefficients   flat over (L, M, Re or Im of Q, M′, Re or Im of A): the four real products of Eq. 13
    series         (M, cos or sin Mψ, parity of M′, μ, slot)
    by_theta       (parity of M′, θ, cos or sin Mψ, M, slot)
    values         (θ, ψ, φ)

M takes only the values that the symmetry allows. The slots 2⌊M′/2⌋ and 2⌊M′/2⌋ + 1 hold the coefficients of
cos M′φ and sin M′φ. Even and odd M′ are kept apart because φ + π changes the sign of the odd ones alone.
"""

import functools
import math
from collections.abc import Callable

import numba
import numpy as np

from ...aliases import Array, Floats, Integers, Singles
from ...sphere.rotation import wigner_d_right_angle

POINTS_PER_WAVE = 2.9
"""In the shortest wave. Sampling needs 2; the excess, which is tuned, lets `peaks` interpolate locally."""
MARGIN = 8
"""Rings beyond each end of θ, where the series goes on: half the reach of the widest interpolation."""

_LANES = 16  # single-precision numbers in the widest vector register; rows are padded to a multiple
_LEAST_POINTS = 48  # round a circle, so that a quarter of them is more than a margin
_ROWS_A_PRODUCT = 256  # tuned: enough for BLAS, and still in the cache
_NEGLIGIBLE_DELTA = 1e-12  # products of smaller ones would be denormal, which is slow


class EulerGrid:
    """The points (θ, ψ, φ) = (i + ½ − MARGIN, j, k) × `steps`, for functions with L ≤ `degree`.

    A function with the period 2π/`order` in ψ (0: constant) needs only that period, and one that is
    symmetric under a half turn about the `axis` x (0) or y (1) needs only the northern half of θ.
    """

    def __init__(
        self, degree: int, order: int, axis: int | None, points_per_wave: float = POINTS_PER_WAVE
    ) -> None:
        phi_count = max(_LEAST_POINTS, _LANES * math.ceil(points_per_wave * degree / _LANES))
        psi_count = 2 * math.ceil(phi_count / order / 2) if order else 1
        rings = phi_count // 2 if axis is None else phi_count // 4
        self.shape = rings + 2 * MARGIN, psi_count, phi_count
        self.steps = 2 * np.pi / np.array([phi_count, max(order, 1) * psi_count, phi_count])
        self._orders = np.arange(0, degree + 1, order) if order else np.array([0])
        self._delta = _right_angle_table(degree)

        # (M, parity of M′, θ, μ): cos μθ where M + M′ is even, and sin μθ where it is odd.
        theta = (np.arange(rings) + 0.5) * self.steps[0]
        waves = _cos_and_sin(theta[:, None] * np.arange(degree + 1), axis=0)
        self._theta = waves[(self._orders[:, None, None] + np.arange(2)) % 2]
        # (cos or sin, ψ, M), for half of the period.
        psi = np.arange(psi_count // 2 + 1) * self.steps[1]
        self._psi = _cos_and_sin(psi[:, None] * self._orders, axis=0)
        # (parity of M′, slot, φ), for half of the circle.
        phi, slots = np.arange(phi_count // 2) * self.steps[2], self._delta.shape[-1]
        by_parity = np.arange(slots).reshape(-1, 2).T
        self._phi = _cos_and_sin(by_parity[..., None] * phi, axis=2).reshape(2, slots, -1)

        # Past a pole, f is its mirror image in θ with φ + π and ψ + π. Past the equator, the half turn
        # takes ψ to −ψ if it is about x, and to π − ψ if it is about y.
        rows, half_turn = np.arange(psi_count), order * psi_count // 2
        north = rows + half_turn
        south = north if axis is None else axis * half_turn - rows
        self._mirrored_rows = np.array([north, south]) % psi_count

    def angles(self, index: Array) -> Floats:
        """(ψ, θ, φ), in the order that rotations take, at whole or fractional indices (…, 3)."""
        return ((index + np.array([0.5 - MARGIN, 0, 0])) * self.steps)[..., [1, 0, 2]]

    def evaluator(self) -> Callable[[Singles], Singles]:
        """A function from coefficients to values. It reuses its buffers: a result lasts until the next."""
        orders, slots = len(self._orders), self._delta.shape[-1]
        rings, frequencies = self._theta.shape[-2:]
        series = np.empty((orders, 2, 2, frequencies, slots), np.float32)
        by_theta = np.empty((2, rings, 2, orders, slots), np.float32)
        values = np.empty(self.shape, np.float32)

        def evaluate(coefficients: Singles) -> Singles:
            _sum_degrees(coefficients, self._orders, self._delta, series)
            np.matmul(self._theta, series, out=by_theta.transpose(3, 2, 0, 1, 4))
            _sum_orders(by_theta.reshape(2, -1, slots), self._phi, self._psi, values[MARGIN:-MARGIN])
            _fill_margins(values, self._mirrored_rows)
            return values

        return evaluate


@functools.lru_cache(maxsize=16)
def euler_grid(
    degree: int, order: int, axis: int | None, points_per_wave: float = POINTS_PER_WAVE
) -> EulerGrid:
    """The grid, shared by the functions of one symmetry."""
    return EulerGrid(degree, order, axis, points_per_wave)


def _cos_and_sin(angles: Array, axis: int) -> Singles:
    return np.stack([np.cos(angles), np.sin(angles)], axis=axis).astype(np.float32)


@numba.njit(cache=True, nogil=True, inline="always")
def _slots(degree: int) -> int:
    """How many slots hold every M′ ≤ `degree`, in whole vector registers."""
    return _LANES * (degree // _LANES + 1)


@functools.lru_cache(maxsize=4)
def _right_angle_table(degree: int) -> Singles:
    """Δ^L_{μM} as (L, parity of M, μ, slot), the same in both slots of each M, and padded with zeros."""
    table = np.zeros((degree + 1, degree + 1, _slots(degree)), np.float32)
    for ell in range(degree + 1):
        table[ell, : ell + 1, : ell + 1] = wigner_d_right_angle(ell)
    table[abs(table) < _NEGLIGIBLE_DELTA] = 0
    by_parity = table.reshape(degree + 1, degree + 1, -1, 2).transpose(0, 3, 1, 2)
    return np.repeat(by_parity, 2, axis=-1)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sum_degrees(coefficients: Singles, orders: Integers, delta: Singles, series: Singles) -> None:
    """Fill `series` with Σ_L F^L_{MM′} Δ^L_{μM′} Δ^L_{μM}."""
    folded = np.empty((2, 2, 2, delta.shape[-1]), np.float32)
    for row, order in enumerate(orders):
        series[row] = 0
        folded[:] = 0
        start = 0
        for degree in range(len(delta)):
            size = 4 * (degree + 1)  # the products of one (L, M)
            products = coefficients[start + row * size :]
            start += size * int(np.searchsorted(orders, degree, side="right"))
            if degree < order:
                continue
            _fold_signs(products, degree, order, folded)
            slots = _slots(degree)
            for parity in range(2):
                for mu in range(degree + 1):
                    both_signs = np.float32(2 if mu else 1)
                    weight = both_signs * delta[degree, order & 1, mu, order & ~1]
                    way = (degree + mu) & 1
                    for slot in range(slots):
                        term = weight * delta[degree, parity, mu, slot]
                        series[row, 0, parity, mu, slot] += term * folded[way, 0, parity, slot]
                        series[row, 1, parity, mu, slot] += term * folded[way, 1, parity, slot]


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _fold_signs(products: Singles, degree: int, order: int, folded: Singles) -> None:
    """Join the terms ±M and ±M′ of one (L, M), as (parity of L + μ, cos or sin Mψ, parity of M′, slot).

    They join in two ways, since Δ^L_{μ,−M} = (−1)^(L+μ) Δ^L_{μM}.
    """
    imaginary = 2 * (degree + 1)  # where the products with Im Q start
    for m in range(degree + 1):
        sign = -1 if (order - m + 1) & 2 else 1  # i^(M−M′), times i where the series in θ has sines
        scale = np.float32(sign * (2 if m else 1) * (2 if order else 1))
        re_re, re_im = scale * products[2 * m], scale * products[2 * m + 1]
        im_re, im_im = scale * products[imaginary + 2 * m], scale * products[imaginary + 2 * m + 1]
        parity, cos, sin = m & 1, m & ~1, m | 1
        folded[0, 0, parity, cos], folded[0, 0, parity, sin] = re_re, -re_im
        folded[0, 1, parity, cos], folded[0, 1, parity, sin] = im_re, -im_im
        folded[1, 0, parity, cos], folded[1, 0, parity, sin] = im_im, im_re
        folded[1, 1, parity, cos], folded[1, 1, parity, sin] = -re_im, -re_re


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sum_orders(by_theta: Singles, phi: Singles, psi: Singles, values: Singles) -> None:
    """Sum over M′ and then M on each ring. A product gives half of a circle, and symmetry gives the rest."""
    orders, half, psi_count = psi.shape[2], phi.shape[2], values.shape[1]
    rows = 2 * orders  # of `by_theta`, for one ring
    together = max(1, _ROWS_A_PRODUCT // rows)
    even = np.empty((together * rows, half), np.float32)
    by_phi = np.empty((rows, 2 * half), np.float32)
    cosines = np.empty((psi.shape[1], 2 * half), np.float32)
    odd, sines = np.empty_like(even), np.empty_like(cosines)
    for ring in range(len(values)):
        first = ring % together * rows
        if first == 0:
            start, stop = ring * rows, min(ring + together, len(values)) * rows
            np.dot(by_theta[0, start:stop], phi[0], even[: stop - start])
            np.dot(by_theta[1, start:stop], phi[1], odd[: stop - start])
        for row in range(rows):  # at φ and at φ + π
            _sum_and_difference(even[first + row], odd[first + row], by_phi[row, :half], by_phi[row, half:])
        np.dot(psi[0], by_phi[:orders], cosines)
        np.dot(psi[1], by_phi[orders:], sines)
        for row in range(len(sines)):  # at ψ and at −ψ
            _sum_and_difference(cosines[row], sines[row], values[ring, row], values[ring, -row % psi_count])


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _sum_and_difference(first: Singles, second: Singles, total: Singles, difference: Singles) -> None:
    for i in range(len(first)):
        total[i] = first[i] + second[i]
    for i in range(len(first)):
        difference[i] = first[i] - second[i]


@numba.njit(cache=True, nogil=True)
def _fill_margins(values: Singles, mirrored_rows: Integers) -> None:
    """Copy to each ring beyond an edge the ring as far within it, with φ + π and these rows for ψ."""
    half, south = values.shape[2] // 2, len(values) - MARGIN
    for end, (first, edge) in enumerate(((0, MARGIN), (south, south))):
        for ring in range(first, first + MARGIN):
            for row, mirrored in enumerate(mirrored_rows[end]):
                source, target = values[2 * edge - 1 - ring, mirrored], values[ring, row]
                for i in range(half):
                    target[i], target[half + i] = source[half + i], source[i]
