"""Job scripts. dask-jobqueue writes their headers and the workers' command, but it quotes nothing."""

import os
import shlex
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dask

from ..errors import InputError
from ..resources import LOOPBACK
from . import scratch, site, slurm
from .folder import ClusterFolder
from .jobs import new_job_name
from .profile import JobOptions
from .settings import POOL_RESOURCES, thread_environment

_HIDE_OTHER_JOBS_GPUS = "export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:--1}"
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
until scontrol requeue "$SLURM_JOB_ID"; do sleep 10; done  # the controller may be away
exit
"""


def _quote(text: object) -> str:
    return shlex.quote(str(text))


def _python(options: JobOptions) -> str:
    return options.python or _quote(sys.executable)


def _job_class() -> Any:
    """dask-jobqueue's. Importing it makes Ctrl-C end the process as if all had gone well, which is undone."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    from dask_jobqueue.slurm import SLURMJob

    if signal.getsignal(signal.SIGINT) is not on_interrupt:
        signal.signal(signal.SIGINT, on_interrupt)
    return SLURMJob


def _job(options: JobOptions, logs: Path, role: str, directives: Iterable[str], **more: Any) -> Any:
    if {"\\", "\n"} & set(str(logs)):
        raise InputError(f"SLURM cannot write logs to a path with a backslash or a line break: {str(logs)!r}")
    # sbatch reads quotes in a directive as a shell does, and % as a pattern.
    output = _quote(log_path(Path(str(logs).replace("%", "%%")), role, "%j"))
    own = [f"--output={output}", "--open-mode=append", *directives]
    own += [f"--gres={options.gres}"] if options.gres else []
    # The name comes last, since a job under any other would not be found again.
    name = new_job_name(options.name, role)
    given = options.jobqueue | {
        "job_extra_directives": [*own, *(options.job_extra_directives or []), f"--job-name={name}"],
        "job_directives_skip": ["#SBATCH -J", *(options.job_directives_skip or [])],
    }
    # Dask runs one task in each worker. The job's other cores are that task's threads.
    sizes = {"cores": options.processes, "processes": options.processes, "job_cpu": options.cores}
    job_class = _job_class()
    # The profile has taken what it inherits from Dask's configuration, so here there are only the defaults.
    with dask.config.set({"jobqueue.topodask": site.jobqueue_defaults()}):
        return job_class(memory=options.memory, config_name="topodask", **(sizes | given | more))


def log_path(logs: Path, role: str, job_id: str) -> Path:
    """The log of one job."""
    return logs / f"{role}-{job_id}.log"


def worker_logs(options: JobOptions, folder: ClusterFolder) -> Path:
    return options.log_directory or folder.path


def worker_script(
    options: JobOptions, folder: ClusterFolder, pool: str, address: str, *, instead: str | None = None
) -> str:
    """The script of a pool's jobs. Their workers are named POOL-JOB, or POOL-JOB-NUMBER.

    `instead` is a module, with its arguments, to run in the workers' place and with their arguments too.
    """
    arguments = ["--dashboard-address", f"{LOOPBACK}:0", "--no-dashboard"]
    arguments += ["--worker-class", f"{__package__}.worker.Worker", *(options.worker_extra_args or [])]
    arguments += ["--resources", f"{resource}=1"] if (resource := POOL_RESOURCES[pool]) else []
    # Given no host, a worker listens on every interface, even when its scheduler keeps to loopback.
    if address.startswith("tls://127.") and not options.interface:
        arguments += ["--host", LOOPBACK]
    variables = {"DASK_CONFIG": folder.settings_file, **thread_environment(options.threads)}
    job = _job(
        options,
        worker_logs(options, folder),
        pool,
        ["--no-requeue"],  # the pool replaces a lost job itself
        scheduler=_quote(address),
        name=f'"{pool}-$SLURM_JOB_ID"',
        python=_python(options),
        death_timeout=options.death_timeout,
        local_directory='"$scratch"',
        worker_command=instead or options.worker_command,
        worker_extra_args=arguments,
        job_script_prologue=[
            *_cache_line(),
            *(options.prologue or []),
            *scratch.job_lines(options.local_directory),
            *(f"export {name}={_quote(value)}" for name, value in variables.items()),
            *([] if pool == "gpu" else [_HIDE_OTHER_JOBS_GPUS]),
        ],
    )
    return job.job_script()


def _cache_line() -> list[str]:
    """A site may pass none of the user's variables to a job."""
    cache = os.getenv("TOPODASK_CACHE")
    return [f"export TOPODASK_CACHE={_quote(Path(cache).absolute())}"] if cache else []


def driver_script(
    options: JobOptions, folder: ClusterFolder, logs: Path, arguments: list[str], directives: list[str]
) -> str:
    """The script that runs `topodask ARGUMENTS` as a job, which requeues itself at its walltime."""
    walltime = options.walltime or "04:00:00"
    notice = round(slurm.notice_period(slurm.seconds(walltime)))
    directives = ["--requeue", f"--signal=B:USR1@{notice}", *directives]
    job = _job(options, logs, "driver", directives, walltime=walltime)
    return _DRIVER.format(
        shebang=job.shebang,
        header=job.job_header,
        prologue="\n".join([*_cache_line(), *(options.prologue or [])]),
        state=_quote(folder.path.parent),
        command=f"{_python(options)} -m topodask {shlex.join(arguments)}",
        sweep=f"{_python(options)} -m topodask.cluster.folder {_quote(folder.path)}",
        restarts=options.maximum_restarts,
    )
