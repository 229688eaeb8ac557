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
from ..sphere.rotation import compose, rotate_real
from .filtering import Completion
from .masked import MOST_STEPS, MaskedRatio
from .so3.biposh import coupling
from .so3.orientations import OFF_THE_POLE, Bipolar, Orientations, Template, bipolar_coefficients
from .so3.proposal import Proposal, climb
from .so3.wigner import MARGIN, EulerGrid, euler_grid

# Each stage starts with so many draws over tolerance², and takes up to _MOST_ROUNDS times as many.
_DRAWS, _LEAST_DRAWS = 12, 256
_DETERMINANTS, _LEAST_DETERMINANTS = 0.2, 6
_MOST_ROUNDS = 24
_DETERMINANTS_TO_FIT = 16
_SURE_WEIGHT, _LEAST_CHANCE = 3, 0.02  # of the roulette; the first is in units of the mean weight

# If one cell has this chance, or so few draws of the first round count, peaks are narrower than the cells.
_TALL_CELL, _FEW_DRAWS = 0.005, 0.015
_STARTS_FROM_SCORES, _STARTS_FROM_DRAWS = 24, 8
_LEAST_ERROR = 0.02  # from the modes that `MaskedRatio.trimmed` leaves out


def lost_coefficients(completion: Completion, lmax: int) -> Bipolar:
    """The bipolar coefficients of VVᵀ, as those of one sky that is turned off the pole."""
    lost, size = completion.lost, completion.lost.shape[1]
    turned = rotate_real(lost.reshape(len(lost), len(completion.gain), -1), OFF_THE_POLE).reshape(lost.shape)
    matrix = BlockMatrix(size, [np.arange(size)], [turned.T @ turned])
    return {parity: coupling(lmax, parity).of_matrix(matrix) for parity in (0, 1)}


