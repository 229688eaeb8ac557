"""The mean of a Bayes factor over a prior's unit cube: Eqs. 23 to 25 of docs/methods.md.

A plain mean serves while the draws weigh alike. Otherwise the proposal adapts, as in population Monte Carlo.
The sampler only says which points it wants and is told what they weigh. So any number of them can share one
cluster, and each can be replayed from a journal.
"""

import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...aliases import Floats, Integers
from ..so3.importance import log_mean, log_mean_variance
from .mixture import Mixture
from .weighing import FAINT, Weighed

HINT = 3.0
"""A guide above this may be the foot of a peak, so it is followed up."""

_MOST_TIMES_FOR_STRENGTH = 16
_MOST_TIMES_PLAIN = 6  # a plain mean that would need so many times the least draws gives way
_DRAWS_A_ROUND = 2  # in units of `Effort.draws`
# A proposal is fitted to at least so many effective draws: a share of `Effort.draws`, and more for each axis.
_EFFECTIVE_SHARE, _EFFECTIVE_A_DIMENSION = 0.5, 3
_SCOUTS = 6  # in units of `Effort.draws`
_ROUNDS_BETWEEN_SCOUTS, _RISE_TO_SCOUT = 6, 3.0
_TRIES_A_SCOUT = 5
_APART = 0.3  # a rival peak's least distance from the highest, in the unit cube
_BURN_IN = 1 / 3  # of the rounds that were fitted to the posterior itself

# The path of Eq. 25, as the exponents of the guide and of the Bayes factor over the guide.
_GUIDE_POWERS, _BRIDGE_POWERS = np.geomspace(1e-8, 1, 120), np.geomspace(1e-8, 1, 120)
_PATH = np.array(
    [(0, 0), *((power, 0) for power in _GUIDE_POWERS), *((1, power) for power in _BRIDGE_POWERS)]
)


class Effort(NamedTuple):
    """The standard error of ln B to reach, and the least and the most draws for a family."""

    tolerance: float
    draws: int
    max_draws: int


class Outcome(NamedTuple):
    weighed: list[Weighed]  # every draw, in order
    plain: int  # so many, at the start, are from the prior itself
    counted: Integers  # those that the result comes from,
    log_weights: Floats  # and their weights, whose mean is B
    error: float  # of ln B
    sampling_variance: float  # the part of its square that more draws would lower
    converged: bool


Exploration = Generator[Floats, Sequence[Weighed], Outcome]
"""It yields points (n, parameter), and is sent what they weigh."""


Variation = Callable[[Floats, Weighed, np.random.Generator], Floats | None]
"""From a draw, a point that keeps some of its clones and has others anew. None if it finds none."""


def partly_redrawn(point: Floats, _: Weighed, rng: np.random.Generator) -> Floats | None:
    """The plainest `Variation`."""
    is_redrawn = rng.random(len(point)) < 0.5
    return np.where(is_redrawn, rng.random(len(point)), point) if is_redrawn.any() else None


def explore(
    dimensions: int, effort: Effort, rng: np.random.Generator, varied: Variation = partly_redrawn
) -> Exploration:
    history = _History(dimensions, _EFFECTIVE_SHARE * effort.draws + _EFFECTIVE_A_DIMENSION * dimensions)
    needs_more = yield from _from_the_prior(history, effort, rng)
    plain = history.outcome(np.arange(history.plain), effort.tolerance, is_settled=not needs_more)
    if not needs_more or len(history) >= effort.max_draws:
        return plain
    adapted = yield from _adapting(history, effort, varied, rng)
    if adapted.converged:
        return adapted
    return max(plain, adapted, key=lambda each: lower_limit(log_mean(each.log_weights), each.error))


def lower_limit(log_bayes_factor: float, error: float) -> float:
    """Which of two estimates to trust. One that has missed a peak is too low, however small its error."""
    return log_bayes_factor - 2 * error


