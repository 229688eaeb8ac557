"""Goodness of fit: whether any of some hypotheses could have made a sky, and if none, the likely cause.

A Bayes factor, a p-value or a label only compares hypotheses. It says nothing true of a sky that fits none.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..aliases import Array, Floats, Integers
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..errors import InputError
from ..geometry.manifolds import Manifold
from ..skies.instrument.response import Response
from ..sphere.fields import FIELDS
from ..sphere.harmonics import LMIN, from_real
from ..sphere.rotation import rotate_real, uniform_angles
from ..sphere.spectra import measured_spectra
from ..theory.cutoffs import bare_cutoff
from ..theory.modes import ModeSum
from ..theory.sampling import covariance_factor, draw_correlated, draw_isotropic
from .envelope import PARTS, Envelope, bands

SIMULATIONS = 512
"""The skies that an envelope is made from. They give a band's scatter to about 3%."""
FALSE_REFUSAL = 1e-7
"""The chance that a dataset of honest skies, of any size, is refused."""

_RANDOM_KEY = 0x600DF17
_UNITS = {1e-12: "K", 1e-6: "mK", 1e6: "nK, or µK taken for mK", 1e12: "µK taken for K"}  # by ratio of power


@dataclass(frozen=True)
class Hypothesis:
    """One way in which skies up to `lmax` can come about."""

    manifold: Manifold
    cosmology: Cosmology
    lmax: int
    fields: str
    response: Response | None = None
    power_fraction: float | None = None  # of a mode sum with the paper's cutoff

    @property
    def envelope(self) -> Envelope:
        return _envelope(self)

    def p_value(self, spectra: Floats) -> Floats:
        """The share of its own skies that fit it as badly as each sky of `spectra` does."""
        own = np.sort(self.envelope.worst(self.simulated_spectra()))
        return (1 + len(own) - np.searchsorted(own, self.envelope.worst(spectra))) / (1 + len(own))

    def simulated_spectra(self) -> Floats:
        """The measured spectra of `SIMULATIONS` of its skies, which are the same at every call."""
        real = self._ideal_skies()
        if self.response:
            real = self._observed(real, self.response)
        return measured_spectra(from_real(real))[..., : self.lmax + 1]

    def _ideal_skies(self) -> Array:
        """Real vectors (sky, field, real)."""
        manifold, cosmology, fields, skies = self.manifold, self.cosmology, self.fields, range(SIMULATIONS)
        # A mask mixes every ℓ into the low ones.
        lmax = self.response.lmax if self.response and self.response.mask else self.lmax
        if manifold.is_cover:
            real = draw_isotropic(transfer_functions(cosmology, lmax, fields).spectra(), _RANDOM_KEY, skies)
        elif self.power_fraction is None:
            factor = covariance_factor(manifold, cosmology, lmax, fields)
            real = draw_correlated(factor, _RANDOM_KEY, skies)
        else:
            cutoff = bare_cutoff(transfer_functions(cosmology, lmax, fields), self.power_fraction)
            real = ModeSum(manifold.group(cosmology), cosmology, lmax, fields, cutoff).slab(
                0, 1, _RANDOM_KEY, skies
            )
        return np.ascontiguousarray(real.T).reshape(SIMULATIONS, len(fields), -1)

    def _observed(self, real: Array, response: Response) -> Array:
        random = np.random.default_rng(_RANDOM_KEY)
        matrices = response.matrices(self.cosmology, self.fields)
        if response.mask is None:
            deviation = matrices[1].reshape(len(self.fields), -1)[:, : real.shape[-1]]
            return real + deviation * random.standard_normal(real.shape, np.float32)
        normals = random.standard_normal((len(real), real[0].size), np.float32)
        if not self.manifold.is_cover:
            real = rotate_real(real, uniform_angles(random.random((len(real), 3))))
            # The mask lets in the covering space's power from beyond ℓmax. A small manifold has less there.
            normals *= random.random((len(real), 1), np.float32)
        return response.apply(matrices, real.reshape(normals.shape), normals).reshape(real.shape)


@functools.lru_cache(maxsize=4096)
def _envelope(hypothesis: Hypothesis) -> Envelope:
    return Envelope.around(hypothesis.simulated_spectra())


def refusal_limit(lmax: int, field_count: int, sky_count: int) -> float:
    """The deviation in σ that is refused. `FALSE_REFUSAL` is shared out among all tails of all tests."""
    tests = len(bands(lmax)) * (2 * field_count - 1) * sky_count
    return float(-ndtri(FALSE_REFUSAL / (2 * tests)))


