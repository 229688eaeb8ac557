"""One thread budget for every numerical library in a worker."""

# OpenMP's variable also governs CAMB, XGBoost and scikit-learn. The libraries read these when they load.
_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "DUCC0_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


def thread_environment(threads: int) -> dict[str, str]:
    """The environment in which a new process keeps each library to `threads` threads."""
    return dict.fromkeys(_VARIABLES, str(threads))
