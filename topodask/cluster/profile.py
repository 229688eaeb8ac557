"""Cluster profiles: YAML files that say which workers to start."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, one_of, whole_number
from ..resources import own_capacity
from ..yaml_files import read_yaml

SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "profiles").glob("*.yaml"))}
_WORKER_BYTES = 3 * 10**9  # what the paper's study needs

Check = Callable[[str, Any], Any]


@dataclass(frozen=True, kw_only=True)
class LocalWorkers:
    """Worker processes on this machine, and the `threads` and `memory` (bytes) of each."""

    workers: int
    threads: int
    memory: int


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """One kind of SLURM job. `memory` is in bytes and for the whole job; times are in seconds."""

    cores: int
    memory: int
    processes: int
    minimum_jobs: int = 0
    maximum_jobs: int = 16
    maximum_restarts: int = 20
    death_timeout: float = 120
    idle_timeout: float = 60
    poll_interval: float = 10
    gres: str | None = None
    log_directory: Path | None = None
    local_directory: Path | None = None
    python: str | None = None  # a command, as the job's shell reads it
    # The options that dask-jobqueue takes as they are.
    jobqueue: dict[str, Any] = field(default_factory=dict)

    @property
    def threads(self) -> int:
        """The thread budget of one worker."""
        return self.cores // self.processes


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A checked profile. With `cpu` the workers are SLURM jobs, and without it they are `local`."""

    local: LocalWorkers
    cpu: JobOptions | None
    gpu: JobOptions | None
    driver: JobOptions
    dashboard_port: int
    dask: dict[str, Any]

    @property
    def pools(self) -> dict[str, JobOptions]:
        """The pools of SLURM jobs that the profile has, by name."""
        return {name: options for name, options in (("cpu", self.cpu), ("gpu", self.gpu)) if options}


def profile_path(source: str | os.PathLike[str]) -> Path:
    """The absolute path of a profile given as a file, or by the name of a shipped one."""
    path = Path(source).expanduser()
    if path.is_file():
        return path.absolute()
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"cluster: there is no file {path}; `topodask init slurm` writes a profile to edit")
    return SHIPPED[one_of("cluster", source, SHIPPED)]


