"""SLURM's three commands: submit a script, list jobs, cancel them."""

import math
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from .settings import ClusterError


@dataclass(frozen=True)
class QueuedJob:
    """A row of `squeue`. `limit` and `left` are seconds of walltime, infinite where there is none."""

    id: str
    state: str
    reason: str
    limit: float
    left: float
    start: str
    name: str


def is_installed() -> bool:
    """Whether this machine can submit jobs."""
    return shutil.which("sbatch") is not None


def _call(*command: str, script: str = "") -> str:
    try:
        done = subprocess.run(command, input=script, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise ClusterError(
            f"`{command[0]}` is not on the PATH: a SLURM profile needs a SLURM login node"
        ) from None
    if done.returncode:
        raise ClusterError(
            "; ".join(done.stderr.splitlines()) or f"{command[0]} exited with {done.returncode}"
        )
    return done.stdout


def submit(script: str) -> str:
    """Queue a job script and return the job's number."""
    return _call("sbatch", "--parsable", script=script).split()[-1].partition(";")[0]


def check(script: str) -> None:
    """Refuse a script whose partition, account or options SLURM does not know. Nothing is queued."""
    try:
        _call("sbatch", "--test-only", script=script)
    except ClusterError as error:
        # A dry run also fails while the nodes are down for maintenance, when a real job would only wait.
        if "not available" not in str(error):
            raise


def queue(names: Iterable[str]) -> list[QueuedJob]:
    """This user's unfinished jobs with one of these names."""
    table = _call(
        "squeue", "--me", "--noheader", f"--name={','.join(names)}", "--format=%i|%T|%r|%l|%L|%S|%j"
    )
    rows = (line.split("|") for line in table.splitlines())
    return [
        QueuedJob(id, state, reason, _seconds(limit), _seconds(left), start, name)
        for id, state, reason, limit, left, start, name in rows
    ]


def cancel(ids: Iterable[str]) -> None:
    """Cancel jobs, whether or not they have ended already."""
    if ids := list(ids):
        _call("scancel", "--quiet", *ids)


def seconds(time: str) -> float:
    """The seconds in a time as SLURM reads it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    days, dash, clock = time.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if dash or len(parts) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _seconds(time: str) -> float:
    # squeue shows INVALID for a job past its limit, and UNLIMITED or NOT_SET for one without.
    return seconds(time) if time[0].isdigit() else 0 if time == "INVALID" else math.inf


def notice_period(walltime: float) -> float:
    """How many seconds before the end of its walltime a job starts to wind down."""
    return min(300, walltime / 4)
