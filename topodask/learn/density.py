"""A posterior over parameters, from a classifier of boxes of them: Eq. 35 of docs/methods.md."""

import dataclasses
import math
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter

from ..aliases import Array, Arrays, Floats, Integers

CELLS_A_SIDE = {1: 200, 2: 48, 3: 16, 4: 9}
"""Of the grid on which it is given, by the number of parameters."""

_MOST_CALIBRATED = 3000
_BLUR_BOUNDS, _POWER_BOUNDS, _DOUBT_BOUNDS = (0.15, 20), (0.05, 8), (1e-4, 0.999)
_MOST_MARGIN = 0.02  # of the range, beyond the outermost values
_TINY = 1e-12  # so that no cell is impossible
_PREFIX = "density/"


def boxes_of(values: Floats, count: int) -> Integers:
    """The box of each row (n, parameter), among at most `count` equally full ones. Equal rows share one."""
    boxes, spans = np.zeros(len(values), np.int64), np.ptp(values, axis=0)

    def divide(rows: Integers, first: int, count: int) -> None:
        boxes[rows], extents = first, np.ptp(values[rows], axis=0) / spans
        if count > 1 and extents.any():
            along = values[rows, extents.argmax()]
            distinct, sizes = np.unique(along, return_counts=True)
            shares = np.cumsum(sizes)[:-1] / len(rows)
            cut = abs(shares - count // 2 / count).argmin()
            lower = int(np.clip(round(shares[cut] * count), 1, count - 1))
            divide(rows[along <= distinct[cut]], first, lower)
            divide(rows[along > distinct[cut]], first + lower, count - lower)

    divide(np.arange(len(values)), 0, count)
    return boxes


@dataclasses.dataclass(frozen=True, eq=False)
class Density:
    """Cells of the grid are flat, in C's order."""

    edges: Floats  # (parameter, edge)
    counts: Floats  # (box, cell): where the training skies lie
    prior: Floats  # their share in each cell. It is smooth, since their values are only a sample
    shape: Floats  # the blur, in widths of a box; the power; and the share of doubt

    @classmethod
    def of_training(cls, values: Floats, boxes: Integers, trained: Array | bool = True) -> Self:
        """All `values` give the prior. The boxes hold only those that the classifier was `trained` on."""
        ranges = []
        for distinct in map(np.unique, values.T):
            margin = np.ptp(distinct) * min(1 / (len(distinct) - 1), _MOST_MARGIN)
            ranges.append(
                (max(distinct[0] - margin, 0 if distinct[0] >= 0 else -np.inf), distinct[-1] + margin)
            )
        edges = np.array([np.linspace(*own, CELLS_A_SIDE[len(ranges)] + 1) for own in ranges])
        members = ((boxes == box) & trained for box in range(boxes.max() + 1))
        counts = np.array([np.histogramdd(values[own], edges)[0] for own in members])
        # The more distinct values there are, and the more they crowd, the less they are smoothed.
        spreads = np.ptp(np.quantile(values, [0.1, 0.9], axis=0), axis=0) / (edges[:, 1] - edges[:, 0])
        share = len(np.unique(values, axis=0)) ** (-1 / (len(edges) + 1)) / len(edges)
        prior = gaussian_filter(np.histogramdd(values, edges)[0], share * spreads).ravel() + _TINY
        return cls(edges, counts.reshape(len(counts), -1), prior / prior.sum(), np.array([1.0, 1.0, 0.01]))

    def to_arrays(self) -> Arrays:
        return {_PREFIX + field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """It takes its own entries out of `arrays`."""
        return cls(*(arrays.pop(_PREFIX + field.name) for field in dataclasses.fields(cls)))

    @property
    def sides(self) -> tuple[int, ...]:
        return len(self.edges) * (self.edges.shape[1] - 1,)

    @property
    def centres(self) -> Floats:
        return (self.edges[:, 1:] + self.edges[:, :-1]) / 2

    @property
    def cell_volume(self) -> float:
        return float(np.prod(self.edges[:, 1] - self.edges[:, 0]))

    def _blurred(self, blur: float) -> Floats:
        width = blur * self.sides[0] / len(self.counts) ** (1 / len(self.edges))
        blurred = gaussian_filter(self.counts.reshape(-1, *self.sides), [0, *len(self.edges) * [width]])
        return blurred.reshape(self.counts.shape) + _TINY

    def masses(self, probabilities: Floats) -> Floats:
        """(n, cell), from the classifier's (n, box)."""
        blur, power, doubt = self.shape
        blurred = self._blurred(blur)
        ratios = probabilities / blurred.sum(axis=1) @ (blurred / blurred.sum(axis=0))
        masses = self.prior * (ratios / ratios.max(axis=1, keepdims=True)) ** power
        return (1 - doubt) * masses / masses.sum(axis=1, keepdims=True) + doubt * self.prior

    def cells_of(self, values: Floats) -> Integers:
        """Of rows (n, parameter); −1 beyond the grid."""
        places = np.floor((values - self.edges[:, 0]) / (self.edges[:, 1] - self.edges[:, 0])).astype(int)
        is_inside = ((places >= 0) & (places < self.sides)).all(axis=1)
        return np.where(is_inside, np.ravel_multi_index(tuple(places.T), self.sides, mode="clip"), -1)

    def calibrated(self, probabilities: Floats, values: Floats) -> Density:
        """With the `shape` that makes these skies likeliest. The classifier must not have seen them."""
        from scipy.optimize import minimize

        step = math.ceil(len(values) / _MOST_CALIBRATED)
        cells = self.cells_of(values[::step])
        probabilities, cells = probabilities[::step][cells >= 0], cells[cells >= 0]

        def loss(logs: Array) -> float:
            masses = dataclasses.replace(self, shape=np.exp(logs)).masses(probabilities)
            return float(-np.log(masses[np.arange(len(cells)), cells]).mean())

        bounds = np.log([_BLUR_BOUNDS, _POWER_BOUNDS, _DOUBT_BOUNDS])
        found = minimize(loss, np.log(self.shape), method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5})
        return dataclasses.replace(self, shape=np.exp(found.x))

    def marginals(self, masses: Floats) -> list[Floats]:
        """For each parameter, (n, its cell)."""
        grid, axes = masses.reshape(-1, *self.sides), range(1, len(self.sides) + 1)
        return [grid.sum(axis=tuple(other for other in axes if other != axis)) for axis in axes]