def load_profile(source: str | os.PathLike[str]) -> Profile:
    """Read and check a profile. Relative paths in it start from its own folder."""
    path = profile_path(source)
    content = read_yaml(path, names=("account", "queue", "partition", "walltime", "job_mem"))
    try:
        return _profile(content, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _profile(content: Any, folder: Path) -> Profile:
    def path(name: str, value: Any) -> Path:
        return folder / Path(_text(name, value)).expanduser()

    job = _OWN | _JOBQUEUE | dict.fromkeys(("log_directory", "local_directory"), path)
    job["python"] = partial(_command, folder)
    sections: dict[str, Check] = {
        "local": partial(_section, {"workers": _count, "threads": _count, "memory": _bytes}),
        "slurm": partial(_section, job),
        "gpu": partial(_section, {key: job[key] for key in job if key not in ("processes", "minimum_jobs")}),
        "driver": partial(_section, {key: job[key] for key in _DRIVER_KEYS}),
        "dashboard_port": partial(whole_number, low=0, high=65535),
        "dask": _dask,
    }
    given = _section(sections, "", content)
    if ("local" in given) == ("slurm" in given):
        raise InputError("a profile needs either a `local:` section or a `slurm:` section")
    if "gpu" in given and "slurm" not in given:
        raise InputError("gpu: a pool of GPU jobs needs a `slurm:` section beside it")

    slurm = given.get("slurm", {})
    site = {key: value for key, value in slurm.items() if key not in ("job_cpu", "job_mem")}
    gpu = site | {"processes": 1, "minimum_jobs": 0, "maximum_jobs": 1} | given.get("gpu", {})
    if not any(re.match("--gres|--gpus|-G", line) for line in gpu.get("job_extra_directives", ())):
        gpu.setdefault("gres", "gpu:1")
    driver = {key: site[key] for key in _DRIVER_KEYS if key in site} | {"cores": 1, "memory": 4 * 2**30}
    return Profile(
        local=_local(**given.get("local", {})),
        cpu=_job("slurm", slurm) if "slurm" in given else None,
        gpu=_job("gpu", gpu) if "gpu" in given else None,
        driver=_job("driver", driver | given.get("driver", {})),
        dashboard_port=given.get("dashboard_port", 8787),
        dask=given.get("dask", {}),
    )


def _section(checks: Mapping[str, Check], name: str, content: Any) -> dict[str, Any]:
    if not isinstance(content, dict | None):
        raise InputError(
            f"{name or 'a profile'} must hold `key: value` lines, with keys from: {', '.join(checks)}"
        )
    aliases = {alias: key for alias, key in _ALIASES.items() if key in checks}
    checked: dict[str, Any] = {}
    for typed, value in (content or {}).items():
        spelt = one_of(name or "profile", str(typed).replace("-", "_"), [*checks, *aliases])
        key, where = aliases.get(spelt, spelt), f"{name}.{spelt}".lstrip(".")
        if key in checked:
            raise InputError(f"{where}: this sets {key} a second time")
        if value is not None or not name:
            checked[key] = checks[key](where, value)
    return checked


def _local(workers: int | None = None, threads: int | None = None, memory: int | None = None) -> LocalWorkers:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    workers = workers or max(1, min(CPU_COUNT // (threads or 1), MEMORY_LIMIT // (memory or _WORKER_BYTES)))
    return LocalWorkers(
        workers=workers,
        threads=threads or max(1, CPU_COUNT // workers),
        memory=memory or min(MEMORY_LIMIT // workers, int(own_capacity().memory)),
    )


def _job(name: str, given: dict[str, Any]) -> JobOptions:
    if missing := [key for key in ("cores", "memory") if key not in given]:
        raise InputError(
            f"{name}.{missing[0]} is missing: give one job's size, as in `cores: 8` and `memory: 32GB`"
        )
    own = {"processes": given["cores"]} | {key: given[key] for key in given if key not in _JOBQUEUE}
    options = JobOptions(**own, jobqueue={key: given[key] for key in given if key in _JOBQUEUE})
    whole_number(f"{name}.processes", options.processes, 1, options.cores)
    whole_number(f"{name}.minimum_jobs", options.minimum_jobs, 0, options.maximum_jobs)
    return options


def _text(name: str, value: Any) -> str:
    # YAML reads 0123 as 123 and `no` as false, so what is not text already may not be what was typed.
    if not isinstance(value, str) or not value.strip() or "\n" in value.strip():
        raise InputError(f"{name} must be one line of text, not {value!r}; put it in quotes")
    return value.strip()


def _word(name: str, value: Any) -> str:
    if not re.fullmatch(r"[\w.,:@+=/-]+", word := _text(name, value)):
        raise InputError(f"{name} may hold only letters, digits and . , : @ + = / - _, not {value!r}")
    return word


def _command(folder: Path, name: str, value: Any) -> str:
    """A program's path, whatever characters it holds, or else a command for the shell."""
    text = _text(name, value)
    # Unlike pathlib, os.path takes any text: a long command, or the ~ of an unknown user.
    if os.path.isfile(program := folder / os.path.expanduser(text)):  # noqa: PTH111, PTH113
        return shlex.quote(str(program))
    try:
        shlex.split(text)
    except ValueError as error:
        raise InputError(f"{name} is neither a file nor a command ({error}): {value!r}") from None
    starts_with_relative_path = re.match(r"[\w.+-]+/", text)
    return f"{shlex.quote(str(folder))}/{text}" if starts_with_relative_path else text


def _lines(name: str, value: Any) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise InputError(f"{name} must be a list of lines of text, not {value!r}; put each in quotes")
    return lines


def _walltime(name: str, value: Any) -> str:
    if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text := str(value).strip()):
        return text
    raise InputError(f'{name} must be a SLURM time, such as "04:00:00" or "2-00:00:00", not {value!r}')


def _bytes(name: str, value: Any) -> int:
    from dask.utils import parse_bytes

    if re.fullmatch(r"\d+(\.\d+)? *[MGT]i?B?", text := str(value).strip(), re.IGNORECASE) and parse_bytes(
        text
    ):
        return parse_bytes(text)
    raise InputError(f"{name} must be a size with its unit, such as 500MB or 16GiB, not {value!r}")


def _seconds(name: str, value: Any) -> float:
    from dask.utils import parse_timedelta

    if re.fullmatch(r"\d+(\.\d+)? *(ms|s|m|h)?", text := str(value).strip()) and parse_timedelta(text):
        return parse_timedelta(text)
    raise InputError(f"{name} must be a positive time, such as 30s, 5m or 1h, not {value!r}")


def _dask(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{name} must hold Dask's settings, such as `distributed.comm.timeouts.tcp: 60s`")
    flat: dict[str, Any] = {}
    for key, setting in (value or {}).items():
        inner = _dask(name, setting) if isinstance(setting, dict) else {"": setting}
        flat |= {f"{key}.{rest}".rstrip("."): each for rest, each in inner.items()}
    return flat


_count = partial(whole_number, low=1)
_ALIASES = {"partition": "queue", "prologue": "job_script_prologue"}
_OWN: dict[str, Check] = {
    **dict.fromkeys(("cores", "processes", "maximum_jobs"), _count),
    **dict.fromkeys(("minimum_jobs", "maximum_restarts"), partial(whole_number, low=0)),
    **dict.fromkeys(("death_timeout", "idle_timeout", "poll_interval"), _seconds),
    "memory": _bytes,
    "gres": _word,
}
_JOBQUEUE: dict[str, Check] = {
    **dict.fromkeys(("queue", "account", "interface", "job_mem"), _word),
    **dict.fromkeys(("job_script_prologue", "job_extra_directives", "job_directives_skip"), _lines),
    "walltime": _walltime,
    "job_cpu": _count,
    "shebang": _text,
}
_DRIVER_KEYS = (
    *("cores", "memory", "walltime", "queue", "account", "maximum_restarts", "python", "shebang"),
    *("job_script_prologue", "job_extra_directives", "job_directives_skip"),
)
