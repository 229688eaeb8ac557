"""The likelihood ratio of a sky between an aligned manifold and the covering space, through any instrument.

The data are first made white: y has unit covariance in the covering space. In the manifold it then has
C = 1 + G D Gᵀ, where D is the manifold's whitened covariance less 1, and the gain G ≤ 1 is the part of the
sky that the instrument keeps. So ln Λ = −½ yᵀ(C⁻¹ − 1)y − ½ ln det C, as in docs/methods.md.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..aliases import Array, Arrays, Floats
from ..cache import cached_arrays
from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..cost import Cost
from ..errors import InputError
from ..geometry.manifolds import Manifold
from ..skies.instrument.response import Matrices, Response
from ..sphere import harmonics
from ..sphere.blocks import BlockMatrix, QuadraticForm
from ..theory.divergence import (
    gaussian_ratio,
    mix_fields,
    relative_bytes,
    relative_covariance,
    whitening_weights,
)
from .filtering import DOUBT, Completion, Filter, completion, inverted, wiener_filter
from .so3.costs import scan_cost

TOLERANCE = 0.1
"""The standard error of ln B at which the sampling of a masked sky's orientations stops, by default."""
TOLERANCE_FOR_RATES = 0.3
"""The same for skies that only count toward a share of right labels."""

_LARGEST_GAIN = 1 - 1e-6  # through an instrument; it keeps even a singular manifold's C positive
# Unmasked data must be no worse than masked ones in any mode. A mask moves power from low ℓ to high, where it
# stands up to twice as far above the filter's doubt.
_UNMASKED_DOUBT = DOUBT / 5
_MAY_BE_SINGULAR = 0.15  # the nearest clone, in L_LSS

# The dense matrices that preparing a manifold holds at once: its covariance, whitened, factored and inverted.
# A mask's two filters take as many again each.
_MATRICES_HELD = 4
_WORTH_COUNTING_BLOCKS = 2**29  # bytes
_SECONDS_TO_PREPARE = 0.3
_SECONDS_PER_FLOP = 1e-11
_SECONDS_TO_SAMPLE, _MEASURED_BYTES = 0.01, 8 * 957**2  # under a mask, to ±1 in ln B, at ℓmax = 30


class SingularError(InputError):
    """A manifold has no likelihood."""


