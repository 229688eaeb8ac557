"""The features that trees train on, and the backends of XGBoost."""

import concurrent.futures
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
from .job import Fit, Job
from .kinds import DEFAULT_BACKEND, KINDS
from .rows import Rows
from .workers import task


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


def require_room(job: Job, backend: str = DEFAULT_BACKEND) -> None:
    """Refuse features that one worker cannot hold."""
    kind = KINDS[job.kind]
    current_capacity().require(
        f"{job.kind} on {len(job.training):,} skies",
        kind.cost_of(backend)(job.design, len(job.training)).memory,
        f"lower lmax or the number of skies, or choose backend={kind.spread_backend!r}",
    )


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
