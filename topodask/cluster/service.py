"""Starting, describing and stopping a cluster whose scheduler has a process of its own."""

import contextlib
import getpass
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from ..resources import GPU, LOOPBACK
from . import slurm
from .folder import ClusterFolder, last_line
from .settings import POOL_RESOURCES, ClusterError

_STOP_SECONDS = 60


def start(profile: Path, folder: ClusterFolder, *, lasting: bool) -> subprocess.Popen[bytes]:
    """Start a scheduler and return once it serves. Unless `lasting`, it ends when this process does."""
    # The scheduler of a driver that has just died needs a moment to notice, and some more to cancel its jobs.
    if not folder.sweep(timeout=3) and (folder.contact() or not folder.sweep(timeout=_STOP_SECONDS)):
        raise ClusterError(f"cluster {folder.name} is running already; see `topodask cluster status`")
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    life = "lasting" if lasting else "attached"
    with folder.log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "topodask.cluster.serve", profile, folder.path, life],
            stdin=subprocess.DEVNULL if lasting else subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | _jobqueue_variable(),
            start_new_session=True,  # an interrupt in a notebook or a closed terminal must not reach it
        )
    try:
        while (folder.published() or {}).get("pid") != process.pid:
            if process.poll() is not None:
                cause = last_line(folder.log).removeprefix("Error: ")
                raise ClusterError(f"the cluster did not start: {cause}. Log: {folder.log}")
            time.sleep(0.05)
    except BaseException:
        end(process, folder)
        raise
    return process


def _jobqueue_variable() -> dict[str, str]:
    """What this process has set of dask-jobqueue's configuration, as Dask hands it to a child."""
    import dask

    return {
        "DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize({"jobqueue": dask.config.get("jobqueue", {})})
    }


def end(process: subprocess.Popen[bytes], folder: ClusterFolder) -> None:
    """End a scheduler that this process started, and clear what it leaves if it was killed."""
    process.terminate()
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    if folder.keys.exists() or process.returncode:
        folder.sweep(timeout=0)


def stop(folder: ClusterFolder) -> None:
    """Stop a cluster that any process started, and return once its jobs have left the queue."""
    if contact := folder.contact():
        with contextlib.suppress(OSError):  # it may be stopping already
            _ask(folder, contact, "stop_cluster")
    if not folder.sweep(timeout=_STOP_SECONDS):
        host = contact["host"] if contact else "its host"
        raise ClusterError(f"cluster {folder.name} does not answer; stop it from {host}. Log: {folder.log}")
    folder.workers.cancel_and_wait()


def _ask(folder: ClusterFolder, contact: dict[str, Any], question: str, **arguments: Any) -> Any:
    import asyncio

    from distributed import rpc

    async def call() -> Any:
        connection = folder.security().get_connection_args("client")
        async with rpc(contact["address"], connection_args=connection, timeout=10) as scheduler:
            return await getattr(scheduler, question)(**arguments)

    return asyncio.run(call())


def dashboard_link(contact: dict[str, Any]) -> str:
    """The dashboard's address on the scheduler's own machine, or at the near end of the tunnel."""
    return f"http://{LOOPBACK}:{contact['dashboard_port']}{contact.get('dashboard_page', '/status')}"


def tunnel_line(contact: dict[str, Any]) -> str:
    """How to reach the dashboard from another machine."""
    port = contact["dashboard_port"]
    return f"Tunnel:    ssh -N -L {port}:{LOOPBACK}:{port} {getpass.getuser()}@{contact['host']}"


def job_lines(folder: ClusterFolder) -> list[str]:
    """The state of a cluster's jobs in SLURM's queue: a line for each driver, and one for each pool."""
    try:
        drivers, workers = folder.drivers.queued("driver"), folder.workers.queued()
    except ClusterError as error:
        return [f"Queue:     unknown ({error})"]
    lines = [f"Driver:    job {job.id.number}, {_state(job, with_start=True)}" for job in drivers]
    for pool in POOL_RESOURCES:
        if states := Counter(_state(job, with_start=False) for job in workers if job.name.endswith(pool)):
            lines.append(f"{pool.upper()} jobs:  " + ", ".join(f"{n} {state}" for state, n in states.items()))
    return lines


def _state(job: slurm.QueuedJob, *, with_start: bool) -> str:
    if job.state != "PENDING":
        return job.state.lower()
    start = f", expected to start at {job.start}" if with_start and job.start[0].isdigit() else ""
    return f"waiting ({job.reason}){start}"


def describe(folder: ClusterFolder) -> list[str]:
    """How to reach a running cluster, and what it has."""
    if not (contact := folder.contact()):
        raise ClusterError(f"cluster {folder.name} is not running; `topodask cluster start` starts one")
    try:
        identity = _ask(folder, contact, "identity", n_workers=-1)
    except OSError:
        raise ClusterError(
            f"cluster {folder.name} on {contact['host']} does not answer. Log: {folder.log}"
        ) from None
    workers = identity["workers"].values()
    with_gpu = sum(GPU in worker["resources"] for worker in workers)
    busy = sum(bool(worker["metrics"].get("task_counts", {}).get("executing")) for worker in workers)
    return [
        f"Cluster:   {folder.name}, process {contact['pid']} on {contact['host']}",
        f"Attach:    --cluster {folder.name}, or td.connect({folder.name!r})",
        f"Scheduler: {contact['address']}, also in {folder.scheduler_file}",
        f"Dashboard: {dashboard_link(contact)}",
        tunnel_line(contact),
        f"Workers:   {len(workers)} ({busy} busy, {with_gpu} with a GPU)",
        *job_lines(folder),
        f"Logs:      {folder.path}",
    ]
