"""What a scan gives in the covering space, from simulations: its mean, its scatter and its maxima.

The scatter is also the signal-to-noise ratio that a clone would have, since the statistic's variance in the
covering space equals its mean in the manifold.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from ...aliases import Array, Floats, Singles
from .cells import ScanCells

_DISTANCES_AVERAGED = 7
_LEAST_VARIANCE = 0.1  # of the best cell's. Where a mask leaves less, few modes count and the tails are long
_GUMBEL_TRIALS = 100_000


class Null(NamedTuple):
    """Each but the last is (distance, cell)."""

    mean: Singles
    deviation: Singles  # at the cell's noisiest edge, so that a mask's edge makes no peak
    expected: Singles  # the significance of a clone,
    least_expected: Singles  # and the same at the cell's faintest edge
    maxima: Floats  # the highest significance in each simulation


def null_of(moments: Sequence[Singles], cells: ScanCells) -> Null:
    """From each simulation's `ScanCells.moments`, as (3, distance, cell)."""
    total, count = np.sum([each[:2] for each in moments], axis=0), len(moments)
    maxima = []
    for own in moments:  # each is judged by the others, as a real sky is
        mean, deviation, *_ = _normalisation((total - own[:2]) / (count - 1), cells)
        maxima.append(((own[2] - mean) / deviation).max())
    return Null(*_normalisation(total / count, cells), np.array(maxima, float))


def _normalisation(moments: Array, cells: ScanCells) -> tuple[Singles, Singles, Singles, Singles]:
    mean, variance = moments[0], moments[1] - moments[0] ** 2
    # The variance changes quickly with the distance, but its pattern over the sky does not.
    profile = variance.mean(axis=1, keepdims=True)
    variance = profile * uniform_filter1d(variance / profile, _DISTANCES_AVERAGED, axis=0, mode="nearest")
    around = np.ascontiguousarray(variance.T)[cells.neighbours]
    most, least = ((variance + edge(around, axis=1).T) / 2 for edge in (np.max, np.min))
    deviation = np.sqrt(
        np.maximum(np.maximum(most, variance), _LEAST_VARIANCE * variance.max(axis=1, keepdims=True))
    )
    return mean, deviation, variance / deviation, np.minimum(least, variance).clip(min=0) / deviation


def p_value(highest: ArrayLike, maxima: Floats, parts: int = 1) -> Floats:
    """The chance that the covering space gives so high a maximum, in a search of so many `parts`.

    The simulations' `maxima`, each of one part, are taken to follow Gumbel's law. The chance is averaged over
    what so few leave open of its centre and its width.
    """
    trials = np.random.default_rng(0).gumbel(size=(_GUMBEL_TRIALS // len(maxima), len(maxima)))
    standard = (np.asarray(highest)[..., None] - maxima.mean()) / maxima.std()
    heights = (trials.mean(axis=1) + standard * trials.std(axis=1)).clip(min=-50)
    return -np.expm1(-parts * np.exp(-heights)).mean(axis=-1)
