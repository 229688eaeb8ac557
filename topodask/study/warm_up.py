"""Running CAMB and compiling a study's kernels beforehand, each on one worker.

Left to the stages, every worker would compile every kernel, and wait for CAMB. Here each makes a tiny call,
and the others later load its result from Numba's cache. On a warm cache that takes a moment.
"""

from collections.abc import Callable
from typing import Any

import distributed
import numpy as np

from ..cosmology.parameters import Cosmology
from ..cosmology.transfer import transfer_functions
from ..geometry.manifolds import manifold
from ..inference.so3.orientations import Template, average_over_orientations
from ..inference.so3.peaks import log_mean_exp
from ..inference.so3.wigner import euler_grid
from ..learn.forest.bins import Bins
from ..learn.forest.growth import Binned, grow_trees
from ..learn.forest.votes import vote
from ..learn.settings import ForestSettings
from ..resources import current_capacity, current_client
from ..skies.simulate import simulate
from ..sphere.blocks import BlockMatrix, QuadraticForm
from ..sphere.harmonics import LMIN, real_size
from ..sphere.rotation import rotate_real
from ..theory.covariance import real_covariance
from .spec import Study

_SIZE = real_size(LMIN)


class WarmUp:
    """It starts with the kernels that need no CAMB, longest first, while the caller makes its plan.

    It serves workers on this machine alone: a site's jobs start together, with nothing else to do.
    """

    def __init__(self, study: Study) -> None:
        self._study, self._futures = study, list[distributed.Future]()
        self._client = current_client() if current_capacity().is_here else None
        experiments = study.experiments.values()
        models = [model for experiment in experiments for model in experiment.models.values()]
        scans = any(model.get("features") == "invariant" for model in models) or any(
            experiment.bayes_limit and experiment.rotation == "random" for experiment in experiments
        )
        peaks = self._start(_peaks) if scans else None
        rotates = scans or any(experiment.rotation != "none" for experiment in experiments)
        rotations = self._start(_rotations) if rotates else None
        if any(model["kind"] == "forest" for model in models):
            self._start(_forest)
        if scans:
            self._start(_orientations, peaks, rotations)

    def finish(self) -> None:
        """Add CAMB and what needs it, and wait for all. A failure is left for its stage to report."""
        cosmology, datasets = self._study.cosmology, self._study.datasets.values()
        camb = self._start(_camb, cosmology, max(dataset.lmax for dataset in datasets))
        self._start(_covariance, cosmology, camb)
        if any(each.method == "modes" for dataset in datasets for each in dataset.classes.values()):
            self._start(_mode_sum, cosmology, camb)
        if self._client:
            distributed.wait(self._futures)

    def _start(self, call: Callable[..., None], *arguments: Any) -> distributed.Future | None:
        if self._client is None:
            return None
        self._futures.append(self._client.submit(call, *arguments, pure=False))
        return self._futures[-1]


def _peaks() -> None:
    grid = euler_grid(2 * LMIN, 1, None)
    log_mean_exp(np.zeros(grid.shape, np.float32), grid)


def _rotations() -> None:
    for precision in (np.float32, np.float64):
        rotate_real(np.ones((1, _SIZE), precision), np.ones(3))


def _orientations(*after: None) -> None:
    matrix = BlockMatrix(_SIZE, [np.arange(_SIZE)], [np.diag(np.arange(1.0, _SIZE + 1))])
    average_over_orientations(np.ones((1, _SIZE), np.float32), [Template(QuadraticForm(matrix, 0), LMIN)])


def _forest() -> None:
    values, truth = np.eye(2, dtype=np.float32), np.arange(2)
    bins = Bins.of(values)
    trees = grow_trees(Binned.of(bins, bins(values), truth), ForestSettings().model_dump(), 0, range(1))
    vote(trees, values, 2)


def _camb(cosmology: Cosmology, lmax: int) -> None:
    transfer_functions(cosmology, lmax)


def _covariance(cosmology: Cosmology, *after: None) -> None:
    real_covariance(manifold("E1", L=1), cosmology, LMIN)


def _mode_sum(cosmology: Cosmology, *after: None) -> None:
    torus = {"torus": manifold("E1", L=0.05)}
    simulate(torus, n=1, lmax=LMIN, seed=0, cosmology=cosmology, method="modes").compute(scheduler="sync")
