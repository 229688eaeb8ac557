"""Rotations of skies, each by its own Euler angles.

Angles are (psi, theta, phi) in radians, as in `healpy.rotate_alm`: the sky is turned anticlockwise by psi
about z, then by theta about y, then by phi about z, all axes fixed. So R = Rz(phi) Ry(theta) Rz(psi), and
the rotated sky is T′(n) = T(Rᵀn).

With Y the quarter turn about y, R = Z(phi + π/2) Y Z(theta) Yᵀ Z(psi − π/2). A turn Z about z is a phase,
and Y is the same for every sky, so with skies side by side it is a matrix product. It keeps real and
imaginary parts apart and couples only one parity of m to each parity of m′: four small blocks for each ℓ.
"""

import functools
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike

from ..aliases import Array, Floats, Integers
from . import harmonics

# Skies side by side. More would leave the cache, and would make BLAS start threads of its own.
_TILE = 64
# Within this angle of theta = 0 or π, psi and phi turn about one axis, and psi takes the whole turn.
_POLE = 1e-7


def euler_to_matrix(angles: ArrayLike) -> Floats:
    """The matrices ([n,] 3, 3) of angles ([n,] 3)."""
    from scipy.spatial.transform import Rotation

    return Rotation.from_euler("zyz", np.array(angles, np.float64)).as_matrix()


def in_the_sky(vectors: Floats, angles: ArrayLike, mirrored: bool) -> Floats:
    """Where vectors ([n,] 3) of an aligned manifold lie once it is inverted, if `mirrored`, and turned."""
    return (-1 if mirrored else 1) * vectors @ euler_to_matrix(angles).T


def matrix_to_euler(matrices: ArrayLike) -> Floats:
    """The angles ([n,] 3) of proper rotations ([n,] 3, 3): theta in [0, π], psi and phi in [0, 2π]."""
    from scipy.spatial.transform import Rotation

    return _quaternion_to_euler(Rotation.from_matrix(np.array(matrices, np.float64)).as_quat())


def compose(first: ArrayLike, second: ArrayLike) -> Floats:
    """The angles ([n,] 3) of the rotation by `first` followed by the rotation by `second`."""
    from scipy.spatial.transform import Rotation

    before, after = (Rotation.from_euler("zyz", np.array(angles, np.float64)) for angles in (first, second))
    return _quaternion_to_euler((after * before).as_quat())


def _quaternion_to_euler(quaternions: Floats) -> Floats:
    """Invert w + iz = cos(θ/2) exp(i(ψ + φ)/2) and y + ix = sin(θ/2) exp(i(ψ − φ)/2).

    SciPy's `as_euler` does this too, but before SciPy 1.17 it warns of every rotation about z.
    """
    x, y, z, w = quaternions.T
    theta = 2 * np.arctan2(np.hypot(x, y), np.hypot(z, w))
    half_sum, half_difference = np.arctan2(z, w), np.arctan2(x, y)
    half_difference = np.where(theta <= _POLE, half_sum, half_difference)
    half_sum = np.where(theta >= np.pi - _POLE, half_difference, half_sum)
    psi, phi = half_sum + half_difference, half_sum - half_difference
    return np.stack([psi, theta, phi], axis=-1) % (2 * np.pi)


def uniform_angles(fractions: Floats) -> Floats:
    """Angles (..., 3) that are uniform over rotations if `fractions` (..., 3) are uniform on [0, 1)."""
    angles = 2 * np.pi * fractions
    angles[..., 1] = np.arccos(1 - 2 * fractions[..., 1])
    return angles


def rotate_alm(alm: Array, angles: ArrayLike, *, rows: Array | None = None) -> Array:
    """Rotate healpy rows (n, [field,] lm) by angles (n, 3) or (3,), at the precision given.

    With `rows`, the result is that of `alm[rows]`, without making the copies first.
    """
    alm = np.ascontiguousarray(alm, np.result_type(alm.dtype, np.complex64))
    rows = np.arange(len(alm)) if rows is None else np.arange(len(alm))[rows]
    fields, size = int(np.prod(alm.shape[1:-1])), alm.shape[-1]
    lmax = harmonics.lmax_of(size)
    turns = np.broadcast_to(angles, (len(rows), 3)) + np.array([-np.pi / 2, 0, np.pi / 2])
    rotated = np.empty((len(rows), *alm.shape[1:]), alm.dtype)
    _rotate(
        alm.reshape(-1, size),
        (rows[:, None] * fields + np.arange(fields)).ravel(),
        np.repeat(turns, fields, axis=0),
        lmax,
        *_tables(lmax, alm.real.dtype),
        rotated.reshape(-1, size),
    )
    return rotated


def rotate_real(real: Array, angles: ArrayLike) -> Array:
    """Rotate real vectors (n, [field,] real) by angles (n, 3) or (3,), at the precision given."""
    return harmonics.to_real(rotate_alm(harmonics.from_real(real), angles))


def wigner_d_right_angle(ell: int) -> Floats:
    """d^ℓ_{m′m}(π/2) for m′, m ≥ 0, by the stable recurrence down from m′ = ℓ (Trapani and Navaza 2006)."""
    m = np.arange(ell + 1)
    d = np.zeros((ell + 2, ell + 1))
    # d_{ℓm} = (−1)^(ℓ−m) 2^−ℓ √binomial(2ℓ, ℓ − m), as a running product from m = ℓ.
    d[ell, ::-1] = np.cumprod(np.concatenate([[2.0**-ell], -np.sqrt((2 * ell - m[:-1]) / m[1:])]))
    ladder = np.sqrt((ell - m) * (ell + m + 1))
    for row in range(ell - 1, -1, -1):
        d[row] = (2 * m * d[row + 1] - ladder[row + 1] * d[row + 2]) / ladder[row]
    return d[:-1]


