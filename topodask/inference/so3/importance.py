"""Importance sampling of orientations: the first stage of Eq. 22 in docs/methods.md."""

import math
from typing import NamedTuple

import numpy as np

from ...aliases import Array, Floats, Singles
from ...sphere.rotation import compose, rotate_real
from .orientations import OFF_THE_POLE, Bipolar, Template, bipolar_coefficients
from .proposal import Function, Proposal, climb
from .wigner import MARGIN, EulerGrid

MOST_ROUNDS = 24
_SURE_WEIGHT, _LEAST_CHANCE = 3, 0.02  # of the roulette; the first is in units of the mean weight

# If one cell has this chance, or so few draws of the first round count, peaks are narrower than the cells.
_TALL_CELL, _FEW_DRAWS, _FEWEST_DRAWS = 0.005, 0.015, 3
_STARTS_FROM_SCORES, _STARTS_FROM_DRAWS = 24, 8


class Integrand(NamedTuple):
    """ln Λ at places, as a `smooth` part and a `stepped` one that is known by the cell.

    `to_climb` resembles the smooth part. So does `rough`, if given, and it is far quicker.
    """

    smooth: Function
    to_climb: Function
    stepped: Function = lambda places: np.zeros(len(places))
    rough: Function | None = None


class Draws(NamedTuple):
    places: Floats
    heights: Floats
    log_weights: Floats

    def resampled(self, count: int, rng: np.random.Generator) -> Floats:
        """Places, drawn by their weights."""
        chances = np.exp(self.log_weights - np.logaddexp.reduce(self.log_weights))
        return self.places[rng.choice(len(self.places), count, p=chances)]


def coefficients_off_the_pole(sky: Array, template: Template) -> Bipolar:
    """Those of one sky (field, real), turned as `orientations_at` expects."""
    return bipolar_coefficients(rotate_real(sky[None], OFF_THE_POLE), template.lmax, template.bipolar)


def scanned(template: Template, sky: Bipolar, grid: EulerGrid) -> Singles:
    """The template's form less its offset, as (hand, θ, ψ, φ)."""
    return np.stack([values[MARGIN:-MARGIN].copy() for values in template.scans(sky, grid)])


def orientations_at(places: Array, grid: EulerGrid) -> tuple[Floats, Array]:
    """The angles in the sky's own frame, and whether it is the mirror image."""
    angles = grid.angles(places[:, 1:] + [MARGIN, 0, 0])
    return compose(angles, -OFF_THE_POLE[::-1]), places[:, 0] == 1


def weighted_draws(
    proposal: Proposal,
    integrand: Integrand,
    count: int,
    variance: float,
    rng: np.random.Generator,
    *,
    climbs: bool = True,
) -> Draws:
    """Rounds of `count` draws, until ln of their mean weight has this `variance`, or for `MOST_ROUNDS`.

    Unless it `climbs` to tall peaks, their mean comes out a little low.
    """

    def draw() -> Draws:
        places, log_density = proposal.draw(count, rng)
        stepped, chances = integrand.stepped(places), np.ones(count)
        if integrand.rough:
            chances = _chances_to_go_on(integrand.rough(places) + stepped + log_density)
        goes_on, heights = rng.random(count) < chances, np.full(count, -np.inf)
        heights[goes_on] = integrand.smooth(places[goes_on]) + stepped[goes_on]
        return Draws(places, heights, heights + log_density - np.log(chances))

    draws = draw()
    effective = 1 / max(log_mean_variance(draws.log_weights), 1 / count**2)
    is_tall = proposal.largest_chance > _TALL_CELL or effective < max(_FEW_DRAWS * count, _FEWEST_DRAWS)
    if climbs and is_tall:
        highest = draws.places[np.argsort(-draws.heights)[:_STARTS_FROM_DRAWS]]
        peaks = climb(integrand.to_climb, np.vstack([proposal.highest_maxima(_STARTS_FROM_SCORES), highest]))
        peaks = peaks._replace(heights=peaks.heights + integrand.stepped(peaks.places))
        proposal.add_bumps(peaks, log_mean(draws.log_weights))
        draws = draw()
    for _ in range(MOST_ROUNDS - 1):
        if log_mean_variance(draws.log_weights) < variance:
            break
        draws = Draws._make(map(np.concatenate, zip(draws, draw(), strict=True)))
    return draws


def _chances_to_go_on(rough_log_weights: Floats) -> Floats:
    """Russian roulette: a draw that looks light goes on only by chance, and then weighs that much more."""
    relative = rough_log_weights - log_mean(rough_log_weights) - math.log(_SURE_WEIGHT)
    return np.exp(relative).clip(_LEAST_CHANCE, 1)


def log_mean(logs: Floats) -> float:
    return float(np.logaddexp.reduce(logs)) - math.log(len(logs))


def log_mean_variance(logs: Floats) -> float:
    """Of `log_mean`, to first order. It nears 1 when one term is all of the mean."""
    return float(np.exp(logs - log_mean(logs)).var(ddof=1) / len(logs))
