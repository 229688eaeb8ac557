"""Spherical Bessel functions of every order at once, which SciPy computes one order at a time."""

import numba
import numpy as np

from ..aliases import Floats


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def spherical_bessel(lmax: int, radii: Floats, k: Floats) -> Floats:
    """j_L(k r) for L = 0…lmax ≥ 1, as (L, radius, k). `k` must rise."""
    out = np.empty((lmax + 1, len(radii), len(k)))
    for row, radius in enumerate(radii):
        x = np.maximum(radius * k, 1e-30)
        inverse = 1 / x
        # Upward recurrence is unstable for L > x. There j_L / j_{L−1} comes from a continued fraction.
        ratio = np.zeros(np.searchsorted(x, lmax))
        for order in range(lmax + 20 + int(6 * lmax ** (1 / 3)), 0, -1):
            for i in range(len(ratio)):
                ratio[i] = 1 / ((2 * order + 1) * inverse[i] - ratio[i])
            if order <= lmax:
                out[order, row, : len(ratio)] = ratio
        out[0, row] = np.sin(x) * inverse
        before = np.cos(x) * inverse  # j_−1
        for order in range(1, lmax + 1):
            last, this, stable = out[order - 1, row], out[order, row], np.searchsorted(x, order)
            for i in range(stable):
                this[i] = this[i] * last[i] if abs(last[i]) > 1e-100 else 0.0  # denormals are slow
            this, recent, older, reciprocal = this[stable:], last[stable:], before[stable:], inverse[stable:]
            for i in range(len(this)):
                this[i] = (2 * order - 1) * reciprocal[i] * recent[i] - older[i]
            before = last
    return out
