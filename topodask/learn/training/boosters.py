"""The backends of XGBoost."""

import concurrent.futures
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import distributed

from ... import background
from ...aliases import Array, Arrays
from ...errors import TopodaskError
from ...resources import current_capacity, idle_threads
from .. import trees
from ..classifier import Design
from .job import Fit, Job
from .trees import require_room, training_features
from .workers import compute_with_model, stop_if_cancelled, task


def _look_around() -> int:
    stop_if_cancelled("xgboost")
    return idle_threads()


def _boost(
    blocks: list[Array], truth: Array, design: Design, folder: Callable[[], Path]
) -> tuple[Arrays, list[str]]:
    from ..boosting import boost  # only a worker need import XGBoost

    return boost(blocks, truth, design, folder(), _look_around)


def booster(job: Job) -> Fit:
    """One task holds all the features."""
    resources = require_room(job)
    features = training_features(job)
    blocks = list(job.hold(features.values).to_delayed().ravel())
    with dask.annotate(resources=resources):
        training = task(
            "train-xgboost", _boost, blocks, features.rows.truth, job.design, job.checkpoint_folder()
        )
    arrays, notes = compute_with_model(training)
    return features.fit(arrays, *notes)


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

    def train() -> Any:
        matrix = xgboost.dask.DaskQuantileDMatrix(client, values, truth, max_bin=bins)
        return xgboost.dask.train(client, parameters, matrix, rounds, coll_cfg=tracker)["booster"]

    note = "trained by xgboost.dask: the result depends slightly on how the skies lay on the workers"
    return features.fit(trees.booster_arrays(_unless_a_worker_leaves(client, holders, train)), note)


def _unless_a_worker_leaves(client: distributed.Client, workers: set[str], work: Callable[[], Any]) -> Any:
    """Run `work`. xgboost.dask cannot recover from the loss of a worker, and may wait for it for ever."""
    outcome = background.start(work)
    while True:
        ended = bool(concurrent.futures.wait([outcome], timeout=1).done)
        if ended and not outcome.exception():
            return outcome.result()
        if lost := workers - client.nthreads().keys():
            _restart(client, workers)
            raise TopodaskError(
                f"xgboost.dask lost the worker at {min(lost)} and cannot go on without it; train again,"
                " or use the default backend, which survives this"
            )
        if ended:
            outcome.result()


def _restart(client: distributed.Client, workers: set[str]) -> None:
    """Those that are left. They may wait for the lost one in XGBoost, which has locked their addresses."""
    known = client.scheduler_info(n_workers=-1)["workers"]
    restartable = [address for address in workers & known.keys() if known[address]["nanny"]]
    client.restart_workers(restartable, raise_for_error=False)
