"""A score for topology in skies that were seen through a telescope.

Let u be the sky, whitened so that it has unit covariance in the covering space and 1 + D in an aligned
manifold. Wiener's filter gives w, the mean of u given the data. If the telescope loses the same share of
every m, w has the covariance H² for some H_ℓ, and y = H⁻¹w has the covariance 1, or 1 + H D H. That gives the
exact likelihood ratio for white noise. A mask loses some directions of the sky and keeps others. There the
same formula, with H² averaged over m, is only a statistic, and it must be calibrated on simulations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import Transfer
from ..geometry.manifolds import Manifold
from ..skies.instrument.response import Response
from ..sphere.harmonics import LMIN, real_index, real_lm
from ..theory.divergence import mix_fields, relative_covariance, whitening
from .likelihood import QuadraticForm, gaussian_ratio

Array = NDArray[np.float64]

# Noise that the filter assumes on top of a mask's, as a share of C_ℓ. It keeps out the modes that barely
# reach beyond the mask, where a real map has foregrounds and pixel structure that simulations lack.
_DOUBT = 1e-3


@dataclass(frozen=True, eq=False)
class Filter:
    """y = `matrix` d, and H as `gain` (field, field, real)."""

    matrix: NDArray[np.float32]
    gain: Array

    def __call__(self, skies: NDArray[Any]) -> NDArray[Any]:
        """y for each row of (n, real)."""
        return skies @ self.matrix.T


def wiener_filter(response: Response, transfer: Transfer) -> Filter:
    """The filter for the covering space's spectra."""
    white = whitening(transfer.spectra())
    fields, size = len(white), response.noise_factor.shape[0]
    colour = np.moveaxis(np.linalg.inv(np.moveaxis(white, -1, 0)), 0, -1)
    if response.coupling is None:
        signal, noise = _mix(white, np.eye(size)), np.diag(response.noise_factor).astype(float)
    else:
        signal, noise = _mix(white, response.coupling), response.noise_factor
    signal, noise = _mix(colour.swapaxes(0, 1), signal.T).T, _mix(white, noise)
    total = signal @ signal.T + noise @ noise.T
    total[np.diag_indices(size)] += 0 if response.coupling is None else _DOUBT
    estimator = scipy.linalg.solve(total, signal, assume_a="pos").T

    ell = np.arange(LMIN, transfer.lmax + 1)
    rows, columns = estimator.reshape(fields, -1, size), signal.T.reshape(fields, -1, size)
    kept = np.add.reduceat(np.einsum("frd,grd->rfg", rows, columns), real_index(ell, -ell))
    shares, axes = np.linalg.eigh(kept / (2 * ell + 1)[:, None, None])

    def power(exponent: float) -> Array:
        by_ell = np.einsum("lfi,li,lgi->fgl", axes, shares.clip(min=1e-12) ** exponent, axes)
        return by_ell[..., real_lm(transfer.lmax)[0] - LMIN]

    matrix = _mix(white.swapaxes(0, 1), _mix(power(-0.5), estimator).T).T
    return Filter(np.ascontiguousarray(matrix, np.float32), power(0.5))


def _mix(weights: NDArray[Any], matrix: NDArray[Any]) -> Array:
    """W M, where W (field, field, real) mixes the fields at each (ℓ, m)."""
    return np.einsum("fgr,grd->frd", weights, matrix.reshape(*weights.shape[1:], -1)).reshape(matrix.shape)


def filtered_ratio(
    manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str, gain: Array
) -> QuadraticForm:
    """The aligned manifold's score as a form of y."""
    excess = relative_covariance(manifold, cosmology, lmax, fields).map(
        lambda block: block - np.eye(len(block))
    )
    relative = mix_fields(excess, gain * (1 - 1e-6)).map(lambda block: block + np.eye(len(block)))
    form = gaussian_ratio(relative, np.broadcast_to(np.eye(len(gain))[..., None], gain.shape))
    assert form is not None  # H < 1 keeps even a singular manifold's covariance positive
    return form
