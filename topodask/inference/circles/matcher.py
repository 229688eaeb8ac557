"""The statistic and its significance for any motions, and the climb from a rough peak to its top."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np

from ...aliases import Array, Arrays, Floats, Singles
from ...cache import cached_arrays
from ...cosmology.transfer import Transfer, transfer_functions
from ...geometry.catalogue import FLIP_Y
from ...sphere import harmonics
from ...sphere.rotation import matrix_to_euler, rotate_alm
from ...sphere.spectra import measured_spectra
from .coverage import POINTS, Coverage, coverage_of
from .grids import REVISION, nearest_of, reach_for, tabulated_distances
from .motions import Motions, frames_of, joined
from .scanner import Scanner
from .terms import Terms, by_order, dense_blocks, terms_of, twist_spectra

LEAST_OVERLAP = 0.25
"""A smaller one counts as this. Where a mask leaves less, few modes count and the tails are long."""

_SAME_PEAK = 6  # times 1/ℓmax, in L_LSS
_NODES = 6  # of the interpolation in distance
_MOTIONS_A_BATCH, _PLACES_A_GROUP = 128, 12  # tuned
_STEPS = 1.0, 0.7, 0.5  # of the climb, in radians times ℓmax
_LONGEST_STEP = 1.5  # times those
_LEAST_START = 1e-200  # of d's recurrence, against denormals. By ℓ = 300 it can grow 1e125 times


class Matched(NamedTuple):
    """Motions, with what a sky gives them, and what it would give if they were real."""

    motions: Motions
    significance: Array
    expected: Array

    def take(self, chosen: Array) -> Matched:
        return Matched(self.motions.take(chosen), self.significance[chosen], self.expected[chosen])

    def distinct(self, count: int, lmax: int) -> Matched:
        """The highest few, in order, without those that are on the flanks of higher ones."""
        pairs, chosen = np.stack([self.motions.clones, self.motions.partners], axis=1), list[int]()
        heights = self.significance.astype(float)
        while len(chosen) < count and np.isfinite(heights).any():
            chosen.append(int(heights.argmax()))
            for own in (pairs[chosen[-1]], pairs[chosen[-1], ::-1]):
                heights[np.linalg.norm(pairs - own, axis=-1).max(axis=1) < _SAME_PEAK / lmax] = -np.inf
        return self.take(np.array(chosen))


def together(parts: Sequence[Matched]) -> Matched:
    motions, significance, expected = zip(*parts, strict=True)
    return Matched(joined(motions), np.concatenate(significance), np.concatenate(expected))


@functools.lru_cache(maxsize=1)
def terms_for(scanner: Scanner) -> Terms:
    def compute() -> Arrays:
        distances = tabulated_distances(scanner.lmax)
        dense = dense_blocks(transfer_of(scanner), scanner.root, reach_for(scanner.lmax), distances)
        return terms_of(dense, distances, scanner.lmax).to_arrays()

    return Terms.from_arrays(cached_arrays("circles", ["terms", *key_of(scanner)], compute))


def transfer_of(scanner: Scanner) -> Transfer:
    return transfer_functions(scanner.cosmology, scanner.lmax, scanner.fields)


def key_of(scanner: Scanner) -> list[object]:
    """All that the terms depend on. The mask is not among it."""
    noise = scanner.response and scanner.response.noise_spectra(scanner.fields, scanner.lmax).tolist()
    return [REVISION, scanner.cosmology.to_dict(), scanner.lmax, scanner.fields, noise]


@dataclass(frozen=True, eq=False)
class Matcher:
    """Its skies are whitened and levelled healpy rows (field, lm)."""

    scanner: Scanner
    coverage: Coverage
    power: Floats  # of each field of a whitened sky, which a mask takes below 1

    def to_arrays(self) -> Arrays:
        return {"power": self.power} | ({} if self.coverage.alm is None else {"coverage": self.coverage.alm})

    @classmethod
    def from_arrays(cls, scanner: Scanner, arrays: Arrays) -> Matcher:
        return cls(scanner, Coverage(arrays.get("coverage")), arrays["power"])

    @property
    def terms(self) -> Terms:
        return terms_for(self.scanner)

    def sky(self, filtered: Array) -> Array:
        return _levelled(self.scanner.whitened(filtered), self.power)

    def __call__(self, sky: Array, motions: Motions) -> Matched:
        overlap = self.overlap(motions)
        raw = statistic(self.terms, sky, motions, motions.distances[:, None])[:, 0]
        raw -= overlap * full_sky_mean(self.terms, motions)
        deviation, expected = self.scales(motions.distances, overlap)
        return Matched(motions, raw / deviation, expected)

    def on_circles(self, motions: Motions) -> Singles:
        return self.coverage.on_circles(
            motions, self.terms.radii[nearest_of(self.terms.distances, motions.distances)]
        )

    def overlap(self, motions: Motions) -> Floats:
        """The statistic's variance, over that on the full sky."""
        return np.vecdot(*self.on_circles(motions)) / POINTS

    def scales(self, distances: Floats, overlap: Floats) -> tuple[Floats, Floats]:
        """The deviation by which the statistic is divided, and the significance of a real clone."""
        full_sky = np.interp(distances, self.terms.distances, self.terms.deviation)
        share = np.sqrt(np.maximum(overlap, LEAST_OVERLAP))
        return full_sky * share, full_sky * overlap / share

    def normal(self, significance: Floats, expected: Floats, distances: Floats) -> Floats:
        """The Gaussian deviate that is as rare, by Eq. 33. A sum of few products has long tails."""
        products = (expected / np.interp(distances, self.terms.distances, self.terms.typical)) ** 2 + 1e-6
        root = np.sqrt(1 + 4 * significance**2 / products)
        return np.sign(significance) * np.sqrt(products * (root - 1 - np.log1p((root - 1) / 2)))

    def climbed(
        self, sky: Array, starts: Motions, nudged: Callable[[Motions, Floats], Motions], size: int
    ) -> Matched:
        """The top of the peak at each of `starts`, made `normal`. `nudged` takes `size` steps a motion."""

        def heights(steps: Floats) -> Floats:
            motions = nudged(
                starts.take(np.repeat(np.arange(len(steps)), steps.shape[1])), steps.reshape(-1, size)
            )
            return np.where(motions.are_searched, self(sky, motions).significance, -np.inf).reshape(
                len(steps), -1
            )

        steps, found = climb(heights, len(starts.clones), size, self.scanner.lmax)
        tops = nudged(starts, steps)
        expected = self.scales(tops.distances, self.overlap(tops))[1]
        both = found.clip(min=0), expected  # a start on the very edge may be just beyond the search
        return Matched(tops, *(self.normal(each, expected, tops.distances) for each in both))


