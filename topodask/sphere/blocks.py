"""Symmetric matrices that symmetry splits into blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    """A symmetric matrix that is `blocks[i]` on the rows and columns `indices[i]`, and zero elsewhere."""

    size: int
    indices: list[NDArray[np.int64]]
    blocks: list[Matrix]

    def dense(self) -> Matrix:
        """The whole matrix."""
        matrix = np.zeros((self.size, self.size))
        for index, block in zip(self.indices, self.blocks, strict=True):
            matrix[np.ix_(index, index)] = block
        return matrix

    def map(self, function: Callable[[Matrix], Matrix]) -> "BlockMatrix":
        """Apply a matrix function to each block."""
        return BlockMatrix(self.size, self.indices, [function(block) for block in self.blocks])

    def quadratic(self, vectors: NDArray[Any]) -> NDArray[np.float64]:
        """xᵀ M x for each row x of `vectors`."""
        total = np.zeros(len(vectors))
        for index, block in zip(self.indices, self.blocks, strict=True):
            part = np.take(vectors, index, axis=1).astype(np.float64)
            total += np.einsum("ni,ni->n", part @ block, part)
        return total
