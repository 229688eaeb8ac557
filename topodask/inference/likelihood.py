"""The likelihood ratio of a sky between an aligned manifold and the covering space, through any instrument.

The data are first made white: y has unit covariance in the covering space. In the manifold it then has
C = 1 + G D Gᵀ, where D is the manifold's whitened covariance less 1, and the gain G ≤ 1 is the part of the
sky that the instrument keeps. So ln Λ = −½ yᵀ(C⁻¹ − 1)y − ½ ln det C, as in docs/methods.md.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..aliases import Array, Floats
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..cost import Cost
from ..errors import InputError
from ..geometry.manifolds import Manifold
from ..skies.instrument.response import Matrices, Response
from ..sphere import harmonics
from ..sphere.blocks import QuadraticForm
from ..theory.divergence import (
    gaussian_ratio,
    mix_fields,
    relative_bytes,
    relative_covariance,
    whitening_weights,
)
from .filtering import Filter, wiener_filter
from .so3.costs import scan_cost

_LARGEST_GAIN = 1 - 1e-6  # through an instrument; it keeps even a singular manifold's C positive
_MAY_BE_SINGULAR = 0.15  # the nearest clone, in L_LSS

# The dense matrices that preparing a manifold holds at once: its covariance, whitened, factored and inverted.
# A mask's filter takes as many again.
_MATRICES_HELD = 4
_WORTH_COUNTING_BLOCKS = 2**29  # bytes
_SECONDS_TO_PREPARE = 0.3
_SECONDS_PER_FLOP = 1e-11


@dataclass(frozen=True)
class SkyLikelihood:
    """How skies up to `lmax` are compared with manifolds. `response` is None for full skies without noise."""

    cosmology: Cosmology
    lmax: int
    fields: str
    response: Response | None = None

    def __post_init__(self) -> None:
        if self.response and self.response.mask and self.response.lmax != self.lmax:
            raise InputError(
                f"these skies were cut from lmax={self.response.lmax}; read them with lmax={self.lmax}"
            )

    @property
    def is_exact(self) -> bool:
        """Whether its ratio is a likelihood ratio. Under a mask it is only a score; see `filtering`."""
        return not (self.response and self.response.mask)

    @property
    def matrix_bytes(self) -> int:
        """The size of one dense covariance."""
        return 8 * (len(self.fields) * harmonics.real_size(self.lmax)) ** 2

    def filter(self, matrices: Matrices) -> Filter:
        """What makes masked skies white. `matrices` are those of the response."""
        return wiener_filter(matrices, transfer_functions(self.cosmology, self.lmax, self.fields))

    def data(self, alm: Array, wiener: Filter | None = None) -> Array:
        """Healpy rows (n, [field,] lm) as the real vectors that a form takes."""
        if not np.isfinite(alm).all():
            raise InputError("alm must be finite, and these skies hold NaN or infinity")
        real = harmonics.to_real(alm).reshape(len(alm), len(self.fields) * harmonics.real_size(self.lmax))
        return wiener(real) if wiener else real

    def form(self, manifold: Manifold, wiener: Filter | None = None) -> QuadraticForm:
        """ln p(data | manifold) − ln p(data | E18). Masked skies need their filter."""
        relative = relative_covariance(manifold, self.cosmology, self.lmax, self.fields)
        weights, gain = self._weights_and_gain(wiener)
        if gain is not None:
            excess = relative.map(lambda block: block - np.eye(len(block)))
            relative = mix_fields(excess, _LARGEST_GAIN * gain).map(lambda block: block + np.eye(len(block)))
        if (form := gaussian_ratio(relative, weights)) is None:
            raise InputError(
                f"the covariance of {manifold} is singular at lmax={self.lmax}, so without noise it has no "
                "likelihood; take a larger manifold or a lower lmax"
            )
        return form

    def _weights_and_gain(self, wiener: Filter | None) -> tuple[Floats, Floats | None]:
        """The weights that turn `data` into y, and G, both as (field, field, real). None stands for G = 1."""
        if wiener:
            return np.broadcast_to(np.eye(len(self.fields))[..., None], wiener.gain.shape), wiener.gain
        spectra = transfer_functions(self.cosmology, self.lmax, self.fields).spectra()
        if self.response is None:
            return whitening_weights(spectra), None
        weights = whitening_weights(spectra + self.response.noise_spectra(self.fields, self.lmax))
        colouring = np.linalg.inv(np.moveaxis(whitening_weights(spectra), -1, 0))
        return weights, np.einsum("fgr,rgh->fhr", weights, colouring)

    def require_regular(self, manifolds: Sequence[Manifold]) -> None:
        """Refuse a singular manifold at once, and not in some task."""
        if self.response is None:
            least = _MAY_BE_SINGULAR * self.cosmology.lss_diameter
            for manifold in manifolds:
                if manifold.group(self.cosmology).nearest_clone() < least:
                    _require_regular(self, manifold)

    def cost(self, manifolds: Sequence[Manifold], skies: int, *, orientation_known: bool) -> Cost:
        """Roughly what it takes to score so many skies against these manifolds."""
        pairs, memory = len(manifolds) * skies, _MATRICES_HELD * self.matrix_bytes
        if orientation_known:
            scoring = Cost(pairs * self.matrix_bytes / 8 * _SECONDS_PER_FLOP)
            if memory > _WORTH_COUNTING_BLOCKS:  # an aligned manifold stays in the blocks of its symmetry
                settings = self.cosmology, self.lmax, self.fields
                memory = max(relative_bytes(manifold, *settings) for manifold in manifolds)
        else:
            scoring = scan_cost(self.lmax, len(self.fields), pairs)
        if not self.is_exact:
            memory += _MATRICES_HELD * self.matrix_bytes
        return Cost(len(manifolds) * _SECONDS_TO_PREPARE + scoring.seconds, memory + scoring.memory)


@functools.lru_cache(maxsize=1024)  # a study asks in its plan, and again in each stage
def _require_regular(likelihood: SkyLikelihood, manifold: Manifold) -> None:
    likelihood.form(manifold)