def _adapting(history: _History, effort: Effort, varied: Variation, rng: np.random.Generator) -> Exploration:
    """Rounds from ever better mixtures, until the settled ones reach the tolerance or the draws run out."""
    settled: list[Integers] = []
    rounds_since_scouts, scouted_height = 0, HINT - _RISE_TO_SCOUT
    while True:
        weights, is_the_posterior = history.furthest_weights()
        # A manifold that has only some of the true one's clones is a peak too, so each new height is tested.
        has_risen = history.points.shape[1] > 1 and history.height > scouted_height + _RISE_TO_SCOUT
        if has_risen and (is_the_posterior or rounds_since_scouts >= _ROUNDS_BETWEEN_SCOUTS):
            rounds_since_scouts, scouted_height = 0, history.height
            scouts = _scouts(history, weights, effort, varied, rng)
            history.add_scouts(scouts, (yield scouts))
            weights = np.pad(weights, (0, len(scouts)))
            is_the_posterior &= history.height == scouted_height

        leads = history.leads[:0] if is_the_posterior else history.leads
        mixture = Mixture(history.points, weights, leads, rng)
        points = mixture.draw(min(_DRAWS_A_ROUND * effort.draws, effort.max_draws - len(history)), rng)
        latest = history.add(points, (yield points), mixture)
        rounds_since_scouts += 1

        settled = [*settled, latest] if is_the_posterior else []
        counted = np.concatenate(settled[int(_BURN_IN * len(settled)) :] or [history.adapted])
        is_settled = bool(settled) and history.furthest_weights()[1]
        outcome = history.outcome(counted, effort.tolerance, is_settled=is_settled)
        if outcome.converged or len(history) >= effort.max_draws:
            return outcome


