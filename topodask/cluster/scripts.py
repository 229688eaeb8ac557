"""Job scripts. dask-jobqueue writes their headers and the workers' command, but it quotes nothing."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dask_jobqueue.slurm import SLURMJob

from ..errors import InputError
from ..resources import LOOPBACK
from . import scratch, slurm
from .folder import ClusterFolder
from .profile import JobOptions
from .settings import thread_environment

_DRIVER = """\
{shebang}

{header}

# SLURM sends USR1 shortly before the walltime. The study's folder keeps what is finished.
trap 'walltime=reached; kill $driver' USR1
walltime= driver=
{prologue}
export TOPODASK_STATE={state}
{command} &
driver=$!
[ -z "$walltime" ] || kill $driver
wait $driver
status=$?
wait  # a signal ends the first wait while the driver still lives
{sweep}
[ -n "$walltime" ] || exit $status
if [ "${{SLURM_RESTART_COUNT:-0}}" -ge {restarts} ]; then
  echo "Error: unfinished after {restarts} restarts; raise driver.walltime or driver.maximum_restarts" >&2
  exit 1
fi
echo "The walltime is near: requeueing, to resume from what is finished."
scontrol requeue "$SLURM_JOB_ID"
"""


def _quote(text: object) -> str:
    return shlex.quote(str(text))


def _python(options: JobOptions) -> str:
    return options.python or _quote(sys.executable)


def _job(
    options: JobOptions, job_name: str, logs: Path, role: str, directives: Iterable[str], **more: Any
) -> SLURMJob:
    if {"\\", "\n"} & set(str(logs)):
        raise InputError(f"SLURM cannot write logs to a path with a backslash or a line break: {str(logs)!r}")
    # sbatch reads quotes in a directive as a shell does, and % as a pattern.
    output = _quote(log_path(Path(str(logs).replace("%", "%%")), role, "%j"))
    own = [f"--output={output}", "--open-mode=append", *directives]
    own += [f"--gres={options.gres}"] if options.gres else []
    given = options.jobqueue | {
        "job_extra_directives": own + options.jobqueue.get("job_extra_directives", [])
    }
    # Dask runs one task in each worker. The job's other cores are that task's threads.
    sizes = {"cores": options.processes, "processes": options.processes, "job_cpu": options.cores}
    return SLURMJob(job_name=job_name, memory=options.memory, **(sizes | given | more))


def log_path(logs: Path, role: str, job_id: str) -> Path:
    """The log of one job."""
    return logs / f"{role}-{job_id}.log"


def worker_script(options: JobOptions, folder: ClusterFolder, pool: str, address: str) -> str:
    """The script of a pool's jobs. Their workers are named POOL-JOB, or POOL-JOB-NUMBER."""
    arguments = ["--dashboard-address", f"{LOOPBACK}:0", "--no-dashboard"]
    arguments += ["--worker-class", f"{__package__}.worker.Worker"]
    arguments += ["--resources", "GPU=1"] if pool == "gpu" else []
    # Given no host, a worker listens on every interface, even when its scheduler keeps to loopback.
    if address.startswith("tls://127.") and "interface" not in options.jobqueue:
        arguments += ["--host", LOOPBACK]
    job = _job(
        options,
        folder.job_name(pool),
        options.log_directory or folder.path,
        pool,
        ["--no-requeue"],  # the pool replaces a lost job itself
        scheduler=_quote(address),
        name=f'"{pool}-$SLURM_JOB_ID"',
        python=_python(options),
        death_timeout=options.death_timeout,
        local_directory=options.local_directory and _quote(options.local_directory),
        worker_extra_args=arguments,
        job_script_prologue=[
            *options.jobqueue.get("job_script_prologue", []),
            *scratch.JOB_LINES,
            f"export DASK_CONFIG={_quote(folder.settings_file)}",
            *(f"export {name}={value}" for name, value in thread_environment(options.threads).items()),
        ],
    )
    return job.job_script()


def driver_script(
    options: JobOptions, folder: ClusterFolder, logs: Path, arguments: list[str], directives: list[str]
) -> str:
    """The script that runs `topodask ARGUMENTS` as a job, which requeues itself at its walltime."""
    walltime = options.jobqueue.get("walltime", "04:00:00")
    notice = round(slurm.notice_period(slurm.seconds(walltime)))
    directives = ["--requeue", f"--signal=B:USR1@{notice}", *directives]
    job = _job(options, folder.job_name("driver"), logs, "driver", directives, walltime=walltime)
    return _DRIVER.format(
        shebang=job.shebang,
        header=job.job_header,
        prologue="\n".join(options.jobqueue.get("job_script_prologue", [])),
        state=_quote(folder.path.parent),
        command=f"{_python(options)} -m topodask {shlex.join(arguments)}",
        sweep=f"{_python(options)} -m topodask.cluster.folder {_quote(folder.path)}",
        restarts=options.maximum_restarts,
    )
