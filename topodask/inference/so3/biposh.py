"""Bipolar coefficients: products of two multipoles, coupled so that they rotate like one of degree L.

    A^{LM}_{ℓℓ′} = Σ_m ⟨ℓ m, ℓ′ M−m | L M⟩ a_ℓm a_ℓ′,M−m                          (Eq. 12 of docs/methods.md)

times i where ℓ + ℓ′ + L is odd. With that factor A^{L,−M} = (−1)^M conj(A^{LM}), as for a real sky, so only
M ≥ 0 is kept. Swapping ℓ and ℓ′ changes at most a sign, so only ℓ ≤ ℓ′ is kept. For their use on the CMB see
Hajian and Souradeep, arXiv:astro-ph/0501001.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np

from ...aliases import Array, Integers, Singles
from ...sphere.blocks import BlockMatrix
from ...sphere.harmonics import LMIN, complex_basis, real_index, real_size
from .clebsch_gordan import clebsch_gordan_table

_BATCH_BYTES = 2**27
_BYTES_A_PRODUCT = 2  # a real vector of length n has about n²/2 coefficients, in single precision
_LARGEST_BATCH = 32  # skies; tuned


class _Layout(NamedTuple):
    """Where `_couple` reads and writes. It writes one array, of rows (L, pair, two fields, M)."""

    pairs: Integers
    """(pair, 2): ℓ and ℓ′."""
    centres: Integers
    """(pair, 2): where m = 0 stands among the a_ℓm, for ℓ and for ℓ′."""
    starts: Integers
    """The first row of each L, and then the end, if there were one field."""
    ranks: Integers
    """(L, pair): a pair's place among those that reach L."""


class Coupling:
    """The Clebsch–Gordan transform for the pairs ℓ ≤ ℓ′ whose sum has one `parity`.

    Its results are lists over L = 0…2ℓmax of (pair, M, Re or Im, sky). Pairs run over those of `pairs[L]`,
    each with every choice of the two fields: TT, TE, ET and EE.
    """

    def __init__(self, lmax: int, parity: int) -> None:
        pairs = np.column_stack(np.triu_indices(lmax + 1 - LMIN)) + LMIN
        pairs = pairs[pairs.sum(axis=1) % 2 == parity]
        ell, other = pairs.T
        degrees = np.arange(2 * lmax + 1)
        reaches = (other - ell <= degrees[:, None]) & (degrees[:, None] <= ell + other)  # (L, pair)
        starts = np.append(0, np.cumsum(reaches.sum(axis=1) * (degrees + 1)))
        self.lmax = lmax
        self.pairs = [pairs[row] for row in reaches]
        self._layout = _Layout(pairs, real_index(pairs, 0), starts, np.cumsum(reaches, axis=1) - 1)
        self._table = clebsch_gordan_table(pairs)

    def of_skies(self, skies: Array) -> list[Singles]:
        """The coefficients of a aᵀ for real vectors (sky, field, real)."""
        basis = _basis(self.lmax)
        alm = np.stack([basis @ field.T for field in skies.swapaxes(0, 1)])
        return self._transform(np.stack([alm.real, alm.imag], axis=2, dtype=np.float32), from_matrix=False)

    def of_matrix(self, matrix: BlockMatrix) -> list[Singles]:
        """The coefficients of ⟨a aᵀ⟩ = U `matrix` Uᵀ, where a = U x, as one sky."""
        size, basis = real_size(self.lmax), _basis(self.lmax)
        fields = matrix.size // size
        parts = matrix.dense().reshape(fields, size, fields, size)
        source = np.empty((fields, size, fields, size), np.complex64)
        for first, second in np.ndindex(fields, fields):
            part = parts[first, :, second].astype(np.float32)
            source[first, :, second] = (basis @ (basis @ part).T).T
        return self._transform(source.view(np.float32), from_matrix=True)

    def _transform(self, source: Singles, *, from_matrix: bool) -> list[Singles]:
        skies = 1 if from_matrix else source.shape[-1]
        starts = len(source) ** 2 * self._layout.starts
        out = np.empty((starts[-1], 2, skies), np.float32)
        _couple(self._table, self._layout, np.ascontiguousarray(source), from_matrix, out)
        return [
            part.reshape(-1, degree + 1, 2, skies) for degree, part in enumerate(np.split(out, starts[1:-1]))
        ]


@functools.lru_cache(maxsize=4)
def coupling(lmax: int, parity: int) -> Coupling:
    """The transform, whose table (13 MB at ℓmax = 30, 400 MB at 60) is built once."""
    return Coupling(lmax, parity)


def batches(skies: Array) -> list[slice]:
    """Runs of real vectors (sky, field, real) whose coefficients take 128 MB at most."""
    bytes_a_sky = _BYTES_A_PRODUCT * (skies.shape[1] * skies.shape[2]) ** 2
    step = int(np.clip(_BATCH_BYTES // bytes_a_sky, 1, _LARGEST_BATCH))
    return [slice(start, start + step) for start in range(0, len(skies), step)]


@functools.lru_cache(maxsize=4)
def _basis(lmax: int) -> Any:
    return complex_basis(lmax).astype(np.complex64)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _couple(table: Singles, layout: _Layout, source: Singles, from_matrix: bool, out: Singles) -> None:
    """Eq. 12: for each pair, M and choice of fields, one matrix product takes (m, sky) to (L, sky).

    `source` is (field, ℓm, Re or Im, sky), or for a matrix (field, ℓm, field, Re and Im of each ℓ′m′).
    """
    pairs, centres, starts, ranks = layout
    fields, skies, used = len(source), out.shape[2], 0
    products = np.empty((len(starts), 2 * skies), np.float32)  # (m, Re of each sky and then Im)
    coupled = np.empty_like(products)
    for pair, (ell, other) in enumerate(pairs):
        for order in range(ell + other + 1):
            lowest_m = max(-ell, order - other)
            size = ell + 1 - lowest_m
            matrix = table[used : used + size * size].reshape(size, size)
            used += size * size
            for choice in range(fields**2):
                first, second = divmod(choice, fields)
                for i in range(size):
                    m = lowest_m + i
                    left, right = centres[pair, 0] + m, centres[pair, 1] + order - m
                    re, im = products[i, :skies], products[i, skies:]
                    if from_matrix:
                        re[0], im[0] = source[first, left, second, 2 * right : 2 * right + 2]
                        continue
                    a, b = source[first, left, 0], source[first, left, 1]
                    c, d = source[second, right, 0], source[second, right, 1]
                    for sky in range(skies):  # (a + ib)(c + id), in two loops so that each vectorises
                        re[sky] = a[sky] * c[sky] - b[sky] * d[sky]
                    for sky in range(skies):
                        im[sky] = a[sky] * d[sky] + b[sky] * c[sky]
                np.dot(matrix, products[:size], coupled[:size])
                for i in range(size):
                    degree = ell + other + 1 - size + i
                    rank = ranks[degree, pair] * fields**2 + choice
                    row = fields**2 * starts[degree] + rank * (degree + 1) + order
                    # The factor i takes (re, im) to (−im, re).
                    times_i = (ell + other + degree) % 2
                    sign = np.float32(-1 if times_i else 1)
                    re, im = coupled[i, :skies], coupled[i, skies:]
                    to_re, to_im = out[row, times_i], out[row, 1 - times_i]
                    for sky in range(skies):
                        to_re[sky] = re[sky]
                    for sky in range(skies):
                        to_im[sky] = sign * im[sky]
