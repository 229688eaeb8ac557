"""The backends of the forest."""

import math
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from ...aliases import Array, Arrays
from ...resources import current_capacity
from .. import costs, trees
from ..classifier import Design
from ..forest.bins import EDGES, Bins, sampled_rows
from ..forest.growth import Binned, grow_trees
from ..forest.scikit_trees import arrays_of
from ..forest.trees import join
from ..splits import shuffled_ranks
from .checks import count_blocks
from .job import Fit, Job
from .kinds import SCIKIT_BACKEND
from .trees import Features, require_room, training_features
from .workers import one_by_one, task

# A task of trees is long beside Dask's overhead, and short enough that the workers finish together.
_SECONDS_A_TASK = 0.25
_FEWEST_TREES_A_TASK = 2


def _in_batches(design: Design, seconds_a_tree: float, grow: Callable[..., Arrays], *data: Any) -> Arrays:
    """Spread the trees over the workers, as calls of `grow(*data, design, numbers, threads)`."""
    total, threads = design.settings["n_estimators"], current_capacity().threads
    size = max(round(_SECONDS_A_TASK / seconds_a_tree), _FEWEST_TREES_A_TASK) * threads
    batches = [range(total)[start : start + size] for start in range(0, total, size)]
    parts = [task("grow-trees", grow, *data, design, numbers, threads) for numbers in batches]
    return join(one_by_one(parts))


def _find_bins(sample: Array) -> Array:
    return np.stack(Bins.of(sample))


def _to_bins(values: Array, bins: Array) -> Array:
    return Bins(*bins)(values)


def _lay_out(bins: Array, by_feature: Array, truth: Array) -> Binned:
    return Binned.of(Bins(*bins), by_feature, truth)


def _binned(job: Job, features: Features) -> Any:
    """The training set as a delayed `Binned`, whose bytes the workers hold."""
    values, truth = features.values, features.rows.truth
    bins = da.blockwise(
        _find_bins,
        "pce",
        *(values[sampled_rows(truth, values.shape[1])].rechunk(-1), "nc"),
        new_axes={"p": len(Bins._fields), "e": EDGES},
        concatenate=True,
        token="find-bins",
        meta=np.empty((0, 0, 0), np.float32),
    )
    # No block can be binned until the last is made. Small ones wait. Large ones are dropped and made again.
    if values.nbytes > costs.MOST_WAITING_BYTES and not job.design.scans:
        bins = da.from_array(bins.compute(), chunks=-1)
    by_feature = da.blockwise(
        _to_bins,
        "cn",
        *(values, "nc"),
        *(bins, "pce"),
        concatenate=True,
        token="bin-columns",
        meta=np.empty((0, 0), np.uint8),
    )
    held = job.hold_all(bins, by_feature.rechunk(-1))
    return task("lay-out-bins", _lay_out, *(array.to_delayed().item() for array in held), truth)


def _grow(data: Binned, design: Design, numbers: range, threads: int) -> Arrays:
    return grow_trees(data, design.settings, design.seed, numbers, threads)


def forest(job: Job) -> Fit:
    """Every worker holds all the features, a byte each, and grows some of the trees."""
    require_room(job)
    features = training_features(job)
    seconds = costs.tree_seconds(job.design, len(features.rows))
    return features.fit(_in_batches(job.design, seconds, _grow, _binned(job, features)))


def _grow_in_scikit(columns: Array, truth: Array, design: Design, numbers: range, threads: int) -> Arrays:
    return arrays_of(
        trees.new_scikit_forest(design, numbers).set_params(n_jobs=threads).fit(columns.T, truth)
    )


def scikit_forest(job: Job) -> Fit:
    """Every worker holds all the features, unbinned, and scikit-learn grows some of the trees."""
    require_room(job, SCIKIT_BACKEND)
    features = training_features(job)
    # A split scans one feature, so the matrix is gathered with each feature contiguous.
    columns = job.hold(features.values.T.rechunk(-1))
    data = columns.to_delayed().item(), dask.delayed(features.rows.truth)
    seconds = costs.scikit_tree_seconds(job.design, len(features.rows))
    return features.fit(_in_batches(job.design, seconds, _grow_in_scikit, *data))


def blockwise_forest(job: Job) -> Fit:
    """dask-ml grows a share of the trees on each block of skies."""
    from dask_ml.ensemble import BlockwiseVotingClassifier

    features = training_features(job)
    design, truth = job.design, features.rows.truth
    total, blocks = design.settings["n_estimators"], count_blocks(design, truth)
    # A dataset is sorted by class, and a block that lacks one would vote against it. So rows are dealt out.
    block_of_row = shuffled_ranks(truth, np.arange(len(truth)), design.seed)[0] % blocks
    order, sizes = np.argsort(block_of_row, kind="stable"), tuple(np.bincount(block_of_row).tolist())
    voters = BlockwiseVotingClassifier(
        trees.new_forest(design).set_params(
            n_estimators=math.ceil(total / blocks), n_jobs=current_capacity().threads
        ),
        voting="soft",
        classes=range(design.n_classes),
    )
    voters.fit(features.values[order].rechunk((sizes, -1)), da.from_array(truth[order], chunks=(sizes,)))
    # Every block grew as many trees, so the mean of their votes is the vote of one forest of them all.
    return features.fit(join(voter.arrays_ for voter in voters.estimators_))
