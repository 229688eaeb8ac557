"""The Bayes factor of a masked sky: its exact ratio, averaged over orientations by importance sampling.

The quick score, which is known on a whole grid of orientations, says where to look. The sampling has two
stages (Eq. 22 of docs/methods.md). The first weighs many orientations by the ratio's data terms, with a guess
at its determinant. The second draws a few of those, and corrects that guess.
"""

import functools
import math

import numpy as np

from ..aliases import Array, Floats, Singles
from ..sphere.blocks import BlockMatrix, QuadraticForm
from ..sphere.rotation import rotate_real
from .filtering import Completion
from .masked import MOST_STEPS, MaskedRatio
from .so3.biposh import coupling
from .so3.importance import (
    MOST_ROUNDS,
    Draws,
    Integrand,
    coefficients_off_the_pole,
    log_mean,
    log_mean_variance,
    orientations_at,
    scanned,
    weighted_draws,
)
from .so3.orientations import OFF_THE_POLE, Bipolar, Orientations, Template
from .so3.proposal import Proposal, climb
from .so3.wigner import EulerGrid

# Each stage starts with so many draws over tolerance², and takes up to MOST_ROUNDS times as many.
_DRAWS, _LEAST_DRAWS = 12, 256
_DETERMINANTS, _LEAST_DETERMINANTS = 0.2, 6
_DETERMINANTS_TO_FIT = 16
LEAST_ERROR = 0.02  # from the modes that `MaskedRatio.trimmed` leaves out


def lost_coefficients(completion: Completion, lmax: int) -> Bipolar:
    """The bipolar coefficients of VVᵀ, as those of one sky that is turned off the pole."""
    lost, size = completion.lost, completion.lost.shape[1]
    turned = rotate_real(lost.reshape(len(lost), len(completion.gain), -1), OFF_THE_POLE).reshape(lost.shape)
    matrix = BlockMatrix(size, [np.arange(size)], [turned.T @ turned])
    return {parity: coupling(lmax, parity).of_matrix(matrix) for parity in (0, 1)}


class MaskedTemplate:
    """A manifold made ready for `average`: the `template` of its score, and its `form` for unmasked data.

    A manifold that `is_faint` needs no exact determinants to guess the others, and takes a coarser grid.
    """

    def __init__(
        self,
        template: Template,
        form: QuadraticForm,
        completion: Completion,
        lost: Bipolar,
        *,
        is_faint: bool = False,
    ) -> None:
        self.template, self.ratio = template, MaskedRatio.trimmed(form, completion)
        self.form, self._is_faint = form, is_faint
        # To first order the determinant is −½ tr(K VVᵀ), which is the form of a sky with that covariance.
        self.guess: Singles = scanned(template, lost, self.grid)
        if not is_faint:
            cells = np.random.default_rng(0).integers(self.guess.shape, size=(_DETERMINANTS_TO_FIT, 4))
            exact = self.ratio.determinant_terms(*orientations_at(cells, self.grid))
            samples = self.guess[tuple(cells.T)].astype(float)
            slope = np.linalg.lstsq((samples - samples.mean())[:, None], exact - exact.mean())[0].item()
            self.guess = (slope * (self.guess - samples.mean()) + exact.mean()).astype(np.float32)

    def __sizeof__(self) -> int:
        return self.template.__sizeof__() + self.ratio.__sizeof__() + self.guess.nbytes

    @property
    def grid(self) -> EulerGrid:
        return self.template.grid(coarse=self._is_faint)

    def proposal(self, filtered: Bipolar) -> Proposal:
        """Where to look, from the coefficients of what `Filter` makes of a sky."""
        return Proposal(scanned(self.template, filtered, self.grid), self.grid)

    def integrand(self, mean: Array, proposal: Proposal) -> Integrand:
        """ln Λ with the guess for its determinant, from what `Completion` makes of a sky."""

        def data_terms(places: Floats, steps: int = MOST_STEPS) -> Floats:
            return self.ratio.data_terms(mean, *orientations_at(places, self.grid), steps)

        def guess(places: Floats) -> Floats:
            return self.guess[proposal.cells(places)].astype(float)

        if not self.ratio.is_mild:
            return Integrand(data_terms, data_terms, guess)
        rough, to_climb = (functools.partial(data_terms, steps=steps) for steps in (1, 2))
        return Integrand(data_terms, to_climb, guess, rough)

    def corrections(self, places: Floats, integrand: Integrand) -> Floats:
        """The determinant's term less the guess."""
        return self.ratio.determinant_terms(*orientations_at(places, self.grid)) - integrand.stepped(places)

    def average(self, filtered: Array, mean: Array, completion: Completion, tolerance: float) -> Orientations:
        """The results for one sky, from what `Filter` and `Completion` make of it."""
        proposal, integrand, draws, corrections = self._sampled(filtered, mean, tolerance, climbs=True)
        best = climb(integrand.to_climb, draws.places[[draws.heights.argmax()]])
        (angles,), (mirrored,) = orientations_at(best.places, self.grid)
        log_max = MaskedRatio.whole(self.form, completion).at(angles, mirrored)(mean[None])[0]
        # A tall peak is all of the mean, so there the modes that were left out do not average away.
        left_out = log_max - self.ratio.at(angles, mirrored)(mean[None])[0] if proposal.peaks else 0
        variance = log_mean_variance(draws.log_weights) + log_mean_variance(corrections)
        error = math.sqrt(variance + LEAST_ERROR**2 + left_out**2)
        total = log_mean(draws.log_weights) + log_mean(corrections)
        return Orientations._make(map(np.array, (total, error, log_max, angles, mirrored)))

    def log_mean_and_max(self, filtered: Array, mean: Array, tolerance: float) -> tuple[float, float]:
        """Roughly ln B and the highest ln Λ, in a third of the time."""
        *_, draws, corrections = self._sampled(filtered, mean, tolerance, climbs=False)
        return log_mean(draws.log_weights) + log_mean(corrections), float(draws.heights.max())

    def _sampled(
        self, filtered: Array, mean: Array, tolerance: float, *, climbs: bool
    ) -> tuple[Proposal, Integrand, Draws, Floats]:
        proposal = self.proposal(
            coefficients_off_the_pole(filtered.reshape(self.ratio.fields, -1), self.template)
        )
        integrand, rng = self.integrand(mean, proposal), np.random.default_rng(0)
        count = max(round(_DRAWS / tolerance**2), _LEAST_DRAWS)
        draws = weighted_draws(proposal, integrand, count, tolerance**2 / 2, rng, climbs=climbs)
        return proposal, integrand, draws, self._enough_corrections(draws, integrand, tolerance, rng)

    def _enough_corrections(
        self, draws: Draws, integrand: Integrand, tolerance: float, rng: np.random.Generator
    ) -> Floats:
        """`corrections` at places drawn by their weights, until their mean is within the `tolerance`."""
        spent = LEAST_ERROR**2 + log_mean_variance(draws.log_weights)
        allowed = max(tolerance**2 - spent, tolerance**2 / 3)
        count, corrections = max(round(_DETERMINANTS / tolerance**2), _LEAST_DETERMINANTS), np.empty(0)
        for _ in range(MOST_ROUNDS):
            corrections = np.append(corrections, self.corrections(draws.resampled(count, rng), integrand))
            if log_mean_variance(corrections) < allowed:
                break
        return corrections
