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
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import dask
from distributed import Scheduler
from distributed.core import Status

from ..errors import TopodaskError
from ..resources import LOOPBACK
from . import network, slurm
from .dashboard import status_page
from .folder import ClusterFolder
from .jobs import require_possible_pools
from .local import any_free_port, local_cluster
from .pool import Pool
from .profile import Profile, load_profile
from .scheduler import scheduler_options
from .settings import dask_settings, publish_capacity

_STEP = 0.5  # seconds


@asynccontextmanager
async def open_scheduler(profile: Profile, folder: ClusterFolder) -> AsyncIterator[Scheduler]:
    """A profile's scheduler, with its workers if they are local. The folder is `prepared`."""
    if profile.slurm is None:
        async with local_cluster(profile, folder.security(), asynchronous=True) as cluster:
            yield cluster.scheduler
        return
    async with Scheduler(
        protocol="tls",
        security=folder.security(),
        dashboard_address=f"{LOOPBACK}:{network.dashboard_port(profile.slurm, profile.dashboard_port)}",
        **network.scheduler_place(profile.slurm) | scheduler_options(),
    ) as scheduler:
        yield scheduler


@contextmanager
def prepared(profile: Profile, folder: ClusterFolder) -> Iterator[None]:
    """Hold a folder, with new keys and the workers' settings in it, and `clear` it at the end."""
    settings = dask_settings(profile) | folder.tls_settings()
    with folder.lock.held(patience=5), any_free_port(), dask.config.set(settings):
        try:
            folder.clear()
            folder.make_keys()
            nested: dict[str, object] = {}
            dask.config.set(settings, config=nested)
            folder.settings_file.write_text(json.dumps(nested, indent=2, ensure_ascii=False), "utf-8")
            yield
        finally:
            if not folder.lock.was_taken():  # then the keys and the jobs are another scheduler's
                folder.clear()


def _pools(profile: Profile, scheduler: Scheduler, folder: ClusterFolder) -> list[Pool]:
    pools = [Pool(kind, options, scheduler, folder) for kind, options in profile.pools.items()]
    # Without the controller, the pools meet any refusal later.
    with suppress(slurm.ControllerAwayError):
        require_possible_pools({pool.kind: pool.script for pool in pools}, folder.workers)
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

    async with open_scheduler(profile, folder) as scheduler:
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
        if not folder.lock.was_taken():
            folder.scheduler_file.unlink()


def main(profile_file: str, path: str, life: str) -> None:
    """Serve until told to stop, then cancel the jobs and remove the keys."""
    profile, folder = load_profile(profile_file), ClusterFolder(Path(path))
    with prepared(profile, folder):
        asyncio.run(_serve(profile, folder, attached=life == "attached"))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except TopodaskError as failure:
        sys.exit(f"Error: {failure}")
