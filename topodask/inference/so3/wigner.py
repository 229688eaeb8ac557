"""The Fourier transform on SO(3): from coefficients F^L_{MM′} to values on a grid of Euler angles.

The function is Σ F^L_{MM′} exp(iM′φ) d^L_{M′M}(θ) exp(iMψ). Since d^L(θ) = Σ_μ Δ_μM′ Δ_μM exp(iμθ) up to a
phase, with Δ = d^L(π/2), it is a trigonometric series in all three angles, summed by three matrix products.
"""

import functools
import math
from typing import Any

import numba
import numpy as np

from ...aliases import Array, Integers, Singles
from ...sphere.rotation import wigner_d_right_angle

POINTS_PER_WAVE = 2.9
MARGIN = 8
"""Rows beyond each end of θ, where the series goes on, for interpolation."""


class EulerGrid:
    """Points (θ, ψ, φ) = (i + ½ − MARGIN, j, k) × `steps`.

    A function with the period 2π/`order` in ψ (0: constant) needs only that period, and one that is
    symmetric under a half turn about the `axis` x (0) or y (1) needs only the northern half of θ.
    """

    def __init__(self, degree: int, order: int, axis: int | None) -> None:
        count = max(48, 16 * math.ceil(POINTS_PER_WAVE * degree / 16))
        rings = count // (2 if axis is None else 4)
        psi_count = 2 * math.ceil(count / order / 2) if order else 1
        self.steps = 2 * np.pi / np.array([count, max(order, 1) * psi_count, count])
        self.orders = np.arange(0, degree + 1, order or degree + 1)
        theta = (np.arange(rings) + 0.5) * self.steps[0]
        psi, phi = np.arange(psi_count) * self.steps[1], np.arange(count) * self.steps[2]
        self._delta = _right_angle_table(degree)
        width = self._delta.shape[-1]
        by_parity = 2 * np.arange(width // 2) + np.arange(2)[:, None]
        self._phi = _trig(by_parity[..., None] * phi[: count // 2], axis=2).reshape(2, width, -1)
        self._psi = _trig(psi[: psi_count // 2 + 1, None] * self.orders, axis=0)
        self.shape = rings + 2 * MARGIN, psi_count, count
        # Past an end of θ the function is mirrored, with φ + π, and with these rows for those of ψ.
        rows, half_turn = np.arange(psi_count), order * psi_count // 2
        south = rows + half_turn if axis is None else axis * half_turn - rows
        self._mirrored_rows = np.array([rows + half_turn, south]) % psi_count
        # The series in θ has cosines where M + M′ is even, and sines where it is odd.
        series = _trig(theta[:, None] * np.arange(degree + 1), axis=0)
        self._theta = series[(self.orders[:, None, None] + np.arange(2)) % 2]

    def evaluator(self) -> Any:
        """A function from F, flat over (L, M, Re or Im of B, M′, Re or Im of A), to values (θ, ψ, φ).

        It reuses its buffers, so each result lasts until the next call.
        """
        orders, (rings, mu), width = len(self.orders), self._theta.shape[-2:], self._delta.shape[-1]
        series = np.empty((orders, 2, 2, mu, width), np.float32)
        by_theta = np.empty((2, rings, 2, orders, width), np.float32)
        values = np.empty(self.shape, np.float32)

        def evaluate(coefficients: Singles) -> Singles:
            _fourier_series(coefficients, self.orders, self._delta, series)
            np.matmul(self._theta, series, out=by_theta.transpose(3, 2, 0, 1, 4))
            _sum_rings(by_theta.reshape(2, -1, width), self._phi, self._psi, values[MARGIN:-MARGIN])
            _fill_margins(values, self._mirrored_rows)
            return values

        return evaluate


@functools.lru_cache(maxsize=16)
def euler_grid(degree: int, order: int, axis: int | None) -> EulerGrid:
    """The grid, shared by the functions of one symmetry."""
    return EulerGrid(degree, order, axis)


def _trig(angles: Array, axis: int) -> Singles:
    return np.stack([np.cos(angles), np.sin(angles)], axis=axis).astype(np.float32)


@functools.lru_cache(maxsize=4)
def _right_angle_table(degree: int) -> Singles:
    """Δ^L_{μM} as (L, parity of M, μ, M // 2 twice over), padded with zeros to whole vector registers."""
    half = 8 * (degree // 16 + 1)
    table = np.zeros((degree + 1, degree + 1, 2 * half), np.float32)
    for ell in range(degree + 1):
        table[ell, : ell + 1, : ell + 1] = wigner_d_right_angle(ell)
    table[abs(table) < 1e-12] = 0  # products would be denormal, which is slow
    return np.repeat(table.reshape(degree + 1, degree + 1, half, 2).transpose(0, 3, 1, 2), 2, axis=-1)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _fourier_series(coefficients: Singles, orders: Integers, delta: Singles, series: Singles) -> None:
    """Fill (M, cos or sin of Mψ, parity of M′, μ, M′ // 2 with cos or sin of M′φ)."""
    degrees, width = len(delta), delta.shape[-1]
    mixed = np.empty((2, 2, 2, width), np.float32)
    for row, order in enumerate(orders):
        series[row] = 0
        mixed[:] = 0
        start = 0
        for degree in range(degrees):
            block = coefficients[start + 4 * (degree + 1) * row :]
            start += 4 * (degree + 1) * int(np.searchsorted(orders, degree, side="right"))
            if degree < order:
                continue
            # The terms ±M and ±M′ join in one way where L + μ is even, and in another where it is odd.
            for m in range(degree + 1):
                scale = np.float32((1 - ((order - m + 1) & 2)) * (2 if m else 1) * (2 if order else 1))
                rr, ri = scale * block[2 * m], scale * block[2 * m + 1]
                ir, ii = scale * block[2 * (degree + 1 + m)], scale * block[2 * (degree + 1 + m) + 1]
                parity, cos, sin = m & 1, m & ~1, m | 1
                mixed[0, 0, parity, cos], mixed[0, 0, parity, sin] = rr, -ri
                mixed[0, 1, parity, cos], mixed[0, 1, parity, sin] = ir, -ii
                mixed[1, 0, parity, cos], mixed[1, 0, parity, sin] = ii, ir
                mixed[1, 1, parity, cos], mixed[1, 1, parity, sin] = -ri, -rr
            used = min(width, 16 * (degree // 16 + 1))
            for parity in range(2):
                for mu in range(degree + 1):
                    weight = delta[degree, order & 1, mu, order & ~1] * np.float32(2 if mu else 1)
                    way = (degree + mu) & 1
                    for i in range(used):
                        term = weight * delta[degree, parity, mu, i]
                        series[row, 0, parity, mu, i] += term * mixed[way, 0, parity, i]
                        series[row, 1, parity, mu, i] += term * mixed[way, 1, parity, i]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sum_rings(series: Singles, phi: Singles, psi: Singles, values: Singles) -> None:
    """Sum over M′ and M at each θ. Each product gives half of a circle, and symmetry gives the other half."""
    orders, half, psi_count = psi.shape[2], phi.shape[2], values.shape[1]
    together = max(1, 256 // (2 * orders))  # rings in a product: enough for BLAS, and still in the cache
    even = np.empty((together * 2 * orders, half), np.float32)
    cosines = np.empty((psi.shape[1], 2 * half), np.float32)
    odd, sines = np.empty_like(even), np.empty_like(cosines)
    by_phi = np.empty((2 * orders, 2 * half), np.float32)
    for ring in range(len(values)):
        first = ring % together * 2 * orders
        if first == 0:
            start, stop = ring * 2 * orders, min(ring + together, len(values)) * 2 * orders
            np.dot(series[0, start:stop], phi[0], even[: stop - start])
            np.dot(series[1, start:stop], phi[1], odd[: stop - start])
        for row in range(2 * orders):
            _sum_and_difference(even[first + row], odd[first + row], by_phi[row, :half], by_phi[row, half:])
        np.dot(psi[0], by_phi[:orders], cosines)
        np.dot(psi[1], by_phi[orders:], sines)
        for row in range(len(sines)):
            _sum_and_difference(cosines[row], sines[row], values[ring, row], values[ring, -row % psi_count])


@numba.njit(cache=True, nogil=True)
def _fill_margins(values: Singles, mirrored_rows: Integers) -> None:
    half = values.shape[2] // 2
    for end, edge in enumerate((MARGIN, len(values) - MARGIN)):
        for ring in range(end * edge, end * edge + MARGIN):
            for row, mirrored in enumerate(mirrored_rows[end]):
                source, target = values[2 * edge - 1 - ring, mirrored], values[ring, row]
                for i in range(half):
                    target[i], target[half + i] = source[half + i], source[i]


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _sum_and_difference(first: Singles, second: Singles, total: Singles, difference: Singles) -> None:
    for i in range(len(first)):
        total[i] = first[i] + second[i]
    for i in range(len(first)):
        difference[i] = first[i] - second[i]
