"""Rigid motions x → Mx + d, many at once, and the small changes that keep their kind."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ...aliases import Array, Floats
from ...geometry.catalogue import FLIP_Y
from ...geometry.groups import TOLERANCE
from .grids import FARTHEST, NEAREST

_LEAST_RADIUS = 0.25  # of a circle, in χ. The depth of the last-scattering surface blurs a smaller one
_NO_TURN = 1e-9


class Motions(NamedTuple):
    matrices: Floats  # M, as (motion, 3, 3)
    clones: Floats  # d, as (motion, 3), in L_LSS

    @property
    def distances(self) -> Floats:
        return np.linalg.norm(self.clones, axis=-1)

    @property
    def directions(self) -> Floats:
        return self.clones / self.distances[:, None]

    @property
    def partners(self) -> Floats:
        """The clones of the inverse motions, whose circles match these clones'."""
        return -np.einsum("nji,nj->ni", self.matrices, self.clones)

    @property
    def mirrored(self) -> Array:
        return np.linalg.det(self.matrices) < 0

    @property
    def axes(self) -> Floats:
        """The direction in which a screw advances, a mirror's normal, or a translation's own direction."""
        turns = self._turns()
        angles = np.linalg.norm(turns, axis=1, keepdims=True)
        axes = np.where(angles > _NO_TURN, turns / angles.clip(min=_NO_TURN), self.directions)
        return axes * np.where(np.vecdot(axes, self.clones) < 0, -1, 1)[:, None]

    @property
    def twists(self) -> Floats:
        """The turn about `axes`, anticlockwise, from −π to π. It is 0 for a mirror."""
        twists = np.vecdot(self._turns(), self.axes)
        return np.where(self.mirrored, 0, np.where(twists < _NO_TURN - np.pi, np.pi, twists))

    @property
    def advances(self) -> Floats:
        """The least that any point moves: along a screw's axis, or within a mirror."""
        along = np.vecdot(self.axes, self.clones)
        return np.where(self.mirrored, np.sqrt((self.distances**2 - along**2).clip(min=0)), along)

    @property
    def are_searched(self) -> Array:
        return (self.advances >= NEAREST - _NO_TURN) & (self.distances <= FARTHEST + _NO_TURN)

    def take(self, chosen: Any) -> Motions:
        return Motions(self.matrices[chosen], self.clones[chosen])

    def one_of_each_pair(self) -> Motions:
        """Without those whose inverse comes earlier."""
        is_inverse = np.linalg.norm(self.clones - self.partners[:, None], axis=-1) < TOLERANCE
        return self.take(~np.tril(is_inverse).any(axis=1))

    def turned(self, turns: Floats) -> Motions:
        """Those of the same manifold once it is turned by the matrices ([motion,] 3, 3)."""
        return Motions(turns @ self.matrices @ turns.mT, (turns @ self.clones[..., None])[..., 0])

    def _turns(self) -> Floats:
        """Rotation vectors. A mirror is an inversion and a half turn about its normal."""
        signs = np.where(self.mirrored, -1.0, 1.0)[:, None, None]
        return Rotation.from_matrix(signs * self.matrices).as_rotvec()


def translations(clones: Floats) -> Motions:
    return Motions(np.tile(np.eye(3), (len(clones), 1, 1)), clones)


def joined(parts: Sequence[Motions]) -> Motions:
    return Motions(*map(np.concatenate, zip(*parts, strict=True)))


def turns_by(vectors: Floats) -> Floats:
    """The matrices of rotation vectors (n, 3)."""
    return Rotation.from_rotvec(vectors).as_matrix()


def frames_of(directions: Floats) -> Floats:
    """Rotations (n, 3, 3) that take z to each unit vector."""
    x, y, z = directions.T
    longitude, sine = np.arctan2(y, x), np.hypot(x, y)
    south = np.stack([z * np.cos(longitude), z * np.sin(longitude), -sine], axis=-1)
    return np.stack([south, np.cross(directions, south), directions], axis=-1)


def back_to_back(frames: Floats, distances: Floats, twists: Floats, mirrored: Array) -> Motions:
    """In each frame the clone is along z, y is reversed if `mirrored`, and the twist about z follows."""
    matrices = turns_by(np.outer(twists, [0, 0, 1])) @ np.where(mirrored[:, None, None], FLIP_Y, np.eye(3))
    return Motions(matrices, np.outer(distances, [0, 0, 1])).turned(frames)


def about_axes(axes: Floats, twist: float) -> Floats:
    """The matrices that turn by `twist` about each axis. A twist of 0 stands for the mirror across it."""
    if twist:
        return turns_by(twist * axes)
    return np.eye(3) - 2 * axes[:, None] * axes[..., None]


# In each change below, a step of 1 shifts one circle against the other by about a radian.


def nudged_back_to_back(motions: Motions, steps: Floats) -> Motions:
    """`steps` (motion, 4) change the direction, the distance and the twist."""
    frames, radii = frames_of(motions.directions), _radii(motions)
    twisted = turns_by(motions.directions * (steps[:, 3] / radii)[:, None]) @ motions.matrices
    farther = motions.clones + motions.directions * (steps[:, 2] * radii.clip(min=0.5) / 2)[:, None]
    tilts = np.einsum("nij,nj->ni", frames[..., :2], steps[:, :2] / 1.5)
    return Motions(twisted, farther).turned(turns_by(tilts))


def nudged_off_axis(motions: Motions, steps: Floats) -> Motions:
    """`steps` (motion, 5) shift the clone, and tilt the axis about the centre of the circle."""
    radii = _radii(motions)
    leverage = 2 * np.where(motions.mirrored, 1, abs(np.sin(motions.twists / 2))) * radii
    tilts = np.einsum("nij,nj->ni", frames_of(motions.axes)[..., :2], steps[:, 3:] / leverage[:, None])
    matrices = motions.turned(turns_by(tilts)).matrices
    shifts = steps[:, :3] / 2
    shifts[:, 2] *= radii.clip(min=0.5)
    clones = motions.clones + np.einsum("nij,nj->ni", frames_of(motions.directions), shifts)
    return Motions(
        matrices, clones - np.einsum("nij,nj->ni", matrices - motions.matrices, motions.partners / 2)
    )


def _radii(motions: Motions) -> Floats:
    return np.sqrt((1 - motions.distances**2).clip(min=_LEAST_RADIUS**2))
