"""Coarse cells of directions, each with its opposite, over which a scan's mean and variance are even."""

import functools
from typing import Any

import ducc0
import numba
import numpy as np

from ...aliases import Floats, Integers, Singles
from .translations import directions_for

_ELLS_AN_NSIDE, _LEAST_NSIDE = 12.5, 2  # so a cell is 3.7° wide at ℓmax = 200, and holds some 15 peaks


class Cells:
    """HEALPix's pixels in RING order. `pixels` holds the first of each cell's two."""

    def __init__(self, nside: int) -> None:
        self.nside = nside
        pixels = np.arange(self._grid.npix())
        opposite = self._grid.vec2pix(-self._grid.pix2vec(pixels))
        self.pixels, self.of_pixels = np.unique(np.minimum(pixels, opposite), return_inverse=True)

    @property
    def _grid(self) -> Any:
        return ducc0.healpix.Healpix_Base(self.nside, "RING")

    def __len__(self) -> int:
        return len(self.pixels)

    def of(self, vectors: Floats) -> Integers:
        return self.of_pixels[self._grid.vec2pix(vectors)]


class ScanCells(Cells):
    """Those of the translations. `of_directions` holds the cell of each of the scan's `directions`."""

    def __init__(self, lmax: int) -> None:
        super().__init__(max(round(lmax / _ELLS_AN_NSIDE), _LEAST_NSIDE))
        around = self._grid.neighbors(self.pixels)
        self.neighbours: Integers = self.of_pixels[np.where(around < 0, self.pixels[:, None], around)]
        self.directions = directions_for(lmax)
        self.of_directions = self.of(self.directions)
        self.sizes = np.bincount(self.of_directions)

    def moments(self, values: Singles) -> Singles:
        """The mean, the mean square and the maximum of one distance's values, as (3, cell)."""
        moments = _sums_and_maxima(values, self.of_directions, len(self))
        moments[:2] /= self.sizes
        return moments

    def judged(self, values: Singles, limits: Singles) -> tuple[Singles, Integers, Floats]:
        """Each cell's maximum, the direction that has it, and the share of its directions below its limit."""
        highest, below = _highest_and_below(values, self.of_directions, limits)
        return values[highest], highest, below / self.sizes


@functools.lru_cache(maxsize=2)
def cells_for(lmax: int) -> ScanCells:
    return ScanCells(lmax)


@numba.njit(cache=True, nogil=True)
def _highest_and_below(values: Singles, cells: Integers, limits: Singles) -> tuple[Integers, Integers]:
    maxima = np.full(len(limits), -np.inf, np.float32)
    highest, below = np.zeros(len(limits), np.int64), np.zeros(len(limits), np.int64)
    count = 0
    for i in range(len(values)):
        cell = np.uint64(cells[i])  # an unsigned index spares a test of the sign
        if values[i] > maxima[cell]:
            maxima[cell], highest[cell] = values[i], i
        count += values[i] < limits[cell]
        if i + 1 == len(values) or cells[i + 1] != cells[i]:
            below[cell] += count
            count = 0
    return highest, below


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sums_and_maxima(values: Singles, cells: Integers, count: int) -> Singles:
    found = np.zeros((3, count), np.float32)
    found[2] = np.finfo(np.float32).min
    total, squares, highest = np.float32(0), np.float32(0), values[0]
    for i in range(len(values)):  # along a ring a cell's directions follow each other
        total += values[i]
        squares += values[i] ** 2
        highest = max(highest, values[i])
        if i + 1 == len(values) or cells[i + 1] != cells[i]:
            found[0, cells[i]] += total
            found[1, cells[i]] += squares
            found[2, cells[i]] = max(found[2, cells[i]], highest)
            total, squares, highest = np.float32(0), np.float32(0), values[min(i + 1, len(values) - 1)]
    return found
