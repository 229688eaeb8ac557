"""The covering space's own gain from a prior on the spectrum's amplitude.

A family is compared with E18 under the same prior. Otherwise a sky with little power would favour them all.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ...aliases import Floats
from ...geometry.priors import value_at

_NODES = 48
_NEGLIGIBLE = 20  # nats below the highest node


def log_mean_over(prior: Any, log_ratio: Callable[[float], float]) -> float:
    """ln of the mean of a ratio that has one peak in the amplitude, by the midpoint rule about that peak."""
    if not isinstance(prior, Mapping):
        return log_ratio(float(prior))
    if "choice" in prior:
        return float(logsumexp([log_ratio(float(each)) for each in prior["choice"]])) - math.log(
            len(prior["choice"])
        )

    def at(fraction: float) -> float:
        return log_ratio(value_at("amplitude", prior, lambda _: fraction))

    def between(low: float, high: float) -> tuple[Floats, Floats]:
        fractions = low + (high - low) * (np.arange(_NODES) + 0.5) / _NODES
        return fractions, np.array([at(fraction) for fraction in fractions])

    fractions, logs = between(0, 1)
    near = fractions[logs > logs.max() - _NEGLIGIBLE]
    low, high = max(near[0] - 1 / _NODES, 0), min(near[-1] + 1 / _NODES, 1)
    return float(logsumexp(between(low, high)[1])) + math.log((high - low) / _NODES)
