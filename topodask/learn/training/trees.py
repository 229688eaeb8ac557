"""The backends of the forest and of XGBoost."""

import concurrent.futures
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import distributed
import numpy as np

from ... import background
from ...aliases import Array, Arrays
from ...errors import TopodaskError
from ...resources import current_capacity
from ...skies import schema
from .. import costs, trees
from ..classifier import SCANS_A_TASK, Design
from ..features import feature_map
from ..splits import shuffled_ranks
from .checks import count_blocks
from .job import Fit, Job
from .kinds import DEFAULT_BACKEND, KINDS
from .rows import Rows
from .workers import task

# A task of trees is long beside Dask's overhead, and short enough that the workers finish together.
_SECONDS_A_TASK = 0.25
_FEWEST_TREES_A_TASK = 2


class Features(NamedTuple):
    values: da.Array  # (n, feature)
    rows: Rows  # the skies that the trees train on
    fitted: Arrays  # what the feature map learned
    notes: list[str]

    def fit(self, arrays: Arrays, *notes: str) -> Fit:
        return Fit(arrays | self.fitted, notes=[*self.notes, *notes])


def training_features(job: Job) -> Features:
    """Fit the feature map if it learns anything, and apply it lazily."""
    rows, fitted, notes = job.training, dict[str, Any](), list[str]()
    if job.design.scans and schema.is_ideal(job.skies):
        from .invariant import learn_templates

        fitted, _, rows, notes = learn_templates(job)
    elif job.design.scans:
        notes = ["no templates were learned: a masked sky cannot be turned back to its aligned frame"]
    make = feature_map(job.design, fitted)
    values = da.blockwise(
        operator.call,
        "nc",
        *(dask.delayed(make, traverse=False), None),
        *(rows.alm.rechunk({0: SCANS_A_TASK}) if job.design.scans else rows.alm, "nfl"),
        new_axes={"c": make.count},
        concatenate=True,
        token="make-columns",
        meta=np.empty((0, 0), np.float32),
    )
    return Features(values, rows, fitted, notes)


def require_room(job: Job) -> None:
    """Refuse features that one worker cannot hold."""
    kind = KINDS[job.kind]
    (other,) = kind.backends.keys() - {DEFAULT_BACKEND}
    current_capacity().require(
        f"{job.kind} on {len(job.training):,} skies",
        kind.cost(job.design, len(job.training)).memory,
        f"lower lmax or the number of skies, or choose backend={other!r}",
    )


def _grow_trees(columns: Array, truth: Array, design: Design, numbers: range, jobs: int) -> Arrays:
    return trees.forest_arrays(
        trees.new_forest(design, numbers).set_params(n_jobs=jobs).fit(columns.T, truth)
    )


def forest(job: Job) -> Fit:
    """Every worker holds all the features and grows some of the trees."""
    require_room(job)
    features = training_features(job)
    # A split scans one feature, so the matrix is gathered with each feature contiguous.
    columns = job.hold(features.values.T.rechunk(-1)).to_delayed().item()
    truth = dask.delayed(features.rows.truth)
    total = job.design.settings["n_estimators"]
    batch = round(_SECONDS_A_TASK / costs.tree_seconds(job.design, len(features.rows)))
    jobs = current_capacity().threads
    batch = max(batch, _FEWEST_TREES_A_TASK) * jobs
    batches = [range(total)[start : start + batch] for start in range(0, total, batch)]
    parts = [
        task("grow-trees", _grow_trees, columns, truth, job.design, numbers, jobs) for numbers in batches
    ]
    return features.fit(trees.join_forests(dask.compute(*parts)))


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
    return features.fit(trees.join_forests(map(trees.forest_arrays, voters.estimators_)))


def _boost(features: Array, truth: Array, design: Design) -> Arrays:
    import xgboost

    bins, step = design.settings["max_bin"], costs.sketch_step(design, len(features))
    edges = xgboost.QuantileDMatrix(features[::step], max_bin=bins) if step > 1 else None
    matrix = xgboost.QuantileDMatrix(features, truth, max_bin=bins, ref=edges)
    rounds = design.settings["n_estimators"]
    return trees.booster_arrays(xgboost.train(trees.booster_parameters(design), matrix, rounds))


def booster(job: Job) -> Fit:
    """One task holds all the features."""
    require_room(job)
    features = training_features(job)
    matrix = job.hold(features.values.rechunk(-1)).to_delayed().item()
    return features.fit(task("train-xgboost", _boost, matrix, features.rows.truth, job.design).compute())


def shared_booster(job: Job) -> Fit:
    """xgboost.dask: each worker keeps its blocks, and they exchange histograms over ports of their own."""
    import xgboost.dask
    from xgboost.collective import Config

    client = distributed.get_client()
    features = training_features(job)
    values = job.hold(features.values)
    distributed.wait(values)
    holders = {address for addresses in client.who_has(values).values() for address in addresses}
    tracker = Config(tracker_host_ip=distributed.comm.get_address_host(client.scheduler.address))
    parameters = trees.booster_parameters(job.design) | {"n_jobs": current_capacity().threads}
    bins, rounds = job.design.settings["max_bin"], job.design.settings["n_estimators"]
    truth = da.from_array(features.rows.truth, chunks=values.chunks[:1])

    def boost() -> Any:
        matrix = xgboost.dask.DaskQuantileDMatrix(client, values, truth, max_bin=bins)
        return xgboost.dask.train(client, parameters, matrix, rounds, coll_cfg=tracker)["booster"]

    note = "trained by xgboost.dask: the result depends slightly on how the skies lay on the workers"
    return features.fit(trees.booster_arrays(_unless_a_worker_leaves(client, holders, boost)), note)


def _unless_a_worker_leaves(client: distributed.Client, workers: set[str], work: Callable[[], Any]) -> Any:
    """Run `work`. xgboost.dask cannot recover from the loss of a worker, and may wait for it for ever."""
    outcome = background.start(work)
    while True:
        ended = bool(concurrent.futures.wait([outcome], timeout=1).done)
        if ended and not outcome.exception():
            return outcome.result()
        if lost := workers - client.nthreads().keys():
            raise TopodaskError(
                f"xgboost.dask lost the worker at {min(lost)} and cannot go on without it; train again,"
                " or use the default backend, which survives this"
            )
        if ended:
            outcome.result()
