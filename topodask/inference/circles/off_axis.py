"""S for one turn or mirror M and every clone d at once, by one Fourier transform: Eq. 32 of docs/methods.md.

φ(k) lies on a cubic grid. It is as smooth as the last-scattering surface is small, so φ(Mᵀk) is interpolated.
The grid is coarse, and serves to find the peaks that `Matcher` then climbs.
"""

import functools
import math
from typing import Any, NamedTuple

import ducc0
import numba
import numpy as np
import scipy.fft

from ...aliases import Array, Arrays, Floats, Integers, Singles
from ...cache import cached_arrays
from ...sphere import harmonics
from ...sphere.turns import SIGN_FLIPS
from .grids import FARTHEST, NEAREST, step_of_k
from .matcher import Matcher, key_of, terms_for, transfer_of
from .motions import Motions
from .rough import Probes, Rough
from .scanner import Scanner
from .terms import dense_blocks

TWISTS = (0, np.pi, 2 * np.pi / 3, np.pi / 2, np.pi / 3)
"""Those that a lattice allows, where 0 stands for a mirror. The opposite twists are the inverse motions."""

_REACH_AN_ELL, _LEAST_REACH = 1.25, 10  # of kχ. The shorter waves add 2% to the significance
_SHELL_STEP = 0.5  # of kχ. Each point takes the nearest shell, which loses 1% of the signal
_BLOCKS_A_SIDE, _PROBES, _PEAKS = 20, 400, 4
_TILE = 16  # tuned


class Box(NamedTuple):
    """The cubic grid of k, and that of d."""

    size: int  # points along a side
    step: float  # of k, in 1/Mpc
    spacing: float  # of d, in L_LSS

    @property
    def radius(self) -> int:
        """The highest |k|, in steps."""
        return self.size // 2 - 1


def box_for(scanner: Scanner) -> Box:
    step, diameter = step_of_k(scanner.cosmology, FARTHEST), scanner.cosmology.lss_diameter
    radius = 2 * (_REACH_AN_ELL * scanner.lmax + _LEAST_REACH) / diameter / step
    size = 2 * scipy.fft.next_fast_len(math.ceil(radius) + 1, real=True)
    return Box(size, step, 2 * np.pi / (size * step * diameter))


@functools.lru_cache(maxsize=1)
def deviation_for(scanner: Scanner) -> Floats:
    """That of the box's statistic on the full sky, at the tabulated distances."""
    box = box_for(scanner)

    def compute() -> Arrays:
        reach = box.radius * box.step * scanner.cosmology.lss_diameter / 2
        blocks = dense_blocks(transfer_of(scanner), scanner.root, reach, terms_for(scanner).distances)
        variances = [np.square(block).sum(axis=(1, 2), dtype=float) for block in blocks]
        return {"deviation": np.sqrt(2 * np.sum(variances, axis=0) - variances[0])}

    return cached_arrays("circles", ["box", *key_of(scanner), box], compute)["deviation"]


