"""A pool of SLURM jobs that follows the scheduler's work.

dask-jobqueue's `adapt` keeps one pool a scheduler, counts GPU tasks as work for it, and learns of a job
only from its workers. This reads SLURM's queue too, so it tells a job that waits from one that died, and
knows each job's walltime.
"""

import asyncio
import contextlib
import logging
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from dask.utils import format_time, key_split
from distributed import Scheduler

from ..dask_internals import TaskState, WorkerState, assigned_tasks, fail_tasks, running_times, waiting_tasks
from . import slurm
from .folder import ClusterFolder, last_line
from .jobs import hopeless
from .profile import JobOptions
from .scripts import log_path, worker_logs, worker_script
from .settings import POOL_RESOURCES, TOPIC, ClusterError

logger = logging.getLogger("distributed.topodask")

_ATTEMPTS = 3  # jobs in a row that may fail to bring a worker
_PAUSE = 60  # seconds without submissions after that, while other jobs do work
_RESTART = 30  # seconds for a job that lost all its workers, or was suspended, to come back
_SUBMISSIONS = 20  # in one step, so that a large pool is still watched while it fills
_FIRST_NOTICE, _NOTICE_EVERY = 10, 300  # seconds of waiting in the queue


@dataclass
class _Job:
    id: str
    # When it last had workers, or else last waited in the queue.
    heard: float
    running: bool = False
    connected: bool = False
    suspended_since: float = math.inf
    reason: str = "None"
    limit: float = math.inf
    end: float = math.inf
    workers: list[WorkerState] = field(default_factory=list)
    retiring: asyncio.Task[None] | None = None

    def follow(self, row: slurm.QueuedJob) -> None:
        now = monotonic()
        if not self.running:
            self.heard = now
        self.running, self.reason = row.state == "RUNNING", row.reason
        is_suspended = row.state in ("SUSPENDED", "STOPPED")
        self.suspended_since = min(self.suspended_since, now) if is_suspended else math.inf
        if self.running:
            self.limit, self.end = row.limit, now + row.left

    def is_within(self, notice_periods: float) -> bool:
        return self.end - monotonic() < notice_periods * slurm.notice_period(self.limit)


