"""The clones of one manifold together, as it is turned and scaled a little."""

import math

import numpy as np

from ...aliases import Array, Floats
from ...cosmology.parameters import Cosmology
from ...errors import InputError
from ...geometry.groups import TOLERANCE, lattice_points
from ...geometry.manifolds import Manifold
from .grids import FARTHEST, NEAREST
from .matcher import Matched, Matcher, climb, statistic
from .motions import Motions, turns_by

MOST_SLACK_TIMES_LMAX = 20

_MOST_PAIRS, _PAIRS_REACH = 6, 3  # how many count, and how far beyond the nearest in range
_TURN_STEP, _SCALE_STEP = 1.3, 0.5  # times 1/ℓmax
_CLIMBS = 3


def motions_of(space: Manifold, cosmology: Cosmology) -> Motions:
    """One of each pair of its nearest clones in the range of the search."""
    group, diameter = space.group(cosmology), cosmology.lss_diameter
    radius = min(FARTHEST * diameter, _PAIRS_REACH * max(NEAREST * diameter, group.nearest_clone()))
    clones = [group.clones(coset, radius) / diameter for coset in range(len(group.rotations))]
    motions = Motions(np.repeat(group.rotations, list(map(len, clones)), axis=0), np.concatenate(clones))
    motions = motions.take(np.argsort(motions.distances.round(9), kind="stable"))
    motions = motions.take(np.flatnonzero(motions.distances > TOLERANCE))
    motions = motions.take(np.flatnonzero(motions.are_searched)[: 4 * _MOST_PAIRS])
    if not len(motions.clones):
        raise InputError(
            f"{space} has no clone from {NEAREST} to {FARTHEST} L_LSS away, so it has no circles to score"
        )
    return motions.one_of_each_pair().take(slice(_MOST_PAIRS))


def combined(found: Matched) -> float:
    """T of Eq. 28 of docs/methods.md."""
    return float(_combined(found.significance, found.expected))


def _combined(significance: Floats, expected: Floats) -> Floats:
    return np.vecdot(significance, expected) / np.linalg.norm(expected, axis=-1).clip(min=TOLERANCE)


def best_near(matcher: Matcher, sky: Array, given: Motions, slack: float) -> tuple[Matched, Floats, float]:
    """The best match within the slack, the rotation that leads there, and the scale."""
    lmax, count = matcher.scanner.lmax, len(given.clones)
    largest = FARTHEST / given.distances.max() - 1
    bounds = np.array(
        [
            [-slack] * 3 + [max(-slack, NEAREST / given.distances.min() - 1)],
            [slack] * 3 + [min(slack, largest)],
        ]
    )

    def changed(points: Floats) -> Motions:
        """By rotation vectors and changes of the scale, as (n, 4). Each point has all the clones."""
        each = np.repeat(points, count, axis=0)
        matrices, clones = given.take(np.tile(np.arange(count), len(points))).turned(turns_by(each[:, :3]))
        return Motions(matrices, clones * (1 + each[:, 3:]))

    def heights(points: Floats) -> Floats:
        _, significance, expected = matcher(sky, changed(points.clip(*bounds).reshape(-1, 4)))
        return _combined(*np.reshape([significance, expected], (2, *points.shape[:-1], count)))

    # One pass gives all scales. It takes the mask's effect to be the same throughout.
    turns = lattice_points(np.eye(3), slack * lmax / _TURN_STEP) * _TURN_STEP / lmax
    scales = np.linspace(bounds[0, 3], bounds[1, 3], 1 + math.ceil(2 * slack * lmax / _SCALE_STEP))
    motions = changed(np.pad(turns, [(0, 0), (0, 1)]))
    raw = statistic(matcher.terms, sky, motions, np.outer(motions.distances, 1 + scales))
    deviation, expected = matcher.scales(np.outer(1 + scales, given.distances), matcher.overlap(given))
    rough = _combined(raw.reshape(len(turns), count, -1).mT / deviation, expected)
    tops = np.argsort(-rough.max(axis=1))[:_CLIMBS]
    starts = np.column_stack([turns[tops], scales[rough[tops].argmax(axis=1)]])

    units = np.array([0.5, 0.5, 0.5, _SCALE_STEP])  # a turn moves the circles apart twice as fast
    steps, found = climb(lambda steps: heights(starts[:, None] + units * steps), len(starts), 4, lmax)
    best = (starts + units * steps)[found.argmax()].clip(*bounds)
    return matcher(sky, changed(best[None])), turns_by(best[:3]), 1 + best[3]
