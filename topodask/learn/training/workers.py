"""What training needs to know of the cluster, if there is one."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import dask
import distributed

from ...errors import InputError, TopodaskError
from ...files import require_memory

_submitting = threading.Lock()


def current_client() -> distributed.Client | None:
    try:
        return distributed.get_client()
    except ValueError:
        return None


def _capacity(client: distributed.Client) -> dict[str, Any]:
    """What a topodask cluster can grow to or, on another scheduler, what its workers have now."""
    if declared := client.get_metadata("topodask", None):
        return dict(declared)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return {
        "threads": 1,
        "memory": max((worker["memory_limit"] or 0 for worker in workers), default=0),
        "gpu": any("GPU" in worker["resources"] for worker in workers),
    }


def threads_a_task() -> int:
    """Threads for each of many tasks: a worker's budget, or one where Dask's own threads fill the cores."""
    client = current_client()
    return int(_capacity(client)["threads"]) if client else 1


def has_gpu_workers() -> bool:
    client = current_client()
    return bool(client and _capacity(client)["gpu"])


def require_worker_memory(what: str, nbytes: float, remedy: str) -> None:
    """Refuse a task that cannot fit on any one worker."""
    client = current_client()
    try:
        if client is None:
            require_memory(what, nbytes)
        elif 0 < (limit := _capacity(client)["memory"]) < nbytes:
            raise InputError(
                f"{what} needs {nbytes / 1e9:.1f} GB of memory, and a worker has {limit / 1e9:.1f} GB"
            )
    except InputError as error:
        raise InputError(f"{error}; {remedy}") from None


def task(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """A delayed call that the dashboard shows as `name`."""
    return dask.delayed(function)(*arguments, dask_key_name=f"{name}-{uuid.uuid4().hex}")


@contextlib.contextmanager
def sending_models() -> Iterator[None]:
    """Submit graphs that hold models, without waiting for them.

    Dask would warn of their size and advise scattering, but what is scattered is lost with its worker.
    """
    if current_client() is None:
        yield
        return
    with _submitting, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        yield


def compute_with_model(collection: Any) -> Any:
    if (client := current_client()) is None:
        return collection.compute()
    with sending_models():
        future = client.compute(collection)
    try:
        return future.result()
    finally:
        future.release()  # after an interruption the traceback would keep it, and so its work, alive


@contextlib.contextmanager
def reporting_lost_workers(what: str) -> Iterator[None]:
    """Dask runs a lost task again by itself. Say in one line when it gives up."""
    try:
        yield
    except distributed.KilledWorker as error:
        raise TopodaskError(
            f"{what} failed: {error.allowed_failures + 1} workers died while running it, the last at"
            f" {error.last_worker.address}; the usual cause is too little memory or walltime"
        ) from error