class Pool:
    """The jobs of one kind, such as "cpu". Call `step` about once a second on the scheduler's event loop."""

    def __init__(self, kind: str, options: JobOptions, scheduler: Scheduler, folder: ClusterFolder) -> None:
        self.kind, self.options, self.scheduler, self.folder = kind, options, scheduler, folder
        self.resource = POOL_RESOURCES[kind]
        self.address = scheduler.contact_address or scheduler.address
        self.script = worker_script(options, folder, kind, self.address)
        worker_logs(options, folder).mkdir(parents=True, exist_ok=True)
        self.has_strays = False  # whether the queue may hold jobs of this pool that it does not want
        self.jobs: dict[str, _Job] = {}
        self.minimum = options.minimum_jobs
        self.failures = 0
        self.interruptions: Counter[object] = Counter()
        self.next_poll = self.next_submission = self.next_complaint = monotonic()
        self.last_needed = self.waiting_since = monotonic()
        self.next_notice = monotonic() + _FIRST_NOTICE

    async def step(self) -> None:
        """Bring the jobs one step nearer to what the work needs."""
        self._find_workers()
        if (self.jobs or self.has_strays) and monotonic() >= self.next_poll:
            await self._poll()
            self._find_workers()  # a busy controller may have taken minutes
        for job in list(self.jobs.values()):
            await self._watch(job)

        target = self._target()
        # A job near its walltime no longer counts, so that its successor is there to take over its data.
        counted = [job for job in self.jobs.values() if not job.is_within(2) and not job.retiring]
        if len(counted) <= target:
            self.last_needed = monotonic()
            await self._grow(target - len(counted))
        elif monotonic() - self.last_needed > self.options.idle_timeout:
            await self._shrink(counted, len(counted) - target)
        self._report_waiting()

    def _target(self) -> int:
        workers = self.scheduler.workers.values()
        tasks = len(waiting_tasks(self.scheduler, self.resource)) + len(
            assigned_tasks(workers, self.resource)
        )
        # Results that a client still holds need a home, and a CPU job is the cheaper one.
        holding = not self.resource and any(worker.has_what for worker in workers)
        wanted = max(math.ceil(tasks / self.options.processes), holding, self.minimum)
        return min(wanted, self.options.maximum_jobs)

    def _find_workers(self) -> None:
        for each in self.jobs.values():
            each.workers = []
        for worker in self.scheduler.workers.values():
            kind, _, rest = str(worker.name).partition("-")
            if kind == self.kind and (job := self.jobs.get(rest.partition("-")[0])):
                if not job.connected:
                    self.failures, self.minimum, self.next_poll = 0, self.options.minimum_jobs, 0
                job.workers.append(worker)
                job.connected, job.heard = True, monotonic()

    async def _poll(self) -> None:
        self.next_poll = monotonic() + self.options.poll_interval
        try:
            queued = await asyncio.to_thread(self.folder.workers.queued, self.kind)
        except ClusterError as error:  # a busy controller says nothing about the jobs
            self._wait_for_slurm(error)
            return
        rows = {row.id.number: row for row in queued}
        for job in list(self.jobs.values()):
            row = rows.get(job.id)
            if row is None or row.is_ending:
                await self._lose(job, "ended before a worker connected")
            elif row.can_never_start:
                await self._give_up(f"job {job.id}: {hopeless(row)}", self.folder.log)
                return
            else:
                job.follow(row)
        # Jobs are cancelled only here, as the queue shows them. A submission that timed out is among them.
        self.has_strays = False
        try:
            await asyncio.to_thread(slurm.cancel, [row for id, row in rows.items() if id not in self.jobs])
        except ClusterError as error:
            self.has_strays = True
            self._wait_for_slurm(error)

    async def _watch(self, job: _Job) -> None:
        patience = _RESTART if job.connected else self.options.start_timeout
        if job.running and not job.workers and monotonic() - job.heard > patience:
            await self._lose(job, f"ran for {patience:g} s and no worker connected")
        elif monotonic() - job.suspended_since > _RESTART:
            # Its sockets stay open, so Dask would wait five minutes for it and for its data.
            self._tell(f"SLURM has suspended {self.kind} job {job.id}, so another takes over its work.")
            await self._drop(job, expected=True)
        elif job.is_within(1 / 3):
            self._count_interruptions(job, self._long_tasks(job))
            await self._drop(job, expected=True)
        elif job.is_within(1) and job.workers and not job.retiring:
            job.retiring = asyncio.create_task(self._retire(job))

    async def _grow(self, count: int) -> None:
        for _ in range(min(count, _SUBMISSIONS)):
            if monotonic() < self.next_submission:
                return
            try:
                id = (await asyncio.to_thread(self.folder.workers.submit, self.script)).number
            except ClusterError as error:
                self.next_submission = monotonic() + self.options.poll_interval
                self.has_strays = True
                if self.jobs or isinstance(error, slurm.ControllerAwayError | slurm.FullQueueError):
                    self._wait_for_slurm(error)
                else:
                    await self._give_up(f"SLURM refused the job: {error}", self.folder.log)
                return
            logger.info("Submitted %s job %s", self.kind, id)
            if not self.jobs:
                self.next_poll = 0  # to hear at once if it can never start
            self.jobs[id] = _Job(id, heard=monotonic())

    def _wait_for_slurm(self, error: ClusterError) -> None:
        logger.warning("SLURM: %s", error)
        if monotonic() >= self.next_complaint and (
            not self.jobs or isinstance(error, slurm.ControllerAwayError)
        ):
            self.next_complaint = monotonic() + _NOTICE_EVERY
            self._tell(f"Waiting for SLURM ({error}). The workers that there are go on.")

    async def _shrink(self, jobs: list[_Job], surplus: int) -> None:
        idle = [job for job in jobs if not assigned_tasks(job.workers, self.resource)]
        for job in sorted(idle, key=lambda job: (job.connected, -int(job.id)))[:surplus]:
            job.retiring = asyncio.create_task(self._retire(job))

    async def _retire(self, job: _Job) -> None:
        """Move a job's results to other workers and end it. With no other worker, it stays for now."""
        addresses = [worker.address for worker in job.workers]
        running = self._long_tasks(job)
        await self.scheduler.retire_workers(addresses, close_workers=True)
        if any(address in self.scheduler.workers for address in addresses):
            await asyncio.sleep(2)
            job.retiring = None
        else:
            self._count_interruptions(job, running)
            await self._drop(job, expected=True)

    async def _drop(self, job: _Job, *, expected: bool) -> None:
        if self.jobs.pop(job.id, None):
            logger.info("Releasing %s job %s", self.kind, job.id)
            for worker in job.workers:
                await self.scheduler.remove_worker(
                    worker.address, stimulus_id=f"job-{job.id}", expected=expected
                )
            self.has_strays, self.next_poll = True, 0

    async def _lose(self, job: _Job, what: str) -> None:
        failed = job.id in self.jobs and not job.connected and not job.retiring
        await self._drop(job, expected=False)
        if failed:
            log = log_path(worker_logs(self.options, self.folder), self.kind, job.id)
            cause = f"job {job.id} {what} to {self.address} ({last_line(log)})"
            await self._note_failure(f"{cause}; `topodask cluster check` says more", log)

    async def _note_failure(self, cause: str, log: Path) -> None:
        logger.warning("A %s job failed: %s", self.kind, cause)
        self.failures += 1
        if self.failures >= _ATTEMPTS:
            await self._give_up(cause, log)

    async def _give_up(self, cause: str, log: Path) -> None:
        """Fail the work that waits. While some jobs work, only pause. Either way, new work tries again."""
        message = f"no {self.kind.upper()} worker could be started: {cause}. Log: {log}"
        self.failures = self.minimum = 0
        for job in list(self.jobs.values()):
            if not job.workers:
                await self._drop(job, expected=True)
        if self.jobs:
            self.next_submission = monotonic() + _PAUSE
            return
        with contextlib.suppress(ClusterError):  # the next poll tries again
            await asyncio.to_thread(self.folder.workers.cancel, self.kind)
        if waiting := waiting_tasks(self.scheduler, self.resource):
            self._fail(waiting, message)
        else:
            self._tell(message)

    def _long_tasks(self, job: _Job) -> list[TaskState]:
        """The tasks that have had so much of this job's walltime that the next may not finish them."""
        return [
            task for task, seconds in running_times(job.workers, self.resource) if seconds > job.limit / 4
        ]

    def _count_interruptions(self, job: _Job, tasks: list[TaskState]) -> None:
        for task in tasks:
            self.interruptions[task.key] += 1
            cause = f"{key_split(task.key)} outlasted the walltime of {self.kind} job {job.id}"
            if self.interruptions[task.key] <= self.options.maximum_restarts:
                self._tell(f"{cause} and starts again, from its checkpoint if it keeps one.")
            else:
                del self.interruptions[task.key]
                self._fail([task], f"{cause}; raise the profile's `walltime`. Log: {self.folder.log}")

    def _fail(self, tasks: list[TaskState], message: str) -> None:
        logger.error(message)
        fail_tasks(self.scheduler, tasks, ClusterError(message))

    def _report_waiting(self) -> None:
        if not self.jobs or any(job.running or job.connected for job in self.jobs.values()):
            self.waiting_since, self.next_notice = monotonic(), monotonic() + _FIRST_NOTICE
        elif monotonic() >= self.next_notice:
            self.next_notice = monotonic() + _NOTICE_EVERY
            reasons = ", ".join(sorted({job.reason for job in self.jobs.values()}))
            waited = format_time(round(monotonic() - self.waiting_since))
            self._tell(
                f"Waiting in SLURM's queue for {waited}: {len(self.jobs)} {self.kind} job(s) ({reasons})."
            )

    def _tell(self, message: str) -> None:
        logger.info(message)
        self.scheduler.log_event(TOPIC, message)
