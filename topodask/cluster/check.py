"""`topodask cluster check`: a scheduler, and a short job for each pool, which reports what it finds."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import shlex
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from distributed.utils import silence_logging_cmgr

from ..cache import cache_folder
from ..errors import TopodaskError
from ..files import scratch_folder
from ..locks import kernel_lock
from ..resources import LOOPBACK
from . import probe, slurm
from .folder import ClusterFolder, last_line, state_folder
from .gpus import VISIBLE, local_gpus
from .jobs import hopeless
from .probe import FAILED, NOTE, OK, Finding
from .profile import JobOptions, Profile, load_profile
from .scratch import private_scratch
from .scripts import driver_script, log_path, worker_logs, worker_script
from .serve import open_scheduler, prepared
from .settings import ClusterError

_SECONDS_BETWEEN_LOOKS = 2
_LOG_DELAY_SECONDS = 10  # NFS may show a finished job's log so much later


def check_site(source: str, out: Path, wait: float) -> list[Finding]:
    """What a profile's jobs find, within `wait` seconds. `out` is where studies will be written."""
    profile, folder = load_profile(source), ClusterFolder.named(f"check-{uuid.uuid4().hex[:8]}")
    folder.path.mkdir(mode=0o700, parents=True)
    out = next(place for place in (out.absolute(), *out.absolute().parents) if place.is_dir())
    places = {
        "state folder": (state_folder(), "Set TOPODASK_STATE to a folder that every node sees"),
        "cache": (cache_folder(), "Set TOPODASK_CACHE to a folder that every node sees and can write"),
        "studies' folder": (out, "Write studies to a shared file system"),
    }
    findings, asked = [], dict[str, Any](versions=probe.versions(), folders={})
    with contextlib.ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        for subject, (place, remedy) in places.items():
            try:
                asked["folders"][subject] = str(_locked_file_in(place, stack)), remedy
            except OSError as error:
                findings.append(
                    Finding(FAILED, subject, f"cannot write in {place}: {error.strerror}. {remedy}")
                )
        stack.enter_context(prepared(profile, folder))
        return findings + asyncio.run(_check(profile, folder, asked, time.monotonic() + wait))


def _locked_file_in(place: Path, stack: contextlib.ExitStack) -> Path:
    place.mkdir(parents=True, exist_ok=True)
    path = stack.enter_context(scratch_folder(place)) / "check"
    kernel_lock(stack.enter_context(path.open("wb")))
    return path


async def _check(
    profile: Profile, folder: ClusterFolder, asked: dict[str, Any], deadline: float
) -> list[Finding]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            scheduler = await stack.enter_async_context(open_scheduler(profile, folder))
        except (TopodaskError, OSError) as error:
            return [Finding(FAILED, "scheduler", str(error))]
        address = scheduler.contact_address or scheduler.address
        if profile.slurm is None:
            return await _on_this_machine(profile, folder, address, asked)
        jobs = [_Job(pool, options, folder, deadline) for pool, options in profile.pools.items()]
        findings = await asyncio.gather(*(job.findings(address, asked) for job in jobs))
        return [*itertools.chain(*findings), _driver(profile, folder)]


def _driver(profile: Profile, folder: ClusterFolder) -> Finding:
    try:
        folder.workers.require_possible(driver_script(profile.driver, folder, folder.path, [], []))
    except ClusterError as error:
        return Finding(FAILED, "driver's job", f"{error}. Mend the profile's `driver:`, which `submit` uses")
    return Finding(OK, "driver's job", "SLURM would take it")


async def _on_this_machine(
    profile: Profile, folder: ClusterFolder, address: str, asked: dict[str, Any]
) -> list[Finding]:
    gpus, log = local_gpus(profile.local), folder.path / "probe.log"
    place = [
        "--host",
        LOOPBACK,
        "--dashboard-address",
        f"{LOOPBACK}:0",
        "--local-directory",
        private_scratch(),
    ]
    words = ["-m", probe.__name__, json.dumps(asked | {"pool": "gpu" if gpus else "local"}), address, *place]
    variables = os.environ | {"DASK_CONFIG": str(folder.settings_file), VISIBLE: ",".join(gpus[:1])}
    with log.open("wb") as file:
        process = await asyncio.create_subprocess_exec(
            sys.executable, *words, stdout=file, stderr=file, env=variables
        )
        await process.wait()
    return _read(log, "local")


def _read(log: Path, pool: str) -> list[Finding]:
    """The findings in the log of a probe that has ended."""
    if not log.is_file():
        remedy = "Set TOPODASK_STATE, and any `log_directory`, to a folder that every node sees and can write"
        return [Finding(FAILED, f"{pool} job", f"it ended without writing {log}. {remedy}")]
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.startswith(probe.MARK)]
    found = [Finding(*json.loads(line.removeprefix(probe.MARK))) for line in lines]
    if not found or found[-1].subject != probe.END:
        remedy = "Point `python` at an environment with topodask that the nodes see, or load it in `prologue`"
        found.append(Finding(FAILED, "environment", f"{last_line(log)}. {remedy}. Log: {log}"))
    return [each._replace(subject=f"{pool} {each.subject}") for each in found if each.subject != probe.END]


class _Job:
    """One pool's probe, in SLURM's queue."""

    def __init__(self, pool: str, options: JobOptions, folder: ClusterFolder, deadline: float) -> None:
        self.pool, self.options, self.folder, self.deadline = pool, options, folder, deadline

    async def findings(self, address: str, asked: dict[str, Any]) -> list[Finding]:
        module = f"{probe.__name__} {shlex.quote(json.dumps(asked | {'pool': self.pool}))}"
        logs = worker_logs(self.options, self.folder)
        try:
            logs.mkdir(parents=True, exist_ok=True)
            script = worker_script(self.options, self.folder, self.pool, address, instead=module)
            number = self.folder.workers.submit(script).number
            await self._wait()
        except (ClusterError, OSError) as error:
            if self.pool == "large":
                return [Finding(NOTE, "large job", f"{error}. Only the largest trainings need one")]
            return [Finding(FAILED, f"{self.pool} job", f"{error}. {_remedy(error)}")]
        log = log_path(logs, self.pool, number)
        for _ in range(_LOG_DELAY_SECONDS):
            if log.name not in os.listdir(logs):  # noqa: PTH208  # a listing makes NFS look again
                await asyncio.sleep(1)
        return [Finding(OK, f"{self.pool} job", f"job {number} ran"), *_read(log, self.pool)]

    async def _wait(self) -> None:
        state = "unknown"
        while True:
            with contextlib.suppress(slurm.ControllerAwayError):
                queued = await asyncio.to_thread(self.folder.workers.queued, self.pool)
                if not queued or queued[0].is_ending:
                    return
                if queued[0].can_never_start:
                    raise ClusterError(hopeless(queued[0]))
                state = f"{queued[0].state.lower()} ({queued[0].reason})"
            if time.monotonic() > self.deadline:
                raise TimeoutError(f"it is still {state}")
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


def _remedy(error: Exception) -> str:
    if isinstance(error, TimeoutError | slurm.ControllerAwayError | slurm.FullQueueError):
        return "Try again later, or with a longer --wait"
    return "Compare the profile's partition, account and sizes with what `sinfo` shows"
