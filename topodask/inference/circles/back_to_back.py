"""Clones that are turned about their own direction, or mirrored in a plane through it: all twists at once."""

import numba
import numpy as np
import scipy.fft

from ...aliases import Array, Floats, Singles
from ...sphere.rotation import matrix_to_euler, rotate_alm
from .coverage import POINTS
from .matcher import Matcher
from .motions import back_to_back, frames_of
from .rough import Probes, Rough
from .terms import by_order, twist_spectra

_TWISTS_AN_ORDER = 2.5
_DISTANCES_A_BATCH, _DISTANCES_A_TRANSFORM = 64, 8  # tuned


def scan_back_to_back(matcher: Matcher, sky: Array, directions: Floats) -> Rough:
    """The `directions` (n, 3) must be so near each other that the mask treats them alike."""
    terms, count, each = matcher.terms, len(directions), np.arange(len(directions))
    (centre,) = frames_of(directions.sum(axis=0, keepdims=True) / np.linalg.norm(directions.sum(axis=0)))
    north = np.cross(directions, centre[:, 0])  # so that all have nearly the centre's mirrors
    north /= np.linalg.norm(north, axis=1, keepdims=True)
    frames = np.stack([np.cross(north, directions), north, directions], axis=-1)
    skies = by_order(rotate_alm(sky[None], matrix_to_euler(frames.mT), rows=0 * each))
    overlaps = _overlaps(matcher, centre)

    peaks, probes = [], []
    for first in range(0, len(terms.distances), _DISTANCES_A_TRANSFORM):
        if first % _DISTANCES_A_BATCH == 0:
            places = slice(first, min(first + _DISTANCES_A_BATCH, len(terms.distances)))
            spectra = twist_spectra(terms, skies, places)
            spectra[:, 0] *= 2  # since the transform counts the other m twice
        batch = slice(first, first + _DISTANCES_A_TRANSFORM)
        orders, distances = terms.orders[batch].max(), terms.distances[batch]
        size = scipy.fft.next_fast_len(int(_TWISTS_AN_ORDER * orders) + 1, real=True)
        twists = -2 * np.pi * np.arange(size) / size
        own = spectra[first - places.start :][: len(distances), : size // 2 + 1]
        twice = scipy.fft.irfft(own, size, axis=1, norm="forward")  # (distance, twist, mirrored, direction)
        nearest = np.rint(twists * POINTS / (2 * np.pi)).astype(int) % POINTS
        deviation, expected = matcher.scales(distances[:, None, None], overlaps[batch, nearest])
        mean = np.zeros_like(deviation)  # a mirror's is negligible
        mean[..., 0] = overlaps[batch, :1, 0] * scipy.fft.fft(terms.traces[batch, :orders], size).real

        significance = (_maxima(twice.reshape(-1, count)).reshape(mean.shape) / 2 - mean) / deviation
        significance = matcher.normal(significance, expected, distances[:, None, None])
        top = place, twist, mirrored = np.unravel_index(significance.argmax(), significance.shape)
        peaks.append((twice[top].argmax(), distances[place], twists[twist], mirrored == 1, significance[top]))
        some = each * size // count
        found = (twice[:, some, :, each].swapaxes(0, 1) / 2 - mean[:, some]) / deviation[:, some]
        highest = significance.max(axis=(1, 2), keepdims=True)
        probes.append(np.broadcast_arrays(distances[:, None, None], found, expected[:, some], highest))

    which, distances, twists, is_mirrored, heights = map(np.array, zip(*peaks, strict=True))
    distances_probed, found, expected, highest = np.concatenate(probes, axis=1).reshape(4, -1)
    return Rough(
        back_to_back(frames[which], distances, twists, is_mirrored),
        heights,
        Probes(distances_probed, centre[None, :, 2], found, expected),
        (terms.distances, highest[:: 2 * count]),
    )


def _overlaps(matcher: Matcher, frame: Floats) -> Floats:
    """As (distance, twist, mirrored), for twists in steps of 2π/POINTS."""
    distances = matcher.terms.distances
    untwisted = back_to_back(frame, distances, np.zeros_like(distances), np.zeros(len(distances), bool))
    own, partner = scipy.fft.rfft(matcher.on_circles(untwisted))
    return scipy.fft.irfft(np.stack([own * partner.conj(), own * partner], axis=-1), POINTS, axis=1) / POINTS


@numba.njit(cache=True, nogil=True)
def _maxima(rows: Singles) -> Singles:
    """Of each row, or 0. Positive floats are ordered as their bits, and integers' maxima are vectorised."""
    bits, found = rows.view(np.int32), np.empty(len(rows), np.int32)
    for n in range(len(bits)):
        highest = np.int32(0)
        for i in range(bits.shape[1]):
            highest = max(highest, bits[n, i])
        found[n] = highest
    return found.view(np.float32)
