"""How much of a pair of circles is seen, and so the statistic's variance: Eq. 31 of docs/methods.md."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import ducc0
import numba
import numpy as np

from ...aliases import Array, Floats, Singles
from ...sphere import harmonics
from .motions import Motions, frames_of

POINTS = 64
"""Along each circle."""

_SMOOTHING, _LEAST_SMOOTHING_TIMES_LMAX = np.radians(1.5), 2  # the Gaussian's σ
_HALF_SIDE = 48  # of the cubic table, whose cells are then 1.2° wide on the unit sphere


@dataclass(frozen=True, eq=False)
class Coverage:
    """The variance of a whitened, filtered sky at each point: 1 where all is seen, and 0 behind a mask."""

    alm: Array | None  # None if it is 1 everywhere

    @functools.cached_property
    def _table(self) -> Singles:
        """By a unit vector's rounded components, which spares its angles."""
        table = np.ones(3 * [2 * _HALF_SIDE + 1], np.float32)
        if self.alm is not None:
            points = np.moveaxis(np.indices(table.shape), 0, -1) - _HALF_SIDE
            is_near = abs(np.linalg.norm(points, axis=-1) - _HALF_SIDE) < 1
            places = ducc0.healpix.vec2ang(points[is_near].astype(float))
            options = {"spin": 0, "lmax": harmonics.lmax_of(len(self.alm)), "epsilon": 1e-4}
            table[is_near] = ducc0.sht.synthesis_general(alm=self.alm[None], loc=places, **options)[0].clip(0)
        return table

    def on_circles(self, motions: Motions, radii: Floats) -> Singles:
        """At matching points, as (circle, motion, point). They take the `radii` (motion, angle) in turn."""
        if self.alm is None:
            return np.ones((2, len(radii), POINTS), np.float32)
        frames = frames_of(motions.directions)
        partner_frames = motions.matrices.mT @ (frames * [1, 1, -1])
        sines, cosines = np.sin(radii), np.cos(radii)
        return np.array([_look_up(self._table, own, sines, cosines) for own in (frames, partner_frames)])


def coverage_of(skies: Sequence[Array], shares: Floats) -> Coverage:
    """From whitened simulations (field, lm). The fields count by their `shares`."""
    lmax = harmonics.lmax_of(skies[0].shape[-1])
    grid = {"spin": 0, "geometry": "GL"}
    power = np.zeros((1, 2 * lmax + 1, 4 * lmax + 2))
    for sky in skies:
        for row, share in zip(sky, shares, strict=True):
            values = ducc0.sht.synthesis_2d(
                alm=row[None], lmax=lmax, ntheta=power.shape[1], nphi=power.shape[2], **grid
            )
            power += share * values**2
    power *= 4 * np.pi / harmonics.real_size(lmax) / len(skies)
    ell, width = harmonics.healpy_lm(2 * lmax)[0], max(_SMOOTHING, _LEAST_SMOOTHING_TIMES_LMAX / lmax)
    return Coverage(
        ducc0.sht.analysis_2d(map=power, lmax=2 * lmax, **grid)[0] * np.exp(-((ell * width) ** 2) / 2)
    )


@numba.njit(cache=True, nogil=True, fastmath=True)
def _look_up(table: Singles, frames: Floats, sines: Floats, cosines: Floats) -> Singles:
    around = np.arange(POINTS) * 2 * np.pi / POINTS
    east, north = np.cos(around), np.sin(around)
    which = 3 * np.arange(POINTS) % sines.shape[1]  # so that neighbours differ in radius
    values = np.empty((len(frames), POINTS), np.float32)
    for n, frame in enumerate(frames):
        for point in range(POINTS):
            sine, z = _HALF_SIDE * sines[n, which[point]], _HALF_SIDE * cosines[n, which[point]]
            x, y = sine * east[point], sine * north[point]
            i = int(frame[0, 0] * x + frame[0, 1] * y + frame[0, 2] * z + _HALF_SIDE + 0.5)
            j = int(frame[1, 0] * x + frame[1, 1] * y + frame[1, 2] * z + _HALF_SIDE + 0.5)
            k = int(frame[2, 0] * x + frame[2, 1] * y + frame[2, 2] * z + _HALF_SIDE + 0.5)
            values[n, point] = table[i, j, k]
    return values
