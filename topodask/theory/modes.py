"""Skies as a sum over the Fourier modes of a compact manifold (Eq. 2.4, normalised as Eq. 2.6).

A field φ with the period of the lattice has independent amplitudes δ_k, with δ_−k = δ*_k. Its sum over the N
cosets, Σ φ(Mx + T) / √N, is a field on the manifold, with the amplitudes δ′_k = Σ δ_Mk e^(iMk·T) / √N, and

    x_ℓm = Σ_k 4π √(2π² P(k) / V k³) Δ_ℓ(k) i^ℓ R_ℓm(k̂) δ′_k.

A mirror of the lattice only changes the sign of R_ℓm, so the amplitudes of each orbit are added first, once
for each pattern of signs. What is left is one matrix product a pattern, over up to eight times fewer modes.
"""

import functools
import math
from dataclasses import dataclass

import numba
import numpy as np

from ..aliases import Floats, Integers, Singles
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..geometry.groups import Group
from ..sphere.harmonics import real_harmonics, real_lm, real_size
from .cutoffs import Cutoff
from .normals import normal_pairs
from .sampling import draw_isotropic
from .wavevectors import integer_action, lattice_mirrors, orbits

# A tile of wavevectors is as long as these allow: long enough for an efficient product, and small in memory.
TILE_BYTES = 24e6
_TILE_LENGTHS = 128, 2048
# Harmonics near the poles underflow, and subnormal numbers slow a product down many times on some processors.
_NEGLIGIBLE = 1e-20


