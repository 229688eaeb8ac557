"""One draw from a prior, weighed against one sky: its Bayes factor, and a few likely orientations."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...aliases import Array, Floats, Record
from ...geometry.manifolds import Manifold
from ...sphere.blocks import BlockMatrix
from ...sphere.rotation import rotate_real
from ...sphere.symmetry import unturn
from ..filtering import Completion, Filter
from ..likelihood import SkyLikelihood
from ..masked_average import LEAST_ERROR, MaskedTemplate
from ..so3.importance import Integrand, log_mean, orientations_at, scanned, weighted_draws
from ..so3.orientations import OFF_THE_POLE, Bipolar, Template, average_of, bipolar_coefficients
from ..so3.proposal import Proposal

ORIENTATIONS = 4
"""The samples of each draw."""

# A manifold that is stronger than the first is weakened to the second for the guide, Eq. 24.
_STRONG, _GUIDE_STRENGTH = 15.0, 10.0
FAINT = 4.0
"""A strength up to which the ratio's peaks are low and wide."""
_DRAWS, _VARIANCE = 48, 0.1  # of the orientations of one draw. Their scatter averages away with the prior's
_HOPELESS = -30  # below this ln B, a draw of the full sky keeps its best orientation and samples none


class Weighed(NamedTuple):
    """What is found for one draw, in values that JSON can hold. The defaults are an impossible shape's."""

    log_ratio: float = -math.inf  # ln B. Under a mask, B is an unbiased estimate
    error: float = 0  # the part that does not average away over many draws
    orientations: Sequence[
        Sequence[float]
    ] = ()  # (psi, theta, phi, mirrored, its share of the draw's weight)
    guide: float = -math.inf
    strength: float = 0
    manifold: Record | None = None
    amplitude: float = 1
    clone: Sequence[float] = ()  # the nearest, in the manifold's axes and in L_LSS


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """A sky, made ready for `weigh`. Without a mask `filtered` is the sky itself, and the rest are None."""

    likelihood: SkyLikelihood
    filtered: Array  # (field, real)
    coefficients: Bipolar  # of that, off the pole
    wiener: Filter | None = None
    completion: Completion | None = None
    lost: Bipolar | None = None
    mean: Array | None = None


def target_of(
    likelihood: SkyLikelihood, alm: Array, filters: tuple[Filter, Completion, Bipolar] | None
) -> Target:
    """For one sky (1, [field,] lm), and the `filters` of `Sampling` if it is masked."""
    filtered = likelihood.data(alm, filters and filters[0]).reshape(1, len(likelihood.fields), -1)
    coefficients = bipolar_coefficients(rotate_real(filtered, OFF_THE_POLE), likelihood.lmax, (0, 1))
    if filters is None:
        return Target(likelihood, filtered[0], coefficients)
    return Target(likelihood, filtered[0], coefficients, *filters, likelihood.data(alm, filters[1])[0])


def weigh(target: Target, manifold: Manifold, amplitude: float, rng: np.random.Generator) -> Weighed:
    likelihood = dataclasses.replace(target.likelihood, amplitude=amplitude)
    relative = likelihood.relative(manifold)
    strength = likelihood.strength(relative, target.wiener)
    template = Template(likelihood.form_of(relative, target.wiener, manifold), likelihood.lmax)
    if target.completion and target.lost:
        form = likelihood.form_of(relative, target.completion, manifold)
        masked = MaskedTemplate(template, form, target.completion, target.lost, is_faint=strength < FAINT)
        found = _through_a_mask(target, masked, rng)
    else:
        found = _on_the_full_sky(target, template, strength < FAINT, rng)
    guide = found.log_ratio
    if strength > _STRONG:
        weakened = _weakened(relative, math.sqrt(_GUIDE_STRENGTH / strength))
        template = Template(likelihood.form_of(weakened, target.wiener, manifold), likelihood.lmax)
        guide = average_of(target.filtered[None], target.coefficients, template).log_mean.item()
    clone = manifold.group(likelihood.cosmology).nearest_clones(1)[0] / likelihood.cosmology.lss_diameter
    return found._replace(
        guide=guide, strength=strength, manifold=manifold.to_dict(), amplitude=amplitude, clone=clone.tolist()
    )


def _weakened(relative: BlockMatrix, factor: float) -> BlockMatrix:
    return relative.map(lambda block: factor * block + (1 - factor) * np.eye(len(block)))


def _through_a_mask(target: Target, masked: MaskedTemplate, rng: np.random.Generator) -> Weighed:
    """Eq. 22 with few draws. The places of its second stage are the samples."""
    assert target.mean is not None
    proposal = masked.proposal(target.coefficients)
    integrand = masked.integrand(target.mean, proposal)
    draws = weighted_draws(proposal, integrand, _DRAWS, _VARIANCE, rng)
    places = draws.resampled(ORIENTATIONS, rng)
    corrections = masked.corrections(places, integrand)
    orientations = np.column_stack([*orientations_at(places, masked.grid), softmax(corrections)])
    return Weighed(log_mean(draws.log_weights) + log_mean(corrections), LEAST_ERROR, orientations.tolist())


def _on_the_full_sky(target: Target, template: Template, is_faint: bool, rng: np.random.Generator) -> Weighed:
    found, grid = (
        average_of(target.filtered[None], target.coefficients, template),
        template.grid(coarse=is_faint),
    )

    def log_ratio(places: Floats) -> Floats:
        skies = np.repeat(target.filtered[None].astype(float), len(places), axis=0)
        return template.form(unturn(skies, *orientations_at(places, grid)).reshape(len(places), -1))

    angles, mirrored = found.angles, found.mirrored
    if found.log_mean.item() > _HOPELESS:
        proposal = Proposal(scanned(template, target.coefficients, grid), grid)
        draws = weighted_draws(proposal, Integrand(log_ratio, log_ratio), _DRAWS, _VARIANCE, rng)
        angles, mirrored = orientations_at(draws.resampled(ORIENTATIONS, rng), grid)
    orientations = np.column_stack([angles, mirrored, np.full(len(angles), 1 / len(angles))])
    return Weighed(found.log_mean.item(), found.error.item(), orientations.tolist())
