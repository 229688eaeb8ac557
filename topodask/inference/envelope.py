"""The range of spectra that one kind of sky has, and how far a given sky lies outside it.

A sky's spectra are whitened by the kind's mean, and averaged over bands of ℓ. Each such power q has the mean
1, and a variance that defines its degrees of freedom ν = 2/Var(q). See "Goodness of fit" in docs/methods.md.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..aliases import Floats
from ..sphere.harmonics import LMIN

PARTS = ("temperature", "polarization", "polarization, less what the temperature predicts,")
"""What is tested. Skies without E have the first alone."""

# Power below this share of a field's strongest multipole is rounding, and counts as that much.
_ROUNDING = 1e-10
# A few strong modes lengthen the upper tail of q. benchmarks/goodness.py measures what margin that leaves.
_UPPER_TAIL_MARGIN = 1.25


@functools.cache
def bands(lmax: int) -> tuple[range, ...]:
    """The multipoles that are tested together: each alone, each octave down from `lmax`, and all of them."""
    single = [range(ell, ell + 1) for ell in range(LMIN, lmax + 1)]
    tops = [lmax >> halvings for halvings in range(lmax.bit_length()) if lmax >> halvings >= LMIN]
    octaves = [range(max(top // 2 + 1, LMIN), top + 1) for top in tops]
    return tuple(dict.fromkeys([*single, *octaves, range(LMIN, lmax + 1)]))


@functools.cache
def _modes(lmax: int) -> Floats:
    """How many coefficients each ℓ gives to each band, as (ℓ from 0, band)."""
    return np.array(
        [[2.0 * ell + 1 if ell in band else 0 for band in bands(lmax)] for ell in range(lmax + 1)]
    )


@dataclass(frozen=True, eq=False)
class Envelope:
    """The `mean` spectra (field, field, ℓ) of `count` skies of one kind, and ν as `freedom` (part, band)."""

    mean: Floats
    freedom: Floats
    count: int

    @classmethod
    def around(cls, spectra: Floats) -> Self:
        """The envelope of independent skies' measured spectra (sky, field, field, ℓ)."""
        mean = spectra.mean(axis=0)
        variance = _powers(spectra, mean).var(axis=0)
        # No Gaussian sky scatters less than one whose coefficients are independent and alike.
        isotropic_variance = 2 / _modes(mean.shape[-1] - 1).sum(axis=0)
        return cls(mean, 2 / np.maximum(variance, isotropic_variance), len(spectra))

    @property
    def lmax(self) -> int:
        return self.mean.shape[-1] - 1

    def powers(self, spectra: Floats) -> Floats:
        """q as (sky, part, band)."""
        return _powers(spectra[..., : self.lmax + 1], self.mean)

    def deviations(self, spectra: Floats) -> Floats:
        """How many σ each q lies from 1, as (sky, part, band)."""
        q = self.powers(spectra)
        log_q = np.log(q)
        # Below 1 this is Chernoff's bound for χ²_ν/ν, which holds for any sum of squared Gaussians.
        # Above 1 there is no such bound, so q is given the longer tail of a log-normal.
        deviance = np.where(q < 1, q - 1 - log_q, (log_q / _UPPER_TAIL_MARGIN) ** 2 / 2)
        squares = self.freedom * np.maximum(deviance, 0) * self.count / (self.count + 1)
        # The mean and ν come from a finite sample, so the deviation is Student's t. This makes it normal.
        spare = max(self.count - 1, 1)
        return np.sign(log_q) * np.sqrt(spare * np.log1p(squares / spare))

    def worst(self, spectra: Floats) -> Floats:
        """Each sky's largest deviation of either sign."""
        return abs(self.deviations(spectra)).max(axis=(1, 2))


def _powers(spectra: Floats, mean: Floats) -> Floats:
    fields, lmax = len(mean), mean.shape[-1] - 1
    strongest = np.einsum("ffl->fl", mean).max(axis=1)
    floor = np.diag(_ROUNDING * strongest + np.finfo(np.float32).tiny)[..., None]
    mixtures = _unit_mixtures(mean + floor)
    by_ell = np.zeros((len(spectra), len(mixtures), lmax + 1))
    for part, first, second in np.ndindex(len(mixtures), fields, fields):
        weight = mixtures[part, first] * mixtures[part, second]
        by_ell[:, part] += weight * (spectra[:, first, second] + floor[first, second])
    modes = _modes(lmax)
    averaged = by_ell.reshape(-1, lmax + 1) @ (modes / modes.sum(axis=0))
    return np.maximum(averaged, np.finfo(float).tiny).reshape(*by_ell.shape[:2], modes.shape[1])


def _unit_mixtures(mean: Floats) -> Floats:
    """The weights (part, field, ℓ) that make each of `PARTS` from the fields, with unit variance."""
    alone = np.eye(len(mean))[..., None] / np.sqrt(np.einsum("ffl->fl", mean))
    # Row f of the inverse Cholesky factor is what the earlier fields do not predict of field f.
    unpredicted = np.moveaxis(np.linalg.inv(np.linalg.cholesky(mean.T)), 0, -1)[1:]
    return np.concatenate([alone, unpredicted])
