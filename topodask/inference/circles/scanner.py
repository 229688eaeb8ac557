"""The steps of a search for circles that each take one sky."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...aliases import Array, Floats, Integers, Singles
from ...cosmology.parameters import Cosmology
from ...errors import InputError
from ...skies.instrument.maps import cover_sky_seen
from ...skies.instrument.response import Response
from ...sphere import harmonics
from ...sphere.spectra import measured_spectra
from .cells import cells_for
from .filtering import InverseVariance
from .grids import distances_for
from .limits import nearest_excluded, threshold
from .null import Null
from .translations import translation_scan

_FIRST_BAND, _BAND_WIDTH = 30, 25  # in ℓ. Below the first, a manifold may have any power
_MOST_RESCALING = 2.0  # of a band's power


class Scanned(NamedTuple):
    """One real sky. Each but the last is (distance, cell)."""

    highest: Singles  # the significance,
    direction: Integers  # and which of the scan's directions has it
    excluded: Singles  # the share of the cell's directions
    power: Floats  # (field, band), over the covering space's


@dataclass(frozen=True)
class Scanner:
    cosmology: Cosmology
    lmax: int
    fields: str
    response: Response | None

    @property
    def band_edges(self) -> Integers:
        """Empty if ℓmax leaves no band."""
        count = (self.lmax + 1 - _FIRST_BAND) // _BAND_WIDTH
        return (
            np.linspace(_FIRST_BAND, self.lmax + 1, count + 1).round().astype(int)
            if count > 0
            else np.zeros(0, int)
        )

    def filtered(self, alm: Array) -> Array:
        return _filter(self)(alm)

    @property
    def root(self) -> Array:
        """The square root of the spectra of the sky and its noise, as (ℓ, field, field)."""
        return np.linalg.cholesky(np.moveaxis(_filter(self).spectra, -1, 0))

    def whitened(self, filtered: Array) -> Array:
        return np.einsum("lfg,fl->gl", self.root[harmonics.healpy_lm(self.lmax)[0]], filtered)

    def simulated(self, seed: int, number: int) -> Array:
        """A filtered sky of the covering space."""
        rng = np.random.default_rng([seed, number])
        return self.filtered(cover_sky_seen(self.response, self.cosmology, self.lmax, self.fields, rng))

    def band_powers(self, filtered: Array) -> Floats:
        """Of the whitened sky, as (field, band)."""
        spectra = np.einsum("ffl,ffl->fl", measured_spectra(filtered[None])[0], _filter(self).spectra)
        powers = [spectra[:, low:high].mean(axis=1) for low, high in itertools.pairwise(self.band_edges)]
        return np.reshape(powers, (-1, len(self.fields))).T

    def levelled(self, filtered: Array, usual: Floats) -> tuple[Array, Floats]:
        """With the `usual` band powers, and its own over those. Else a wrong beam would scale all peaks."""
        ratios, factors = self.band_powers(filtered) / usual, np.ones((len(self.fields), self.lmax + 1))
        for ratio, (low, high) in zip(ratios.T, itertools.pairwise(self.band_edges), strict=True):
            for field, own in zip(self.fields, ratio, strict=True):
                if not 1 / _MOST_RESCALING < own < _MOST_RESCALING:
                    raise InputError(
                        f"this sky's {field} has {own:.2g} times the expected power at ℓ = {low}…{high - 1};"
                        " check its beam, unit, noise and mask, or lower lmax"
                    )
            factors[:, low:high] = ratio[:, None] ** -0.5
        return filtered * factors[:, harmonics.healpy_lm(self.lmax)[0]], ratios

    def moments(self, filtered: Array, usual: Floats) -> Singles:
        """Those of each cell, as (3, distance, cell)."""
        cells, scan = cells_for(self.lmax), translation_scan(self.cosmology, self.lmax, self.fields)
        return np.stack([cells.moments(values) for values in scan(self.levelled(filtered, usual)[0])], axis=1)

    def scanned(self, filtered: Array, usual: Floats, null: Null) -> Scanned:
        cells, scan = cells_for(self.lmax), translation_scan(self.cosmology, self.lmax, self.fields)
        levelled, power = self.levelled(filtered, usual)
        limits = null.mean + null.deviation * threshold(null.least_expected)
        limits[distances_for(self.lmax) < nearest_excluded(self.lmax)] = -np.inf
        found = map(cells.judged, scan(levelled), limits.astype(np.float32), strict=True)
        maxima, direction, excluded = map(np.array, zip(*found, strict=True))
        return Scanned((maxima - null.mean) / null.deviation, direction, excluded.astype(np.float32), power)


@functools.lru_cache(maxsize=2)
def _filter(scanner: Scanner) -> InverseVariance:
    return InverseVariance(scanner.cosmology, scanner.lmax, scanner.fields, scanner.response)