def matcher_of(scanner: Scanner, simulations: Sequence[Array]) -> Matcher:
    """From filtered skies of the covering space."""
    shares, is_even = terms_for(scanner).shares, scanner.response is None or scanner.response.mask is None
    if is_even:
        return Matcher(scanner, Coverage(None), np.ones(len(shares)))
    skies = [scanner.whitened(each) for each in simulations]
    power = np.mean([abs(harmonics.to_real(sky)) ** 2 for sky in skies], axis=(0, 2))
    return Matcher(scanner, coverage_of([_levelled(sky, power) for sky in skies], shares), power)


def _levelled(whitened: Array, power: Floats) -> Array:
    """With that power at every ℓ. So all skies of the covering space scatter alike."""
    own = np.einsum("ffl->fl", measured_spectra(whitened[None])[0])
    factors = np.sqrt(np.divide(power[:, None], own, out=np.zeros_like(own), where=own > 0))
    return (whitened * factors[:, harmonics.healpy_lm(own.shape[1] - 1)[0]]).astype(np.complex64)


def climb(heights: Callable[[Floats], Floats], count: int, size: int, lmax: int) -> tuple[Floats, Floats]:
    """The highest points (peak, size) met near 0 and their heights, by a parabola along each axis.

    `heights` takes points (peak, trial, size), and is −∞ where one is not allowed.
    """
    stencil = np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    centres, points, found = np.zeros((count, 1, size)), [], []
    for step in np.divide(_STEPS, lmax):
        points.append(centres + step * stencil)
        found.append(heights(points[-1]))
        middle, ahead, behind = np.split(found[-1].clip(min=0), [1, 1 + size], axis=1)
        slope, curvature = (ahead - behind) / 2, (2 * middle - ahead - behind).clip(min=1e-6)
        centres = centres + step * (slope / curvature).clip(-_LONGEST_STEP, _LONGEST_STEP)[:, None]
    met = np.hstack([*found, heights(centres)])
    return np.hstack([*points, centres])[np.arange(count), met.argmax(axis=1)], met.max(axis=1)


