"""What every topodask cluster tells Dask and the numerical libraries."""

from typing import Any

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT = 8787
METADATA_KEY = "topodask"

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


def dask_settings(threads: int) -> dict[str, Any]:
    """Dask's configuration for workers that run one task at a time, on `threads` threads."""
    return {
        **{f"distributed.nanny.pre-spawn-environ.{name}": threads for name in _THREAD_VARIABLES},
        # A worker paused for memory that it cannot spill never resumes. Restarting it fails clearly instead.
        "distributed.worker.memory.pause": False,
        # Training and compiling hold the interpreter for seconds, which is no fault.
        "distributed.admin.tick.limit": "1h",
    }


def capacity(*, workers: int, threads: int, memory: int, gpu: bool) -> dict[str, Any]:
    """What a cluster can grow to, for `client.get_metadata("topodask")`. `memory` is bytes a worker."""
    return {"workers": workers, "threads": threads, "memory": memory, "gpu": gpu}
