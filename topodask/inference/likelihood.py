"""The likelihood ratio of a full, noiseless sky between an aligned manifold and the covering space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError
from ..geometry.manifolds import Manifold
from ..sphere.blocks import BlockMatrix
from ..theory.divergence import inverse_factor, mix_fields, relative_covariance, whitening


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """A log likelihood ratio, `offset` − ½ xᵀ `matrix` x, of real vectors x in µK."""

    matrix: BlockMatrix
    offset: float

    def __call__(self, skies: NDArray[Any]) -> NDArray[np.float64]:
        """The value for each row of (n, real)."""
        return self.offset - self.matrix.quadratic(skies) / 2

    def __sizeof__(self) -> int:
        return sum(block.nbytes for block in self.matrix.blocks)


def gaussian_ratio(relative: BlockMatrix, weights: NDArray[np.float64]) -> QuadraticForm | None:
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


def likelihood_ratio(manifold: Manifold, cosmology: Cosmology, lmax: int, fields: str = "T") -> QuadraticForm:
    """ln p(x | manifold) − ln p(x | E18)."""
    relative = relative_covariance(manifold, cosmology, lmax, fields)
    form = gaussian_ratio(relative, whitening(transfer_functions(cosmology, lmax, fields).spectra()))
    if form is None:
        raise InputError(
            f"the covariance of {manifold} is singular at lmax={lmax}, so without noise it has no "
            "likelihood; take a larger manifold or a lower lmax"
        )
    return form
