"""A quadratic log likelihood ratio, averaged over every orientation of the manifold and of its mirror image.

As a function of the rotation it is Σ_L Σ_MM′ D^L_M′M Σ_ℓℓ′ conj(B^LM_ℓℓ′) A^LM′_ℓℓ′, with A the bipolar
coefficients of the sky and B those of the form. So A serves every form.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...aliases import Array, Floats, Singles
from ...errors import whole_number
from ...sphere.blocks import QuadraticForm
from ...sphere.harmonics import LMIN, real_size
from ...sphere.rotation import compose, rotate_real
from ...sphere.symmetry import AxialSymmetry, turn_by, unturn
from .biposh import batches, coupling
from .peaks import log_mean_exp
from .wigner import euler_grid

MAX_ORIENTATION_LMAX = 60


# Aligned skies peak at the pole of the Euler angles, which is slow to integrate, so all are turned first.
_OFF_THE_POLE = np.array([0.7, 0.9, 0.4])


class Orientations(NamedTuple):
    """Results for each (sky, template)."""

    log_mean: Floats
    """ln of the ratio's mean over O(3): the log Bayes factor."""
    error: Floats
    """An estimate of the error in `log_mean`."""
    log_max: Floats
    angles: Floats
    """(…, 3): the best (psi, theta, phi), which turn an aligned sky into this one."""
    mirrored: NDArray[np.bool_]
    """Whether the aligned sky is to be inverted, by (−1)^ℓ, first."""


class Template:
    """A quadratic form made ready for `average_over_orientations`. It finds its own symmetry."""

    def __init__(self, form: QuadraticForm, lmax: int, *, mirror_images: bool = True) -> None:
        whole_number("lmax for an unknown orientation", lmax, LMIN, MAX_ORIENTATION_LMAX)
        self.form, self.lmax = form, lmax
        flips = self._symmetry().flips
        self.chiral = mirror_images and all(np.linalg.det(flip) > 0 for flip in flips)
        axes = (int(np.diag(flip).argmax()) for flip in flips if np.linalg.det(flip) > 0 > flip[2, 2])
        parities = [0] if any(np.trace(flip) == -3 for flip in flips) else [0, 1]
        bipolar = {parity: coupling(lmax, parity).of_matrix(form.matrix) for parity in parities}
        power = np.zeros(2 * lmax + 1)
        for part in (part for parts in bipolar.values() for part in parts):
            power[: part.shape[1]] += np.square(part, dtype=np.float64).sum(axis=(0, 2, 3))
        order = int(np.gcd.reduce(np.flatnonzero(power > 1e-12 * power.sum())))
        self.symmetry = order, next(axes, None)
        self.bipolar = {parity: self._weighted(parity, parts) for parity, parts in bipolar.items()}

    def _symmetry(self) -> AxialSymmetry:
        diagonal = np.zeros(self.form.matrix.size)
        for index, block in zip(self.form.matrix.indices, self.form.matrix.blocks, strict=True):
            diagonal[index] = np.sqrt(np.einsum("ij,ij->i", block, block))
        # Probes scaled so that T and E, and every ℓ, count alike.
        probes = np.random.default_rng(0).standard_normal((4, len(diagonal))) / np.sqrt(
            diagonal + 1e-9 * diagonal.max() + 1e-300
        )
        expected = self.form.matrix.quadratic(probes)

        def keeps_form(turn: Floats) -> bool:
            turned = turn_by(probes.reshape(4, -1, real_size(self.lmax)), turn)
            return np.allclose(self.form.matrix.quadratic(turned.reshape(4, -1)), expected, rtol=0, atol=1e-6)

        return AxialSymmetry.found_by(keeps_form)

    def _weighted(self, parity: int, parts: list[Singles]) -> list[Singles]:
        """For each L, −½ B as (M and Re or Im, pair), counting ℓ < ℓ′ twice."""
        weighted = []
        for pairs, part in zip(coupling(self.lmax, parity).pairs, parts, strict=True):
            weights = np.repeat(
                np.where(pairs[:, 0] < pairs[:, 1], -1, -0.5), len(part) // max(len(pairs), 1)
            )
            kept = part[:, :: self.symmetry[0] or part.shape[1], :, 0]
            weighted.append((kept.reshape(len(part), 2 * kept.shape[1]).T * weights).astype(np.float32))
        return weighted

    def __sizeof__(self) -> int:
        return self.form.__sizeof__() + sum(part.nbytes for parts in self.bipolar.values() for part in parts)


def average_over_orientations(skies: Array, templates: Sequence[Template]) -> Orientations:
    """Score real vectors (n, real), T then E, against templates of their ℓmax."""
    lmax, shape = templates[0].lmax, (len(skies), len(templates))
    skies = skies.reshape(len(skies), skies.shape[1] // real_size(lmax), real_size(lmax))
    result = Orientations._make([*np.empty((3, *shape)), np.empty((*shape, 3)), np.empty(shape, bool)])
    parities = {parity for template in templates for parity in template.bipolar}
    for rows in batches(skies):
        turned = rotate_real(skies[rows], _OFF_THE_POLE)
        bipolar = {parity: coupling(lmax, parity).of_skies(turned) for parity in parities}
        for column, template in enumerate(templates):
            for target, values in zip(result, _average(skies[rows], bipolar, template), strict=True):
                target[rows, column] = values
    return result


def _average(skies: Array, bipolar: dict[int, list[Singles]], template: Template) -> Orientations:
    grid = euler_grid(2 * template.lmax, *template.symmetry)
    evaluate = grid.evaluator()
    parts = [_coefficients(form, bipolar[parity]) for parity, form in template.bipolar.items()]
    hands = (1, -1) if template.chiral else (1,)
    found = np.empty((len(hands), len(skies), 6))
    for sky, (even, *odd) in enumerate(zip(*parts, strict=True)):
        for hand, sign in enumerate(hands):  # inverting the sky changes the sign of the pairs with ℓ + ℓ′ odd
            found[hand, sky] = log_mean_exp(evaluate(even + sign * odd[0] if odd else even), grid)
    log_means, errors, highs = np.moveaxis(found[..., :3], -1, 0)
    log_mean = np.logaddexp.reduce(log_means)
    error = (errors * np.exp(log_means - log_mean)).sum(axis=0)
    best = highs.argmax(axis=0)
    angles = compose(found[best, np.arange(len(skies)), 3:], -_OFF_THE_POLE[::-1])
    # Single precision and interpolation shift a tall peak as a whole; its exact height takes that out.
    log_max = template.form(unturn(skies.astype(np.float64), angles, best == 1).reshape(len(skies), -1))
    shift = log_max - highs.max(axis=0)
    error += np.minimum(abs(shift - template.form.offset), math.log(24))
    return Orientations(log_mean - math.log(len(hands)) + shift, error, log_max, angles, best == 1)


def _coefficients(form: list[Singles], skies: list[Singles]) -> Singles:
    """Σ over pairs of B A, as (sky, flat coefficient)."""
    count = skies[0].shape[-1]
    sizes = [len(b) * 2 * a.shape[1] for b, a in zip(form, skies, strict=True)]
    out = np.empty((count, sum(sizes)), np.float32)
    for b, a, part in zip(form, skies, np.split(out, np.cumsum(sizes)[:-1], axis=1), strict=True):
        part[:] = (b @ a.reshape(len(a), a.shape[1] * 2 * count)).reshape(-1, count).T
    return out
