"""Bipolar coefficients: products of two multipoles, coupled so that they rotate like one of degree L.

    A^{LM}_{ℓℓ′} = Σ_m ⟨ℓ m, ℓ′ M−m | L M⟩ a_ℓm a_ℓ′,M−m,   times i where ℓ + ℓ′ + L is odd.

With that factor A^{L,−M} = (−1)^M conj(A^{LM}), so only M ≥ 0 is kept, and only ℓ ≤ ℓ′.
"""

import functools
import math
from typing import Any

import numba
import numpy as np

from ...aliases import Array, Integers, Singles
from ...sphere.blocks import BlockMatrix
from ...sphere.harmonics import LMIN, complex_basis, real_index, real_size


class Coupling:
    """The Clebsch–Gordan transform for the pairs ℓ ≤ ℓ′ whose sum has one `parity`.

    Its results are lists over L = 0…2ℓmax of (pair, M, Re or Im, sky). Pairs run over those of `pairs[L]`,
    each with every choice of the two fields.
    """

    def __init__(self, lmax: int, parity: int) -> None:
        pairs = np.column_stack(np.triu_indices(lmax + 1 - LMIN)) + LMIN
        pairs = pairs[pairs.sum(axis=1) % 2 == parity]
        degrees = np.arange(2 * lmax + 1)[:, None]
        reached = (pairs[:, 1] - pairs[:, 0] <= degrees) & (degrees <= pairs.sum(axis=1))
        self.lmax, self.pairs = lmax, [pairs[row] for row in reached]
        starts = np.append(0, np.cumsum(reached.sum(axis=1) * (degrees[:, 0] + 1)))
        self._starts = starts
        self._layout = (pairs, real_index(pairs, 0), starts, np.cumsum(reached, axis=1) - 1)
        self._table = _clebsch_gordan(pairs)

    def of_skies(self, skies: Array) -> list[Singles]:
        """The coefficients of a aᵀ for real vectors (sky, field, real)."""
        basis = _basis(self.lmax)
        alm = np.stack([basis @ field.T for field in skies.swapaxes(0, 1)])
        return self._transform(np.stack([alm.real, alm.imag], axis=2, dtype=np.float32), from_matrix=False)

    def of_matrix(self, matrix: BlockMatrix) -> list[Singles]:
        """The coefficients of ⟨a aᵀ⟩ if `matrix` were the covariance, as one sky."""
        size, basis = real_size(self.lmax), _basis(self.lmax)
        fields = matrix.size // size
        parts = matrix.dense().reshape(fields, size, fields, size)
        source = np.empty((fields, size, fields, size), np.complex64)
        for first, second in np.ndindex(fields, fields):
            source[first, :, second] = (basis @ (basis @ parts[first, :, second].astype(np.float32)).T).T
        return self._transform(source.view(np.float32), from_matrix=True)

    def _transform(self, source: Singles, *, from_matrix: bool) -> list[Singles]:
        choices, count = len(source) ** 2, 1 if from_matrix else source.shape[-1]
        out = np.empty((choices * self._starts[-1], 2, count), np.float32)
        _couple(self._table, self._layout, np.ascontiguousarray(source), from_matrix, out)
        parts = np.split(out, choices * self._starts[1:-1])
        return [part.reshape(-1, degree + 1, 2, count) for degree, part in enumerate(parts)]


@functools.lru_cache(maxsize=4)
def coupling(lmax: int, parity: int) -> Coupling:
    """The transform, whose table (13 MB at ℓmax = 30, 400 MB at 60) is built once."""
    return Coupling(lmax, parity)


