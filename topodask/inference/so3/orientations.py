"""A quadratic log likelihood ratio, averaged over every orientation of the manifold and of its mirror image.

This is Eq. 11 of docs/methods.md. As a function of the rotation, the log ratio has the Wigner coefficients

    F^L_{MM′} = −½ Σ_ℓℓ′ conj(Q^{LM}_ℓℓ′) A^{LM′}_ℓℓ′                                              (Eq. 13)

where A are the bipolar coefficients of the sky and Q those of the form's matrix. So A serves every form.
`biposh` gives A and Q, `wigner` turns F into values on a grid, and `peaks` averages their exponential.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...aliases import Array, Floats, Singles
from ...errors import whole_number
from ...sphere.blocks import BlockMatrix, QuadraticForm
from ...sphere.harmonics import LMIN, real_size
from ...sphere.rotation import compose, rotate_real
from ...sphere.symmetry import AxialSymmetry, turn_by, unturn
from .biposh import batches, coupling
from .peaks import log_mean_exp
from .wigner import POINTS_PER_WAVE, EulerGrid, euler_grid

MAX_ORIENTATION_LMAX = 60

# Aligned skies peak at the pole of the Euler angles, which is slow to integrate, so all are turned first.
# Any angles serve that no manifold singles out.
OFF_THE_POLE = np.array([0.7, 0.9, 0.4])

_COARSE = 1.3  # points in the shortest wave
_PROBES = 4  # random skies on which a symmetry must keep the form's value,
_PROBE_TOLERANCE = 1e-6  # to within this, where each coefficient adds about 1
_LEAST_PROBE_SCALE = 1e-9  # of the largest, so that a row of mere rounding errors is not magnified
_NO_POWER = 1e-12  # a share of Σ|Q|² that single precision cannot tell from zero

Bipolar = dict[int, list[Singles]]
"""Bipolar coefficients, by the parity of ℓ + ℓ′ and then by L."""


class Orientations(NamedTuple):
    """Results for each (sky, template)."""

    log_mean: Floats
    """ln of the ratio's mean over O(3): the log Bayes factor."""
    error: Floats
    """An estimate of the numerical error in `log_mean`, Eq. 19."""
    log_max: Floats
    angles: Floats
    """(…, 3): the best (psi, theta, phi), which turn an aligned sky into this one."""
    mirrored: NDArray[np.bool_]
    """Whether the aligned sky is to be inverted, by (−1)^ℓ, first."""