@dataclass(frozen=True, eq=False)
class ModeSum:
    """The mode sum of one manifold. Skies are float32 real vectors in µK, one a column: (real, sky).

    A sky is `tail` plus every `slab`. Each δ_k depends on the key, the sky's number and k alone.
    """

    group: Group
    cosmology: Cosmology
    lmax: int
    fields: str
    cutoff: Cutoff

    @property
    def modes(self) -> float:
        """Roughly how many wavevectors are summed."""
        return count_modes(self.group, self.cutoff.kmax)

    def tail(self, key: int, skies: range) -> Singles:
        """The isotropic stand-in for the power past the cutoff. It is zero for a bare cutoff."""
        transfer = transfer_functions(self.cosmology, self.lmax, self.fields)
        return draw_isotropic(self.cutoff.tail_spectra(transfer), key, skies)

    def slab(self, number: int, slabs: int, key: int, skies: range) -> Singles:
        """The sum over one of `slabs` shells of equal volume in k."""
        low, high = (self.cutoff.kmax * (edge / slabs) ** (1 / 3) for edge in (number, number + 1))
        points, fixing = orbits(self.group.reciprocal, low, high)
        mirrors = lattice_mirrors(self.group.reciprocal)
        patterns = _sign_patterns(self.lmax, len(self.fields), tuple(map(tuple, mirrors.diagonal(0, 1, 2))))
        size = len(self.fields) * real_size(self.lmax)
        sums = [np.zeros((len(pattern.row), len(skies)), np.float32) for pattern in patterns]

        bytes_per_point = 4 * (size + 2 * len(mirrors) * (len(self.group.rotations) + 1) * len(skies))
        length = int(np.clip(TILE_BYTES / bytes_per_point, *_TILE_LENGTHS))
        for start in range(0, len(points), length):
            tile = slice(start, start + length)
            k = points[tile] @ self.group.reciprocal
            radial = (self._radial(np.linalg.norm(k, axis=1)) / fixing[tile]).astype(np.float32, order="C")
            lowest = radial.any(axis=(0, 2)).argmax()  # a bare cutoff drops the low ℓ first
            harmonics = real_harmonics(k, self.lmax, np.float32)
            amplitudes = self._amplitudes(points[tile], mirrors, patterns, key, skies)
            for pattern, amplitude, total in zip(patterns, amplitudes, sums, strict=True):
                kept = slice(np.searchsorted(pattern.ell, lowest), None)
                design = _design(harmonics, radial, pattern.field[kept], pattern.ell[kept], pattern.row[kept])
                total[kept] += design @ amplitude

        real = np.empty((len(self.fields), real_size(self.lmax), len(skies)), np.float32)
        for pattern, total in zip(patterns, sums, strict=True):
            real[pattern.field, pattern.row] = total
        return real.reshape(size, len(skies))

    def _radial(self, k: Floats) -> Floats:
        """What multiplies R_ℓm and Re (even ℓ) or Im (odd ℓ) of √(2N) δ′_k, as (field, ℓ, k)."""
        transfer = transfer_functions(self.cosmology, self.lmax, self.fields)
        # k and −k together give i^ℓ (δ + (−1)^ℓ δ*), which is ±2 Re δ or ±2 Im δ.
        sign = (-1.0) ** ((np.arange(self.lmax + 1) + 1) // 2)
        volume = self.group.cell_volume * len(self.group.rotations)
        scale = 8 * math.pi**2 / np.sqrt(volume * k**3)
        return transfer.at(k) * (sign[:, None] * scale * np.sqrt(self.cutoff.weight(k)))

    def _amplitudes(
        self,
        points: Integers,
        mirrors: Floats,
        patterns: list[_Pattern],
        key: int,
        skies: range,
    ) -> Singles:
        """The signed sums of √(2N) δ′_k over the mirror images of each point: (pattern, point, sky)."""
        reciprocal = self.group.reciprocal
        maps = (self.group.rotations @ mirrors[:, None]).reshape(-1, 3, 3)
        images = (points @ integer_action(reciprocal, maps).round()).transpose(1, 0, 2)
        images = images.reshape(len(points), len(mirrors), -1, 3)  # (point, mirror, coset, 3)
        phase = np.exp(1j * np.einsum("pgjx,jx->pgj", images, self.group.translations @ reciprocal.T))
        # Of k and −k, the one whose first non-zero coordinate is positive holds the random numbers.
        side = np.sign(np.sign(images) @ [4, 2, 1])
        pairs = normal_pairs(key, (images * side[..., None]).astype(np.int64).reshape(-1, 3), skies)

        terms = np.stack([phase, 1j * side * phase], axis=-1)
        weights = [(terms.imag if each.odd else terms.real) * each.signs[:, None, None] for each in patterns]
        mixing = np.stack(weights, axis=1, dtype=np.float32).reshape(len(points), len(patterns), -1)
        return (mixing @ pairs.reshape(len(points), -1, len(skies))).transpose(1, 0, 2)


def count_modes(group: Group, kmax: float) -> float:
    """Roughly how many wavevectors of a compact manifold's lattice lie within `kmax`."""
    return group.cell_volume * kmax**3 / (6 * math.pi**2)


@dataclass(frozen=True, eq=False)
class _Pattern:
    """The coefficients, by rising ℓ, whose harmonics take these signs under the mirrors and under k → −k."""

    odd: bool
    signs: Floats
    field: Integers
    ell: Integers
    row: Integers


@functools.lru_cache(maxsize=16)
def _sign_patterns(lmax: int, fields: int, mirrors: tuple[tuple[float, ...], ...]) -> list[_Pattern]:
    ell, _ = real_lm(lmax)
    anywhere = np.array([0.7183, 0.6142, 0.3275])  # any direction at which no harmonic vanishes
    values = real_harmonics(anywhere * np.array(mirrors), lmax)
    signs = np.column_stack([ell % 2, np.sign(values) * np.sign(values[:, :1])])
    distinct, which = np.unique(signs, axis=0, return_inverse=True)
    patterns = []
    for number, pattern in enumerate(distinct):
        row = np.repeat(np.flatnonzero(which == number), fields)
        patterns.append(_Pattern(bool(pattern[0]), pattern[1:], np.arange(len(row)) % fields, ell[row], row))
    return patterns


@numba.njit(cache=True, nogil=True)
def _design(harmonics: Singles, radial: Singles, field: Integers, ell: Integers, row: Integers) -> Singles:
    design = np.empty((len(row), harmonics.shape[1]), np.float32)
    for line in range(len(row)):
        angular, factor, out = harmonics[row[line]], radial[field[line], ell[line]], design[line]
        for point in range(len(out)):
            value = angular[point] * factor[point]
            out[point] = value if abs(value) > np.float32(_NEGLIGIBLE) else np.float32(0)
    return design
