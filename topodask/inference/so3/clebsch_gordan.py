"""The Clebsch–Gordan coefficients ⟨ℓ m, ℓ′ M−m | L M⟩ of Eq. 12 in docs/methods.md, as one flat table.

For given ℓ ≤ ℓ′ and M ≥ 0 they form an orthogonal matrix. Its columns are m = max(−ℓ, M − ℓ′)…ℓ, and its
rows are as many L, ending at ℓ + ℓ′. Each row is an eigenvector, of eigenvalue L(L + 1), of

    J² = ℓ(ℓ + 1) + ℓ′(ℓ′ + 1) + 2 J_z J′_z + J₊ J′₋ + J₋ J′₊,

which is tridiagonal in m. So a three-term recurrence gives it. The entry at m = ℓ is positive, as in Condon
and Shortley's convention. The table holds these matrices end to end, for each pair and then each M.
"""

import math

import numba
import numpy as np

from ...aliases import Floats, Integers, Singles

_NEGLIGIBLE = 1e-15  # products of smaller coefficients would be denormal in single precision, which is slow


@numba.njit(cache=True, nogil=True)
def clebsch_gordan_table(pairs: Integers) -> Singles:
    """The table for the rows (ℓ, ℓ′) of `pairs`."""
    size = 0
    for ell, other in pairs:
        for order in range(ell + other + 1):
            size += (ell + 1 - max(-ell, order - other)) ** 2
    table, used = np.empty(size, np.float32), 0
    for ell, other in pairs:
        own, others = ell * (ell + 1), other * (other + 1)
        for order in range(ell + other + 1):
            m = np.arange(max(-ell, order - other), ell + 1)
            count, partner = len(m), order - m
            diagonal = own + others + 2.0 * m * partner
            upper = np.sqrt((ell - m) * (ell + m + 1.0) * (other + partner) * (other - partner + 1))
            down, up = np.zeros(count + 1), np.zeros(count + 1)
            for degree in range(ell + other + 1 - count, ell + other + 1):
                square = degree * (degree + 1)
                mean_m = order * (square + own - others) / max(2 * square, 1)  # by the projection theorem
                meet = max(0, min(count - 2, int(mean_m - m[0])))
                _eigenvector(diagonal, upper, square, meet, down, up, table[used : used + count])
                used += count
    return table


@numba.njit(cache=True, nogil=True, inline="always")
def _eigenvector(
    diagonal: Floats, upper: Floats, eigenvalue: int, meet: int, down: Floats, up: Floats, out: Singles
) -> None:
    """Write a tridiagonal matrix's unit eigenvector to `out`.

    The recurrence is stable only while the entries grow, so it runs from each end to the index `meet`.
    `down` and `up` are its work space. Each has a spare last entry, which stays zero.
    """
    count = len(diagonal)
    down[count - 1], up[0] = 1.0, 1.0
    for i in range(count - 1, meet, -1):
        down[i - 1] = ((eigenvalue - diagonal[i]) * down[i] - upper[i] * down[i + 1]) / upper[i - 1]
    for i in range(min(meet + 1, count - 1)):
        up[i + 1] = ((eigenvalue - diagonal[i]) * up[i] - upper[i - 1] * up[i - 1]) / upper[i]
    # The halves are matched at two entries, since either may be zero.
    overlap = down[meet] * up[meet] + down[meet + 1] * up[meet + 1]
    scale = overlap / (up[meet] ** 2 + up[meet + 1] ** 2)
    squares = 0.0
    for i in range(count):
        if i < meet:
            down[i] = scale * up[i]
        squares += down[i] ** 2
    to_unit = 1 / math.sqrt(squares)
    for i in range(count):
        entry = down[i] * to_unit
        out[i] = entry if abs(entry) > _NEGLIGIBLE else 0.0
