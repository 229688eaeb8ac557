"""Unpadded convolution by Winograd's method (Lavin and Gray 2016), which CPU libraries leave out.

A tile of 4 × 4 outputs of a 3 × 3 kernel takes 36 products instead of 144.
"""

import math
from typing import Any

import numpy as np
from keras import ops

from ...aliases import Array, Singles

_TILE = 4
_POINTS = (0, 1, -1, 0.5, -2)  # and infinity


def _transforms(size: int) -> list[Singles]:
    """Toom–Cook's matrices for a flattened patch of input, a flattened kernel, and a tile of output."""
    patch = _TILE + size - 1

    def values(terms: int) -> Array:
        return np.vstack([np.vander(_POINTS[: patch - 1], terms, increasing=True), np.eye(terms)[-1]])

    lines = np.linalg.inv(values(patch)).T, values(size), values(_TILE).T
    return [np.kron(line, line).astype(np.float32) for line in lines]


def _places(side: int, size: int) -> tuple[Array, Array]:
    """The pixels of each (place in a patch, tile), and the (place in a tile, tile) of each output pixel."""
    count = math.ceil((side - size + 1) / _TILE)
    # What lies beyond the edge feeds only outputs that are dropped.
    lines = np.minimum(np.arange(_TILE + size - 1)[:, None] + _TILE * np.arange(count), side - 1)
    tile, place = np.divmod(np.arange(side - size + 1), _TILE)
    return (
        (lines[:, None, :, None] * side + lines[:, None, :]).reshape(len(lines) ** 2, -1),
        (place[:, None] * _TILE + place) * count**2 + tile[:, None] * count + tile,
    )


def convolve(images: Any, kernel: Any) -> Any:
    """What `ops.conv` gives for square images (batch, side, side, channel) and a square kernel."""
    side, (size, _, channels, filters) = images.shape[1], kernel.shape
    to_patch, to_kernel, to_tile = _transforms(size)
    (sources, targets), points = _places(side, size), len(to_patch)
    weights = ops.reshape(ops.matmul(to_kernel, ops.reshape(kernel, (size**2, -1))), (-1, channels, filters))
    # With the pixels first, each step is one gather of long rows or one large matrix product.
    pixels = ops.reshape(ops.transpose(images, (1, 2, 0, 3)), (side**2, -1))
    patches = ops.matmul(to_patch, ops.reshape(ops.take(pixels, sources, axis=0), (points, -1)))
    products = ops.matmul(ops.reshape(patches, (points, -1, channels)), weights)
    tiles = ops.matmul(to_tile, ops.reshape(products, (points, -1)))
    outputs = ops.take(ops.reshape(tiles, (_TILE**2 * sources.shape[1], -1)), targets, axis=0)
    return ops.transpose(ops.reshape(outputs, (*targets.shape, -1, filters)), (2, 0, 1, 3))
