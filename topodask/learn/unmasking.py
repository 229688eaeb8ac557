"""Learned templates through a mask: Eq. 34 of docs/methods.md.

Skies that are completed and turned back have the manifold's covariance, blurred by the mask in every
orientation. That blur is linear, and is undone. The result then serves the exact masked likelihood.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ..aliases import Array, Arrays, Floats
from ..inference.filtering import Completion
from ..sphere.harmonics import from_real, real_lm, real_size, to_real
from ..sphere.rotation import rotate_real, uniform_angles
from ..sphere.spectra import mean_over_m

_PREFIX = "template/mask/"
_TURNS, _STEPS = 32, 5  # of the mask, for its mean blur; and of conjugate gradients
_LEAST_SHARE = 0.01  # a mode that loses less is not blurred
_LEAST_VARIANCE = 0.04  # undoing the blur resolves no less


def pack(completion: Completion) -> Arrays:
    return {_PREFIX + name: array for name, array in vars(completion).items()}


def unpack(arrays: Arrays) -> Completion | None:
    own = {name.removeprefix(_PREFIX): array for name, array in arrays.items() if name.startswith(_PREFIX)}
    return Completion(**own) if own else None


def completed(alm: Array, completion: Completion | None) -> Array:
    """The mean of the white full sky, for masked skies (n, field, lm)."""
    if completion is None:
        return alm
    real = to_real(alm)
    return from_real(
        completion(real.reshape(len(alm), len(completion.matrix))).reshape(real.shape).astype(np.float32)
    )


def isotropic_matrix(spectra: Floats) -> Floats:
    """The dense covariance of spectra (field, field, ℓ)."""
    by_mode = spectra[..., real_lm(spectra.shape[-1] - 1)[0]]
    return np.block([[np.diag(each) for each in row] for row in by_mode])


def spectra_of(matrix: Array, lmax: int) -> Floats:
    """The mean over m of a dense covariance, as (field, field, ℓ)."""
    return mean_over_m(
        np.einsum("figi->fgi", matrix.reshape(2 * (len(matrix) // real_size(lmax), real_size(lmax))))
    )


def unmasked(
    seen: Floats, completion: Completion, lmax: int, symmetrized: Callable[[Floats], Floats]
) -> Floats:
    """The covariance of the white full sky, from that of the completed skies, turned back."""
    from scipy.stats import qmc

    lost, size = completion.lost[completion.shares > _LEAST_SHARE], len(seen)
    by_field = lost.reshape(len(lost), len(completion.gain), real_size(lmax))
    turns = uniform_angles(qmc.Sobol(3, seed=0).random(_TURNS))

    def blurred(flat: Floats) -> Floats:
        """The mean of W D W, where W = 1 − VVᵀ."""
        matrix, change = flat.reshape(size, size).astype(np.float32), np.zeros((size, size), np.float32)
        for angles in turns:
            rows = rotate_real(by_field, angles).reshape(lost.shape)
            product = rows @ matrix
            change += rows.T @ (product - product @ rows.T @ rows / 2)
        return symmetrized(matrix - (change + change.T).astype(float) / _TURNS).ravel()

    in_the_cover = np.eye(size) - isotropic_matrix(spectra_of(completion.lost.T @ completion.lost, lmax))
    blur = LinearOperator(2 * [size**2], blurred, dtype=float)
    excess = cg(blur, (seen - in_the_cover).ravel(), maxiter=_STEPS, rtol=0.01)[0].reshape(size, size)
    values, vectors = np.linalg.eigh(np.eye(size) + excess)
    return symmetrized((vectors * values.clip(min=_LEAST_VARIANCE)) @ vectors.T)
