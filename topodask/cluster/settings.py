"""What every topodask cluster tells Dask, the numerical libraries and its clients."""

from dataclasses import asdict
from typing import Any

from ..errors import TopodaskError
from ..resources import GPU, LARGE, METADATA_KEY, Capacity
from .gpus import local_gpus
from .profile import Profile

# The scheduler's event topic for messages to users.
TOPIC = "topodask"
# The pools of SLURM jobs, and the resource by which a task asks for each.
POOL_RESOURCES = {"cpu": None, "gpu": GPU, "large": LARGE}

# OpenMP's variable also governs CAMB, XGBoost and scikit-learn. The libraries read these when they load.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "DUCC0_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


class ClusterError(TopodaskError):
    """A cluster that cannot start, be reached or get workers."""


def thread_environment(threads: int) -> dict[str, str]:
    """The environment in which a new process keeps every library to `threads` threads.

    Dask's `pre-spawn-environ` will not do: it yields to whatever the user's shell or a site's module has set.
    """
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def dask_settings(profile: Profile) -> dict[str, Any]:
    """Dask's configuration, as dotted keys."""
    return {
        # A worker paused for memory that it cannot spill never resumes. Restarting it fails clearly instead.
        "distributed.worker.memory.pause": False,
        # Training and compiling hold the interpreter for seconds, which is no fault.
        "distributed.admin.tick.limit": "1h",
        # Dask's threshold returns every temporary array to the kernel, at a high cost in page faults.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
        "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
        # The sampling profiler and a fast clock each take a few percent of every core.
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "500ms",
        # A worker's HTTP port has no password, and nothing in topodask reads it.
        "distributed.worker.http.routes": [],
        **profile.dask,
    }


def capacity(profile: Profile) -> Capacity:
    """What the cluster can grow to."""
    if (cpu := profile.slurm) is None:
        sizes = profile.local.model_dump(exclude={"gpus"})
        return Capacity(**sizes, gpu=bool(local_gpus(profile.local)), is_here=True)
    workers, memory = cpu.maximum_jobs * cpu.processes, cpu.memory // cpu.processes
    large = profile.large.memory if profile.large else 0
    return Capacity(workers, cpu.threads, memory, gpu=profile.gpu is not None, large_memory=large)


def publish_capacity(scheduler: Any, profile: Profile) -> None:
    """Tell every client of this scheduler, for `current_capacity` to read."""
    scheduler.set_metadata([METADATA_KEY], asdict(capacity(profile)))