@dataclass(frozen=True, eq=False)
class FitTest:
    """Refuses the skies, out of a dataset of `count`, that fit nothing `expected` and none of the `others`.

    The `others` are tried only on what is left, so they cost nothing as a rule. `subject` names them all.
    """

    expected: Sequence[Hypothesis | Envelope]
    others: Sequence[Hypothesis]
    count: int
    subject: str

    def __call__(self, alm: Array) -> Array:
        """Return the healpy rows (sky, [field,] lm) if all of them fit."""
        spectra = measured_spectra(alm)
        self._refuse(spectra[self.misfits(spectra)])
        return alm

    def confirm(self, alm: Array, log_ratios: Floats, tried: Sequence[Hypothesis]) -> None:
        """As a call, but a sky may also fit the likeliest of those `tried`, by `log_ratios` (sky, tried).

        One that the likelihood rejects must not vouch for a sky whose result then comes from another.
        """
        spectra = measured_spectra(alm)
        left = self.misfits(spectra)
        likeliest, beats_the_cover = log_ratios[left].argmax(axis=1), log_ratios[left].max(axis=1) > 0
        self._refuse(spectra[left[~beats_the_cover]])
        for place in np.unique(likeliest):
            own = spectra[left[likeliest == place]]
            self._refuse(own[tried[place].envelope.worst(own) > self._limit(spectra)])

    def misfits(self, spectra: Floats) -> Integers:
        """Which of the skies' spectra (sky, field, field, ℓ) fit nothing."""
        if not np.isfinite(spectra).all():
            raise InputError("alm must be finite, and these skies hold NaN or infinity")
        left = np.arange(len(spectra))
        for candidate in (*self.expected, *self.others):
            if len(left):
                left = left[_as_envelope(candidate).worst(spectra[left]) > self._limit(spectra)]
        return left

    def _limit(self, spectra: Floats) -> float:
        return refusal_limit(spectra.shape[-1] - 1, spectra.shape[1], self.count)

    def _refuse(self, spectra: Floats) -> None:
        """Refuse the first of these skies, if there is one."""
        if len(spectra):
            nearest = min(map(_as_envelope, self.expected), key=lambda each: each.worst(spectra[:1])[0])
            cause = _diagnosis(spectra[0], nearest, self._limit(spectra))
            raise InputError(f"{self.subject} could have made this sky: {cause}")


def _as_envelope(candidate: Hypothesis | Envelope) -> Envelope:
    return candidate.envelope if isinstance(candidate, Hypothesis) else candidate


def _diagnosis(spectra: Floats, envelope: Envelope, limit: float) -> str:
    """Where one sky's spectra (field, field, ℓ) fit worst, and what is likely to have caused that."""
    deviations = abs(envelope.deviations(spectra[None])[0])
    part = int((deviations > limit).any(axis=1).argmax())
    place = deviations[part].argmax()
    band, ratio = bands(envelope.lmax)[place], envelope.powers(spectra[None])[0, part, place]
    if part == 0:  # the envelope's powers have a floor, which would hide a wrong unit
        measured, expected = (each[0, 0, : envelope.lmax + 1] for each in (spectra, envelope.mean))
        ratio = _mean_ratio(measured, expected, band)
        cause = _temperature_cause(measured, expected, ratio)
    elif part == 2:
        cause = "the sign of Q, U or E, or a temperature and a polarization of different skies"
    elif ratio > 1:
        cause = "noise or foregrounds in the polarization; give noise_uk_arcmin (--noise) and a mask"
    else:
        cause = "polarization that is missing or in another unit, or too high a noise_uk_arcmin (--noise)"
    where = f"ℓ = {band[0]}" if len(band) == 1 else f"ℓ = {band[0]}…{band[-1]}"
    found = f"its {PARTS[part]} has {ratio:.2g} times the expected power at {where}"
    return f"{found}. The likely cause is {cause}"


def _mean_ratio(measured: Floats, expected: Floats, multipoles: Sequence[int]) -> float:
    ell = np.array(multipoles)
    return float(np.average(measured[ell] / np.maximum(expected[ell], 1e-300), weights=2 * ell + 1))


def _temperature_cause(measured: Floats, expected: Floats, worst_ratio: float) -> str:
    lmax = len(measured) - 1
    everything = range(LMIN, lmax + 1)
    overall = _mean_ratio(measured, expected, everything)
    if overall == 0:
        return "a blank map"
    # The median, since a few multipoles may have been removed.
    typical = np.median(measured[LMIN:] / np.maximum(expected[LMIN:], 1e-300))

    def misfit(model: Floats) -> float:
        """The median of |ln(measured / model)|. Cosmic variance alone leaves it below 0.5."""
        return float(np.median(abs(np.log((measured[LMIN:] + 1e-300) / (model[LMIN:] + 1e-300)))))

    if typical > 0 and abs(np.log10(typical)) > 3:
        guesses = {
            f"the unit: the values look like {unit}": ratio * expected for ratio, unit in _UNITS.items()
        }
        polarization = transfer_functions(Cosmology(), lmax, "".join(FIELDS)).spectra()[1, 1]
        guesses["E modes taken for the temperature"] = polarization
        best = min(guesses, key=lambda guess: misfit(guesses[guess]))
        return best if misfit(guesses[best]) < 2 else "the unit, or a map that is no CMB temperature"
    if worst_ratio < 1e-4:
        return "multipoles that were removed, or padded with zeros; lower lmax, or use the whole map"
    low = _mean_ratio(measured, expected, everything[: len(everything) // 3 + 1])
    high = _mean_ratio(measured, expected, everything[2 * len(everything) // 3 :])
    if worst_ratio < 1:
        if high < 0.7 * low:
            return "a beam that was not divided out; check fwhm_arcmin (--fwhm)"
        return "a mask that was applied and not given, or another cosmology or manifold"
    if high > 1.5 * low and low < 2:
        return "noise, or too wide a beam; check noise_uk_arcmin (--noise) and fwhm_arcmin (--fwhm)"
    return "foregrounds; use a cleaned map and a mask (--mask). Otherwise it is the cosmology"
