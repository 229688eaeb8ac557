"""Where a mode sum stops: the paper's bare cutoff, and one that has converged."""

import math
from dataclasses import dataclass

import numpy as np

from ..aliases import Floats
from ..cosmology.transfer import Transfer
from ..geometry.groups import Group
from ..sphere.fields import is_polarized
from ..sphere.harmonics import LMIN


@dataclass(frozen=True)
class BareCutoff:
    """The paper's cutoff: each ℓ takes the modes up to its own wavenumber (1/Mpc), and the rest are lost."""

    by_ell: tuple[float, ...]

    @property
    def kmax(self) -> float:
        return max(self.by_ell)

    def weight(self, k: Floats) -> Floats:
        """The share of each mode's power that is summed, as (ℓ, k)."""
        return (k <= np.array(self.by_ell)[:, None]).astype(float)

    def tail_spectra(self, transfer: Transfer) -> Floats:
        """The spectra that are drawn isotropically in place of the rest."""
        return np.zeros_like(transfer.spectra())


@dataclass(frozen=True)
class SmoothCutoff:
    """The modes' power fades out between `start` and twice that (1/Mpc), and isotropic power takes its place.

    A sharp edge in k would correlate clones at every distance, which a smooth one does not. The sum stops
    at `kmax`: where the fading ends, or the transfer functions do.
    """

    start: float
    kmax: float

    def weight(self, k: Floats) -> Floats:
        """The share of each mode's power that is summed, the same for every ℓ."""
        return np.cos(np.pi / 2 * np.clip(k / self.start - 1, 0, 1)) ** 2

    def tail_spectra(self, transfer: Transfer) -> Floats:
        """The spectra that are drawn isotropically in place of the rest."""
        return transfer.spectra(lambda k: 1 - self.weight(k))


Cutoff = BareCutoff | SmoothCutoff


def bare_cutoff(transfer: Transfer, power_fraction: float) -> BareCutoff:
    """For each ℓ, the wavenumber below which every field has this fraction of the covering space's C_ℓ."""
    power = np.cumsum(transfer.at(transfer.k)[:, LMIN:] ** 2 * transfer.dlnk, axis=-1)
    reached = (power >= power_fraction * power[..., -1:]).argmax(axis=-1).max(axis=0)
    return BareCutoff((0.0,) * LMIN + tuple(_rounded_up(k, 5) for k in transfer.k[reached]))


def converged_cutoff(group: Group, transfer: Transfer) -> SmoothCutoff:
    """A cutoff whose skies are within KL = 0.05 of the exact ones.

    The constants come from measured divergences, with a wide margin: see `convergence.mode_sum_divergence`.
    """
    distance, cosmology = group.nearest_clone(), transfer.cosmology
    # Wavevectors leave gaps of 2π/(k · distance) between their directions, which ℓmax must not resolve.
    # With polarization the covariance has far smaller eigenvalues, and the gaps must be finer.
    for_directions = (8.5 if is_polarized(transfer.fields) else 6) * (transfer.lmax + 4) / distance
    if cosmology.primordial is None:
        # Short waves correlate the clones that see the same spot of last scattering. Clones beyond the
        # horizon feel only the fading itself, which must be slow enough not to reach them.
        for_clones = max(0.85 * bare_cutoff(transfer, 0.99).kmax, 11 * transfer.lmax / cosmology.lss_diameter)
        if distance > cosmology.horizon_diameter:
            for_clones = min(for_clones, 150 / (distance - cosmology.horizon_diameter))
    else:  # a feature in the spectrum can correlate any two clones, so leave little power out
        for_clones = bare_cutoff(transfer, 0.999).kmax
    start = _rounded_up(max(for_directions, for_clones) / 2, 2)
    return SmoothCutoff(start, min(2 * start, _rounded_up(transfer.kmax, 2)))


def _rounded_up(value: float, digits: int) -> float:
    """Few digits, so that the rounding errors of another machine lead to the same cutoff."""
    exponent = math.floor(math.log10(value)) - digits + 1
    return float(f"{math.ceil(value / 10.0**exponent - 1e-9)}e{exponent}")
