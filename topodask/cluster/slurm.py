"""SLURM's commands: submit a script, list jobs, cancel them."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .settings import ClusterError

HERE = ""
"""The name of the cluster that SLURM's commands address unless they are told another."""

_COMMAND_SECONDS = 180
_LONGEST_ABSENCE = 3600  # of the controller, for a command that a user waits for
_RETRY_SECONDS = 5

# A user's filters would hide live jobs. With the last two, a submission would block or be multiplied.
_IGNORED_VARIABLES = re.compile(r"SQUEUE_|SCANCEL_|SINFO_|SLURM_TIME_FORMAT$|SBATCH_(WAIT|ARRAY_INX)$")
# SLURM's own words for a controller, or its database, that does not answer.
_ABSENCE = re.compile(
    "Unable to contact slurm controller|Socket timed out|Zero Bytes|standby mode|Transport endpoint"
    "|Message (send|receive) failure|Connection (refused|reset|timed out)|Communication connection failure"
    "|temporarily una|try again|No clusters can be reached|problem talking to the database"
)
_FULL_QUEUE = re.compile(r"(Max|Grp)SubmitJob")
# The reasons for waiting that lie in the job itself, and not in other jobs or in nodes that are down.
_HOPELESS = re.compile(
    r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|MaxMemPerLimit|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|QOSMin\w+|(QOS|Assoc)Max\w+Per(Job|JobLimit|Node)"
)


class ControllerAwayError(ClusterError):
    """SLURM did not answer, which says nothing of the job. A submission may have been queued all the same."""


class FullQueueError(ClusterError):
    """The site takes no more of this user's jobs for now."""


class JobId(NamedTuple):
    """A job's number, which means something only on its own cluster."""

    number: str
    cluster: str = HERE


@dataclass(frozen=True)
class QueuedJob:
    """A row of `squeue`. `limit` and `left` are seconds of walltime, infinite where there is none."""

    id: JobId
    state: str
    reason: str
    limit: float
    left: float
    start: str
    name: str

    @property
    def is_ending(self) -> bool:
        return self.state == "COMPLETING"

    @property
    def can_never_start(self) -> bool:
        return self.state == "PENDING" and bool(_HOPELESS.fullmatch(self.reason))


def is_installed() -> bool:
    """Whether this machine can submit jobs."""
    return shutil.which("sbatch") is not None


def _call(*command: str, script: str = "") -> str:
    variables = {name: value for name, value in os.environ.items() if not _IGNORED_VARIABLES.match(name)}
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            env=variables,
            timeout=_COMMAND_SECONDS,
        )
    except FileNotFoundError:
        raise ClusterError(
            f"`{command[0]}` is not on the PATH: a SLURM profile needs a SLURM login node"
        ) from None
    except subprocess.TimeoutExpired:
        raise ControllerAwayError(f"{command[0]} gave no answer in {_COMMAND_SECONDS} s") from None
    if not done.returncode:
        return done.stdout
    cause = "; ".join(done.stderr.splitlines()) or f"{command[0]} exited with {done.returncode}"
    if _ABSENCE.search(cause):
        raise ControllerAwayError(cause)
    raise FullQueueError(cause) if _FULL_QUEUE.search(cause) else ClusterError(cause)


def patiently[Result](call: Callable[[], Result]) -> Result:
    """Repeat `call` for as long as the controller is away."""
    deadline, has_told = time.monotonic() + _LONGEST_ABSENCE, False
    while True:
        try:
            return call()
        except ControllerAwayError as error:
            if time.monotonic() > deadline:
                raise
            if not has_told:
                print(f"Waiting for SLURM's controller ({error}).", file=sys.stderr)
            has_told = True
            time.sleep(_RETRY_SECONDS)


def directives(script: str) -> list[str]:
    """The options in a script's header, as words."""
    header = re.match(r"(\s*(#.*)?\n)*", script)
    assert header
    lines = re.findall(r"^#SBATCH(.*)", header[0], re.MULTILINE)
    try:
        return [word for line in lines for word in shlex.split(line, comments=True)]
    except ValueError as error:
        raise ClusterError(f"a directive of the profile cannot be read: {error}") from None


def _sbatch(script: str, *options: str) -> str:
    # SBATCH_PARTITION and its kin override a script's directives, but not the command line.
    return _call("sbatch", *directives(script), *options, script=script)


def submit(script: str) -> JobId:
    """Queue a job script."""
    return JobId(*_sbatch(script, "--parsable").split()[-1].split(";"))


def rehearse(script: str) -> None:
    """Raise what SLURM has against a script now. Nothing is queued."""
    _sbatch(script, "--test-only")


def option(script: str, short: str, long: str) -> str | None:
    """What a script's directives say of one option, such as "-p" or "--partition"."""
    given = re.findall(rf"(?:^| )(?:{short} ?|{long}[= ])(\S+)", " ".join(directives(script)))
    return given[-1] if given else None


def clusters_of(script: str) -> list[str]:
    """The clusters on which a script may be queued."""
    return (option(script, "-M", "--clusters?") or os.getenv("SBATCH_CLUSTERS") or HERE).split(",")


def may_be_too_long(script: str) -> bool:
    """Whether a script's walltime is beyond the limit of a partition that it may go to."""
    named = (option(script, "-p", "--partition") or os.getenv("SBATCH_PARTITION") or "").split(",")
    rows = map(str.split, _call("sinfo", "--all", "--noheader", "--format=%P %l").splitlines())
    # A star marks the default.
    limits = [row[1] for row in rows if row[0].rstrip("*") in named or (row[0][-1] == "*" and named == [""])]
    return any(seconds(option(script, "-t", "--time") or "0") > seconds(limit) for limit in limits)


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def queue(names: Iterable[str], cluster: str) -> list[QueuedJob]:
    """This user's unfinished jobs with one of these names, in hidden partitions too."""
    filters = ["--me", "--all", f"--name={','.join(names)}", *_on(cluster)]
    table = _call("squeue", *filters, "--noheader", "--format=%i|%T|%r|%l|%L|%S|%j")
    rows = (line.split("|") for line in table.splitlines() if "|" in line)  # a cluster may have a heading
    return [
        QueuedJob(JobId(number, cluster), state, reason, _seconds(limit), _seconds(left), start, name)
        for number, state, reason, limit, left, start, name in rows
    ]


def cancel(jobs: Iterable[QueuedJob]) -> None:
    """Cancel jobs that `queue` has just shown, whether or not they have ended since."""
    ids = [job.id for job in jobs if not job.is_ending]
    for cluster in {id.cluster for id in ids}:
        _call("scancel", "--quiet", *_on(cluster), *(id.number for id in ids if id.cluster == cluster))


def node_addresses() -> list[str]:
    """The names or addresses under which the controller reaches the compute nodes."""
    return list(dict.fromkeys(_call("sinfo", "--all", "--noheader", "--Node", "--format=%o").split()))


def seconds(time: str) -> float:
    """The seconds in a time as SLURM reads it: M, M:S, H:M:S, D-H, D-H:M, D-H:M:S, or a word for no limit."""
    if not time[0].isdigit():
        return math.inf
    days, dash, clock = time.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if dash or len(parts) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _seconds(time: str) -> float:
    return 0 if time == "INVALID" else seconds(time)  # so squeue shows a job that is past its limit


def notice_period(walltime: float) -> float:
    """How many seconds before the end of its walltime a job starts to wind down."""
    return min(300, walltime / 4)
