"""Features that no rotation changes: spectra, bipolar power, and scans against learned templates."""

import numpy as np

from ..aliases import Array, Arrays, Singles
from ..inference.so3.biposh import batches, coupling
from ..sphere.harmonics import LMIN, real_lm, to_real
from ..sphere.spectra import measured_spectra
from .classifier import Design, Importance
from .templates import LearnedTemplates


class InvariantFeatures:
    """The feature map of `features="invariant"`. Its arrays are those of `LearnedTemplates`, or none."""

    def __init__(self, design: Design, arrays: Arrays) -> None:
        self.lmax, self.templates = design.lmax, LearnedTemplates(arrays, design.lmax)
        self.pairs = np.triu_indices(len(design.fields))
        self.groups = {
            "spectra": len(self.pairs[0]) * (self.lmax + 1 - LMIN),
            "bipolar power": 2 * (2 * self.lmax + 1),
            "likelihood of the spectra": len(self.templates.fits),
            "orientation scan": 3 * len(self.templates.fits),
        }
        self.count = sum(self.groups.values())

    def __call__(self, alm: Array) -> Singles:
        """(n, feature) for skies (n, field, lm)."""
        if not len(alm):
            return np.empty((0, self.count), np.float32)
        real, (ell, _) = to_real(alm).astype(np.float64), real_lm(self.lmax)
        spectra = measured_spectra(alm)[:, self.pairs[0], self.pairs[1], LMIN:]
        # Each multipole is scaled to unit power, so that bipolar power says what the spectra do not.
        own = spectra[:, self.pairs[0] == self.pairs[1]][..., ell - LMIN]
        columns = [spectra.reshape(len(alm), -1), self._bipolar_power(real / np.sqrt(own + 1e-30))]
        if self.templates.fits:
            isotropic, (log_mean, log_max) = self.templates.isotropic(alm), self.templates.scan(alm)
            total = isotropic + log_mean
            columns += [_against_the_best_rival(isotropic), _against_the_best_rival(total), log_mean, log_max]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def _bipolar_power(self, real: Array) -> Array:
        """Σ |A^LM_ℓℓ′|² for each parity of ℓ + ℓ′ and each L."""
        power = np.empty((len(real), 2, 2 * self.lmax + 1), np.float32)
        for rows in batches(real):
            for parity in range(2):
                for degree, part in enumerate(coupling(self.lmax, parity).of_skies(real[rows])):
                    by_order = np.einsum("pmrs,pmrs->ms", part, part)
                    power[rows, parity, degree] = 2 * by_order.sum(axis=0) - by_order[0]
        return power.reshape(len(real), -1)

    def explain(self, shares: Array) -> Importance:
        """The share of each group of columns."""
        parts = np.split(shares, np.cumsum(list(self.groups.values()))[:-1])
        return Importance(
            None, {name: float(part.sum()) for name, part in zip(self.groups, parts, strict=True)}
        )


def _against_the_best_rival(logs: Array) -> Array:
    """Each column less the highest of the others. A tree cannot take differences itself."""
    second, first = np.sort(logs, axis=1)[:, -2:].T[..., None]
    return logs - np.where(logs == first, second, first)