def batches(skies: Array) -> list[slice]:
    """Runs of real vectors (sky, field, real) whose coefficients take 128 MB at most."""
    step = int(np.clip(2**26 // (skies.shape[1] * skies.shape[2]) ** 2, 1, 32))
    return [slice(start, start + step) for start in range(0, len(skies), step)]


@functools.lru_cache(maxsize=4)
def _basis(lmax: int) -> Any:
    return complex_basis(lmax).astype(np.complex64)


@numba.njit(cache=True, nogil=True)
def _clebsch_gordan(pairs: Integers) -> Singles:
    """For each pair and each M ≥ 0, the square matrix over the L and the m that it allows, both rising."""
    size = 0
    for ell, other in pairs:
        for order in range(ell + other + 1):
            size += (ell + 1 - max(-ell, order - other)) ** 2
    table, used = np.empty(size, np.float32), 0
    for ell, other in pairs:
        for order in range(ell + other + 1):
            # Each row is an eigenvector of J², which is tridiagonal in m.
            m = np.arange(max(-ell, order - other), ell + 1)
            count, partner = len(m), order - m
            diagonal = ell * (ell + 1) + other * (other + 1) + 2.0 * m * partner
            upper = np.sqrt((ell - m) * (ell + m + 1.0) * (other + partner) * (other - partner + 1))
            down, up = np.zeros(count + 1), np.zeros(count + 1)  # the spare last entries stay zero
            for degree in range(ell + other + 1 - count, ell + other + 1):
                square = degree * (degree + 1)
                # The recurrence is stable from each end towards the mean of m.
                mean = order * (square + ell * (ell + 1) - other * (other + 1)) / max(2 * square, 1)
                meet = max(0, min(count - 2, int(mean - m[0])))
                down[count - 1], up[0] = 1.0, 1.0
                for i in range(count - 1, meet, -1):
                    down[i - 1] = ((square - diagonal[i]) * down[i] - upper[i] * down[i + 1]) / upper[i - 1]
                for i in range(min(meet + 1, count - 1)):
                    up[i + 1] = ((square - diagonal[i]) * up[i] - upper[i - 1] * up[i - 1]) / upper[i]
                scale = (down[meet] * up[meet] + down[meet + 1] * up[meet + 1]) / (
                    up[meet] ** 2 + up[meet + 1] ** 2
                )
                norm = 0.0
                for i in range(count):
                    if i < meet:
                        down[i] = scale * up[i]
                    norm += down[i] ** 2
                norm = 1 / math.sqrt(norm)
                for i in range(count):
                    table[used + i] = down[i] * norm if abs(down[i] * norm) > 1e-15 else 0.0  # no denormals
                used += count
    return table


@numba.njit(cache=True, nogil=True, fastmath=True)
def _couple(table: Singles, layout: Any, source: Singles, from_matrix: bool, out: Singles) -> None:
    """`source` is (field, a_ℓm, Re or Im, sky), or else (field, a_ℓm, field, Re and Im of each a_ℓ′m′)."""
    pairs, centres, starts, ranks = layout
    fields, count, used = len(source), out.shape[2], 0
    products = np.empty((len(starts), 2 * count), np.float32)
    coupled = np.empty_like(products)
    for pair, (ell, other) in enumerate(pairs):
        for order in range(ell + other + 1):
            lowest = max(-ell, order - other)
            size = ell + 1 - lowest
            matrix = table[used : used + size * size].reshape(size, size)
            used += size * size
            for choice in range(fields * fields):
                first, second = choice // fields, choice % fields
                for i in range(size):
                    left, right = centres[pair, 0] + lowest + i, centres[pair, 1] + order - lowest - i
                    re, im = products[i, :count], products[i, count:]
                    if from_matrix:
                        re[0], im[0] = source[first, left, second, 2 * right : 2 * right + 2]
                        continue
                    a, b = source[first, left, 0], source[first, left, 1]
                    c, d = source[second, right, 0], source[second, right, 1]
                    for sky in range(count):
                        re[sky] = a[sky] * c[sky] - b[sky] * d[sky]
                    for sky in range(count):
                        im[sky] = a[sky] * d[sky] + b[sky] * c[sky]
                np.dot(matrix, products[:size], coupled[:size])
                for i in range(size):
                    degree = ell + other + 1 - size + i
                    row = (
                        fields**2 * starts[degree]
                        + (ranks[degree, pair] * fields**2 + choice) * (degree + 1)
                        + order
                    )
                    odd = (ell + other + degree) % 2
                    re, im, sign = coupled[i, :count], coupled[i, count:], np.float32(1 - 2 * odd)
                    to_re, to_im = out[row, odd], out[row, 1 - odd]
                    for sky in range(count):
                        to_re[sky] = re[sky]
                    for sky in range(count):
                        to_im[sky] = sign * im[sky]