class Template:
    """A quadratic form made ready for `average_over_orientations`. It finds its own symmetry.

    `symmetry` is the (order, axis) that `EulerGrid` takes. `chiral` says whether the mirror image needs a
    scan of its own. `bipolar` holds −½ Q for each L, as (M and Re or Im, pair), for the M that can occur.
    """

    def __init__(self, form: QuadraticForm, lmax: int, *, mirror_images: bool = True) -> None:
        whole_number("lmax for an unknown orientation", lmax, LMIN, MAX_ORIENTATION_LMAX)
        self.form, self.lmax = form, lmax
        symmetry = _symmetry_of(form.matrix, lmax)
        self.chiral = mirror_images and not symmetry.has_reflection
        parities = [0] if symmetry.has_inversion else [0, 1]  # inversion leaves nothing at odd ℓ + ℓ′
        bipolar = {parity: coupling(lmax, parity).of_matrix(form.matrix) for parity in parities}
        self.symmetry = _order_about_z(bipolar, lmax), symmetry.half_turn_axis
        self.bipolar = {parity: self._weighted(parity, parts) for parity, parts in bipolar.items()}

    def _weighted(self, parity: int, parts: list[Singles]) -> list[Singles]:
        """−½ Q, twice over where ℓ < ℓ′, since that pair stands for (ℓ′, ℓ) too."""
        order = self.symmetry[0]
        field_pairs = (self.form.matrix.size // real_size(self.lmax)) ** 2
        weighted = []
        for pairs, part in zip(coupling(self.lmax, parity).pairs, parts, strict=True):
            weights = np.repeat(np.where(pairs[:, 0] < pairs[:, 1], -1, -0.5), field_pairs)
            kept = part[:, ::order] if order else part[:, :1]
            weighted.append((kept.reshape(len(part), 2 * kept.shape[1]).T * weights).astype(np.float32))
        return weighted

    def grid(self, *, coarse: bool = False) -> EulerGrid:
        """Where its scans lie. A `coarse` grid serves only to propose orientations near low peaks."""
        return euler_grid(2 * self.lmax, *self.symmetry, _COARSE if coarse else POINTS_PER_WAVE)

    def scans(self, skies: Bipolar, grid: EulerGrid) -> Iterator[Singles]:
        """The form less its offset on the `grid`: for each sky, and after it for its mirror image if chiral.

        Each array lasts until the next is asked for.
        """
        evaluate = grid.evaluator()
        by_parity = [_wigner_coefficients(form, skies[parity]) for parity, form in self.bipolar.items()]
        for even, *odd in zip(*by_parity, strict=True):
            yield evaluate(even + odd[0] if odd else even)
            if self.chiral:
                yield evaluate(even - odd[0])  # inverting the sky changes the sign where ℓ + ℓ′ is odd

    def __sizeof__(self) -> int:
        return self.form.__sizeof__() + sum(part.nbytes for parts in self.bipolar.values() for part in parts)


def bipolar_coefficients(skies: Array, lmax: int, parities: Iterable[int]) -> Bipolar:
    """A, for real vectors (sky, field, real)."""
    return {parity: coupling(lmax, parity).of_skies(skies) for parity in parities}


def average_over_orientations(skies: Array, templates: Sequence[Template]) -> Orientations:
    """Score real vectors (n, real), T then E, against templates of their ℓmax."""
    lmax, shape = templates[0].lmax, (len(skies), len(templates))
    skies = skies.reshape(len(skies), skies.shape[1] // real_size(lmax), real_size(lmax))
    result = Orientations._make([*np.empty((3, *shape)), np.empty((*shape, 3)), np.empty(shape, bool)])
    parities = {parity for template in templates for parity in template.bipolar}
    for rows in batches(skies):
        turned = bipolar_coefficients(rotate_real(skies[rows], OFF_THE_POLE), lmax, parities)
        for column, template in enumerate(templates):
            for target, values in zip(result, average_of(skies[rows], turned, template), strict=True):
                target[rows, column] = values
    return result


def average_of(skies: Array, turned: Bipolar, template: Template) -> Orientations:
    """One template's results for skies (n, field, real), whose coefficients off the pole are `turned`."""
    grid = template.grid()
    hands = 2 if template.chiral else 1
    found = np.array([log_mean_exp(values, grid) for values in template.scans(turned, grid)])
    log_means, errors, heights, *best_angles = found.T.reshape(-1, len(skies), hands)  # each (sky, hand)

    log_sum = np.logaddexp.reduce(log_means, axis=1)
    error = (errors * np.exp(log_means - log_sum[:, None])).sum(axis=1)
    best_hand = heights.argmax(axis=1)
    mirrored = best_hand == 1
    angles = np.stack(best_angles, axis=-1)[np.arange(len(skies)), best_hand]
    angles = compose(angles, -OFF_THE_POLE[::-1])

    # Single precision and interpolation shift a tall peak as a whole; its exact height takes that out.
    log_max = template.form(unturn(skies.astype(np.float64), angles, mirrored).reshape(len(skies), -1))
    shift = log_max - template.form.offset - heights.max(axis=1)
    error += abs(shift)  # the other peaks have shifts of their own
    log_mean = log_sum - math.log(hands) + template.form.offset + shift
    return Orientations(log_mean, error, log_max, angles, mirrored)


def _wigner_coefficients(form: list[Singles], skies: list[Singles]) -> Singles:
    """Eq. 13 for one parity, as (sky, F), with F flat as `EulerGrid.evaluator` takes it."""
    count = skies[0].shape[-1]
    sizes = [len(q) * 2 * a.shape[1] for q, a in zip(form, skies, strict=True)]
    out = np.empty((count, sum(sizes)), np.float32)
    for q, a, part in zip(form, skies, np.split(out, np.cumsum(sizes)[:-1], axis=1), strict=True):
        by_pair = a.reshape(len(a), a.shape[1] * 2 * count)
        part[:] = (q @ by_pair).reshape(-1, count).T
    return out


def _symmetry_of(matrix: BlockMatrix, lmax: int) -> AxialSymmetry:
    """The turns and flips that leave xᵀ M x as it is, for random x."""
    row_norms = np.zeros(matrix.size)
    for index, block in zip(matrix.indices, matrix.blocks, strict=True):
        row_norms[index] = np.sqrt(np.einsum("ij,ij->i", block, block))
    # Scaled so that T and E, and every ℓ, count alike. The covering space's matrix is zero.
    scale = row_norms + _LEAST_PROBE_SCALE * row_norms.max() + 1e-300
    probes = np.random.default_rng(0).standard_normal((_PROBES, matrix.size)) / np.sqrt(scale)
    expected = matrix.quadratic(probes)

    def keeps_form(turn: Floats) -> bool:
        turned = turn_by(probes.reshape(_PROBES, -1, real_size(lmax)), turn).reshape(_PROBES, -1)
        return np.allclose(matrix.quadratic(turned), expected, rtol=0, atol=_PROBE_TOLERANCE)

    return AxialSymmetry.found_by(keeps_form)


def _order_about_z(bipolar: Bipolar, lmax: int) -> int:
    """The n for which a turn by 360°/n keeps the form: it divides every M with power. 0 if any turn does."""
    power = np.zeros(2 * lmax + 1)
    for parts in bipolar.values():
        for degree, part in enumerate(parts):
            power[: degree + 1] += np.square(part, dtype=np.float64).sum(axis=(0, 2, 3))
    return int(np.gcd.reduce(np.flatnonzero(power > _NO_POWER * power.sum())))
