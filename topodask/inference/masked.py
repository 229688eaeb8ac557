"""The exact likelihood ratio of a masked sky, at any orientation of the manifold.

Unmasked white data y have ln Λ = c − ½ yᵀKy. Given the masked data, y ~ N(ŷ, VVᵀ) in the covering space, and
the masked ratio is the mean of Λ over that (Eq. 21 of docs/methods.md):

    ln Λ = c − ½ ŷᵀKŷ + ½ bᵀM⁻¹b − ½ ln det M,      M = 1 + VᵀKV,  b = VᵀKŷ.

For an orientation, ŷ and the columns of V are turned, and K stays in its blocks.
"""

import functools

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from ..aliases import Array, Floats
from ..sphere.blocks import QuadraticForm
from ..sphere.symmetry import turn_to, unturn
from .filtering import Completion

# `trimmed` leaves out the modes whose lost share is below the first, and below the second over K's largest
# eigenvalue. On Planck's mask that changes ln Λ by about 0.02.
_MOST_SHARE_LEFT_OUT, _MOST_EFFECT_LEFT_OUT = 0.06, 0.25
_MOST_FOR_SINGLES = 30  # of K's eigenvalues: beyond it every mode counts, and so does double precision
_POWER_STEPS = 12
_CONVERGED = 0.005  # ½ |residual|², which is about what further steps would add to ln Λ
MOST_STEPS = 1000
_ORIENTATIONS_A_BATCH = 128  # tuned, to stay in the cache


