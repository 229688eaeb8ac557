"""Growing the trees of a random forest (Breiman 2001) on binned features."""

import dataclasses
import math
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...aliases import Array, Arrays
from . import kernel
from .bins import Bins, read_only
from .trees import Tree, pack

_CACHE_LINE = 64
# Longer rows are read no faster from a copy by row: a node's features then share no line of the cache.
MOST_FEATURES_BY_ROW = 4096


@dataclasses.dataclass(frozen=True)
class Binned:
    """The training set, a byte a value. Large nodes read it by feature, and small ones by row."""

    bins: Bins
    by_feature: NDArray[np.uint8]
    by_row: NDArray[np.uint8]  # empty if the rows are long
    truth: NDArray[np.int32]

    @classmethod
    def of(cls, bins: Bins, by_feature: NDArray[np.uint8], truth: Array) -> Binned:
        by_row = by_feature.T if len(by_feature) <= MOST_FEATURES_BY_ROW else by_feature.T[:0]
        return cls(bins, by_feature, by_row.copy(), truth.astype(np.int32))

    def __reduce__(self) -> tuple[Any, ...]:
        """Every worker gets a copy, so the rows are laid out again there and do not travel."""
        return Binned.of, (self.bins, self.by_feature, self.truth)

    def __sizeof__(self) -> int:
        return self.by_feature.nbytes + self.by_row.nbytes + 3 * self.bins.edges.nbytes + self.truth.nbytes


def features_a_split(max_features: str | float, count: int) -> int:
    """What scikit-learn makes of `max_features`."""
    if isinstance(max_features, str):
        return max(1, int({"sqrt": math.sqrt, "log2": math.log2}[max_features](count)))
    if isinstance(max_features, int):
        return min(max_features, count)
    return max(1, int(max_features * count))


def grow_trees(
    data: Binned, settings: Mapping[str, Any], seed: int, numbers: range, threads: int = 1
) -> Arrays:
    """The trees with these `numbers`. Each has its own random stream, so they can be grown in any batches."""
    rows, own = len(data.truth), threading.local()
    draws = max(1, int((settings["max_samples"] or 1) * rows))

    def start_thread() -> None:
        own.grower = Grower(data, settings)

    def grow(number: int) -> Tree:
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
        weights = np.bincount(rng.integers(rows, size=draws), minlength=rows)
        return own.grower.grow(weights, rng)

    with ThreadPoolExecutor(threads, initializer=start_thread) as pool:
        return pack(pool.map(grow, numbers))


class Grower:
    """The rules of a forest, and the memory in which one thread grows one tree after another."""

    def __init__(self, data: Binned, settings: Mapping[str, Any]) -> None:
        count, rows = data.by_feature.shape
        weights = np.arange(rows + 1 if settings["criterion"] == "entropy" else 0)
        self._data = data
        self._by_class = np.argsort(data.truth, kind="stable").astype(np.uint32)
        self._rules = kernel.Rules(
            max_features=features_a_split(settings["max_features"], count),
            max_depth=settings["max_depth"] or rows,
            min_samples_split=settings["min_samples_split"],
            min_samples_leaf=settings["min_samples_leaf"],
            x_ln_x=weights * np.log(np.maximum(weights, 1)),
        )
        self._scratch = _new_scratch(rows, count, classes=int(data.truth.max()) + 1)
        lengths = {name: 2 * rows if name == "children" else rows for name in kernel.Growth._fields}
        self._room = kernel.Growth(**{name: np.empty(length, np.int32) for name, length in lengths.items()})

    def grow(self, weights: Array, rng: np.random.Generator) -> Tree:
        """A tree on rows of these whole `weights`, whose sum is at most the number of rows."""
        data, scratch, room = self._data, self._scratch, self._room
        scratch.random[:] = rng.bit_generator.random_raw()
        scratch.features[:] = np.arange(len(scratch.features))
        sample = kernel.Sample(
            by_row=read_only(data.by_row).ravel(),
            by_feature=read_only(data.by_feature).ravel(),
            truth=read_only(data.truth),
            weights=weights.astype(np.int32),
        )
        drawn = self._by_class[weights[self._by_class] > 0]
        forks, tallies = kernel.grow(drawn, sample, self._rules, scratch, room)
        feature = room.feature[:forks]
        return Tree.of(
            feature=feature,
            threshold=data.bins.threshold(feature, room.last_left[:forks], room.first_right[:forks]),
            children=room.children[: 2 * forks].reshape(forks, 2),
            tally_class=room.tally_class[:tallies],
            tally_weight=room.tally_weight[:tallies],
            tally_rows=room.tally_rows[:tallies],
        )


def _aligned_zeros(length: int, dtype: type[np.generic]) -> Array:
    """A vector that straddles two lines of the processor's cache takes twice as long to load or store."""
    nbytes = length * np.dtype(dtype).itemsize
    memory = np.zeros(nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + nbytes].view(dtype)


def _new_scratch(rows: int, count: int, classes: int) -> kernel.Scratch:
    gain = _aligned_zeros(kernel.CELLS, np.float32)
    return kernel.Scratch(
        random=np.empty(1, np.uint64),
        features=np.empty(count, np.int64),
        offsets=np.empty(kernel.LANES, np.uint64),
        starts=np.empty(classes + 1, np.int64),
        totals=np.empty(classes + 1, np.int64),
        tile=_aligned_zeros(kernel.CELLS, np.uint8),
        ranks=_aligned_zeros(kernel.CELLS, np.uint8),
        tables=_aligned_zeros(classes * kernel.CELLS, np.int32).reshape(classes, kernel.CELLS),
        left_weight=_aligned_zeros(kernel.CELLS, np.int32),
        left_rows=_aligned_zeros(kernel.CELLS, np.int32),
        entropy=_aligned_zeros(kernel.CELLS, np.float64),
        gain=gain,
        gain_bits=gain.view(np.int32),
        spare=np.empty(rows, np.uint32),
        waiting=np.empty((rows + 1, 4), np.int64),
    )
