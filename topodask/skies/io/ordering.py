"""Whether a map or a mask is RING or NESTED, judged by how much its neighbouring pixels differ.

The wrong ordering is not always rough. Consecutive pixels are close in both, so a RING pattern that depends
only on latitude is smooth when taken as NESTED, except across the edges of HEALPix's twelve faces. Those
seams are therefore looked at separately.
"""

import math

import ducc0
import numpy as np
from numpy.typing import NDArray

from ...aliases import Array, Floats
from ...sphere import pixels

_LEAST_NSIDE = 4
_MAP_SAMPLE, _MASK_SAMPLE = 3_000, 200_000  # pixels; few of a mask's lie on its boundary
_SIGMAS = 6  # by which chance may not explain a difference
_MEDIAN_SCATTER = 1.65  # √n times the deviation of ln(ratio of two medians of n values of |Gaussian|)
_SMOOTHER_MAP = 0.7  # the ratios of roughness from which an ordering is plain
_SMOOTHER_MASK = 0.6
_ROUGHER_SEAMS = 2.0
_MOST_BETWEEN_BLOCKS = 1.5  # times the changes within NESTED's blocks of four; a true boundary gives 1


def word(nested: bool) -> str:
    return "NESTED" if nested else "RING"


def of_map(values: Array) -> bool | None:
    """True if a map is plainly NESTED, False if it is plainly RING, and else None."""
    nside = pixels.nside_of(len(values))
    if nside < _LEAST_NSIDE or nside.bit_count() > 1:
        return None
    ring, nested, seams = (_curvature(lines) for lines in _lines(values, _MAP_SAMPLE))
    if not (ring.size and nested.size):
        return None
    # Second differences ignore the dipole, and their median ignores the Galaxy.
    as_ring, as_nested = np.median(ring), np.median(nested)
    at_seams = np.median(seams) if seams.size else math.inf
    chance = math.exp(-_SIGMAS * _MEDIAN_SCATTER / math.sqrt(min(ring.size, nested.size)))
    ratio = min(_SMOOTHER_MAP, chance)
    if as_ring < ratio * as_nested:
        return False
    if as_nested < ratio * as_ring and at_seams < min(as_ring, _ROUGHER_SEAMS * as_nested):
        return True
    return None


def of_mask(kept: NDArray[np.bool_]) -> bool | None:
    """True if a mask is plainly NESTED, False if it is plainly RING, and else None."""
    if kept.all() or not kept.any():
        return None
    if _depends_only_on_latitude(kept):
        return False
    seems = _by_boundary(kept)
    if seems is None and _depends_only_on_latitude(pixels.reorder(kept, to_nested=False)):
        return True
    return seems


def _by_boundary(kept: NDArray[np.bool_]) -> bool | None:
    """The same, from how often neighbours lie on opposite sides of the mask's boundary."""
    # A NESTED mask that was made at a lower resolution has its boundary on the seams, so judge it there.
    while len(kept) > 12 and all(np.array_equal(kept[::4], kept[child::4]) for child in (1, 2, 3)):
        kept = kept[::4]
    if pixels.nside_of(len(kept)) < _LEAST_NSIDE:
        return None
    ring, nested, seams = (lines[0] != lines[1:] for lines in _lines(kept, _MASK_SAMPLE))
    as_ring, as_nested, at_seams = ring.mean(), nested.mean(), seams.mean()
    if at_seams > _ROUGHER_SEAMS * as_ring and _exceeds(seams, as_ring):
        # Rings run on where NESTED's large blocks end, so a mask that jumps there is made of such blocks.
        blocks = kept.reshape(12 * _LEAST_NSIDE**2, -1)
        return None if _exceeds(blocks[1:, 0] != blocks[:-1, -1], as_ring) else False
    if as_nested < _SMOOTHER_MASK * as_ring and at_seams < as_ring and _exceeds(ring, as_nested):
        # A thin stripe along rings is compact when taken as NESTED, but its boundary cuts no block of four.
        within = np.mean(kept[::2] != kept[1::2])
        between = 2 * as_nested - within
        return True if between < _MOST_BETWEEN_BLOCKS * within else None
    return None


def _exceeds(changes: NDArray[np.bool_], rate: float) -> bool:
    """Whether there are more `changes` than `rate` explains. The root of a count has a deviation of ½."""
    return math.sqrt(changes.sum()) - math.sqrt(rate * changes.size) > _SIGMAS / 2


def _depends_only_on_latitude(kept: NDArray[np.bool_]) -> bool:
    starts = pixels.ring_starts(pixels.nside_of(len(kept)))
    return np.array_equal(np.logical_and.reduceat(kept, starts), np.logical_or.reduceat(kept, starts))


def _lines(values: Array, count: int) -> list[Array]:
    """Pixels and two opposite neighbours, as (3, line): taken as RING, as NESTED, and on NESTED's seams."""
    nside = pixels.nside_of(len(values))
    ring, nested = (ducc0.healpix.Healpix_Base(nside, ordering) for ordering in ("RING", "NEST"))
    # An even stride would fall in step with NESTED's blocks.
    anywhere = np.random.default_rng(0).choice(len(values), min(count, len(values)), replace=False)
    # The edges of the four equatorial faces follow no meridian, as the boundary of a mask might.
    places = np.meshgrid([0, nside - 1], np.arange(nside), [4, 5, 6, 7])
    seams = nested.xyf2pix(np.stack(places, axis=-1).reshape(-1, 3))
    south_west_and_north_east = [0, 4]
    return [
        values[np.vstack([centres, grid.neighbors(centres)[:, south_west_and_north_east].T])]
        for grid, centres in ((ring, anywhere), (nested, anywhere), (nested, seams))
    ]


def _curvature(lines: Array) -> Floats:
    """The size of the second difference along each line that has data."""
    has_data = (pixels.is_seen(lines) & (lines != 0)).all(axis=0)
    centre, before, after = lines[:, has_data].astype(np.float64)
    return np.abs(2 * centre - before - after)
