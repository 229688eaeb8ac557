"""Symmetric matrices that symmetry splits into blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..aliases import Array, Floats, Integers


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    """A symmetric matrix that is `blocks[i]` on the rows and columns `indices[i]`, and zero elsewhere."""

    size: int
    indices: list[Integers]
    blocks: list[Floats]

    def dense(self) -> Floats:
        """The whole matrix."""
        matrix = np.zeros((self.size, self.size))
        for index, block in zip(self.indices, self.blocks, strict=True):
            matrix[np.ix_(index, index)] = block
        return matrix

    def map(self, function: Callable[[Floats], Floats]) -> BlockMatrix:
        """Apply a matrix function to each block."""
        return BlockMatrix(self.size, self.indices, [function(block) for block in self.blocks])

    def times(self, vectors: Array) -> Array:
        """xᵀ M for each row x of `vectors`, at their precision."""
        product = np.empty_like(vectors)
        for index, block in zip(self.indices, self.blocks, strict=True):
            product[:, index] = np.take(vectors, index, axis=1) @ block
        return product

    def quadratic(self, vectors: Array) -> Floats:
        """xᵀ M x for each row x of `vectors`."""
        total = np.zeros(len(vectors))
        for index, block in zip(self.indices, self.blocks, strict=True):
            part = np.take(vectors, index, axis=1).astype(np.float64)
            total += np.einsum("ni,ni->n", part @ block, part)
        return total


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """A log likelihood ratio, `offset` − ½ xᵀ `matrix` x, of real vectors x in µK."""

    matrix: BlockMatrix
    offset: float

    def __call__(self, skies: Array) -> Floats:
        """The value for each row of (n, real)."""
        return self.offset - self.matrix.quadratic(skies) / 2

    def __sizeof__(self) -> int:
        return sum(block.nbytes for block in self.matrix.blocks)
