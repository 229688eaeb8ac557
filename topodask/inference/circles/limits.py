"""Which clones a scan excludes at 95%: one pair in one direction, or a lattice in every orientation."""

import functools
import math

import numpy as np
from scipy.special import ndtr, ndtri

from ...aliases import Floats, Integers, Singles
from ...sphere.rotation import euler_to_matrix, uniform_angles
from ..verdicts import EXCLUSION_LEVEL
from .cells import cells_for
from .grids import NEAREST, distances_for

SHARE_OF_SIGNAL = 0.85
"""What is counted on of a clone's expected significance. It loses some between the grid's points."""

# With a clone, each circle's modes are the other's, which at most doubles the statistic's variance.
_SCATTER = math.sqrt(2)
_MOST_SIGNAL = 10  # so that a peak which is lower than foreseen, yet far above the noise, excludes nothing
_LEAST_DISTANCE_TIMES_LMAX = 20  # nearer, the many clones of a compact manifold take from each other's signal
_ORIENTATIONS_A_CELL, _ORIENTATIONS_FOR_A_MEAN = 128, 4096


def nearest_excluded(lmax: int) -> float:
    """The least distance at which a clone can be excluded."""
    return max(NEAREST, _LEAST_DISTANCE_TIMES_LMAX / lmax)


def _counted_on(expected: Floats | Singles, share: float = SHARE_OF_SIGNAL) -> Floats:
    return np.minimum(share * expected, _MOST_SIGNAL)


def threshold(expected: Floats | Singles, share: float = SHARE_OF_SIGNAL) -> Floats:
    """The significance below which a clone is excluded. It is −∞ if most skies without one would pass it."""
    limit = _counted_on(expected, share) + _SCATTER * ndtri(EXCLUSION_LEVEL)
    return np.where(limit > 0, limit, -np.inf)


def confidence(lattice: Floats, highest: Singles, expected: Singles, lmax: int) -> Floats:
    """For each size, the share of a lattice's own skies that would match it better than this sky does.

    `lattice` (clone, 3) holds one of each pair of clones, in units of the first one's distance. Each counts
    with the `highest` significance of its cell, weighted by the `expected` one; both are (distance, cell).
    The sky's best orientation is compared with the true one of those skies, which is anywhere: Eq. 28.
    """
    distances, lengths = distances_for(lmax), np.linalg.norm(lattice, axis=1)
    step, (typical, distinct) = (
        distances[1] - distances[0],
        _cells_of_clones(tuple(map(tuple, lattice)), lmax),
    )
    weighted, squares = expected * highest, expected**2

    def summed(values: Singles, rows: Integers, orientations: Integers) -> Floats:
        return np.add.reduce(
            [values[row].take(own) for row, own in zip(rows, orientations, strict=True) if row < len(values)]
        )

    shares = []
    for distance in distances:
        rows = np.rint((distance * lengths - distances[0]) / step).astype(int)
        best = (summed(weighted, rows, distinct) / np.sqrt(summed(squares, rows, distinct))).max()
        shares.append(ndtr((_counted_on(np.sqrt(summed(squares, rows, typical))) - best) / _SCATTER).mean())
    return np.where(distances >= nearest_excluded(lmax), shares, 0)


@functools.lru_cache(maxsize=2)
def _cells_of_clones(lattice: tuple[tuple[float, ...], ...], lmax: int) -> tuple[Integers, Integers]:
    """As (clone, orientation): of some uniform orientations, and of all that differ."""
    from scipy.stats import qmc

    cells = cells_for(lmax)
    fractions = qmc.Sobol(3, seed=0).random_base2(math.ceil(math.log2(_ORIENTATIONS_A_CELL * len(cells))))
    turned = cells.of(np.array(lattice) @ euler_to_matrix(uniform_angles(fractions)).swapaxes(1, 2))
    is_even = np.allclose(np.linalg.norm(lattice, axis=1), 1)  # then the clones' order does not matter
    return turned[:_ORIENTATIONS_FOR_A_MEAN].T.copy(), np.unique(
        np.sort(turned) if is_even else turned, axis=0
    ).T.copy()