class OffAxisScan:
    """Of one sky. It keeps its arrays between calls, so one thread has it to itself."""

    def __init__(self, matcher: Matcher, sky: Array) -> None:
        self._matcher, self._box = matcher, box_for(matcher.scanner)
        size = self._box.size
        self._field = _field(matcher.scanner, sky, self._box)
        self._products = np.empty((size, size, size // 2 + 1), np.complex64)
        self._values = np.empty((size, size, size), np.float32)
        # By |d|², in squared steps.
        radii = np.sqrt(np.arange(3 * (size // 2) ** 2 + 1)) * self._box.spacing
        inverse = 1 / np.interp(radii, matcher.terms.distances, deviation_for(matcher.scanner))
        self._weights = np.where((radii >= NEAREST) & (radii <= FARTHEST), inverse, 0).astype(np.float32)

    def statistic(self, matrix: Floats) -> Singles:
        """S at each d of the box, with the negative d in the upper half of each axis."""
        _multiply(self._field, matrix.astype(np.float32), self._box.radius, self._products)
        ducc0.fft.c2r(
            self._products,
            lastsize=self._box.size,
            forward=True,
            out=self._values,
            allow_overwriting_input=True,
        )
        return self._values

    def __call__(self, matrix: Floats, rng: np.random.Generator) -> Rough:
        values, spacing = self.statistic(matrix), self._box.spacing
        own = Motions(matrix[None], np.ones((1, 3)))
        side = math.ceil(self._box.size / _BLOCKS_A_SIDE)
        tops = _tops(values, self._weights, own.axes[0], own.mirrored[0], NEAREST / spacing, side)
        peaks, found, expected = self.judged(matrix, tops)
        heights = self._matcher.normal(found, expected, peaks.distances)
        best = np.argsort(-heights)[:_PEAKS]

        normals = rng.standard_normal((_PROBES, 3))
        lengths = rng.uniform(NEAREST, FARTHEST, _PROBES) / np.linalg.norm(normals, axis=1)
        points = np.rint(normals * lengths[:, None] / spacing).astype(int)
        is_searched = Motions(np.broadcast_to(matrix, (_PROBES, 3, 3)), points * spacing).are_searched
        motions, found, expected = self.judged(matrix, points[is_searched])
        probes = Probes(motions.distances, motions.directions, found, expected)
        return Rough(peaks.take(best), heights[best], probes, (peaks.distances, heights))

    def judged(self, matrix: Floats, points: Array) -> tuple[Motions, Floats, Floats]:
        """The motions at points of the box, their significances, and those of real clones."""
        motions = Motions(np.broadcast_to(matrix, (len(points), 3, 3)), points * self._box.spacing)
        terms, distances = self._matcher.terms, motions.distances
        deviation, expected = self._matcher.scales(distances, self._matcher.overlap(motions))
        of_the_full_sky = self._values[tuple(points.T)] * self._weights[(points**2).sum(axis=1)]
        significance = of_the_full_sky * np.interp(distances, terms.distances, terms.deviation) / deviation
        return motions, significance, expected


def _field(scanner: Scanner, sky: Array, box: Box) -> Array:
    """φ, less its factor k^−3/2, with k = 0 in the middle of the first two axes and k_z ≥ 0 along the last.

    On a shell the even ℓ make its real part and the odd ones its imaginary part, so one real map holds both.
    """
    reach, chi = box.radius + 2, scanner.cosmology.lss_diameter / 2  # with room to interpolate
    x, y, z = np.ogrid[:reach, :reach, :reach]
    octant = np.argwhere(x**2 + y**2 + z**2 <= reach**2)[1:]
    shells = np.rint(np.linalg.norm(octant, axis=1) * box.step * chi / _SHELL_STEP).astype(int)
    numbers, counts = np.unique(shells, return_counts=True)
    transfer = np.linalg.solve(
        scanner.root, transfer_of(scanner).at(numbers * _SHELL_STEP / chi).swapaxes(0, 1)
    )
    ell = harmonics.healpy_lm(scanner.lmax)[0]
    signed = (sky * (-1) ** ((ell + 1) // 2)).astype(np.complex64)
    # Linear interpolation damps a wave exp(ik·x) with |x| = χ by exp(−(χ step)²/12).
    scale = math.sqrt(4 * np.pi * math.exp((chi * box.step) ** 2 / 12))
    field, signs = (
        np.zeros((2 * reach + 1, 2 * reach + 1, reach + 1), np.complex64),
        np.diagonal(SIGN_FLIPS, 0, 1, 2),
    )
    upper = signs[signs[:, 2] > 0].astype(int)
    for place, own in enumerate(np.split(octant[np.argsort(shells, kind="stable")], np.cumsum(counts)[:-1])):
        points = (own * upper[:, None]).reshape(-1, 3)
        alm = (signed * transfer[ell, :, place].T.astype(np.float32)).sum(axis=0, keepdims=True)
        places = ducc0.healpix.vec2ang(np.concatenate([points, -points]).astype(float))
        values = ducc0.sht.synthesis_general(alm=alm, spin=0, lmax=scanner.lmax, loc=places, epsilon=3e-3)
        here, opposite = scale * values.reshape(2, -1) / 2
        field[points[:, 0] + reach, points[:, 1] + reach, points[:, 2]] = (
            here + opposite + 1j * (here - opposite)
        )
    return field


@numba.njit(cache=True, nogil=True, fastmath=True)
def _multiply(field: Array, matrix: Singles, radius: int, products: Array) -> None:
    """φ*(k) φ(Mᵀk) / |k|³ within `radius`. Tiles keep both in the processor's cache."""
    middle, width, height = field.shape[2] - 1, field.shape[1], field.shape[2]
    flat, one = field.reshape(-1).view(np.float32), np.float32(1)
    row, plane = np.uint64(2 * height), np.uint64(2 * height * width)
    products[:] = 0
    starts, shares = np.empty(_TILE, np.uint64), np.empty((5, _TILE), np.float32)
    tiles = radius // _TILE + 1
    for tile in range(4 * tiles**3):
        x0, y0 = (tile // (2 * tiles**2) - tiles) * _TILE, (tile // tiles % (2 * tiles) - tiles) * _TILE
        first = tile % tiles * _TILE
        for x in range(x0, x0 + _TILE):
            for y in range(y0, y0 + _TILE):
                room = radius**2 - x * x - y * y
                if room < first**2:
                    continue
                count = min(_TILE, int(math.sqrt(room)) + 1 - first)
                for i in range(count):
                    a, b, c = np.float32(x), np.float32(y), np.float32(first + i)
                    w = matrix[0, 2] * a + matrix[1, 2] * b + matrix[2, 2] * c
                    sign = math.copysign(one, w)  # φ(−k) = φ*(k)
                    u = sign * (matrix[0, 0] * a + matrix[1, 0] * b + matrix[2, 0] * c) + np.float32(middle)
                    v = sign * (matrix[0, 1] * a + matrix[1, 1] * b + matrix[2, 1] * c) + np.float32(middle)
                    p, q, r = np.int32(u), np.int32(v), np.int32(abs(w))
                    starts[i] = 2 * ((p * width + q) * height + r)
                    square = max(a * a + b * b + c * c, one)
                    shares[0, i], shares[1, i], shares[2, i] = (
                        u - np.float32(p),
                        v - np.float32(q),
                        abs(w) - np.float32(r),
                    )
                    shares[3, i], shares[4, i] = sign, one / (square * np.sqrt(square))
                own, target = field[x + middle, y + middle, first:], products[x, y, first:]
                for i in range(count):
                    s, t, f = shares[0, i], shares[1, i], shares[2, i]
                    real = _between(flat, starts[i], row, plane, s, t, f)
                    imaginary = shares[3, i] * _between(flat, starts[i] + np.uint64(1), row, plane, s, t, f)
                    a, b = shares[4, i] * own[i].real, shares[4, i] * own[i].imag
                    target[i] = complex(a * real + b * imaginary, a * imaginary - b * real)


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _between(flat: Singles, start: Any, row: Any, plane: Any, s: float, t: float, f: float) -> float:
    """Linear interpolation in a cube of every other number."""
    two = np.uint64(2)
    a, b, c, d = start, start + row, start + plane, start + plane + row
    p, q = flat[a] + f * (flat[a + two] - flat[a]), flat[b] + f * (flat[b + two] - flat[b])
    u, v = flat[c] + f * (flat[c + two] - flat[c]), flat[d] + f * (flat[d + two] - flat[d])
    near, far = p + t * (q - p), u + t * (v - u)
    return near + s * (far - near)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _tops(
    values: Singles, weights: Singles, axis: Floats, is_mirror: bool, advance: float, side: int
) -> Integers:
    """The point of the highest weighted value in each block of the box, among motions that `advance`."""
    half, blocks = len(values) // 2, -(-len(values) // side)
    heights, tops = np.zeros(blocks**3, np.float32), np.zeros((blocks**3, 3), np.int64)
    farthest, block_of = np.flatnonzero(weights)[-1], np.arange(len(values)) // side
    for x in range(-half, half):
        for y in range(-half, half):
            room = farthest - x * x - y * y
            if room < 0:
                continue
            line, depth = values[x, y], int(math.sqrt(room))
            column = (block_of[x + half] * blocks + block_of[y + half]) * blocks
            for z in range(-depth, depth + 1):
                square, block = x * x + y * y + z * z, np.uint64(column + block_of[np.uint64(z + half)])
                height = line[z] * weights[np.uint64(square)]
                if height > heights[block]:
                    along = (x * axis[0] + y * axis[1] + z * axis[2]) ** 2
                    if (square - along if is_mirror else along) >= advance**2:
                        heights[block], tops[block] = height, (x, y, z)
    return tops[heights > 0]
