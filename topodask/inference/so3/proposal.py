"""Where to try orientations: a distribution on the cells of an Euler grid, with bumps on its tallest peaks.

A place is (hand, i, j, k): 0 or 1 for the mirror image, and a fractional index of (θ, ψ, φ) without margins.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from ...aliases import Array, Floats, Singles
from .wigner import EulerGrid

Function = Callable[[Floats], Floats]
"""Of places (n, 4)."""

# Most draws go by exp(0.8 score). The rest go by exp(0.4 score), so that a peak which the score makes too
# low still gets some. Both are tuned on Planck's mask.
_POWERS, _SHARES = (0.8, 0.4), (0.75, 0.25)
_MOST_SHARE_OF_BUMPS = 0.8
_BUMP_DEGREES = 4  # of Student's t, whose tails are wide

_BINS_A_CELL = 2  # peaks in one bin count as one

_CLIMBS = 7
_FIRST_REACH = 0.3  # in cells, as are all lengths here
_LONGEST_STEP = 3  # in reaches
_LEAST_CURVATURE = 0.5  # so that a bump on a ridge stays about a cell long
_HOPELESS = 15  # nats below the best, in a peak's foreseen height
# A quadratic in three variables has ten terms: the centre, both ways along each axis, and each pair of axes.
_FIRST, _SECOND = np.triu_indices(3, 1)
_STENCIL = np.vstack([np.zeros(3), np.eye(3), -np.eye(3), np.eye(3)[_FIRST] + np.eye(3)[_SECOND]])


class Peaks(NamedTuple):
    """Local maxima, near which f = height − ½ Σ curvature (axis · offset)²."""

    places: Floats
    heights: Floats
    curvatures: Floats  # (n, 3)
    axes: Floats  # (n, 3, 3), as columns


def climb(function: Function, starts: Floats) -> Peaks:
    """Newton's method from each start, with differences over about a peak's width. Low peaks are given up."""
    places, reach = starts.astype(float), np.full(len(starts), _FIRST_REACH)
    for climbed in range(1, _CLIMBS + 1):
        probes = np.repeat(places[:, None], len(_STENCIL), axis=1)
        probes[..., 1:] += reach[:, None, None] * _STENCIL
        centre, ahead, behind, paired = np.split(
            function(probes.reshape(-1, 4)).reshape(len(places), -1), [1, 4, 7], axis=1
        )
        bend = np.zeros((len(places), 3, 3))
        bend[:, range(3), range(3)] = 2 * centre - ahead - behind
        bend[:, _FIRST, _SECOND] = ahead[:, _FIRST] + ahead[:, _SECOND] - paired - centre
        curvatures, axes = np.linalg.eigh(bend / reach[:, None, None] ** 2, UPLO="U")
        curvatures = np.maximum(abs(curvatures), _LEAST_CURVATURE)
        slopes = np.einsum("ni,nij->nj", (ahead - behind) / (2 * reach[:, None]), axes)
        if climbed == _CLIMBS:
            break
        longest = _LONGEST_STEP * np.maximum(reach[:, None], np.minimum(curvatures**-0.5, _FIRST_REACH))
        steps = np.clip(slopes / curvatures, -longest, longest)
        places[:, 1:] += np.einsum("nij,nj->ni", axes, steps)
        reach = np.clip(curvatures.max(axis=1) ** -0.5, reach / 2, _FIRST_REACH)
        # Twice the foreseen rise, since the peak need not be a parabola.
        is_open = centre[:, 0] + (slopes**2 / curvatures).sum(axis=1) > centre.max() - _HOPELESS
        places, reach = places[is_open], reach[is_open]
    return Peaks(places, centre[:, 0], curvatures, axes)


class Proposal:
    """From `scores` (hand, θ, ψ, φ) on the `grid`, which need only resemble the log ratio."""

    def __init__(self, scores: Singles, grid: EulerGrid) -> None:
        self.scores, self.step = scores, grid.steps[0]
        self.peaks: Peaks | None = None
        self._share_of_bumps = 0.0
        hands, rings, rows, columns = scores.shape
        sines = np.sin((np.arange(rings, dtype=np.float32) + 0.5) * np.float32(self.step))[:, None, None]
        self._volume = hands * rows * columns * (1 - math.cos(rings * self.step)) / self.step
        tempered = [np.exp((power * (scores - scores.max())).clip(min=-60)) * sines for power in _POWERS]
        self._chances = sum(
            each * (share / each.sum()) for each, share in zip(tempered, _SHARES, strict=True)
        )
        self._cumulative = np.cumsum(self._chances, dtype=np.float64)

    @property
    def largest_chance(self) -> float:
        return float(np.max(self._chances))

    def cells(self, places: Floats) -> tuple[Array, ...]:
        """The index of the cell in which each place lies, or of the nearest."""
        return tuple(np.rint(places).astype(int).clip(0, np.array(self.scores.shape) - 1).T)

    def highest_maxima(self, count: int) -> Floats:
        """The places of the scores' highest local maxima. One at an edge counts on both sides of it."""
        is_top = scipy.ndimage.maximum_filter(self.scores, size=(1, 3, 3, 3), mode="nearest") == self.scores
        return np.argwhere(is_top)[np.argsort(-self.scores[is_top])[:count]].astype(float)

    def add_bumps(self, peaks: Peaks, log_mean: float) -> None:
        """Give the `peaks` about the share of the draws that they seem to have of the ratio's mean."""
        _, distinct = np.unique(np.rint(peaks.places * _BINS_A_CELL), axis=0, return_index=True)
        self.peaks = Peaks._make(each[distinct] for each in peaks)
        log_mass = np.logaddexp.reduce(_log_masses(self.peaks, self.step)) - math.log(self._volume)
        self._share_of_bumps = _MOST_SHARE_OF_BUMPS * math.exp(min(log_mass - log_mean, 0))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Places, and ln of the Haar measure's density over this one's. Outside the grid that is −∞."""
        evenly = (np.arange(count) + rng.random(count)) / count
        cells = np.searchsorted(self._cumulative, evenly * self._cumulative[-1])
        places = np.column_stack(np.unravel_index(cells, self.scores.shape)).astype(float)
        places[:, 1:] += rng.random((count, 3)) - 0.5
        if self.peaks:
            on_bumps = rng.random(count) < self._share_of_bumps
            places[on_bumps] = _draw_bumps(self.peaks, int(on_bumps.sum()), rng)
        density = np.asarray(self._chances)[self.cells(places)] / self._cumulative[-1]
        if self.peaks:
            density += self._share_of_bumps * (_bump_density(self.peaks, places) - density)
        is_inside = ((places > -0.5) & (places < np.array(self.scores.shape) - 0.5)).all(axis=1)
        haar = np.where(is_inside, np.sin((places[:, 1] + 0.5) * self.step), 0) / self._volume
        with np.errstate(divide="ignore"):
            return places, np.log(haar / density)


def _log_masses(peaks: Peaks, step: float = 0) -> Floats:
    """Laplace's approximation of each peak's integral, with the sin θ of a grid of that `step`."""
    sines = abs(np.sin((peaks.places[:, 1] + 0.5) * step)) + step if step else 1
    return peaks.heights + np.log(sines) + np.log(2 * np.pi / peaks.curvatures).sum(axis=1) / 2


def _bump_shares(peaks: Peaks) -> Floats:
    """By the peaks' masses, tempered since those are rough."""
    log_masses = _log_masses(peaks)
    masses = np.exp((log_masses - log_masses.max()) / 2)
    return masses / masses.sum()


