"""The process that holds a scheduler and its workers: `python -m topodask.cluster.serve PROFILE FOLDER LIFE`.

With LIFE "attached" it ends when its standard input closes, as happens when its parent ends in any way.
So even a driver that is killed leaves no job and no key.
"""

import asyncio
import json
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import dask
from distributed import Scheduler
from distributed.core import Status

from ..errors import TopodaskError
from ..resources import LOOPBACK
from . import slurm
from .dashboard import status_page
from .folder import ClusterFolder
from .local import any_free_port, local_cluster
from .pool import Pool
from .profile import Profile, load_profile
from .scheduler import scheduler_options
from .settings import ClusterError, dask_settings, publish_capacity

_STEP = 0.5  # seconds


@asynccontextmanager
async def _scheduler(profile: Profile, folder: ClusterFolder) -> AsyncIterator[Scheduler]:
    if profile.slurm is None:
        async with local_cluster(profile, folder.security(), asynchronous=True) as cluster:
            yield cluster.scheduler
        return
    interface = profile.slurm.jobqueue.get("interface")
    async with Scheduler(
        host=None if interface else socket.gethostbyname(socket.gethostname()),
        interface=interface,
        port=0,
        protocol="tls",
        security=folder.security(),
        dashboard_address=f"{LOOPBACK}:{profile.dashboard_port}",
        **scheduler_options(),
    ) as scheduler:
        yield scheduler


def _pools(profile: Profile, scheduler: Scheduler, folder: ClusterFolder) -> list[Pool]:
    pools = []
    for kind, options in profile.pools.items():
        (options.log_directory or folder.path).mkdir(parents=True, exist_ok=True)
        pools.append(Pool(kind, options, scheduler, folder))
        try:
            slurm.check(pools[-1].script)
        except ClusterError as error:
            raise ClusterError(f"SLURM would not take a {kind.upper()} job: {error}") from None
    if pools:
        folder.has_jobs.touch()
    return pools


async def _serve(profile: Profile, folder: ClusterFolder, *, attached: bool) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def parent_ended() -> None:
        loop.remove_reader(sys.stdin)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    if attached:
        loop.add_reader(sys.stdin, parent_ended)

    async with _scheduler(profile, folder) as scheduler:
        publish_capacity(scheduler, profile)
        scheduler.handlers["stop_cluster"] = lambda: stop.set()
        pools = _pools(profile, scheduler, folder)
        contact = {"address": scheduler.address, "host": socket.gethostname(), "pid": os.getpid()}
        dashboard = {"dashboard_port": scheduler.http_server.port, "dashboard_page": status_page(scheduler)}
        folder.publish(contact | dashboard)
        while not stop.is_set() and scheduler.status == Status.running:
            for pool in pools:
                await pool.step()
            await asyncio.wait([waiting := asyncio.create_task(stop.wait())], timeout=_STEP)
            waiting.cancel()
        folder.scheduler_file.unlink()


def main(profile_file: str, path: str, life: str) -> None:
    """Serve until told to stop, then cancel the jobs and remove the keys."""
    profile, folder = load_profile(profile_file), ClusterFolder(Path(path))
    with folder.lock.acquire(timeout=5), any_free_port():
        try:
            folder.clear()
            folder.make_keys()
            settings: dict[str, object] = {}
            dask.config.set(dask_settings(profile) | folder.tls_settings(), config=settings)
            dask.config.update(dask.config.config, settings)
            folder.settings_file.write_text(json.dumps(settings, indent=2, ensure_ascii=False), "utf-8")
            asyncio.run(_serve(profile, folder, attached=life == "attached"))
        finally:
            folder.clear()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except TopodaskError as failure:
        sys.exit(f"Error: {failure}")
