"""Where to draw next in the unit cube: Gaussians fitted to the heaviest points, and the prior itself."""

import math

import numpy as np

from ...aliases import Array, Floats

_PRIOR_SHARE = 0.1  # it keeps the weights bounded, and goes on looking for other peaks
_CENTRES = 200  # drawn by weight, so that the heaviest repeat
_NEIGHBOURS_A_DIMENSION, _LEAST_SHARE_OF_NEIGHBOURS = 3, 0.2
_REFITS, _FILLING_POWER = 2, 0.25
_LEAST_WIDTH = 1e-7  # priors round their values to 1e-9
_PILOT_DRAWS = 10_000  # which measure the Gaussians' share within the cube

# The kinds of Gaussian, as (share, factor on the width), all tuned. Narrow ones close in on a peak quickly,
# but only wide ones give an honest error.
_SEEKING = {"all": [(0.4, 1.1)], "neighbours": [(0.35, 1.2)]}
_SETTLED = {"all": [(0.5, 1.2)], "neighbours": [(0.25, 1.3), (0.2, 2.0)]}
_ON_A_LEAD, _ROUND_ON_A_LEAD = [(0.06, 0.4), (0.04, 0.12)], [(0.06, 0.04), (0.04, 0.012)]


class Mixture:
    """Fitted to weighted `points`: to them all, and to each one's neighbours, so as to follow ridges.

    While a peak is sought there are `leads`, on which narrow Gaussians try for one that is yet unresolved.
    """

    def __init__(self, points: Floats, weights: Floats, leads: Floats, rng: np.random.Generator) -> None:
        evenly = (np.arange(_CENTRES) + rng.random()) / _CENTRES
        chosen, counts = np.unique(
            np.searchsorted(np.cumsum(weights), evenly * weights.sum()), return_counts=True
        )
        centres, masses = points[chosen], counts / _CENTRES
        whole = _fitted(points[None], weights[None])
        means, factors = _local_fits(centres, masses)
        # One Gaussian is the smoothest fit to one peak, but falls between several.
        filled = min(1, float(masses @ _volumes(factors)) / _volumes(whole[1]).item()) ** _FILLING_POWER
        kinds = _SEEKING if len(leads) else _SETTLED
        parts = [(np.array([share * filled]), whole[0], width * whole[1]) for share, width in kinds["all"]]
        parts += [(share * masses, means, width * factors) for share, width in kinds["neighbours"]]
        for own, factor in ((_ON_A_LEAD, whole[1]), (_ROUND_ON_A_LEAD, np.eye(points.shape[1])[None])):
            parts += [
                (np.array([share / len(leads)]), lead[None], width * factor)
                for share, width in own
                for lead in leads
            ]
        shares, self._means, self._factors = map(np.concatenate, zip(*parts, strict=True))
        self._shares, self._inverses = shares / shares.sum(), np.linalg.inv(self._factors).swapaxes(1, 2)
        inside = _is_inside(self._from_gaussians(_PILOT_DRAWS, rng)).mean()
        self._heights = (1 - _PRIOR_SHARE) * self._shares / _volumes(self._factors) / inside

    def _from_gaussians(self, count: int, rng: np.random.Generator) -> Floats:
        chosen = rng.choice(len(self._means), count, p=self._shares)
        normals = rng.standard_normal((count, self._means.shape[1]))
        return self._means[chosen] + np.einsum("nij,nj->ni", self._factors[chosen], normals)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        points = rng.random((count, self._means.shape[1]))
        left = np.flatnonzero(rng.random(count) >= _PRIOR_SHARE)
        while len(left):
            points[left] = self._from_gaussians(len(left), rng)
            left = left[~_is_inside(points[left])]
        return points

    def density(self, points: Floats) -> Floats:
        whitened = (points - self._means[:, None]) @ self._inverses  # (Gaussian, point, axis)
        return _PRIOR_SHARE + self._heights @ np.exp(-np.einsum("kni,kni->kn", whitened, whitened) / 2)


def _is_inside(points: Floats) -> Array:
    return np.all((points >= 0) & (points < 1), axis=1)


def _fitted(groups: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean of each group (group, point, axis), and Cholesky's factor of its covariance."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    means = np.einsum("gp,gpi->gi", weights, groups)
    offsets = groups - means[:, None]
    covariances = (offsets * weights[..., None]).swapaxes(1, 2) @ offsets
    return means, np.linalg.cholesky(covariances + _LEAST_WIDTH**2 * np.eye(groups.shape[-1]))


def _volumes(factors: Floats) -> Floats:
    return np.prod(math.sqrt(2 * math.pi) * np.einsum("kii->ki", factors), axis=1)


def _local_fits(centres: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """`_fitted` to the nearest neighbours of each centre. Each fit gives the next its measure of nearness."""
    dimensions, offsets = centres.shape[1], centres - centres[:, None]
    count = max(_NEIGHBOURS_A_DIMENSION * (dimensions + 1), round(_LEAST_SHARE_OF_NEIGHBOURS * len(centres)))
    factors = np.eye(dimensions)[None]
    for _ in range(_REFITS):
        distances = np.square(offsets @ np.linalg.inv(factors).swapaxes(1, 2)).sum(axis=-1)
        nearest = distances.argsort(axis=1, kind="stable")[:, :count]
        means, factors = _fitted(centres[nearest], masses[nearest])
    return means, factors
