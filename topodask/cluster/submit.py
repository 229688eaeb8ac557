"""A study's driver as a batch job: queue it, show it, cancel it."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, whole_number
from . import service, slurm
from .folder import ClusterFolder
from .jobs import require_possible_pools
from .profile import load_profile
from .settings import ClusterError
from .targets import Running, find_target


def run_command(study: str, priority: int = 0) -> list[str]:
    """The arguments of `topodask` that run a study, for `batch_script`."""
    return ["run", _absolute(study), *([f"--priority={priority}"] if priority else [])]


def _absolute(name: str) -> str:
    return str(Path(name).absolute()) if Path(name).is_file() else name


def batch_script(
    command: Sequence[str], out: Path, cluster: str, *, begin: str | None = None, after: Sequence[str] = ()
) -> str:
    """The job script that runs a `command` in `out`, from `begin` on and once the jobs `after` pass."""
    from .scripts import driver_script

    target = find_target(cluster)
    profile = load_profile("slurm" if isinstance(target, Running) else target)
    directives = []
    if begin is not None:
        if not re.fullmatch(r"[\w:+/. -]+", begin):
            raise InputError(
                f"--begin must be a SLURM time, such as 22:00, now+2hours or 2030-01-31, not {begin!r}"
            )
        directives.append(f"--begin='{begin}'")
    if after:
        jobs = ":".join(str(whole_number("--after", job, 1)) for job in after)
        directives += [f"--dependency=afterok:{jobs}", "--kill-on-invalid-dep=yes"]

    arguments = [*command, "--out", str(out.absolute())]
    arguments += ["--cluster", _absolute(cluster) if isinstance(target, Running) else str(target)]
    return driver_script(profile.driver, ClusterFolder.of_study(out), _logs(out), arguments, directives)


def worker_scripts(out: Path, cluster: str) -> dict[str, str]:
    """The script of each pool that the driver will start. Only the scheduler's address is yet unknown."""
    from .scripts import worker_script

    pools = load_profile(target).pools if isinstance(target := find_target(cluster), Path) else {}
    folder = ClusterFolder.of_study(out)
    return {pool: worker_script(options, folder, pool, "tls://SCHEDULER") for pool, options in pools.items()}


def submit(script: str, out: Path, cluster: str, *, after: Sequence[str] = ()) -> tuple[str, Path]:
    """Queue a `batch_script`. Return the job's number and its log."""
    from .scripts import log_path

    folder = ClusterFolder.of_study(out)
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    drivers = folder.drivers
    # A mistake in the workers' options should show now, not when the driver starts.
    slurm.patiently(lambda: require_possible_pools(worker_scripts(out, cluster), drivers))
    slurm.patiently(lambda: drivers.require_possible(script))
    queued = [job.id.number for job in slurm.patiently(lambda: drivers.queued("driver")) if not job.is_ending]
    if queued and not set(queued) & set(after):
        raise ClusterError(
            f"job {queued[-1]} is queued for {out} already: follow it with --after {queued[-1]}, "
            "or end it with `topodask cancel`"
        )
    _logs(out).mkdir(parents=True, exist_ok=True)
    job = slurm.patiently(lambda: drivers.submit_once(script)).number
    return job, log_path(_logs(out), "driver", job)


def queue_lines(out: Path) -> list[str]:
    """What SLURM holds for the study in `out`, and its dashboard. Empty if it never had a job."""
    folder, logs = ClusterFolder.of_study(out), sorted(_logs(out).glob("driver-*.log"), key=_age)
    if not slurm.is_installed() or not (_logs(out).is_dir() or folder.workers.record.exists()):
        return []
    lines = service.job_lines(folder) or ["Queue:     no job"]
    if contact := folder.contact():
        lines += [f"Dashboard: {service.dashboard_link(contact)}", service.tunnel_line(contact)]
    return lines + [f"Log:       {log}" for log in logs[-1:]]


def cancel(out: Path) -> int:
    """End the driver, the scheduler and the workers of the study in `out`. Return how many jobs that was."""
    folder = ClusterFolder.of_study(out)
    if not out.is_dir() and not folder.path.is_dir():
        raise InputError(f"there is no folder {out}")
    count = len(slurm.patiently(folder.workers.queued))
    count += folder.drivers.cancel_and_wait()  # first, or it would ask for new workers
    service.stop(folder)
    return count


def _logs(out: Path) -> Path:
    return out.absolute() / "logs"


def _age(log: Path) -> float:
    return log.stat().st_mtime
