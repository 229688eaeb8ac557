"""Rotations and reflections of real vectors, and the symmetries among them that act most simply."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..aliases import Array, Floats, Integers
from .harmonics import LMIN, real_lm
from .rotation import matrix_to_euler, rotate_real
from .turns import SIGN_FLIPS, turn_about_z

_ORDERS = (12, 6, 4, 3, 2, 1)  # a lattice allows 6, 4, 3 and 2; 12 holds them all, and stands for any turn
_GENERIC_DIRECTION = np.array([np.pi, np.e / 2, np.euler_gamma])  # one that no lattice singles out
_ON_THE_AXIS = 1e-12
_SAME_HEIGHT = 1e-9  # of the largest coordinate


def _inverted(skies: Array, which: Any) -> Array:
    """Real vectors (n, field, real), times (−1)^ℓ where `which`."""
    if not np.any(which):
        return skies
    odd = real_lm(math.isqrt(skies.shape[-1] + LMIN**2) - 1)[0] % 2 == 1
    return skies * np.where(np.reshape(which, (-1, 1, 1)) & odd, -1, 1).astype(skies.dtype)


def turn_by(skies: Array, turn: Floats) -> Array:
    """Real vectors (n, field, real) after an orthogonal map: T′(n) = T(turnᵀ n)."""
    return turning(turn)(skies)


def turning(turn: Floats) -> Callable[[Array], Array]:
    """`turn_by` as a function of the skies alone."""
    if abs(turn[2, :2]).max() < _ON_THE_AXIS:
        return functools.partial(_turned_about_z, turn=turn)
    reflects = np.linalg.det(turn) < 0
    angles = matrix_to_euler(-turn if reflects else turn)
    return lambda skies: _inverted(rotate_real(skies, angles), reflects)


def _turned_about_z(skies: Array, turn: Floats) -> Array:
    """A map that keeps the z axis is y → ±y, z → ±z and a turn about z, which only mixes m with −m."""
    ell, m = real_lm(math.isqrt(skies.shape[-1] + LMIN**2) - 1)
    flips_y, flips_z = turn[0, 0] * turn[1, 1] < turn[0, 1] * turn[1, 0], turn[2, 2] < 0
    signs = 1 - 2 * ((flips_y & (m < 0)) ^ (flips_z & ((ell + m) % 2 == 1)))
    phases, opposite = m * math.atan2(turn[1, 0], turn[0, 0]), np.arange(len(m)) - 2 * m
    turned = skies * (signs * np.cos(phases)).astype(skies.dtype)
    turned -= np.take(skies, opposite, axis=-1) * (signs[opposite] * np.sin(phases)).astype(skies.dtype)
    return turned


def unturn(skies: Array, angles: Floats, mirrored: Any = False) -> Array:
    """What an inversion, where `mirrored`, and then `angles` turn into `skies` (n, field, real)."""
    return _inverted(rotate_real(skies, -np.asarray(angles)[..., ::-1]), mirrored)


def turn_to(skies: Array, angles: Floats, mirrored: Any = False) -> Array:
    """The reverse of `unturn`."""
    return rotate_real(_inverted(skies, mirrored), angles)


def _distinct(turns: Floats) -> Floats:
    """The matrices without their repeats, in the same order."""
    _, firsts = np.unique(turns.round(9) + 0.0, axis=0, return_index=True)  # adding 0 turns −0 into 0
    return turns[np.sort(firsts)]


@dataclass(frozen=True, eq=False)
class AxialSymmetry:
    """The group of the turns about z by 360°/`order`, and of the diagonal matrices `flips`."""

    order: int
    flips: list[Floats]

    @classmethod
    def found_by(cls, is_symmetry: Callable[[Floats], bool]) -> AxialSymmetry:
        """The largest such group whose generators pass the test."""
        order = next(order for order in _ORDERS if is_symmetry(turn_about_z(360 / order)))
        return cls(order, [flip for flip in SIGN_FLIPS if is_symmetry(flip)])

    @property
    def turns(self) -> Floats:
        """Every element, as (count, 3, 3), each the same number of times and the identity first."""
        return np.array(
            [turn_about_z(360 * i / self.order) @ flip for i in range(self.order) for flip in self.flips]
        )

    @property
    def size(self) -> int:
        """The number of distinct elements."""
        return len(_distinct(self.turns))

    @property
    def has_reflection(self) -> bool:
        """Whether some element changes handedness."""
        return any(np.linalg.det(flip) < 0 for flip in self.flips)

    @property
    def has_inversion(self) -> bool:
        """Whether x → −x is among the flips."""
        return self._has_flip(-1, -1, -1)

    @property
    def half_turn_axis(self) -> int | None:
        """The axis of a half turn among the flips that reverses z: 0 for x, or else 1 for y, or else None."""
        if self._has_flip(1, -1, -1):
            return 0
        return 1 if self._has_flip(-1, 1, -1) else None

    def _has_flip(self, *signs: int) -> bool:
        return any(np.array_equal(np.diag(flip), signs) for flip in self.flips)

    def labels(self, ell: Integers, m: Integers) -> Integers:
        """A number for each R_ℓm. A symmetric matrix joins equal numbers only, and a function needs 0."""
        odd = np.array([(m + (m < 0)) % 2, m < 0, (ell + m) % 2])  # under x → −x, y → −y and z → −z
        label = np.minimum(m % self.order, -m % self.order)  # the turns join m to ±m modulo their order
        for flip in self.flips:
            changes_sign = (np.diag(flip) < 0) @ odd % 2
            label = 2 * label + changes_sign
        return label

    def fold(self, points: Floats, *, with_inversion: bool) -> tuple[NDArray[np.bool_], Floats]:
        """Which points of a symmetric set stand for their orbits, and the sizes of those orbits."""
        turns = np.concatenate([self.turns, -self.turns]) if with_inversion else self.turns
        # An orbit's highest point stands for it. `points @ ups[n]` are the heights of the images by turn n.
        ups = _GENERIC_DIRECTION @ _distinct(turns)
        height, margin = points @ ups[0], _SAME_HEIGHT * abs(points).max(initial=0)
        chosen = np.ones(len(points), bool)
        for up in ups[1:]:
            chosen &= height >= points @ up - margin
        fixed_by = (points[chosen] @ ups.T >= height[chosen, None] - margin).sum(axis=1)
        return chosen, len(ups) / fixed_by
