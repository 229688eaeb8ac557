"""Gaussian random numbers that are looked up by address instead of drawn in sequence.

A number is a pure function of a key, an address (a coefficient or a wavevector) and a sky's number, so
no way of cutting the work into tasks can change it. NumPy's generators offer this only through one
seeding per sky and address, and are several times slower in bulk, hence the Philox4x32-10 of Salmon et
al. (2011) in a loop that the compiler vectorises.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from ..aliases import Singles

_WORD = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)
# The passes of the Box–Muller transform go over this many numbers at a time, which stay in the cache.
_PASS_SIZE = 16384


def normal_pairs(key: int, addresses: NDArray[np.integer], skies: range) -> Singles:
    """Two independent unit normals for each address and sky, as float32 of shape (address, 2, sky).

    `key` has 64 bits. `addresses` is (address, 3), 32-bit integers of either sign. `skies` has step 1.
    """
    # One call of Philox serves two neighbouring skies.
    first, skipped = divmod(skies.start, 2)
    width = 2 * ((skipped + len(skies) + 1) // 2)
    words = addresses.astype(np.uint32)
    pairs = np.empty((len(words), 2, width), np.float32)
    rows = max(1, _PASS_SIZE // max(width, 1))
    scratch = np.empty((2, rows, width), np.float32)
    for start in range(0, len(words), rows):
        part = slice(start, start + rows)
        radius, angle = scratch[:, : len(words[part])]
        _fill_uniform(np.uint64(key), words[part], first, radius, angle)
        np.log(radius, out=radius)
        radius *= -2
        np.sqrt(radius, out=radius)
        np.multiply(radius, np.cos(angle), out=pairs[part, 0])
        np.multiply(radius, np.sin(angle), out=pairs[part, 1])
    return pairs[:, :, skipped : skipped + len(skies)]


def normals(key: int, size: int, skies: range) -> Singles:
    """Independent unit normals of shape (size, sky). Their addresses are beyond any wavevector's."""
    addresses = np.full(((size + 1) // 2, 3), np.iinfo(np.int32).min)
    addresses[:, 0] = np.arange(len(addresses))
    return normal_pairs(key, addresses, skies).reshape(2 * len(addresses), len(skies))[:size]


@numba.njit(cache=True, nogil=True, inline="always")
def philox(
    key: np.uint64, a: np.uint64, b: np.uint64, c: np.uint64, d: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    """Four random 32-bit words from the counter (a, b, c, d). Each word is held in 64 bits."""
    low_key, high_key = key & _WORD, key >> _HALF
    for _ in range(10):
        left, right = _MULTIPLIERS[0] * (a & _WORD), _MULTIPLIERS[1] * (c & _WORD)
        a, b, c, d = (right >> _HALF) ^ b ^ low_key, right, (left >> _HALF) ^ d ^ high_key, left
        low_key, high_key = low_key + _KEY_STEPS[0], high_key + _KEY_STEPS[1]
    return a & _WORD, b & _WORD, c & _WORD, d & _WORD


@numba.njit(cache=True, nogil=True)
def _fill_uniform(
    key: np.uint64,
    addresses: NDArray[np.uint32],
    first: int,
    fraction: Singles,
    angle: Singles,
) -> None:
    """Fill `fraction` from (0, 1] and `angle` from [0, 2π]."""
    unit, turn, half = np.float32(2.0**-32), np.float32(2 * np.pi * 2.0**-32), np.float32(0.5)
    for row in range(len(addresses)):
        x, y, z = np.uint64(addresses[row, 0]), np.uint64(addresses[row, 1]), np.uint64(addresses[row, 2])
        fractions, angles = fraction[row], angle[row]
        for pair in range(len(fractions) // 2):
            a, b, c, d = philox(key, np.uint64(first + pair), x, y, z)
            fractions[2 * pair] = (np.float32(np.uint32(a)) + half) * unit
            fractions[2 * pair + 1] = (np.float32(np.uint32(c)) + half) * unit
            angles[2 * pair] = np.float32(np.uint32(b)) * turn
            angles[2 * pair + 1] = np.float32(np.uint32(d)) * turn
