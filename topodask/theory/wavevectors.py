"""The wavevectors of a compact manifold, grouped into orbits under the mirrors of its lattice."""

import itertools
import math

import numba
import numpy as np

from ..aliases import Floats, Integers


def integer_action(reciprocal: Floats, maps: Floats) -> Floats:
    """For each M, the A with M(n·reciprocal) = nA·reciprocal. It is whole if M keeps the lattice."""
    return reciprocal @ maps.transpose(0, 2, 1) @ np.linalg.inv(reciprocal)


def lattice_mirrors(reciprocal: Floats) -> Floats:
    """The sign changes diag(±1, ±1, 1) that keep the lattice, identity first: (1, 2 or 4, 3, 3).

    With k → −k, which keeps every lattice, they make up all its mirrors in the coordinate planes.
    """
    maps = np.array([np.diag([x, y, 1.0]) for x, y in itertools.product((1, -1), repeat=2)])
    action = integer_action(reciprocal, maps)
    return maps[abs(action - action.round()).max(axis=(1, 2)) < 1e-9]


def orbits(reciprocal: Floats, low: float, high: float) -> tuple[Integers, Integers]:
    """One wavevector from each orbit with low < |k| ≤ high, as integer coordinates (n, 3) by rising |k|.

    Also returns how many of the mirrors and their negatives leave each one in place.
    """
    action = integer_action(reciprocal, lattice_mirrors(reciprocal)).round().astype(np.int64)
    reach = (high * np.linalg.norm(np.linalg.inv(reciprocal), axis=0)).astype(np.int64) + 1
    found = _scan(reciprocal @ reciprocal.T, np.concatenate([action, -action]), reach, low**2, high**2)
    found = found[np.argsort(np.linalg.norm(found[:, :3] @ reciprocal, axis=1))]
    return found[:, :3], found[:, 3]


@numba.njit(cache=True, nogil=True)
def _scan(gram: Floats, action: Integers, reach: Integers, low: float, high: float) -> Integers:
    # Walks only the shell, where listing the whole ball would take memory in proportion to all the modes.
    found = []
    for a in range(reach[0] + 1):
        for b in range(-reach[1], reach[1] + 1):
            # Along this line of the lattice, |k|² = nearest + gram[2, 2] (c − centre)².
            centre = -(a * gram[0, 2] + b * gram[1, 2]) / gram[2, 2]
            nearest = (
                a * a * gram[0, 0] + 2 * a * b * gram[0, 1] + b * b * gram[1, 1] - gram[2, 2] * centre**2
            )
            if nearest > high:
                continue
            outer = math.sqrt((high - nearest) / gram[2, 2])
            inner = math.sqrt(max(low - nearest, 0.0) / gram[2, 2])
            c = math.floor(centre - outer) - 1
            while c <= centre + outer:
                c += 1
                if abs(c - centre) < inner - 1:
                    c = math.ceil(centre + inner - 1)
                if low < nearest + gram[2, 2] * (c - centre) ** 2 <= high:
                    fixing = _count_fixing(action, a, b, c)
                    if fixing:
                        found.append((a, b, c, fixing))
    table = np.empty((len(found), 4), np.int64)
    for row, entry in enumerate(found):
        table[row] = entry
    return table


@numba.njit(cache=True, nogil=True)
def _count_fixing(action: Integers, a: int, b: int, c: int) -> int:
    """How many maps fix (a, b, c) if it is the greatest of its orbit, else 0."""
    count = 0
    for m in action:
        image = (
            a * m[0, 0] + b * m[1, 0] + c * m[2, 0],
            a * m[0, 1] + b * m[1, 1] + c * m[2, 1],
            a * m[0, 2] + b * m[1, 2] + c * m[2, 2],
        )
        if image > (a, b, c):
            return 0
        count += image == (a, b, c)
    return count