def _scouts(
    history: _History, weights: Floats, effort: Effort, varied: Variation, rng: np.random.Generator
) -> Floats:
    """Variations of heavy draws. Their density is unknown, so they only give leads and never count."""
    count = min(_SCOUTS * effort.draws, (effort.max_draws - len(history)) // 2)
    places = rng.choice(len(weights), _TRIES_A_SCOUT * count, p=weights)
    tried = (varied(history.points[place], history.weighed[place], rng) for place in places)
    found = list(itertools.islice((point for point in tried if point is not None), count))
    return np.reshape(found, (len(found), history.points.shape[1]))


def _from_the_prior(
    history: _History, effort: Effort, rng: np.random.Generator
) -> Generator[Floats, Sequence[Weighed], bool]:
    """Sobol's points, until their plain mean is good or hopeless. Returns whether more is needed."""
    from scipy.stats import qmc

    dimensions = history.points.shape[1]
    points = qmc.Sobol(max(dimensions, 1), seed=rng).random_base2(math.ceil(math.log2(effort.max_draws)))
    wanted = effort.draws
    while True:
        batch = points[len(history) : min(wanted, effort.max_draws), :dimensions]
        history.add(batch, (yield batch), None)
        count, log_ratios = len(history), history.column("log_ratio")
        if not (is_possible := np.isfinite(log_ratios)).any():
            return False
        # The more a manifold can tell, the narrower is its peak.
        times = np.clip(history.column("strength")[is_possible] / FAINT, 0, _MOST_TIMES_FOR_STRENGTH).mean()
        least = math.ceil(min(effort.draws * times, effort.max_draws / 2)) if dimensions else 0
        least = max(least, effort.draws)
        variance = history.outcome(np.arange(count), effort.tolerance).sampling_variance
        needed = count * variance / effort.tolerance**2
        has_a_lead = (
            dimensions > 0 and history.column("guide").max() > HINT and not history.furthest_weights()[1]
        )
        if count >= max(least, needed) and not has_a_lead:
            return False
        is_hopeless = dimensions > 0 and count >= least and (has_a_lead or needed > _MOST_TIMES_PLAIN * least)
        if is_hopeless or count >= effort.max_draws:
            return True
        wanted = math.ceil(min(max(least, needed, count + effort.draws / 3), max(least, 2 * count)))


class _History:
    """All draws so far, with the density there of their own proposal, and of all proposals together."""

    def __init__(self, dimensions: int, enough: float) -> None:
        self.points, self.plain, self._enough = np.empty((0, dimensions)), 0, enough
        self.weighed: list[Weighed] = []
        self._rounds: list[tuple[int, Mixture]] = []
        self._own_density, self._summed_density = np.empty(0), np.empty(0)

    def __len__(self) -> int:
        return len(self.weighed)

    def column(self, name: str) -> Floats:
        return np.array([getattr(each, name) for each in self.weighed])

    @property
    def height(self) -> float:
        return float(max(self.column("guide").max(), self.column("log_ratio").max()))

    @property
    def leads(self) -> Floats:
        """The highest points by the guide and by the Bayes factor, and the highest that is far from that."""
        log_ratios = self.column("log_ratio")
        is_far = np.linalg.norm(self.points - self.points[log_ratios.argmax()], axis=1) > _APART
        heights = self.column("guide"), log_ratios, np.where(is_far, log_ratios, -np.inf)
        return self.points[np.unique(np.argmax(heights, axis=1))]

    @property
    def adapted(self) -> Integers:
        """The places of the draws from any mixture."""
        return self.plain + np.flatnonzero(np.isfinite(self._own_density[self.plain :]))

    def add_scouts(self, points: Floats, weighed: Sequence[Weighed]) -> None:
        """An infinite density gives them no weight."""
        self._own_density, self._summed_density = (
            np.append(each, np.full(len(points), np.inf))
            for each in (self._own_density, self._summed_density)
        )
        self.points, self.weighed = np.vstack([self.points, points]), [*self.weighed, *weighed]

    def add(self, points: Floats, weighed: Sequence[Weighed], mixture: Mixture | None) -> Integers:
        """Returns the new draws' places. Those of the prior, with no `mixture`, come first."""
        places = len(self) + np.arange(len(points))
        if mixture is None:
            self.plain += len(points)
            self._own_density, self._summed_density = (
                np.ones(self.plain),
                np.full(self.plain, float(self.plain)),
            )
        else:
            self._rounds.append((len(points), mixture))
            at_earlier = self._summed_density + len(points) * mixture.density(self.points)
            at_new = self.plain + sum(count * each.density(points) for count, each in self._rounds)
            self._summed_density = np.append(at_earlier, at_new)
            self._own_density = np.append(self._own_density, mixture.density(points))
        self.points, self.weighed = np.vstack([self.points, points]), [*self.weighed, *weighed]
        return places

    def furthest_weights(self) -> tuple[Floats, bool]:
        """Weights for the last stage of the path that enough draws describe, and whether that is its end."""
        guides, log_ratios = self.column("guide"), self.column("log_ratio")
        is_possible = np.isfinite(log_ratios)
        terms = np.stack([guides[is_possible], log_ratios[is_possible] - guides[is_possible]])
        by_stage = softmax(_PATH @ terms - np.log(self._summed_density[is_possible]), axis=1)
        reached = np.logical_and.accumulate(1 / np.square(by_stage).sum(axis=1) >= self._enough)
        weights = np.zeros(len(self))
        weights[is_possible] = by_stage[max(reached.sum() - 1, 0)]
        return weights, bool(reached[-1])

    def outcome(self, counted: Integers, tolerance: float, *, is_settled: bool = True) -> Outcome:
        """From these draws, each weighed against its own proposal, which was fixed before it was drawn."""
        log_ratios = self.column("log_ratio")
        # The prior is that of the possible shapes.
        is_possible = np.isfinite(log_ratios[: self.plain])
        if not is_possible.any():
            return Outcome(self.weighed, self.plain, counted[:0], np.empty(0), math.inf, 0, False)
        log_weights = log_ratios[counted] - np.log(self._own_density[counted])
        if counted[-1] < self.plain:
            counted, log_weights, variance = counted[is_possible], log_weights[is_possible], 0.0
        else:
            log_weights -= math.log(is_possible.mean())
            variance = (1 / is_possible.mean() - 1) / self.plain
        if not np.isfinite(log_weights).any():
            return Outcome(self.weighed, self.plain, counted, log_weights, math.inf, 1, False)
        sampling = log_mean_variance(log_weights) if len(counted) > 1 else 1.0
        numerical = softmax(log_weights) @ self.column("error")[counted]
        error = math.sqrt(variance + sampling + numerical**2)
        return Outcome(
            self.weighed,
            self.plain,
            counted,
            log_weights,
            error,
            sampling,
            is_settled and sampling <= tolerance**2,
        )
