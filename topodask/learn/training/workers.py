"""How training hands its tasks and its models to the cluster, if there is one."""

import collections
import contextlib
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import distributed

from ...dask_internals import is_cancelled
from ...errors import TopodaskError
from ...resources import current_client, current_worker

_submitting = threading.Lock()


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


def stop_if_cancelled(kind: str) -> None:
    """In a training's task. An abandoned one would hold its worker, or its GPU, for hours."""
    if current_worker() and is_cancelled():
        raise TopodaskError(f"training {kind} was cancelled")


def compute_with_model(collection: Any) -> Any:
    if (client := current_client()) is None:
        return collection.compute()
    with sending_models():
        future = client.compute(collection)
    try:
        return future.result()
    finally:
        future.release()  # after an interruption the traceback would keep it, and so its work, alive


def one_by_one(tasks: Sequence[Any]) -> Iterator[Any]:
    """The results of delayed `tasks`, in order. A cluster runs all at once, and hands them over singly."""
    if (client := current_client()) is None:
        results = collections.deque(dask.compute(*tasks))
        while results:
            yield results.popleft()
        return
    futures = collections.deque(client.compute(tasks))
    try:
        while futures:
            yield futures[0].result()
            futures.popleft().release()
    finally:
        for future in futures:
            future.release()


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