@functools.lru_cache(maxsize=4)
def _tables(lmax: int, dtype: np.dtype[Any]) -> tuple[Array, Array, Array]:
    """The places of the a_ℓm by ℓ, and the blocks of Yᵀ and of Y, flat in the order that `_turn` uses."""
    backward: list[Array] = []
    forward: list[Array] = []
    for ell in range(lmax + 1):
        d = wigner_d_right_angle(ell)
        both_signs = np.where(np.arange(ell + 1) == 0, 1.0, 2.0)  # a_ℓ,−m is not stored
        # The corners of d would be denormal in single precision, which is slow.
        d[np.abs(d) < 1e-20] = 0
        for matrix, blocks in ((d.T * both_signs, backward), (d * both_signs, forward)):
            for part in range(2):
                for parity in range(2):
                    blocks.append(matrix[(ell + part + parity) % 2 :: 2, parity::2].astype(dtype).ravel())
    return harmonics.ordering_index(lmax, "lm"), np.concatenate(backward), np.concatenate(forward)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _rotate(
    alm: Array,
    rows: Integers,
    turns: Floats,
    lmax: int,
    places: Integers,
    backward: Array,
    forward: Array,
    out: Array,
) -> None:
    size = alm.shape[1]
    tile = np.zeros((size, _TILE), alm.dtype)
    parts = tile.view(forward.dtype)
    phases = np.zeros((3, lmax + 1, 2, _TILE), forward.dtype)
    # One ℓ of the tile, as (real or imaginary, parity of m, m // 2, sky).
    here = np.zeros((2, 2, lmax // 2 + 1, _TILE), forward.dtype)
    there = np.zeros_like(here)
    for start in range(0, len(rows), _TILE):
        count = min(_TILE, len(rows) - start)
        _fill_phases(turns[start : start + count], phases)
        for first in range(0, size, 64):
            for sky in range(count):
                source, target = alm[rows[start + sky], first : first + 64], tile[first:]
                for i in range(len(source)):
                    target[i, sky] = source[i]
        offset = 0
        for ell in range(lmax + 1):
            place = places[ell * (ell + 1) // 2 :]
            for m in range(ell + 1):
                row, cos, sin = parts[place[m]], phases[0, m, 0], phases[0, m, 1]
                re, im = here[0, m % 2, m // 2], here[1, m % 2, m // 2]
                for sky in range(_TILE):
                    x, y = row[2 * sky], row[2 * sky + 1]
                    re[sky], im[sky] = x * cos[sky] + y * sin[sky], y * cos[sky] - x * sin[sky]
            _turn(backward[offset:], ell, here, there)
            there[1, 0, 0] = 0  # a_ℓ0 is real, rounding aside
            for m in range(ell + 1):
                cos, sin = phases[1, m, 0], phases[1, m, 1]
                re, im = there[0, m % 2, m // 2], there[1, m % 2, m // 2]
                for sky in range(_TILE):
                    x, y = re[sky], im[sky]
                    re[sky], im[sky] = x * cos[sky] + y * sin[sky], y * cos[sky] - x * sin[sky]
            offset += _turn(forward[offset:], ell, there, here)
            here[1, 0, 0] = 0
            for m in range(ell + 1):
                row, cos, sin = parts[place[m]], phases[2, m, 0], phases[2, m, 1]
                re, im = here[0, m % 2, m // 2], here[1, m % 2, m // 2]
                for sky in range(_TILE):
                    x, y = re[sky], im[sky]
                    row[2 * sky], row[2 * sky + 1] = x * cos[sky] + y * sin[sky], y * cos[sky] - x * sin[sky]
        for first in range(0, size, 64):
            for sky in range(count):
                column, result = tile[first:], out[start + sky, first : first + 64]
                for i in range(len(result)):
                    result[i] = column[i, sky]


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _fill_phases(turns: Floats, phases: Array) -> None:
    """cos mα and sin mα as (angle, m, 2, sky), by a recurrence in double precision."""
    for angle in range(3):
        step_cos, step_sin = np.cos(turns[:, angle]), np.sin(turns[:, angle])
        cos, sin = np.ones(len(turns)), np.zeros(len(turns))
        for m in range(phases.shape[1]):
            cosines, sines = phases[angle, m, 0], phases[angle, m, 1]
            for sky in range(len(turns)):
                x, y = cos[sky], sin[sky]
                cosines[sky], sines[sky] = x, y
                cos[sky], sin[sky] = (
                    x * step_cos[sky] - y * step_sin[sky],
                    x * step_sin[sky] + y * step_cos[sky],
                )


@numba.njit(cache=True, nogil=True)
def _turn(blocks: Array, ell: int, source: Array, target: Array) -> int:
    """Apply one ℓ's four blocks, which `blocks` starts with, and return their length."""
    used = 0
    for part in range(2):
        for parity in range(2):
            image = (ell + part + parity) % 2
            height, width = (ell + 2 - image) // 2, (ell + 2 - parity) // 2
            if height and width:
                block = blocks[used : used + height * width].reshape(height, width)
                np.dot(block, source[part, parity, :width], target[part, image, :height])
            used += height * width
    return used
