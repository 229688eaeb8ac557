"""`connect`: a Dask client for a cluster that it starts or finds running."""

import functools
import logging
import os
import sys
import uuid
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import dask
from dask.utils import key_split
from distributed import Client, KilledWorker, Security
from distributed.utils import silence_logging_cmgr

from ..errors import whole_number
from . import service
from .folder import ClusterFolder
from .local import any_free_port, local_cluster
from .profile import Profile, load_profile
from .settings import TOPIC, ClusterError, dask_settings, publish_capacity
from .targets import Running, find_target


class Connection(Client):
    """A Dask client that, when it closes, also stops whatever was started for it."""

    def __init__(self, address: Any, owned: ExitStack, folder: ClusterFolder | None = None) -> None:
        self._owned, self._folder = ExitStack(), folder
        self._contact = folder and folder.published()
        super().__init__(address, security=folder and folder.security())
        self._owned = owned.pop_all()
        if folder:
            self.subscribe_topic(TOPIC, lambda event: _say(event[1]))

    @property
    def dashboard_link(self) -> str:
        """The dashboard's address on the scheduler's own machine."""
        return service.dashboard_link(self._contact) if self._contact else super().dashboard_link

    def close(self, *args: Any, **options: Any) -> None:
        """Close the client, and stop its cluster if `connect` started that."""
        with self._owned:
            super().close(*args, **options)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        lost = self.status != "running" or getattr(error, "reason", None) == "scheduler-connection-lost"
        # Dask is trying to connect again, and would print a traceback on being stopped.
        with silence_logging_cmgr(logging.CRITICAL) if lost else nullcontext():
            super().__exit__(kind, error, traceback)
        log = f" Logs: {self._folder.path}" if self._folder else ""
        if isinstance(error, KilledWorker):
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died while running {key_split(error.task)}, most "
                f"likely for lack of memory, unless their jobs were preempted: give each more in the "
                f"profile, and run again to resume.{log}"
            ) from error
        if lost and isinstance(error, Exception):
            raise ClusterError(f"the scheduler stopped or was lost; run again to resume.{log}") from error


def connect(
    cluster: str | os.PathLike[str] | None = None,
    *,
    priority: int = 0,
    out: str | os.PathLike[str] | None = None,
) -> Connection:
    """Return a Dask client, on which everything runs until it closes.

    Parameters
    ----------
    cluster
        A profile (a YAML file, or "local", "slurm", "slurm-gpu" or "jobqueue"), from which a cluster is
        started and later stopped. Or a running scheduler: the name given to `topodask cluster start`, an
        address, or a scheduler's JSON file. By default it is a local cluster.
    priority
        On a shared scheduler, the tasks of a client with a higher one go first.
    out
        The folder of the study that will run, by which `topodask status` and `topodask cancel` find the SLURM
        jobs.

    Returns
    -------
    distributed.Client
        Use it in a `with` block, or call its `close`.

    Examples
    --------
    >>> with td.connect() as client:
    ...     client.submit(abs, -1).result()
    1
    """
    priority = whole_number("priority", priority, -(10**6), 10**6)
    target = find_target(cluster)
    with ExitStack() as owned:
        if isinstance(target, Running):
            client = _attach(target, owned)
        elif (profile := load_profile(target)).slurm is None:
            client = _start_local(profile, owned)
        else:
            client = _start_slurm(target, out, owned)
    if priority:
        for verb in ("get", "compute", "persist", "submit", "map"):
            setattr(client, verb, functools.partial(getattr(client, verb), priority=priority))
    return client


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _attach(target: Running, owned: ExitStack) -> Connection:
    try:
        return Connection(target.address, owned, target.folder)
    except (OSError, TypeError, RuntimeError) as error:
        # Dask raises the last two for a tls:// address when it has no certificate.
        needs = " and this user has its certificate" if target.address.startswith("tls") else ""
        log = f". Log: {target.folder.log}" if target.folder else ""
        raise ClusterError(
            f"cannot connect to {target.address}: check that a scheduler runs there{needs}{log}"
        ) from error


def _start_local(profile: Profile, owned: ExitStack) -> Connection:
    owned.enter_context(dask.config.set(dask_settings(profile)))
    with any_free_port():
        # The key stays in memory: only this process and its workers need it, and it ends with them.
        cluster = local_cluster(profile, Security.temporary(), silence_logs=logging.ERROR)
    owned.enter_context(cluster)
    publish_capacity(cluster.scheduler, profile)
    return Connection(cluster, owned)


def _start_slurm(profile: Path, out: str | os.PathLike[str] | None, owned: ExitStack) -> Connection:
    folder = ClusterFolder.of_study(out) if out else ClusterFolder.named(f"session-{uuid.uuid4().hex[:8]}")
    owned.callback(service.end, service.start(profile, folder, lasting=False), folder)
    contact = folder.published()
    assert contact
    _say(f"{service.tunnel_line(contact)}\nLogs:      {folder.path}")
    return _attach(Running(contact["address"], folder), owned)
