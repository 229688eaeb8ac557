"""The covariance of a manifold's skies, and how far it is from the covering space's."""

import json

import numpy as np
import xarray as xr

from ..cosmology.parameters import Cosmology
from ..errors import InputError, whole_number
from ..geometry.manifolds import Manifold
from ..resources import own_capacity
from ..sphere import harmonics
from ..sphere.blocks import BlockMatrix
from ..sphere.fields import checked_fields
from .convergence import mode_sum_divergence
from .covariance import MAX_COVARIANCE_LMAX, real_covariance
from .divergence import relative_bytes


def checked(
    manifold: object, cosmology: object, lmax: object, fields: object
) -> tuple[Manifold, Cosmology, int, str]:
    """The arguments of a covariance, checked, with the default cosmology for None."""
    if not isinstance(manifold, Manifold):
        raise InputError(f"manifold must come from topodask.manifold(), not be {manifold!r}")
    cosmology = Cosmology() if cosmology is None else cosmology
    if not isinstance(cosmology, Cosmology):
        raise InputError(f"cosmology must be a topodask.Cosmology, not {cosmology!r}")
    lmax = whole_number("lmax", lmax, harmonics.LMIN, MAX_COVARIANCE_LMAX)
    return manifold, cosmology, lmax, checked_fields(fields)


def covariance(
    manifold: Manifold, lmax: int = 30, *, cosmology: Cosmology | None = None, fields: str = "T"
) -> xr.DataArray:
    """The exact covariance ⟨a_ℓm a*_ℓ′m′⟩ of a manifold's skies: Eq. 2.6 of the paper, with no cutoff.

    Parameters
    ----------
    manifold
        What `manifold` returns.
    lmax
        The largest ℓ, from 2 to 100.
    cosmology
        The cosmology; by default Planck 2018.
    fields
        "T" for temperature, or "TE" with E-mode polarization.

    Returns
    -------
    xarray.DataArray
        Complex, in µK², as (row, column), with ℓ ≥ 2 and every m at the index ℓ² + ℓ + m − 4. With
        `fields="TE"` it is [[TT, TE], [ET, EE]].

    Examples
    --------
    >>> td.covariance(td.manifold("E1", L=0.5), lmax=4).shape
    (21, 21)
    """
    return in_both_bases(*checked(manifold, cosmology, lmax, fields))[0]


def in_both_bases(
    manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str
) -> tuple[xr.DataArray, BlockMatrix]:
    """The result of `covariance`, and the real matrix that it is made from."""
    import scipy.sparse

    size = len(fields) * harmonics.real_size(lmax)
    own_capacity().require(f"the complex covariance at lmax={lmax}", 32 * size**2)
    blocks = real_covariance(manifold, cosmology, lmax, fields)
    real = blocks.dense()
    basis = scipy.sparse.block_diag([harmonics.complex_basis(lmax)] * len(fields), "csr")
    matrix = np.empty((size, size), complex)
    for start in range(0, size, 128):
        rows = basis[start : start + 128]
        matrix[start : start + 128] = (rows.real @ real + 1j * (rows.imag @ real)) @ basis.conj().T
    ell, m = (np.tile(values, len(fields)) for values in harmonics.real_lm(lmax))
    labels = {"ell": ell, "m": m, "field": np.repeat(list(fields), size // len(fields))}
    coords = {name: ("row", values) for name, values in labels.items()}
    coords |= {f"{name}_prime": ("column", values) for name, values in labels.items()}
    inputs = {"manifold": json.dumps(manifold.to_dict()), "cosmology": json.dumps(cosmology.to_dict())}
    return xr.DataArray(matrix, coords, ("row", "column"), "covariance", {"units": "uK^2", **inputs}), blocks


def cutoff_divergence(
    manifold: Manifold, lmax: int = 30, *, cosmology: Cosmology | None = None, fields: str = "T"
) -> float:
    """How far the skies of the mode sum, with its default cutoff, are from the exact ones.

    Parameters
    ----------
    manifold
        A compact manifold.
    lmax
        The largest ℓ, from 2 to 100.
    cosmology
        The cosmology; by default Planck 2018.
    fields
        "T" for temperature, or "TE" with E-mode polarization.

    Returns
    -------
    float
        KL(mode sum‖exact) in nats, from the two covariances. It is NaN if the exact one is singular.

    Examples
    --------
    >>> td.cutoff_divergence(td.manifold("E2", L=0.3), lmax=8) < 0.05
    True
    """
    settings = checked(manifold, cosmology, lmax, fields)
    if not manifold.is_compact:
        raise InputError(f"{manifold} is not compact, so it has no mode sum")
    own_capacity().require(f"two covariances of {manifold} at lmax={lmax}", 2 * relative_bytes(*settings))
    return mode_sum_divergence(*settings)
