"""Each feature cut into 256 bins, so that a value is one byte and a split is found by counting."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ...aliases import Array, Integers, Singles
from ...errors import InputError

BINS = 256
EDGES = BINS - 1

_FEATURES_AT_ONCE = 64  # their edges, or their sorted sample, stay in the processor's cache


def sample_size(count: int) -> int:
    """How many rows of `count` features place the edges: 128 MiB of them, but 32 to 128 for each bin."""
    return min(max(2**25 // count, 32 * BINS), 128 * BINS)


def sampled_rows(truth: Array, count: int) -> Integers:
    """The rows that place the edges: as many of each class, evenly spaced.

    The rows of a rare class are repeated, or it could vanish within one bin of a common class.
    """
    members = [np.flatnonzero(truth == label) for label in np.unique(truth)]
    share = min(max(map(len, members)), max(sample_size(count) // len(members), 1))
    return np.sort(np.concatenate([rows[np.arange(share) * len(rows) // share] for rows in members]))


def midway(low: Singles, high: Singles) -> Singles:
    """The mean, rounded down. It sends any float32 to the same side as the exact mean does."""
    exact = (low.astype(np.float64) + high) / 2
    rounded = exact.astype(np.float32)
    return np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)


class Bins(NamedTuple):
    """Edge k of a feature lies midway between two neighbouring values of the sample, and closes bin k."""

    below: Singles  # (feature, edge)
    above: Singles
    edges: Singles

    @classmethod
    def of(cls, sample: Singles) -> Bins:
        """The bins for the values (row, feature).

        The sorted values are dealt into 255 runs, and each run is cut at its widest gap. A plain quantile
        would leave one bin astride the gap between two classes, as in ‖a‖², and no tree could part its rows.
        Up to 256 rows, every value has a bin of its own.
        """
        require_finite(sample)
        below, above = np.empty((2, sample.shape[1], EDGES), np.float32)
        for start in range(0, sample.shape[1], _FEATURES_AT_ONCE):
            some = slice(start, start + _FEATURES_AT_ONCE)
            _cut_at_widest_gaps(np.sort(sample[:, some].T.copy()), below[some], above[some])
        return cls(below, above, midway(below, above))

    def __call__(self, values: Singles) -> NDArray[np.uint8]:
        """(feature, row) for the values (row, feature): the number of edges below each."""
        require_finite(values)
        binned = np.empty(values.shape[::-1], np.uint8)
        _count_edges_below(read_only(values), read_only(self.edges), binned)
        return binned

    def threshold(self, feature: Array, last_left: Array, first_right: Array) -> Singles:
        """Midway between the top of one bin and the bottom of a later one, as scikit-learn parts values."""
        return midway(self.below[feature, last_left], self.above[feature, first_right - 1])


def read_only(array: Array) -> Array:
    """As an array from another worker may be. Numba would compile again for each mixture of the two."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def require_finite(values: Singles) -> None:
    if not np.isfinite(values).all():
        raise InputError("a feature is NaN or too large for single precision; are the skies in µK?")


def _run_bounds(gaps: int) -> Integers:
    """Each run has one gap, if there are enough. The rest are shared as sin², so runs shorten outwards.

    Classes that differ in a variance are parted in the tails. With equal runs, 20 trees lose 0.7 points of
    accuracy on L = 1.01 against the covering space.
    """
    steps = np.arange(EDGES + 1)
    shares = np.sin(np.pi / 2 * steps / EDGES) ** 2
    return steps * min(gaps, EDGES) // EDGES + np.rint(max(gaps - EDGES, 0) * shares).astype(np.int64)


def _cut_at_widest_gaps(ordered: Singles, below: Singles, above: Singles) -> None:
    bounds = _run_bounds(ordered.shape[1] - 1)
    # Gap i lies between values i and i + 1. A shorter run repeats a gap, and so does an empty one.
    runs = bounds[:-1, None] + np.arange(np.diff(bounds).max())
    runs = np.minimum(runs, np.maximum(bounds[1:] - 1, bounds[:-1])[:, None])
    gaps = np.diff(ordered.astype(np.float64))
    widest = bounds[:-1] + np.take(gaps, runs, axis=1).argmax(axis=-1)
    below[:] = np.take_along_axis(ordered, widest, axis=1)
    above[:] = np.take_along_axis(ordered, widest + 1, axis=1)


@numba.njit(cache=True, nogil=True)
def _count_edges_below(values: Singles, edges: Singles, binned: NDArray[np.uint8]) -> None:
    rows, count = values.shape
    for start in range(0, count, _FEATURES_AT_ONCE):
        for row in range(rows):
            for feature in range(np.uint64(start), np.uint64(min(start + _FEATURES_AT_ONCE, count))):
                value, found = values[row, feature], np.uint64(0)
                for halving in range(8):  # a bisection with no branch to mispredict
                    step = np.uint64(BINS // 2 >> halving)
                    found += step * np.uint64(edges[feature, found + step - np.uint64(1)] < value)
                binned[feature, row] = found