class MaskedTemplate:
    """A manifold made ready for `average`: the `template` of its score, and its `form` for unmasked data."""

    def __init__(
        self, template: Template, form: QuadraticForm, completion: Completion, lost: Bipolar
    ) -> None:
        self.template, self.ratio = template, MaskedRatio.trimmed(form, completion)
        self.form = form
        # To first order the determinant is −½ tr(K VVᵀ), which is the form of a sky with that covariance.
        first_order = self._scan(lost)
        cells = np.random.default_rng(0).integers(first_order.shape, size=(_DETERMINANTS_TO_FIT, 4))
        exact = self.ratio.determinant_terms(*self._orientations(cells))
        samples = first_order[tuple(cells.T)].astype(float)
        slope = np.linalg.lstsq((samples - samples.mean())[:, None], exact - exact.mean())[0].item()
        self.guess: Singles = (slope * (first_order - samples.mean()) + exact.mean()).astype(np.float32)

    def __sizeof__(self) -> int:
        return self.template.__sizeof__() + self.ratio.__sizeof__() + self.guess.nbytes

    @property
    def _grid(self) -> EulerGrid:
        return euler_grid(2 * self.template.lmax, *self.template.symmetry)

    def _scan(self, sky: Bipolar) -> Singles:
        """The score less its offset, as (hand, θ, ψ, φ)."""
        return np.stack([values[MARGIN:-MARGIN].copy() for values in self.template.scans(sky, self._grid)])

    def _orientations(self, places: Array) -> tuple[Floats, Array]:
        """The angles in the sky's own frame, and whether it is the mirror image."""
        angles = self._grid.angles(places[:, 1:] + [MARGIN, 0, 0])
        return compose(angles, -OFF_THE_POLE[::-1]), places[:, 0] == 1

    def average(self, filtered: Array, mean: Array, completion: Completion, tolerance: float) -> Orientations:
        """The results for one sky, from what `Filter` and `Completion` make of it."""
        turned = rotate_real(filtered.reshape(1, self.ratio.fields, -1), OFF_THE_POLE)
        scores = self._scan(bipolar_coefficients(turned, self.template.lmax, self.template.bipolar))
        proposal, rng = Proposal(scores, self._grid), np.random.default_rng(0)

        def data_terms(places: Floats, steps: int = MOST_STEPS) -> Floats:
            return self.ratio.data_terms(mean, *self._orientations(places), steps)

        def draw() -> tuple[Floats, Floats, Floats]:
            """Places, the log ratios there with the guess, and their log weights."""
            places, log_density = proposal.draw(max(round(_DRAWS / tolerance**2), _LEAST_DRAWS), rng)
            guess, chances = self.guess[proposal.cells(places)], np.ones(len(places))
            if self.ratio.is_mild:
                chances = _chances_to_go_on(data_terms(places, steps=1) + guess + log_density)
            goes_on, heights = rng.random(len(places)) < chances, np.full(len(places), -np.inf)
            heights[goes_on] = data_terms(places[goes_on]) + guess[goes_on]
            return places, heights, heights + log_density - np.log(chances)

        to_climb = functools.partial(data_terms, steps=2) if self.ratio.is_mild else data_terms
        places, heights, log_weights = draw()
        if proposal.largest_chance > _TALL_CELL or _variance(log_weights) * len(places) > 1 / _FEW_DRAWS:
            starts = [
                proposal.highest_maxima(_STARTS_FROM_SCORES),
                places[np.argsort(-heights)[:_STARTS_FROM_DRAWS]],
            ]
            peaks = climb(to_climb, np.vstack(starts))
            peaks = peaks._replace(heights=peaks.heights + self.guess[proposal.cells(peaks.places)])
            proposal.add_bumps(peaks, _log_mean(log_weights))
            places, heights, log_weights = draw()
        for _ in range(_MOST_ROUNDS - 1):
            if _variance(log_weights) < tolerance**2 / 2:
                break
            places, heights, log_weights = map(
                np.concatenate, zip((places, heights, log_weights), draw(), strict=True)
            )
        corrections = self._corrections(places, log_weights, proposal, tolerance, rng)

        angles, mirrored = self._orientations(climb(to_climb, places[[heights.argmax()]]).places)
        log_max = MaskedRatio.whole(self.form, completion).at(angles[0], mirrored[0])(mean[None])[0]
        # A tall peak is all of the mean, so there the modes that were left out do not average away.
        left_out = log_max - self.ratio.at(angles[0], mirrored[0])(mean[None])[0] if proposal.peaks else 0
        variance = _variance(log_weights) + _variance(corrections) + _LEAST_ERROR**2 + left_out**2
        log_mean = _log_mean(log_weights) + _log_mean(corrections)
        return Orientations._make(
            map(np.array, (log_mean, math.sqrt(variance), log_max, angles[0], mirrored[0]))
        )

    def _corrections(
        self,
        places: Floats,
        log_weights: Floats,
        proposal: Proposal,
        tolerance: float,
        rng: np.random.Generator,
    ) -> Floats:
        """The determinant's term less the guess, at places drawn by their weights."""
        chances = np.exp(log_weights - np.logaddexp.reduce(log_weights))
        allowed = max(tolerance**2 - _LEAST_ERROR**2 - _variance(log_weights), tolerance**2 / 3)
        count, corrections = max(round(_DETERMINANTS / tolerance**2), _LEAST_DETERMINANTS), np.empty(0)
        for _ in range(_MOST_ROUNDS):
            chosen = places[rng.choice(len(places), count, p=chances)]
            exact = self.ratio.determinant_terms(*self._orientations(chosen))
            corrections = np.append(corrections, exact - self.guess[proposal.cells(chosen)])
            if _variance(corrections) < allowed:
                break
        return corrections


def _chances_to_go_on(rough_log_weights: Floats) -> Floats:
    """Russian roulette: a draw that looks light goes on only by chance, and then weighs that much more."""
    return np.exp(rough_log_weights - _log_mean(rough_log_weights) - math.log(_SURE_WEIGHT)).clip(
        _LEAST_CHANCE, 1
    )


def _log_mean(logs: Floats) -> float:
    return float(np.logaddexp.reduce(logs)) - math.log(len(logs))


def _variance(logs: Floats) -> float:
    """Of `_log_mean`, to first order. It nears 1 when one term is all of the mean."""
    return float(np.exp(logs - _log_mean(logs)).var(ddof=1) / len(logs))
