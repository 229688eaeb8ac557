"""A cluster's own jobs in SLURM's queue. topodask touches no other."""

import contextlib
import json
import secrets
import shlex
import time
from pathlib import Path

from ..files import write_json
from . import slurm
from .settings import ClusterError

_CANCEL_SECONDS = 60
_MOST_NAMES = 1000  # that a record keeps; each start of a cluster or a driver adds a few


def new_job_name(prefix: str, role: str) -> str:
    """A name that no other job has, so that finding it in the queue proves a job to be ours."""
    return f"{prefix}-{secrets.token_hex(4)}-{role}"


def _name_of(script: str) -> str:
    return slurm.directives(script)[-1].removeprefix("--job-name=")


class OwnJobs:
    """The jobs whose names, and SLURM clusters, are listed in the file `record`.

    A name is recorded before its first job is queued, so that a job is found even if `sbatch` never answered.
    """

    def __init__(self, record: Path) -> None:
        self.record = record

    def _recorded(self) -> dict[str, list[str]]:
        try:
            return json.loads(self.record.read_bytes())
        except FileNotFoundError:
            return {}

    def submit(self, script: str) -> slurm.JobId:
        """Queue a script, whose last directive gives its name."""
        name = _name_of(script)
        self._note(name, slurm.clusters_of(script))
        job = slurm.submit(script)
        self._note(name, [job.cluster])  # the site may have chosen another
        return job

    def submit_once(self, script: str) -> slurm.JobId:
        """The same, unless an earlier try was queued though `sbatch` did not answer."""
        earlier = self.queued(_name_of(script))
        return earlier[0].id if earlier else self.submit(script)

    def _note(self, name: str, clusters: list[str]) -> None:
        recorded = self._recorded()
        if not set(clusters) <= set(known := recorded.get(name, [])):
            latest = dict(list(recorded.items())[-_MOST_NAMES:])
            write_json(self.record, latest | {name: sorted({*known, *clusters})})

    def queued(self, role: str = "") -> list[slurm.QueuedJob]:
        """The unfinished jobs, or those in one role. With none ever queued, SLURM is not asked."""
        recorded = {name: clusters for name, clusters in self._recorded().items() if name.endswith(role)}
        found: dict[tuple[str, str], slurm.QueuedJob] = {}
        # The local cluster comes first, so that a job which shows twice is known by its cluster's name.
        for cluster in sorted({cluster for clusters in recorded.values() for cluster in clusters}):
            names = [name for name, clusters in recorded.items() if cluster in clusters]
            found |= {(job.id.number, job.name): job for job in slurm.queue(names, cluster)}
        return list(found.values())

    def cancel(self, role: str = "") -> None:
        slurm.cancel(self.queued(role))

    def cancel_and_wait(self) -> int:
        """Cancel them, wait until SLURM has let go of them, and return how many they were."""
        jobs = slurm.patiently(self.queued)
        count, waited = len(jobs), 0.0
        while jobs and waited < _CANCEL_SECONDS:
            slurm.patiently(self.cancel)
            time.sleep(pause := 0.5)
            waited, jobs = waited + pause, slurm.patiently(self.queued)
        if alive := [job.id.number for job in jobs if not job.is_ending]:
            raise ClusterError(f"SLURM has not cancelled job(s) {', '.join(alive)}")
        self.record.unlink(missing_ok=True)
        return count

    def require_possible(self, script: str) -> None:
        """Refuse a script that SLURM would not take, or could never start."""
        # A dry run cannot tell a job that is too large from nodes that are down, and it passes any walltime.
        try:
            slurm.rehearse(script)
            is_in_doubt = slurm.may_be_too_long(script)
        except slurm.FullQueueError:
            return
        except ClusterError as error:
            if "not available" not in str(error):
                raise
            is_in_doubt = True
        if is_in_doubt:
            self._try_out(script)

    def _try_out(self, script: str) -> None:
        """Queue a script's header with nothing to do. SLURM judges it at once, and then it is cancelled."""
        words = [*slurm.directives(script), "--output=/dev/null", "--error=/dev/null"]
        name = new_job_name("topodask", "trial")
        with contextlib.suppress(slurm.FullQueueError):
            self.submit(f"#!/bin/sh\n#SBATCH {shlex.join(words)} --job-name={name}\n")
        trials = self.queued(name)
        slurm.cancel(trials)
        if trials and trials[0].can_never_start:
            raise ClusterError(hopeless(trials[0]))


def require_possible_pools(scripts: dict[str, str], jobs: OwnJobs) -> None:
    """Refuse a pool whose jobs cannot run. Most studies need no large job, so that pool is not tried."""
    for pool, script in scripts.items():
        try:
            if pool != "large":
                jobs.require_possible(script)
        except slurm.ControllerAwayError:
            raise
        except ClusterError as error:
            raise ClusterError(f"SLURM would not take a {pool.upper()} job: {error}") from None


def hopeless(job: slurm.QueuedJob) -> str:
    """What to say of a job that can never start."""
    return f"it can never start ({job.reason}); ask for less time, memory or cores, or for another partition"
