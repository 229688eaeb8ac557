"""The CMB transfer functions at any wavenumber, and the spectra that they give."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from ..aliases import Array, Arrays, Floats
from ..cache import cached_arrays
from ..errors import whole_number
from ..sphere.fields import checked_fields
from ..sphere.harmonics import LMIN
from .parameters import Cosmology

MAX_LMAX = 300
_CAMB_LMAX = (100, MAX_LMAX)  # requests share one of these runs
_PANEL_NODES, _PANEL_WEIGHTS = np.polynomial.legendre.leggauss(32)


def quadrature(kmax: float, frequency: float) -> tuple[Floats, Floats]:
    """Nodes and weights for ∫₀^kmax dk of a function that oscillates no faster than exp(i k frequency)."""
    edges = np.linspace(0, kmax, math.ceil(kmax * frequency / 90) + 1)  # 32 nodes resolve 90 radians
    edges = np.concatenate([[0], edges[1] / [16, 4], edges[1:]])  # P(k) is not smooth at k = 0
    half_widths = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half_widths * (1 + _PANEL_NODES)).ravel(), (
        half_widths * _PANEL_WEIGHTS
    ).ravel()


@dataclass(frozen=True, eq=False)
class Transfer:
    """The transfer functions of one cosmology, up to `lmax`, for `fields`."""

    cosmology: Cosmology
    lmax: int
    fields: str
    _spline: Any

    @property
    def kmax(self) -> float:
        """Where the functions end, about 0.21/Mpc. Less than 1e-4 of C_ℓ lies beyond it, up to ℓ = 300."""
        return float(self._spline.t[-1])

    def at(self, k: Array) -> Floats:
        """√P(k) Δ_ℓ(k) in µK for k > 0 in 1/Mpc, as (field, ℓ from 0, k). It fades out at `kmax`."""
        # A sharp end would ring in real space, far beyond the horizon.
        taper = np.sin(np.pi / 2 * np.clip(10 * (1 - k / self.kmax), 0, 1)) ** 2
        scale = taper * np.sqrt(self.cosmology.primordial_power(k))
        kmin = self._spline.t[0]
        delta = np.ascontiguousarray(np.moveaxis(self._spline(np.clip(k, kmin, self.kmax)), 0, -1)) * scale
        delta[..., k < kmin] *= (k[k < kmin] / kmin) ** np.arange(self.lmax + 1)[:, None]
        return delta

    @functools.cached_property
    def _quadrature(self) -> tuple[Floats, Floats]:
        oversampling = 2 if self.cosmology.primordial is None else 16  # a table may have sharp features
        return quadrature(self.kmax, oversampling * self.cosmology.horizon_diameter)

    @property
    def k(self) -> Floats:
        """Nodes for integrals over k of a product of two transfer functions."""
        return self._quadrature[0]

    @property
    def dlnk(self) -> Floats:
        """The weights of those nodes, for ∫dk/k."""
        return self._quadrature[1] / self.k

    def spectra(self, weight: Callable[[Floats], Floats] | None = None) -> Floats:
        """C_ℓ = 4π ∫dk/k P Δ_ℓ Δ_ℓ weight(k) in µK², as (field, field, ℓ from 0)."""
        if weight is None:
            return self._spectra
        delta = self.at(self.k)
        return 4 * np.pi * np.einsum("flk,glk->fgl", delta * (weight(self.k) * self.dlnk), delta)

    @functools.cached_property
    def _spectra(self) -> Floats:
        spectra = self.spectra(np.ones_like)
        spectra.flags.writeable = False
        return spectra


def transfer_functions(cosmology: Cosmology, lmax: int, fields: str = "T") -> Transfer:
    """The transfer functions, from memory, from the disk cache, or from CAMB."""
    return _transfer(cosmology, whole_number("lmax", lmax, LMIN, MAX_LMAX), checked_fields(fields))


@functools.lru_cache(maxsize=16)
def _transfer(cosmology: Cosmology, lmax: int, fields: str) -> Transfer:
    from scipy.interpolate import BSpline, make_interp_spline

    camb_lmax = min(limit for limit in _CAMB_LMAX if limit >= lmax)

    def compute() -> Arrays:
        from . import boltzmann

        table = boltzmann.multipoles(cosmology.expansion, camb_lmax)
        # CAMB's step is a radian of the oscillation, at which a cubic would err by 0.2%.
        spline = make_interp_spline(table["k"], np.moveaxis(table["delta"], -1, 0), k=5)
        return {"knots": spline.t, "coefficients": spline.c}

    stored = cached_arrays("transfer", [version("camb"), cosmology.expansion, camb_lmax], compute)
    coefficients = np.ascontiguousarray(stored["coefficients"][:, : len(fields), : lmax + 1])
    return Transfer(cosmology, lmax, fields, BSpline(stored["knots"], coefficients, 5))
