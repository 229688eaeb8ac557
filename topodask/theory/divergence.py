"""A manifold's covariance against the covering space's: the whitened matrix and the KL divergences."""

import math

import numpy as np

from ..aliases import Floats
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import Transfer, transfer_functions
from ..geometry.manifolds import Manifold
from ..sphere.blocks import BlockMatrix, QuadraticForm
from ..sphere.harmonics import LMIN, real_lm
from .covariance import covariance_bytes, real_covariance

SINGULAR = 1e-10
"""A whitened eigenvalue below this is zero: skies in single precision cannot tell it from zero."""


def whitening_weights(spectra: Floats) -> Floats:
    """The lower-triangular (field, field, real) that whitens isotropic skies of spectra (field, field, ℓ)."""
    inverse = np.linalg.inv(np.linalg.cholesky(np.moveaxis(spectra[..., LMIN:], -1, 0)))
    return np.moveaxis(inverse[real_lm(spectra.shape[-1] - 1)[0] - LMIN], 0, -1)


def relative_covariance(
    manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str = "T"
) -> BlockMatrix:
    """The covariance of whitened skies: the identity for the covering space."""
    matrix = real_covariance(manifold, cosmology, lmax, fields)
    return relative_to_cover(matrix, transfer_functions(cosmology, lmax, fields))


def relative_bytes(manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str) -> int:
    """About the most memory that `relative_covariance` and its factor take: whitening makes a copy."""
    return 2 * covariance_bytes(manifold, cosmology, lmax, fields)


def relative_to_cover(matrix: BlockMatrix, transfer: Transfer) -> BlockMatrix:
    """The same, from a covariance in µK²."""
    return mix_fields(matrix, whitening_weights(transfer.spectra()))


def mix_fields(matrix: BlockMatrix, weights: Floats) -> BlockMatrix:
    """W M Wᵀ, where W (field, field, real) mixes the fields at each (ℓ, m)."""
    blocks = []
    for index, block in zip(matrix.indices, matrix.blocks, strict=True):
        # A block holds the same (ℓ, m) for each field.
        mixing = weights[..., index[: len(index) // len(weights)]]
        for _ in range(2):
            by_field = block.reshape(len(mixing), -1, len(index))
            block = np.einsum("fgi,gij->fij", mixing, by_field).reshape(block.shape).T
        blocks.append(np.ascontiguousarray(block))
    return BlockMatrix(matrix.size, matrix.indices, blocks)


def inverse_factor(block: Floats) -> Floats | None:
    """L⁻¹ for block = L Lᵀ, or None if the block is singular."""
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(block, lower=True)
    if failed:
        return None
    inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    return inverse if np.einsum("ij,ij->", inverse, inverse) < 1 / SINGULAR else None


def divergences(relative: BlockMatrix) -> tuple[float, float]:
    """KL(manifold‖cover) and KL(cover‖manifold) in nats, from the whitened covariance."""
    forward = reverse = 0.0
    for block in relative.blocks:
        if (inverse := inverse_factor(block)) is None:
            return math.inf, math.inf
        log_determinant = -2 * np.log(np.diag(inverse)).sum()
        forward += (np.trace(block) - len(block) - log_determinant) / 2
        reverse += (np.einsum("ij,ij->", inverse, inverse) - len(block) + log_determinant) / 2
    return max(float(forward), 0.0), max(float(reverse), 0.0)


def gaussian_ratio(relative: BlockMatrix, weights: Floats) -> QuadraticForm | None:
    """The form for skies that have the covariance `relative` once whitened by `weights`, against skies that
    then have the identity. None if `relative` is singular."""
    blocks, offset = [], 0.0
    for block in relative.blocks:
        if (inverse := inverse_factor(block)) is None:
            return None
        blocks.append(inverse.T @ inverse - np.eye(len(block)))
        offset += np.log(np.diag(inverse)).sum()
    whitened = BlockMatrix(relative.size, relative.indices, blocks)
    return QuadraticForm(mix_fields(whitened, weights.swapaxes(0, 1)), float(offset))
