"""Training on worker processes, which are killed on purpose."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import distributed
import numpy as np
import pytest
from dask.system import CPU_COUNT
from distributed import Client, Event, LocalCluster, get_task_stream

import topodask as td
from topodask.learn.training.boosters import _unless_a_worker_leaves
from topodask.resources import idle_threads

pytestmark = pytest.mark.timeout(300)

ON_LOOPBACK_ALONE = ["unshare", "--user", "--map-root-user", "--net", "sh", "-ec"]
ON_LOOPBACK_ALONE += ['ip link set lo up; ip addr add 127.0.0.2/8 dev lo; exec "$@"', "sh"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def kill_the_worker_running(client, task, training):
    def running(dask_worker, task=task):
        return any(task in str(state.key) for state in dask_worker.state.executing) and os.getpid()

    while not (pids := [pid for pid in client.run(running).values() if pid]):
        assert not training.done(), training.result()
        time.sleep(0.01)
    os.kill(pids[0], signal.SIGKILL)


@pytest.mark.parametrize(("kind", "task"), [("forest", "grow-trees"), ("xgboost", "train-xgboost")])
def test_a_killed_worker_changes_nothing(client, toy_skies, kind, task):
    skies = toy_skies(contrast=1.3)
    settings = {"n_estimators": 2000} if kind == "forest" else {"n_estimators": 60}
    client.wait_for_workers(2)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(td.train, skies, kind, **settings)
        kill_the_worker_running(client, task, training)
        disturbed = training.result().predict_proba(skies)
    with dask.config.set(scheduler="threads"):
        np.testing.assert_array_equal(disturbed, td.train(skies, kind, **settings).predict_proba(skies))


def test_trees_grow_on_every_worker(client, toy_skies, monkeypatch):
    monkeypatch.setattr("topodask.learn.training.forests._SECONDS_A_TASK", 0)
    client.wait_for_workers(2)
    with get_task_stream(client) as stream:
        td.train(toy_skies(), "forest", n_estimators=60)
    assert len({task["worker"] for task in stream.data if "grow-trees" in str(task["key"])}) == 2


def test_a_task_counts_the_idle_workers_of_its_machine(client):
    client.wait_for_workers(2)
    first, second = client.nthreads()
    release = Event()
    busy = client.submit(release.wait, workers=[second])
    assert client.submit(idle_threads, workers=[first], pure=False).result() == 0
    release.set()
    busy.result()
    assert client.submit(idle_threads, workers=[first], pure=False).result() == min(1, CPU_COUNT - 1)
    assert idle_threads() == 0


@pytest.mark.slow
def test_a_task_that_keeps_killing_workers_fails_in_one_line(client, toy_skies):
    skies = toy_skies(10)
    fatal = skies.alm.data.rechunk(-1).map_blocks(lambda _: os._exit(1), meta=skies.alm.data._meta)
    allowed, client.cluster.scheduler.allowed_failures = client.cluster.scheduler.allowed_failures, 0
    with pytest.raises(td.TopodaskError, match="training forest failed: 1 workers died"):
        td.train(skies.copy(data={"alm": fatal}), "forest", n_estimators=2)
    client.cluster.scheduler.allowed_failures = allowed


@pytest.mark.slow
def test_xgboost_dask_matches_the_default_and_fails_clearly_without_a_worker(toy_skies, tmp_path):
    """xgboost.dask listens on every interface, so it runs where loopback is the only one."""
    if (
        not shutil.which("unshare")
        or subprocess.run([*ON_LOOPBACK_ALONE, "true"], capture_output=True).returncode
    ):
        pytest.skip("cannot make a network namespace")
    skies = toy_skies(400, contrast=2)
    np.savez(tmp_path / "skies.npz", alm=skies.alm.values, label=skies["label"].values.astype(str))
    script = Path(__file__).with_name("shared_booster_script.py")
    command = [*ON_LOOPBACK_ALONE, sys.executable, script, tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert finished.returncode == 0, finished.stderr
    found = json.loads((tmp_path / "found.json").read_text())
    shared, default = (td.load_model(tmp_path / name) for name in ("xgboost.dask", "default"))
    fresh = toy_skies(600, contrast=2, seed=1)
    assert shared.backend == "xgboost.dask"
    assert td.evaluate(default, fresh).accuracy > 0.85
    assert td.evaluate(shared, fresh).accuracy == pytest.approx(
        td.evaluate(default, fresh).accuracy, abs=0.02
    )
    assert "xgboost.dask lost the worker" in found["error"]
    assert found["accuracy afterwards"] == default.scores.accuracy


@pytest.mark.slow
def test_a_worker_that_waits_for_a_lost_one_can_train_again(tmp_path):
    (tmp_path / "two.yaml").write_text("local: {workers: 2, threads: 1}")
    with td.connect(tmp_path / "two.yaml") as client:
        lost, waiting = both = list(client.nthreads())

        def wait_there(address):
            return time.sleep(600) if distributed.get_worker().address == address else None

        def as_xgboost_does():
            with distributed.MultiLock(both, client):
                stuck = client.submit(wait_there, waiting, workers=waiting, allow_other_workers=True)
                while not any(client.processing([waiting]).values()):
                    time.sleep(0.05)
                client.retire_workers([lost])
                stuck.result()

        with pytest.raises(td.TopodaskError, match="lost the worker"):
            _unless_a_worker_leaves(client, set(both), as_xgboost_does)
        assert client.submit(abs, -1).result(timeout=20) == 1
        assert distributed.MultiLock(list(client.nthreads()), client).acquire(timeout=5)