def statistic(terms: Terms, sky: Array, motions: Motions, distances: Floats) -> Floats:
    """S of each motion, were its clone at each of its `distances` (motion, trial)."""
    first, weights = _interpolation(terms, distances)
    own, other, mirrored = _views(motions)
    result, order = np.empty(distances.shape), np.argsort(first[:, 0], kind="stable")
    for batch in np.array_split(order, math.ceil(len(order) / _MOTIONS_A_BATCH)):
        angles = matrix_to_euler(np.concatenate([own[batch], other[batch]]))
        skies = rotate_alm(sky[None], angles, rows=np.zeros(len(angles), int))
        gaps = np.flatnonzero(np.diff(first[batch, 0]) > _PLACES_A_GROUP)
        for group in np.split(np.arange(len(batch)), gaps + 1):
            chosen, pairs = batch[group], np.arange(len(group))
            places = slice(first[chosen].min(), first[chosen].max() + _NODES)
            spectra = twist_spectra(
                terms, by_order(skies[np.r_[group, group + len(batch)]]), places, len(group)
            )
            sums = spectra.real.sum(axis=1)[:, mirrored[chosen], pairs].T
            nodes = first[chosen, :, None] - places.start + np.arange(_NODES)
            result[chosen] = np.vecdot(sums[pairs[:, None, None], nodes], weights[chosen])
    return result


def full_sky_mean(terms: Terms, motions: Motions) -> Floats:
    """The trace of each motion's whitened term."""
    first, weights = _interpolation(terms, motions.distances)
    own, other, mirrored = _views(motions)
    # With an inversion, which gives (−1)^ℓ, a flip of y is a half turn about y.
    psi, theta, phi = matrix_to_euler(
        np.where(mirrored[:, None, None], -FLIP_Y, np.eye(3)) @ other @ own.mT
    ).T
    return _traces(
        terms.diagonal, len(terms.blocks) - 1, first, weights, psi + phi, theta, 1.0 - 2 * mirrored
    )


def _views(motions: Motions) -> tuple[Floats, Floats, Array]:
    """The rotations that put the clone along z: of the sky, and of its image; and whether y flips."""
    own, mirrored = frames_of(motions.directions).mT, motions.mirrored
    return (
        own,
        np.where(mirrored[:, None, None], FLIP_Y, np.eye(3)) @ own @ motions.matrices,
        mirrored.astype(int),
    )


def _interpolation(terms: Terms, distances: Floats) -> tuple[Array, Floats]:
    """The first of the tabulated distances to use, and Lagrange's weights (..., node)."""
    first = (np.searchsorted(terms.distances, distances) - _NODES // 2).clip(0, len(terms.distances) - _NODES)
    nodes, is_own = terms.distances[first[..., None] + np.arange(_NODES)], np.eye(_NODES, dtype=bool)
    gaps = nodes[..., None] - nodes[..., None, :] + is_own
    return first, np.where(is_own, 1, (distances[..., None] - nodes)[..., None, :] / gaps).prod(axis=-1)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _traces(
    diagonal: Singles, lmax: int, first: Array, weights: Floats, twists: Floats, tilts: Floats, signs: Floats
) -> Floats:
    """Σ sign^ℓ T^m_ℓℓ d^ℓ_mm(tilt) cos(m twist), by the recurrence of d in ℓ."""
    traces, cosines, column = np.zeros(len(first)), np.cos(tilts), 0
    for m in range(lmax + 1):
        previous, current = np.zeros(len(first)), np.maximum(((1 + cosines) / 2) ** m, _LEAST_START)
        current *= signs**m * np.cos(m * twists)
        for ell in range(m, lmax + 1):
            scale = (ell + 1) / ((ell + 1) ** 2 - m * m)
            a, c = scale * (2 * ell + 1), scale * (ell * ell - m * m) / max(ell, 1)
            b = a * m * m / max(ell * (ell + 1), 1)
            for n in range(len(first)):
                for node in range(_NODES):
                    traces[n] += weights[n, node] * diagonal[first[n] + node, column] * current[n]
                previous[n] = signs[n] * (a * cosines[n] - b) * current[n] - c * previous[n]
            previous, current, column = current, previous, column + 1
    return traces