@dataclass(frozen=True)
class SkyLikelihood:
    """How skies up to `lmax` are compared with manifolds. `response` is None for full skies without noise."""

    cosmology: Cosmology
    lmax: int
    fields: str
    response: Response | None = None
    amplitude: float = 1.0  # of the manifold's spectrum up to `lmax`, against the covering space's

    def __post_init__(self) -> None:
        if self.response:
            self.response.check(self.fields)
            self.response.require_uncut(self.lmax)

    @property
    def is_masked(self) -> bool:
        """Then no quadratic form is the ratio at every orientation; see `filtering`."""
        return bool(self.response and self.response.mask)

    @property
    def matrix_bytes(self) -> int:
        """The size of one dense covariance."""
        return 8 * (len(self.fields) * harmonics.real_size(self.lmax)) ** 2

    def filter(self, matrices: Matrices) -> Filter:
        """What makes masked skies white. `matrices` are those of the response."""
        transfer = transfer_functions(self.cosmology, self.lmax, self.fields)
        return Filter(**self._cached("filter", lambda: wiener_filter(matrices, transfer)))

    def completion(self, matrices: Matrices) -> Completion:
        """What masked skies say of unmasked ones, which have the same noise and a little more."""
        transfer = transfer_functions(self.cosmology, self.lmax, self.fields)
        return Completion(
            **self._cached("completion", lambda: completion(matrices, transfer, self.unmasked_gain))
        )

    @property
    def unmasked_gain(self) -> Floats:
        """G of the unmasked data that a `completion` is of."""
        return self._with_noise(_UNMASKED_DOUBT)[1]

    def _cached(self, kind: str, compute: Callable[[], Filter | Completion]) -> Arrays:
        assert self.response is not None
        key = [self.response.to_dict(), self.cosmology.to_dict(), self.fields, DOUBT, _UNMASKED_DOUBT]
        return cached_arrays(kind, key, lambda: vars(compute()))

    def data(self, alm: Array, wiener: Filter | Completion | None = None) -> Array:
        """Healpy rows (n, [field,] lm) as the real vectors that a form takes."""
        if not np.isfinite(alm).all():
            raise InputError("alm must be finite, and these skies hold NaN or infinity")
        real = harmonics.to_real(alm).reshape(len(alm), len(self.fields) * harmonics.real_size(self.lmax))
        return wiener(real) if wiener else real

    def form(self, manifold: Manifold, wiener: Filter | Completion | None = None) -> QuadraticForm:
        """ln p(data | manifold) − ln p(data | E18). Masked skies need their filter."""
        return self.forms(manifold, wiener)[0]

    def forms(self, manifold: Manifold, *filters: Filter | Completion | None) -> list[QuadraticForm]:
        """The same for the data of several filters, from one covariance."""
        relative = self.relative(manifold)
        return [self.form_of(relative, wiener, manifold) for wiener in filters]

    def form_of(
        self, relative: BlockMatrix, wiener: Filter | Completion | None, manifold: Manifold
    ) -> QuadraticForm:
        """The same from the `relative` covariance of a manifold."""
        weights, gain = self._weights_and_gain(wiener)
        if (form := gaussian_ratio(_seen(relative, gain), weights)) is None:
            raise SingularError(
                f"the covariance of {manifold} is singular at lmax={self.lmax}, so without noise it has "
                "no likelihood; take a larger manifold or a lower lmax"
            )
        return form

    def strength(self, relative: BlockMatrix, wiener: Filter | None) -> float:
        """¼ tr (C − 1)², which for a faint manifold is its KL divergence from the covering space."""
        white = _seen(relative, self._weights_and_gain(wiener)[1])
        return sum(float(np.square(block - np.eye(len(block))).sum()) for block in white.blocks) / 4

    def white_covariance(self, manifold: Manifold, wiener: Completion | None) -> BlockMatrix:
        """C, which under a mask is that of the unmasked data."""
        return _seen(self.relative(manifold), self._weights_and_gain(wiener)[1])

    def relative(self, manifold: Manifold) -> BlockMatrix:
        """1 + D."""
        relative = relative_covariance(manifold, self.cosmology, self.lmax, self.fields)
        for block in relative.blocks:
            block *= self.amplitude
        return relative

    def _weights_and_gain(self, wiener: Filter | Completion | None) -> tuple[Floats, Floats | None]:
        """The weights that turn `data` into y, and G, both as (field, field, real). None stands for G = 1."""
        if wiener:
            return np.broadcast_to(np.eye(len(self.fields))[..., None], wiener.gain.shape), wiener.gain
        if self.response is None:
            return whitening_weights(
                transfer_functions(self.cosmology, self.lmax, self.fields).spectra()
            ), None
        return self._with_noise(0)

    def _with_noise(self, doubt: float) -> tuple[Floats, Floats]:
        """The same for full skies with the instrument's noise, and `doubt` times C_ℓ more."""
        assert self.response is not None
        spectra = transfer_functions(self.cosmology, self.lmax, self.fields).spectra()
        weights = whitening_weights(
            (1 + doubt) * spectra + self.response.noise_spectra(self.fields, self.lmax)
        )
        return weights, np.einsum("fgr,ghr->fhr", weights, inverted(whitening_weights(spectra)))

    def require_regular(self, manifolds: Sequence[Manifold]) -> None:
        """Refuse a singular manifold at once, and not in some task."""
        if self.response is None:
            least = _MAY_BE_SINGULAR * self.cosmology.lss_diameter
            for manifold in manifolds:
                if manifold.group(self.cosmology).nearest_clone() < least:
                    _require_regular(self, manifold)

    def cost(
        self,
        manifolds: Sequence[Manifold],
        skies: int,
        *,
        orientation_known: bool,
        tolerance: float = TOLERANCE,
    ) -> Cost:
        """Roughly what it takes to score so many skies against these manifolds."""
        pairs, memory = len(manifolds) * skies, _MATRICES_HELD * self.matrix_bytes
        if orientation_known:
            scoring = Cost(pairs * self.matrix_bytes / 8 * _SECONDS_PER_FLOP)
            if memory > _WORTH_COUNTING_BLOCKS:  # an aligned manifold stays in the blocks of its symmetry
                settings = self.cosmology, self.lmax, self.fields
                memory = max(relative_bytes(manifold, *settings) for manifold in manifolds)
        else:
            scoring = scan_cost(self.lmax, len(self.fields), pairs)
        if self.is_masked:
            memory += 2 * _MATRICES_HELD * self.matrix_bytes
            size = self.matrix_bytes / _MEASURED_BYTES
            scoring += Cost(0 if orientation_known else pairs * size**1.5 * _SECONDS_TO_SAMPLE / tolerance**2)
        return Cost(len(manifolds) * _SECONDS_TO_PREPARE + scoring.seconds, memory + scoring.memory)


def _seen(relative: BlockMatrix, gain: Floats | None) -> BlockMatrix:
    """1 + G D Gᵀ, from 1 + D."""
    if gain is None:
        return relative
    excess = relative.map(lambda block: block - np.eye(len(block)))
    return mix_fields(excess, _LARGEST_GAIN * gain).map(lambda block: block + np.eye(len(block)))


@functools.lru_cache(maxsize=1024)  # a study asks in its plan, and again in each stage
def _require_regular(likelihood: SkyLikelihood, manifold: Manifold) -> None:
    likelihood.form(manifold)
