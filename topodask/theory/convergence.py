"""How far the mode sum's skies are from the exact ones."""

import math

import numpy as np

from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..geometry.manifolds import Manifold
from ..sphere.harmonics import real_lm
from .covariance import inverse_amplitudes, lattice_sum, real_covariance
from .cutoffs import SmoothCutoff, converged_cutoff


def mode_sum_divergence(
    manifold: Manifold,
    cosmology: Cosmology,
    lmax: int,
    fields: str = "T",
    *,
    cutoff: SmoothCutoff | None = None,
) -> float:
    """KL(mode sum‖exact) in nats, for the default cutoff or another, from the two covariances and no skies.

    It is NaN where the exact covariance is singular to rounding, since no divergence is defined there.
    """
    from scipy.linalg import solve_triangular

    group, transfer = manifold.group(cosmology), transfer_functions(cosmology, lmax, fields)
    cutoff = cutoff or converged_cutoff(group, transfer)
    exact = real_covariance(manifold, cosmology, lmax, fields)
    summed = lattice_sum(group, transfer, cutoff.weight, min(cutoff.kmax, transfer.kmax))
    tail, unit, (ell, _) = cutoff.tail_spectra(transfer), inverse_amplitudes(transfer), real_lm(lmax)

    divergence = 0.0
    for rows, truth, block in zip(exact.indices, exact.blocks, summed.blocks, strict=True):
        field, row = np.divmod(rows, len(ell))
        i, j = np.nonzero(row[:, None] == row)
        block[i, j] += tail[field[i], field[j], ell[row[i]]]
        try:
            roots = [np.linalg.cholesky(matrix * unit[rows] * unit[rows, None]) for matrix in (truth, block)]
        except np.linalg.LinAlgError:
            return math.nan
        ratio = solve_triangular(*roots, lower=True)
        divergence += ((ratio**2).sum() - len(rows)) / 2 - np.log(ratio.diagonal()).sum()
    return max(float(divergence), 0.0)
