"""What `topodask cluster check` runs in a worker's place: `python -m topodask.cluster.probe ASKED ARGUMENTS`.

ASKED is JSON, and ARGUMENTS are a worker's. Each finding is a line of JSON in the job's log.
"""

import argparse
import asyncio
import importlib.metadata
import json
import platform
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..locks import LEASE_SECONDS, kernel_lock
from ..wording import size_text

MARK = "topodask check: "
END = "end"
OK, NOTE, FAILED = "ok", "note", "FAILED"

_PACKAGES = ("topodask", "dask", "distributed", "numpy", "scipy", "numba", "xarray", "camb", "scikit-learn")
_CONNECT_SECONDS = 20
_LITTLE_SCRATCH = 10**9


class Finding(NamedTuple):
    verdict: str
    subject: str
    text: str

    @property
    def has_failed(self) -> bool:
        return self.verdict == FAILED

    def __str__(self) -> str:
        return f"{self.verdict:<8}{self.subject}: {self.text}"


Outcome = tuple[str, str]
"""A verdict, and what was seen."""


def versions() -> dict[str, str]:
    """What must be the same wherever tasks are made and run."""
    python = ".".join(platform.python_version_tuple()[:2])
    return {"Python": python} | {name: importlib.metadata.version(name) for name in _PACKAGES}


def _environment(expected: dict[str, str]) -> Outcome:
    for compiled in ("camb", "numba"):  # these may not load on another processor or system
        importlib.import_module(compiled)
    own = versions()
    if others := [
        f"{name} {own[name]}, not {version}" for name, version in expected.items() if own[name] != version
    ]:
        raise ValueError("; ".join(others))
    return OK, f"{sys.executable} on {socket.gethostname()}, with the same versions"


def _shared(file: Path) -> Outcome:
    if not file.exists():
        raise ValueError(f"{socket.gethostname()} does not see what was written to {file.parents[1]}")
    with tempfile.TemporaryFile(dir=file.parent):
        return OK, f"{file.parents[1]} is shared and writable"


def _locks(files: list[Path]) -> Outcome:
    """The command that checks holds the lock of each file."""
    weak = []
    for path in filter(Path.exists, files):
        with path.open("rb") as file:
            if kernel_lock(file, shared=True) is not False:
                weak.append(str(path.parents[1]))
    if not weak:
        return OK, "they show between nodes"
    return NOTE, (
        f"they do not show between nodes in {', '.join(weak)}. topodask then goes by its owners' heartbeats,"
        f" so a run that is suspended for {LEASE_SECONDS:g} s can lose its folder to another"
    )


def _scratch(folder: str) -> Outcome:
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder):
        free = shutil.disk_usage(folder).free
    text = f"{folder} has {size_text(free)} free"
    return (OK, text) if free > _LITTLE_SCRATCH else (NOTE, f"{text}; set `local_directory` to a larger disk")


def _route(address: str) -> Outcome:
    host, _, port = address.removeprefix("tls://").rpartition(":")
    socket.create_connection((host, int(port)), timeout=_CONNECT_SECONDS).close()
    return OK, f"{address} answers"


async def _tls(address: str) -> Outcome:
    from distributed import Security, rpc

    from . import openssl  # noqa: F401

    connection = Security().get_connection_args("worker")
    async with rpc(address, connection_args=connection, timeout=_CONNECT_SECONDS) as scheduler:
        await scheduler.identity()
    return OK, "the scheduler accepts the job's certificate"


async def _route_back(given: argparse.Namespace) -> Outcome:
    from .worker import Worker

    place = {"interface": given.interface, "host": given.host, "local_directory": given.local_directory}
    async with Worker(
        given.address, dashboard_address=given.dashboard_address, nthreads=1, **place
    ) as worker:
        await worker.scheduler.broadcast(msg={"op": "ping"}, workers=[worker.address])
        return OK, f"the scheduler reaches a worker at {worker.address}"


def _gpu() -> Outcome:
    from ..learn.networks.loading import require_gpu

    require_gpu()
    return OK, "Keras finds it"


def _sbatch() -> Outcome:
    if shutil.which("sbatch"):
        return OK, "a driver's job can queue workers"
    return (
        NOTE,
        "this job has no `sbatch`, which the driver of `topodask submit` needs; `topodask run` does not",
    )


def _report(subject: str, look: Callable[[], Outcome], remedy: str = "") -> bool:
    try:
        verdict, text = look()
    except Exception as error:  # whatever it is, it is the finding
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        verdict, text = FAILED, ". ".join(filter(None, [str(cause) or type(cause).__name__, remedy]))
    print(f"\n{MARK}{json.dumps([verdict, subject, text])}", flush=True)
    return verdict != FAILED


def probe(asked: dict[str, Any], given: argparse.Namespace) -> None:
    """Look at everything that a worker needs."""
    same_python = "Point `python` at the environment that runs topodask, or load it in `prologue`"
    _report("environment", partial(_environment, asked["versions"]), same_python)
    for subject, (file, remedy) in asked["folders"].items():
        _report(subject, partial(_shared, Path(file)), remedy)
    _report("locks", partial(_locks, [Path(file) for file, _ in asked["folders"].values()]))
    _report(
        "scratch folder", partial(_scratch, given.local_directory), "Set `local_directory` to the node's disk"
    )
    reachable = "Name the nodes' network in `interface`, or in `scheduler_options: {interface: NAME}`"
    if _report(
        "route", partial(_route, given.address), f"{reachable}. If a firewall is in the way, use `submit`"
    ):
        same_keys = "The node must see TOPODASK_STATE, and its clock must be right"
        if _report("TLS", lambda: asyncio.run(_tls(given.address)), same_keys):
            _report(
                "route back",
                lambda: asyncio.run(_route_back(given)),
                "Name the nodes' network in `interface`",
            )
    if asked["pool"] == "gpu":
        _report("GPU", _gpu)
    if asked["pool"] == "cpu":
        _report("sbatch", _sbatch)
    _report(END, lambda: (OK, ""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("asked", type=json.loads)
    parser.add_argument("address")
    for flag in ("--interface", "--host", "--local-directory", "--dashboard-address"):
        parser.add_argument(flag)
    arguments = parser.parse_known_args()[0]
    probe(arguments.asked, arguments)
