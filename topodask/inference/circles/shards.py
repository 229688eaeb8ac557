"""The motions of a search, cut into regions of the sky, and the search of one region."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import ducc0
import numpy as np

from ...aliases import Array, Floats, Integers, Record
from .back_to_back import scan_back_to_back
from .cells import Cells
from .grids import nearest_of, tabulated_distances
from .limits import nearest_excluded, threshold
from .matcher import Matched, Matcher, together
from .motions import Motions, about_axes, joined, nudged_back_to_back, nudged_off_axis
from .off_axis import TWISTS, OffAxisScan
from .rough import ROUGH_SHARE, Probes, Rough

_ELLS_AN_NSIDE = 25  # so a region is 7° wide at ℓmax = 200
_DIRECTIONS_NSIDE, _AXES_NSIDE = 0.64, 0.51  # times ℓmax: they are 1.6/ℓmax apart, and mirrors 2/ℓmax
_MOST_BINS, _MOST_OFF_AXIS_NSIDE = 96, 4  # of the exclusions
_LEAST_CLIMBS, _CLIMBS_A_SEARCH, _MATRICES_A_CLIMB = 2, 96, 4
_ALWAYS_CLIMBED, _KEPT = 8.0, 10  # a rough significance, and so many peaks of a region


class Shard(NamedTuple):
    directions: list[Floats]  # those of back-to-back clones, cell by cell
    matrices: Floats  # the turns and mirrors, each of which is tried with every clone


@dataclass(frozen=True)
class Layout:
    """A region is one of HEALPix's pixels. Its opposite holds only the inverse motions."""

    lmax: int
    is_off_axis: bool

    @functools.cached_property
    def _regions(self) -> Cells:
        return Cells(math.ceil(self.lmax / _ELLS_AN_NSIDE))

    @functools.cached_property
    def cells(self) -> Cells:
        """In which exclusions are counted."""
        nside = 2 * self._regions.nside
        return Cells(min(nside, _MOST_OFF_AXIS_NSIDE) if self.is_off_axis else nside)

    @functools.cached_property
    def bins(self) -> Floats:
        """The distances at which they are counted."""
        distances = tabulated_distances(self.lmax)
        return distances[:: -math.ceil(len(distances) / _MOST_BINS)][::-1]

    def __len__(self) -> int:
        return len(self._regions)

    def shard(self, number: int) -> Shard:
        nside = self._regions.nside
        directions = self._within(number, 2 * math.ceil(_DIRECTIONS_NSIDE * self.lmax / nside / 2))
        cells = ducc0.healpix.Healpix_Base(2 * nside, "RING").vec2pix(directions)
        matrices = [np.zeros((0, 3, 3))]
        for twist in TWISTS if self.is_off_axis else ():
            leverage = math.sin(twist / 2) if twist else 1  # a lesser turn changes less with its axis
            matrices.append(
                about_axes(self._within(number, round(_AXES_NSIDE * self.lmax * leverage / nside)), twist)
            )
        return Shard([directions[cells == cell] for cell in np.unique(cells)], np.concatenate(matrices))

    def _within(self, number: int, side: int) -> Floats:
        """The centres of a region's side² pixels."""
        points, pixels = _fine_pixels(self._regions.nside, side)
        return points[pixels == self._regions.pixels[number]]

    def search(self, matcher: Matcher, sky: Array, shard: Shard) -> Record:
        """Its highest `peaks`, its `highest` significance in each bin, and its `tally`, as plain lists."""
        scans = [scan_back_to_back(matcher, sky, directions) for directions in shard.directions]
        climbs = max(_LEAST_CLIMBS, _CLIMBS_A_SEARCH // len(self))
        found, probed = [_climbed(matcher, sky, scans, climbs, nudged_back_to_back, 4)], scans
        if self.is_off_axis:
            scan, rng = OffAxisScan(matcher, sky), np.random.default_rng(0)
            probed = [scan(matrix, rng) for matrix in shard.matrices]
            found.append(
                _climbed(matcher, sky, probed, math.ceil(len(probed) / _MATRICES_A_CLIMB), nudged_off_axis, 5)
            )
            scans = scans + probed
        peaks, highest = together(found), np.zeros(len(self.bins))
        for distances, heights in [
            (peaks.motions.distances, peaks.significance),
            *(own.highest for own in scans),
        ]:
            np.maximum.at(highest, nearest_of(self.bins, distances), heights)
        motions, significance, expected = peaks.distinct(_KEPT, self.lmax)
        tally = np.sum([self._tally(own.probes) for own in probed], axis=0)
        cells = np.flatnonzero(tally[0].any(axis=0))
        return {
            "peaks": [each.tolist() for each in (*motions, significance, expected)],
            "highest": highest.round(2).tolist(),
            "cells": cells.tolist(),
            "tally": np.rint(tally[..., cells]).astype(int).tolist(),
        }

    def _tally(self, probes: Probes) -> Floats:
        """As (3, bin, cell): how many there are, how many are excluded, and their sum of `expected`."""
        is_excluded = probes.significance < threshold(probes.expected, ROUGH_SHARE)
        is_excluded &= probes.distances >= nearest_excluded(self.lmax)
        shape = len(self.bins), len(self.cells)
        places = nearest_of(self.bins, probes.distances) * shape[1] + self.cells.of(probes.directions)
        sums = [np.bincount(places, each, math.prod(shape)) for each in (None, is_excluded, probes.expected)]
        return np.reshape(sums, (3, *shape))


def peaks_in(record: Record) -> Matched:
    matrices, clones, significance, expected = map(np.array, record["peaks"])
    return Matched(Motions(matrices, clones), significance, expected)


def _climbed(
    matcher: Matcher,
    sky: Array,
    scans: Sequence[Rough],
    count: int,
    nudged: Callable[[Motions, Floats], Motions],
    size: int,
) -> Matched:
    heights = np.concatenate([scan.heights for scan in scans])
    rough = Matched(joined([scan.peaks for scan in scans]), heights, heights)
    count = max(count, min(int(np.sum(heights > _ALWAYS_CLIMBED)), _KEPT))
    return matcher.climbed(sky, rough.distinct(count, matcher.scanner.lmax).motions, nudged, size)


@functools.lru_cache(maxsize=8)
def _fine_pixels(nside: int, side: int) -> tuple[Floats, Integers]:
    fine = ducc0.healpix.Healpix_Base(nside * side, "RING")
    points = fine.pix2vec(np.arange(fine.npix()))
    return points, ducc0.healpix.Healpix_Base(nside, "RING").vec2pix(points)