class MaskedRatio:
    """A manifold's `form` for unmasked white data, and the rows of Vᵀ, which a mask has `lost`."""

    def __init__(self, form: QuadraticForm, lost: Array, fields: int) -> None:
        self.offset, self.lost, self.fields = form.offset, lost, fields
        self.matrix = form.matrix.map(lambda block: block.astype(lost.dtype, copy=False))
        self._form = form

    @classmethod
    def whole(cls, form: QuadraticForm, completion: Completion) -> MaskedRatio:
        return cls(form, completion.lost.astype(np.float64), len(completion.gain))

    @classmethod
    def trimmed(cls, form: QuadraticForm, completion: Completion) -> MaskedRatio:
        """The same but quicker, for the many orientations of an average."""
        largest = _largest_eigenvalue(form)
        if largest > _MOST_FOR_SINGLES:
            return cls.whole(form, completion)
        counts = completion.shares * max(1 / _MOST_SHARE_LEFT_OUT, largest / _MOST_EFFECT_LEFT_OUT) > 1
        return cls(form, completion.lost[counts], len(completion.gain))

    @property
    def is_mild(self) -> bool:
        """Whether K is so small that one step of `data_terms` comes near the end."""
        return self.lost.dtype == np.float32

    def __sizeof__(self) -> int:
        return self.lost.nbytes + 2 * self._form.__sizeof__()

    def aligned(self, vectors: Array, angles: ArrayLike, mirrored: ArrayLike) -> Array:
        """Rows in the sky's frame, as they are in the manifold's."""
        by_field = vectors.reshape(len(vectors), self.fields, self.matrix.size // self.fields)
        return unturn(by_field, np.asarray(angles), mirrored).reshape(vectors.shape)

    def _times_k(self, vectors: Array, angles: Floats, mirrored: Array) -> Array:
        """K x in the sky's frame, for each row x at its own orientation."""
        product = self.matrix.times(self.aligned(vectors, angles, mirrored))
        return turn_to(product.reshape(len(vectors), self.fields, -1), angles, mirrored).reshape(
            vectors.shape
        )

    @functools.cached_property
    def _root(self) -> list[Array]:
        """L with L Lᵀ = 1 + K, block by block."""
        blocks = self._form.matrix.blocks
        return [np.linalg.cholesky(block + np.eye(len(block))).astype(self.lost.dtype) for block in blocks]

    def factor(self, lost: Array) -> Array:
        """Cholesky's factor of M = 1 − VᵀV + (LᵀV)ᵀ(LᵀV), from the aligned rows of Vᵀ. VᵀV is diagonal."""
        pairs = zip(self.matrix.indices, self._root, strict=True)
        weighted = np.hstack([np.take(lost, index, axis=1) @ root for index, root in pairs])
        coupled = weighted @ weighted.T
        coupled[np.diag_indices(len(lost))] += 1 - np.einsum("ij,ij->i", lost, lost)
        return scipy.linalg.cholesky(coupled.T, lower=True, overwrite_a=True, check_finite=False)

    def at(self, angles: ArrayLike, mirrored: bool = False) -> TurnedRatio:
        """The ratio at one orientation, for any number of skies."""
        return TurnedRatio(self, np.asarray(angles, float), mirrored)

    def determinant_terms(self, angles: Floats, mirrored: Array) -> Floats:
        """−½ ln det M at each orientation. It does not depend on the sky, and is the slow term."""
        factors = (self.factor(self.aligned(self.lost, *one)) for one in zip(angles, mirrored, strict=True))
        return np.array([-np.log(factor.diagonal(), dtype=float).sum() for factor in factors])

    def data_terms(self, sky: Array, angles: Floats, mirrored: Array, steps: int) -> Floats:
        """The other terms of ln Λ for one ŷ, at each orientation (n, 3). Few `steps` give a lower bound."""
        batches = [
            slice(first, first + _ORIENTATIONS_A_BATCH)
            for first in range(0, len(angles), _ORIENTATIONS_A_BATCH)
        ]
        sky = sky.astype(self.lost.dtype)
        return np.concatenate(
            [self._data_terms(sky, angles[rows], mirrored[rows], steps) for rows in batches]
        )

    def _data_terms(self, sky: Array, angles: Floats, mirrored: Array, steps: int) -> Floats:
        """Conjugate gradients (Hestenes and Stiefel 1952) give ½ bᵀM⁻¹b step by step, and never form M."""
        weighted = self._times_k(np.tile(sky, (len(angles), 1)), angles, mirrored)
        total = self.offset - (weighted @ sky).astype(float) / 2
        residual = direction = weighted @ self.lost.T
        size, rows = _dot(residual, residual), np.arange(len(angles))
        for _ in range(steps):
            is_open = size > 2 * _CONVERGED
            if not is_open.any():
                break
            residual, direction, size, rows = (each[is_open] for each in (residual, direction, size, rows))
            product = (
                direction + self._times_k(direction @ self.lost, angles[rows], mirrored[rows]) @ self.lost.T
            )
            step = size / _dot(direction, product)
            total[rows] += step * size / 2
            residual = residual - step[:, None] * product
            size, previous = _dot(residual, residual), size
            direction = residual + (size / previous)[:, None] * direction
        return total


class TurnedRatio:
    """ln Λ at one orientation. M is factored once, and serves every sky."""

    def __init__(self, ratio: MaskedRatio, angles: Floats, mirrored: bool) -> None:
        self._ratio, self._orientation = ratio, (angles, mirrored)
        self._lost = ratio.aligned(ratio.lost, angles, mirrored)
        self._factor = ratio.factor(self._lost)

    def __call__(self, skies: Array) -> Floats:
        """The value for each row ŷ of (n, real)."""
        aligned = self._ratio.aligned(skies.astype(self._lost.dtype), *self._orientation)
        weighted = self._ratio.matrix.times(aligned)
        solved = scipy.linalg.solve_triangular(self._factor, self._lost @ weighted.T, lower=True).T
        data = (_dot(solved, solved) - _dot(aligned, weighted)) / 2
        return self._ratio.offset + data - np.log(self._factor.diagonal()).sum()


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)


def _largest_eigenvalue(form: QuadraticForm) -> float:
    """Of K, roughly, by the power method on 1 + K, which is positive."""
    vector = np.random.default_rng(0).standard_normal((1, form.matrix.size))
    for _ in range(_POWER_STEPS):
        vector /= np.linalg.norm(vector)
        vector = vector + form.matrix.times(vector)
    return float(np.linalg.norm(vector)) - 1
