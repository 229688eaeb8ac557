"""The private parts of Dask and xarray that topodask uses. A failure here names the one that has changed."""

import time

import numpy as np
import pytest
import xarray as xr
from distributed import Client, Event, LocalCluster
from distributed.stealing import WorkStealing

from topodask import dask_internals, xarray_internals


def eventually(condition, changed):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, f"this has changed in distributed: {changed}"
        time.sleep(0.02)


@pytest.fixture
def client():
    options = {"extensions": dask_internals.scheduler_extensions(stealing=True)}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs=options, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_waiting_tasks_are_listed_by_kind_and_can_be_failed(client):
    scheduler = client.cluster.scheduler
    future = client.submit(abs, -1, resources={"GPU": 1})
    eventually(lambda: dask_internals.waiting_tasks(scheduler, "GPU"), "Scheduler.unrunnable")
    assert not dask_internals.waiting_tasks(scheduler, None), "TaskState.resource_restrictions"

    async def fail():
        dask_internals.fail_tasks(scheduler, dask_internals.waiting_tasks(scheduler, "GPU"), KeyError("ours"))

    client.sync(fail)
    assert isinstance(future.exception(30), KeyError), "Scheduler.transition to 'erred'"


def test_running_and_queued_tasks_are_listed_and_can_be_failed(client):
    scheduler, gate = client.cluster.scheduler, Event()
    workers = scheduler.workers.values()
    futures = client.map(lambda _: gate.wait(), range(8))
    eventually(lambda: dask_internals.assigned_tasks(workers, None), "WorkerState.processing")
    eventually(lambda: dask_internals.waiting_tasks(scheduler, None), "Scheduler.queued")
    eventually(lambda: list(dask_internals.running_times(workers, None)), "WorkerState.executing")

    async def fail():
        tasks = dask_internals.waiting_tasks(scheduler, None) + dask_internals.assigned_tasks(workers, None)
        dask_internals.fail_tasks(scheduler, tasks, KeyError("ours"))

    client.sync(fail)
    gate.set()
    assert all(isinstance(each.exception(30), KeyError) for each in futures), (
        "Scheduler.transition to 'erred'"
    )


def test_a_running_task_sees_that_it_was_cancelled(client, tmp_path):
    def run_until_cancelled():
        if not dask_internals.is_cancelled():
            (tmp_path / "started").touch()
        for _ in range(1500):
            if dask_internals.is_cancelled():
                (tmp_path / "noticed").touch()
                break
            time.sleep(0.02)

    future = client.submit(run_until_cancelled)
    eventually((tmp_path / "started").exists, "Worker.get_current_task or Worker.state.tasks")
    future.cancel()
    eventually((tmp_path / "noticed").exists, "the state of a cancelled task")


def test_any_task_can_be_stolen(client):
    scheduler = client.cluster.scheduler
    stealing = scheduler.extensions["stealing"]
    large = client.submit(np.zeros, 10**6)
    small = client.submit(len, large)
    small.result()
    task = scheduler.tasks[small.key]
    task.dependencies.copy().pop().nbytes = 10**15  # far too costly for Dask to move
    assert WorkStealing.steal_time_ratio(stealing, task) == (None, None), "WorkStealing.steal_time_ratio"
    assert stealing.steal_time_ratio(task)[1] == len(stealing.stealable[next(iter(scheduler.workers))]) - 1
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.extensions["stealing"].balance())


def test_the_lock_is_the_one_under_which_xarray_reads_netcdf(tmp_path):
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "a.nc", engine="netcdf4")
    with xr.backends.NetCDF4DataStore.open(tmp_path / "a.nc") as store:
        assert store.lock is xarray_internals.NETCDF_LOCK, "xarray's NETCDF4_PYTHON_LOCK"


def test_a_variable_keeps_its_texts():
    texts = np.array(["text"] * 3, object)
    assert xarray_internals.uncopied_variable("sample", texts).data is texts, "Variable's fastpath"