def _draw_bumps(peaks: Peaks, count: int, rng: np.random.Generator) -> Floats:
    chosen = rng.choice(len(peaks.places), count, p=_bump_shares(peaks))
    student = rng.standard_normal((count, 3)) * np.sqrt(
        _BUMP_DEGREES / rng.chisquare(_BUMP_DEGREES, (count, 1))
    )
    places = peaks.places[chosen]
    places[:, 1:] += np.einsum("nij,nj->ni", peaks.axes[chosen], student / np.sqrt(peaks.curvatures[chosen]))
    return places


def _bump_density(peaks: Peaks, places: Floats) -> Floats:
    offsets = places[:, None] - peaks.places
    along_axes = np.einsum("npi,pij->npj", offsets[..., 1:], peaks.axes)
    squares = (along_axes**2 * peaks.curvatures).sum(axis=-1)
    power = (_BUMP_DEGREES + 3) / 2
    norm = math.gamma(power) / math.gamma(_BUMP_DEGREES / 2) / (_BUMP_DEGREES * math.pi) ** 1.5
    densities = norm * np.sqrt(peaks.curvatures.prod(axis=1)) * (1 + squares / _BUMP_DEGREES) ** -power
    return (densities * (offsets[..., 0] == 0)) @ _bump_shares(peaks)
