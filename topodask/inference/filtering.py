"""What masked data say of the whole sky, in the covering space.

Let u be the sky, whitened so that it has unit covariance in the covering space and 1 + D in an aligned
manifold. Wiener's filter gives w, the mean of u given the data. It serves in two ways.

`Completion` is exact: the mean and the covariance of the unmasked data, Eq. 20 of docs/methods.md.

`Filter` is quick. If a mask lost the same share of every m, w would have the covariance H² for some H_ℓ, and
y = H⁻¹w the covariance 1, or 1 + H D H. But a mask loses some directions of the sky and keeps others. So the
likelihood ratio of y, with H² averaged over m, is only a score.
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
DOUBT = 1e-3
_NOT_LOST = 1e-6  # a share of a mode that is mere rounding


@dataclass(frozen=True, eq=False)
class Filter:
    """y = `matrix` d, and H as `gain` (field, field, real)."""

    matrix: Singles
    gain: Floats

    def __call__(self, skies: Array) -> Array:
        """y for each row of (n, real)."""
        return skies @ self.matrix.T


@dataclass(frozen=True, eq=False)
class Completion:
    """Given the data d, the white data y of the full sky are Gaussian: their mean is `matrix` d, and their
    covariance V Vᵀ. `lost` holds the columns of V as rows, and `shares` their squared lengths, falling.
    """

    matrix: Floats
    lost: Singles
    shares: Floats
    gain: Floats  # G of Eq. 10, as (field, field, real)

    def __call__(self, skies: Array) -> Floats:
        """The mean for each row of (n, real)."""
        return skies @ self.matrix.T

    def __sizeof__(self) -> int:
        return self.matrix.nbytes + self.lost.nbytes


def _estimator(matrices: Matrices, white: Floats) -> tuple[Floats, Floats]:
    """E with w = E d for whitened data, and A with d = A u + n."""
    coupling, noise_factor = matrices
    assert coupling is not None
    signal = _mix(inverted(white).swapaxes(0, 1), _mix(white, coupling).T).T
    noise = _mix(white, noise_factor)
    total = signal @ signal.T + noise @ noise.T
    total[np.diag_indices(len(total))] += DOUBT
    return scipy.linalg.solve(total, signal, assume_a="pos").T, signal


def inverted(weights: Array) -> Array:
    """The inverse at each (ℓ, m) of weights (field, field, real)."""
    return np.moveaxis(np.linalg.inv(np.moveaxis(weights, -1, 0)), 0, -1)


def completion(matrices: Matrices, transfer: Transfer, gain: Floats) -> Completion:
    """For unmasked data y = G u + noise, with that `gain`. Their mean ŷ follows from w = Gᵀŷ."""
    white, to_data = whitening_weights(transfer.spectra()), inverted(gain).swapaxes(0, 1)
    estimator, signal = _estimator(matrices, white)
    estimator = _mix(to_data, estimator)
    # The covariance of ŷ and that of y about it add up to 1.
    unknown = -estimator @ _mix(to_data, signal.T).T
    unknown[np.diag_indices(len(unknown))] += 1
    shares, modes = scipy.linalg.eigh(unknown, overwrite_a=True, driver="evd")
    is_lost = np.flatnonzero(shares > _NOT_LOST)[::-1]
    lost = (modes[:, is_lost] * np.sqrt(shares[is_lost])).T.astype(np.float32, order="C")
    return Completion(_mix(white.swapaxes(0, 1), estimator.T).T, lost, shares[is_lost], gain)


def wiener_filter(matrices: Matrices, transfer: Transfer) -> Filter:
    """The filter of a mask's response, for the covering space's spectra."""
    white = whitening_weights(transfer.spectra())
    estimator, signal = _estimator(matrices, white)
    fields, size = len(white), len(signal)

    rows, columns = estimator.reshape(fields, -1, size), signal.T.reshape(fields, -1, size)
    kept = mean_over_m(np.einsum("frd,grd->fgr", rows, columns))[..., LMIN:]
    shares, axes = np.linalg.eigh(np.moveaxis(kept, -1, 0))

    def power(exponent: float) -> Floats:
        by_ell = np.einsum("lfi,li,lgi->fgl", axes, shares.clip(min=1e-12) ** exponent, axes)
        return by_ell[..., real_lm(transfer.lmax)[0] - LMIN]

    matrix = _mix(white.swapaxes(0, 1), _mix(power(-0.5), estimator).T).T
    return Filter(np.ascontiguousarray(matrix, np.float32), power(0.5))


def cut(matrices: Matrices, transfer: Transfer, lmax: int) -> Matrices:
    """A mask's response up to a lower ℓmax than the `transfer`'s. The sky beyond then counts as noise."""
    coupling, noise_factor = matrices
    assert coupling is not None
    is_kept = np.tile(real_lm(transfer.lmax)[0] <= lmax, len(transfer.fields))
    white = _mix(inverted(whitening_weights(transfer.spectra())).swapaxes(0, 1), coupling[is_kept].T).T
    return coupling[np.ix_(is_kept, is_kept)], np.hstack(
        [noise_factor[is_kept], white[:, ~is_kept]], dtype=np.float32
    )


def _mix(weights: Array, matrix: Array) -> Floats:
    """W M, where W (field, field, real) mixes the fields at each (ℓ, m)."""
    return np.einsum("fgr,grd->frd", weights, matrix.reshape(*weights.shape[1:], -1)).reshape(matrix.shape)
