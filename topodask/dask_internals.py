"""Every use of a part of Dask's scheduler or worker that has no public equivalent.

pyproject.toml caps the version of distributed, and tests/test_internals.py says which of these has changed.
"""

from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Any

import distributed
from distributed.protocol import pickle
from distributed.scheduler import DEFAULT_EXTENSIONS, Scheduler, TaskState, WorkerState
from distributed.stealing import WorkStealing

from .resources import GPU, LARGE


def resource_of(task: TaskState) -> str | None:
    """The resource by which a task asks for a pool, if it does."""
    return next((name for name in task.resource_restrictions or () if name in (GPU, LARGE)), None)


def waiting_tasks(scheduler: Scheduler, resource: str | None) -> list[TaskState]:
    """The tasks of one kind that are ready and have no worker. Dask queues none that asks for a resource."""
    queued = () if resource else scheduler.queued
    return [*queued, *(task for task in scheduler.unrunnable if resource_of(task) == resource)]


def assigned_tasks(workers: Iterable[WorkerState], resource: str | None) -> list[TaskState]:
    """The tasks of one kind that these workers have been given."""
    return [task for worker in workers for task in worker.processing if resource_of(task) == resource]


def running_times(workers: Iterable[WorkerState], resource: str | None) -> Iterator[tuple[TaskState, float]]:
    """The tasks of one kind that these workers are running, each with its seconds so far."""
    running = (pair for worker in workers for pair in worker.executing.items())
    return ((task, seconds) for task, seconds in running if resource_of(task) == resource)


def fail_tasks(scheduler: Scheduler, tasks: Iterable[TaskState], error: Exception) -> None:
    """Make clients that wait for these tasks raise, as Dask's own `no-workers-timeout` does."""
    exception, stimulus = pickle.dumps(error), f"topodask-failed-{monotonic()}"
    for task in tasks:
        if task.state in ("queued", "no-worker", "processing"):
            where = {"worker": task.processing_on.address} if task.processing_on else {}
            then = scheduler.transition(
                task.key, "erred", stimulus, exception=exception, cause=task.key, **where
            )
            scheduler.transitions(then, stimulus)


def is_cancelled() -> bool:
    """Whether no client wants the task that calls this any more. Dask cannot stop a running one."""
    worker = distributed.get_worker()
    return worker.state.tasks[worker.get_current_task()].state == "cancelled"


def route_http_through(scheduler: Scheduler, router: Any) -> Any:
    """Put a Tornado router in front of the scheduler's pages, and return those pages."""
    scheduler.http_server.request_callback = router
    return scheduler.http_application


def scheduler_extensions(*, stealing: bool) -> dict[str, Any]:
    """Dask's own, with work stealing that leaves no task waiting behind a training."""
    extensions: dict[str, Any] = {
        name: each for name, each in DEFAULT_EXTENSIONS.items() if name != "stealing"
    }
    return extensions | {"stealing": _AnyTaskStealing} if stealing else extensions


class _AnyTaskStealing(WorkStealing):
    def balance(self) -> None:
        # Dask asks whether a worker is idle only when one of its tasks comes or goes, and robs no idle one.
        for worker in self.scheduler.workers.values():
            self.scheduler.check_idle_saturated(worker)
        super().balance()

    def steal_time_ratio(self, ts: TaskState) -> tuple[float, int]:
        # Dask never moves a task that is 360 times quicker than the move, though it may wait for hours.
        ratio, level = super().steal_time_ratio(ts)
        if ratio is None or level is None:
            return self.cost_multipliers[-1], len(self.cost_multipliers) - 1
        return ratio, level
