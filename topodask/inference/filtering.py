"""The filter that makes masked skies white, as nearly as one that ignores orientation can.

Let u be the sky, whitened so that it has unit covariance in the covering space and 1 + D in an aligned
manifold. Wiener's filter gives w, the mean of u given the data. If a mask lost the same share of every m, w
would have the covariance H² for some H_ℓ, and y = H⁻¹w the covariance 1, or 1 + H D H. But a mask loses some
directions of the sky and keeps others. So the likelihood ratio of y, with H² averaged over m, is only a
score, which must be calibrated on simulations.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ..aliases import Array, Floats, Singles
from ..cosmology.transfer import Transfer
from ..skies.instrument.response import Matrices
from ..sphere.harmonics import LMIN, real_lm
from ..sphere.spectra import mean_over_m
from ..theory.divergence import whitening_weights

# Noise that the filter assumes on top of a mask's, as a share of C_ℓ. It keeps out the modes that barely
# reach beyond the mask, where a real map has foregrounds and pixel structure that simulations lack.
_DOUBT = 1e-3


@dataclass(frozen=True, eq=False)
class Filter:
    """y = `matrix` d, and H as `gain` (field, field, real)."""

    matrix: Singles
    gain: Floats

    def __call__(self, skies: Array) -> Array:
        """y for each row of (n, real)."""
        return skies @ self.matrix.T


def wiener_filter(matrices: Matrices, transfer: Transfer) -> Filter:
    """The filter of a mask's response, for the covering space's spectra."""
    coupling, noise_factor = matrices
    assert coupling is not None
    white = whitening_weights(transfer.spectra())
    fields, size = len(white), len(coupling)
    colour = np.moveaxis(np.linalg.inv(np.moveaxis(white, -1, 0)), 0, -1)
    signal = _mix(colour.swapaxes(0, 1), _mix(white, coupling).T).T
    noise = _mix(white, noise_factor)
    total = signal @ signal.T + noise @ noise.T
    total[np.diag_indices(size)] += _DOUBT
    estimator = scipy.linalg.solve(total, signal, assume_a="pos").T

    rows, columns = estimator.reshape(fields, -1, size), signal.T.reshape(fields, -1, size)
    kept = mean_over_m(np.einsum("frd,grd->fgr", rows, columns))[..., LMIN:]
    shares, axes = np.linalg.eigh(np.moveaxis(kept, -1, 0))

    def power(exponent: float) -> Floats:
        by_ell = np.einsum("lfi,li,lgi->fgl", axes, shares.clip(min=1e-12) ** exponent, axes)
        return by_ell[..., real_lm(transfer.lmax)[0] - LMIN]

    matrix = _mix(white.swapaxes(0, 1), _mix(power(-0.5), estimator).T).T
    return Filter(np.ascontiguousarray(matrix, np.float32), power(0.5))


def _mix(weights: Array, matrix: Array) -> Floats:
    """W M, where W (field, field, real) mixes the fields at each (ℓ, m)."""
    return np.einsum("fgr,grd->frd", weights, matrix.reshape(*weights.shape[1:], -1)).reshape(matrix.shape)
