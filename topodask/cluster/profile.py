"""Cluster profiles: YAML files that say which workers to start."""

import os
import re
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationInfo, model_validator

from ..errors import InputError, one_of, whole_number
from ..resources import own_capacity
from ..sections import Natural, Section, Switch, within
from ..yaml_files import read_yaml
from . import site
from .values import (
    Bytes,
    Command,
    DaskSettings,
    Folder,
    Lines,
    NodeFolder,
    Port,
    Seconds,
    Tally,
    Text,
    Walltime,
    Word,
    flat_settings,
    profile_folder,
)

SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "profiles").glob("*.yaml"))}
NAMED = SHIPPED | {"jobqueue": Path(__file__).with_name("jobqueue.yaml")}
"""The profiles that need no file of the user's."""

_WORKER_BYTES = 3 * 10**9  # what simulating the paper's skies needs
_SECTIONS = ("local", "slurm", "gpu", "large", "driver")
_DRIVER_SIZE = {"cores": 1, "memory": "4GiB"}
# Text, even if typed as 0123 or no.
_NAMES = ("account", "project", "partition", "queue", "walltime", "job_mem", "job-mem", "config_name")


class LocalWorkers(Section):
    """Worker processes on this machine, and the `threads` and `memory` (bytes) of each."""

    workers: Natural = 0
    threads: Natural = 0
    memory: Bytes = 0
    gpus: Tally | None = None  # the most to use; by default all

    @model_validator(mode="after")
    def _share_the_machine(self) -> Self:
        from dask.system import CPU_COUNT
        from distributed.system import MEMORY_LIMIT

        fitting = min(CPU_COUNT // (self.threads or 1), MEMORY_LIMIT // (self.memory or _WORKER_BYTES))
        self.workers = self.workers or max(1, fitting)
        self.threads = self.threads or max(1, CPU_COUNT // self.workers)
        self.memory = self.memory or min(MEMORY_LIMIT // self.workers, int(own_capacity().memory))
        return self


class JobOptions(Section):
    """One kind of SLURM job. `memory` is in bytes and for the whole job; times are in seconds."""

    other_names: ClassVar[dict[str, str]] = {
        **site.OLD_NAMES,
        "queue": "partition",
        "job_script_prologue": "prologue",
        "env_extra": "prologue",
    }

    cores: Natural
    memory: Bytes
    processes: Natural = 0  # by default one for each core
    minimum_jobs: Tally = 0
    maximum_jobs: Natural = 16
    maximum_restarts: Tally = 20
    death_timeout: Seconds = 120
    start_timeout: Seconds = 0  # by default the same
    idle_timeout: Seconds = 60
    poll_interval: Seconds = 10
    gres: Word | None = None
    log_directory: Folder | None = None
    local_directory: NodeFolder | None = None
    name: Word = "topodask"  # how the jobs' names begin
    scheduler_options: dict[str, Any] = Field({})
    python: Command | None = None  # as the job's shell reads it

    # The options that dask-jobqueue takes as they are, under its names for them.
    partition: Word | None = Field(None, serialization_alias="queue")
    prologue: Lines | None = Field(None, serialization_alias="job_script_prologue")
    account: Word | None = None
    walltime: Walltime | None = None
    shebang: Text | None = None
    job_extra_directives: Lines | None = None
    job_directives_skip: Lines | None = None
    interface: Word | None = None
    job_cpu: Natural | None = None
    job_mem: Word | None = None
    worker_command: Text | None = None
    worker_extra_args: Lines | None = None
    nanny: Switch | None = None

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        self.processes = whole_number("processes", self.processes or self.cores, 1, self.cores)
        whole_number("minimum_jobs", self.minimum_jobs, 0, self.maximum_jobs)
        self.start_timeout = self.start_timeout or self.death_timeout
        self.scheduler_options = {
            str(key).replace("-", "_"): value for key, value in self.scheduler_options.items()
        }
        return self

    @property
    def threads(self) -> int:
        """The thread budget of one worker."""
        return self.cores // self.processes

    @property
    def jobqueue(self) -> dict[str, Any]:
        """The arguments for dask-jobqueue."""
        return self.model_dump(include={*_SITE_KEYS, *_WORKER_KEYS}, by_alias=True, exclude_none=True)


# What each of the other kinds of job may set. It inherits the same from `slurm:`, except a job's size.
_SITE_KEYS = (
    "partition",
    "prologue",
    "account",
    "walltime",
    "shebang",
    "job_extra_directives",
    "job_directives_skip",
)
_WORKER_KEYS = ("interface", "job_cpu", "job_mem", "worker_command", "worker_extra_args", "nanny")
_DRIVER_KEYS = (*_SITE_KEYS, "cores", "memory", "maximum_restarts", "python", "name")
_ONE_WORKER_KEYS = tuple(
    key for key in JobOptions.model_fields if key not in ("processes", "minimum_jobs", "scheduler_options")
)


class Profile(Section):
    """A checked profile. With `slurm` the workers are SLURM jobs, and without it they are `local`."""

    field_joiner: ClassVar[str] = "."

    local: LocalWorkers = Field(default_factory=LocalWorkers)
    slurm: JobOptions | None = None
    gpu: JobOptions | None = None
    large: JobOptions | None = None
    driver: JobOptions
    dashboard_port: Port = 8787
    dask: DaskSettings = Field({})

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, given: Any, info: ValidationInfo) -> Any:
        """Fill in `slurm` from the site's settings, and the other jobs from it. An empty section counts."""
        sites = None
        if isinstance(given, dict):
            given = {
                key: {} if value is None and str(key).lower() in _SECTIONS else value
                for key, value in given.items()
            }
            if "jobqueue" in given:
                given, sites = _without_the_sites_file(given, profile_folder(info))
        given = cls.spelt_out(given)
        if ("local" in given) == ("slurm" in given):
            raise InputError("a profile needs either a `local:` section or a `slurm:` section")
        own, shared = _slurm_keys(given, sites) if "slurm" in given else ({}, {})
        if "slurm" in given:
            given["slurm"] = shared
        # A site's `python` is for its workers, and may be a container that has no `sbatch`.
        inherited = {key: shared[key] for key in _DRIVER_KEYS if key in (own if key == "python" else shared)}
        given["driver"] = inherited | _DRIVER_SIZE | _own_keys(given, "driver", _DRIVER_KEYS)
        for pool in {"gpu", "large"} & given.keys():
            if "slurm" not in given:
                raise InputError(f"{pool}: this pool of jobs needs a `slurm:` section beside it")
            inherited = {
                key: shared[key] for key in _ONE_WORKER_KEYS if key in shared.keys() - {"job_cpu", "job_mem"}
            }
            given[pool] = (
                inherited | {"processes": 1, "maximum_jobs": 1} | _own_keys(given, pool, _ONE_WORKER_KEYS)
            )
        return given

    @model_validator(mode="after")
    def _ask_for_a_gpu(self) -> Self:
        if self.gpu and not any(
            re.match("--gres|--gpus|-G", line) for line in self.gpu.job_extra_directives or ()
        ):
            self.gpu.gres = self.gpu.gres or "gpu:1"
        return self

    @property
    def pools(self) -> dict[str, JobOptions]:
        """The pools of SLURM jobs that the profile has, by name."""
        pools = {"cpu": self.slurm, "gpu": self.gpu, "large": self.large}
        return {name: options for name, options in pools.items() if options}


def _without_the_sites_file(given: dict[str, Any], folder: Path) -> tuple[dict[str, Any], Any]:
    """A profile, and the sections of its `jobqueue`, which it holds or names the file of."""
    given = dict(given)
    files_own = given
    if isinstance(path := given["jobqueue"], str):
        del given["jobqueue"]
        files_own = read_yaml(folder / Path(path).expanduser(), names=_NAMES)
        if not isinstance(files_own, dict) or "jobqueue" not in files_own:
            raise InputError(f"jobqueue: {path} has no `jobqueue:` section")
    sections = files_own.pop("jobqueue")
    # A site's file is Dask's configuration, and may set more than jobs.
    settings = {key: files_own.pop(key) for key in list(files_own) if _is_dasks_key(key)}
    with within("dask"):
        given["dask"] = flat_settings("dask", settings) | flat_settings("dask", given.get("dask"))
    return {"slurm": {}} | given, sections or {}


def _is_dasks_key(key: object) -> bool:
    return str(key).split(".")[0] in (
        "distributed",
        "array",
        "dataframe",
        "temporary-directory",
        "logging",
        "labextension",
    )


def _slurm_keys(profile: dict[str, Any], sites: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `slurm:` sets itself, and that together with the site's settings."""
    name = None
    if isinstance(section := profile["slurm"], dict):
        section = dict(section)
        name = section.pop("config_name", None) or section.pop("config-name", None)
    own = _own_keys({"slurm": section}, "slurm", tuple(JobOptions.model_fields))
    return own, site.overridden(JobOptions.spelt_out(site.site_options(sites, name)), own)


def _own_keys(profile: dict[str, Any], section: str, allowed: tuple[str, ...]) -> dict[str, Any]:
    """What one section of jobs sets itself."""
    with within(section):
        given = JobOptions.spelt_out(profile.get(section, {}))
        return {one_of("key", key, allowed): value for key, value in given.items()}


def profile_path(source: str | os.PathLike[str]) -> Path:
    """The absolute path of a profile given as a file, or by the name of a shipped one."""
    path = Path(source).expanduser()
    if path.is_file():
        return path.absolute()
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"cluster: there is no file {path}; `topodask init slurm` writes a profile to edit")
    return NAMED[one_of("cluster", source, NAMED)]


def load_profile(source: str | os.PathLike[str]) -> Profile:
    """Read and check a profile. Relative paths in it start from its own folder."""
    path = profile_path(source)
    return Profile.checked(read_yaml(path, names=_NAMES), str(path), folder=path.parent)
