"""Exact skies: a factor of the covariance times unit normals (Appendix B of the paper).

Skies are float32 real vectors in µK, one a column: (real, sky).
"""

from collections.abc import Callable
from importlib.metadata import version

import numpy as np

from ..aliases import Arrays, Floats, Integers, Singles
from ..cache import cached_arrays
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import TopodaskError
from ..geometry.manifolds import Manifold
from ..sphere.harmonics import real_lm
from .covariance import block_indices, covariance_bytes, inverse_amplitudes, real_covariance
from .normals import normals

# The rows that each block of the covariance occupies, and F with F Fᵀ equal to that block.
Factor = list[tuple[Integers, Singles]]

# Both are eigenvalues of the covariance in units of C_ℓ.
_SMALLEST_FOR_CHOLESKY = 1e-8  # below it, the last digits of the matrix would show in Cholesky's factor
_MOST_NEGATIVE = -1e-3  # the covariance's stated accuracy; anything lower is a fault, not rounding


def square_root(matrix: Floats) -> Floats:
    """F with F Fᵀ = `matrix`, which is positive semi-definite with entries of order one.

    F is Cholesky's factor where that is stable, and the symmetric root otherwise. Both are unique, unlike
    eigenvectors, so every machine finds the same one. Nothing is added to the diagonal of the result.
    """
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] -= _SMALLEST_FOR_CHOLESKY
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        del shifted
        values, vectors = np.linalg.eigh(matrix)
        if values[0] < _MOST_NEGATIVE:
            raise TopodaskError(f"the covariance has the negative eigenvalue {values[0]:.2g}") from None
        vectors *= values.clip(min=0) ** 0.25
        return vectors @ vectors.T
    del shifted
    return np.asarray(np.linalg.cholesky(matrix), np.float64)


def factor_bytes(manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str) -> int:
    """About the most memory that `covariance_factor` takes: the matrix, and LAPACK's copies of one block."""
    largest = max(map(len, block_indices(manifold.group(cosmology), lmax, len(fields))))
    return covariance_bytes(manifold, cosmology, lmax, fields) + 26 * largest**2


def covariance_factor(
    manifold: Manifold,
    cosmology: Cosmology,
    lmax: int,
    fields: str = "T",
    *,
    before_computing: Callable[[], None] = lambda: None,
) -> Factor:
    """The factor of the exact covariance, in µK. It is found in float64, and cached on disk."""

    def compute() -> Arrays:
        before_computing()
        covariance = real_covariance(manifold, cosmology, lmax, fields)
        scale = inverse_amplitudes(transfer_functions(cosmology, lmax, fields))
        arrays: Arrays = {}
        for number, (rows, block) in enumerate(zip(covariance.indices, covariance.blocks, strict=True)):
            block *= scale[rows] * scale[rows, None]
            arrays[f"rows{number}"] = rows
            arrays[f"root{number}"] = (square_root(block) / scale[rows, None]).astype(np.float32)
        return arrays

    code = [version("topodask"), version("camb")]
    arrays = cached_arrays("factor", [code, manifold.to_dict(), cosmology.to_dict(), lmax, fields], compute)
    return [(arrays[f"rows{number}"], arrays[f"root{number}"]) for number in range(len(arrays) // 2)]


def draw_correlated(factor: Factor, key: int, skies: range) -> Singles:
    """The numbered skies of the random stream `key`, with the covariance that `factor` came from."""
    real = normals(key, sum(len(rows) for rows, _ in factor), skies)
    for rows, root in factor:
        real[rows] = root @ real[rows]
    return real


def draw_isotropic(spectra: Floats, key: int, skies: range) -> Singles:
    """The numbered skies of the random stream `key`, isotropic with `spectra` (field, field, ℓ) in µK²."""
    ell, _ = real_lm(spectra.shape[-1] - 1)
    values, vectors = np.linalg.eigh(spectra.T)
    roots = np.einsum("lfi,li,lgi->lfg", vectors, np.sqrt(values.clip(min=0)), vectors).astype(np.float32)
    white = normals(key, len(spectra) * len(ell), skies).reshape(len(spectra), len(ell), len(skies))
    return np.einsum("rfg,grs->frs", roots[ell], white, order="C").reshape(-1, len(skies))
