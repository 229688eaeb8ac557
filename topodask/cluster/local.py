"""A cluster of worker processes on this machine, on loopback and with mutual TLS."""

import asyncio
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

from distributed import LocalCluster, Nanny, Security
from distributed.core import Status

from ..errors import InputError
from ..resources import GPU, LOOPBACK
from .dashboard import status_page
from .gpus import NO_GPU, VISIBLE, local_gpus
from .profile import Profile
from .scheduler import scheduler_options
from .scratch import private_scratch
from .settings import thread_environment
from .worker import Worker


@contextmanager
def spawning(variables: list[str]) -> Iterator[None]:
    """Keep a spawned process from running the user's script, and our environment from keeping `variables`."""
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    before = {name: os.environ[name] for name in variables if name in os.environ}
    # multiprocessing imports the parent's main module in the child, unless its name is this one.
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def _is_no_refusal(record: logging.LogRecord) -> bool:
    """Workers log to the user's terminal, where the driver gives a refusal of bad input in one line."""
    return f"{InputError.__name__}(" not in record.getMessage()


class _UninterruptedWorker(Worker):
    """Ctrl-C and a notebook's interrupt reach the whole process group, but are meant for the driver."""

    def __init__(self, *args: Any, **options: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        logging.getLogger("distributed.worker").addFilter(_is_no_refusal)
        super().__init__(*args, **options)


class _ScriptSafeNanny(Nanny):
    """A nanny for scripts that have no `if __name__ == "__main__"` guard."""

    _starting = 0
    _context = ExitStack()

    def __init__(
        self, scheduler: str, *, name: int, gpus: list[str], env: dict[str, str], **options: Any
    ) -> None:
        # TensorFlow takes nearly all the memory of every GPU that it sees, so a GPU shows to one worker only.
        has_gpu = name < len(gpus)
        threads, env = env, env | {VISIBLE: gpus[name] if has_gpu else NO_GPU}
        options |= {"name": name, "resources": {GPU: 1} if has_gpu else None}
        super().__init__(scheduler, env=env, worker_class=_UninterruptedWorker, **options)
        self.pre_spawn_env |= threads  # `env` alone is set after the worker has loaded NumPy
        self._one_start = asyncio.Lock()

    async def instantiate(self) -> Status:
        # Dask restarts a worker that dies at once while it still awaits its start, and then cannot close it.
        async with self._one_start:
            if self.status in (Status.closing, Status.closed):
                return self.status
            return await self._start_without_the_script()

    async def _start_without_the_script(self) -> Status:
        # Nannies start side by side: the first one in opens the context, and the last one out closes it.
        shared = _ScriptSafeNanny
        if not shared._starting:
            shared._context.enter_context(spawning(list(self.pre_spawn_env)))
        shared._starting += 1
        try:
            return await super().instantiate()
        finally:
            shared._starting -= 1
            if not shared._starting:
                shared._context.close()


@contextmanager
def any_free_port() -> Iterator[None]:
    """Let the dashboard move to a free port without a warning: its address is printed anyway."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Port \d+ is already in use")
        yield


class _LocalCluster(LocalCluster):
    @property
    def dashboard_link(self) -> str:
        # Dask's link follows `distributed.dashboard.link`, with which a JupyterHub names its proxy.
        return super().dashboard_link.removesuffix("status").rstrip("/") + status_page(self.scheduler)


def local_cluster(profile: Profile, security: Security, **options: Any) -> LocalCluster:
    """Start the profile's local workers. `options` go to `LocalCluster`."""
    return _LocalCluster(
        n_workers=profile.local.workers,
        threads_per_worker=1,
        memory_limit=profile.local.memory,
        host=LOOPBACK,
        protocol="tls",
        security=security,
        dashboard_address=f"{LOOPBACK}:{profile.dashboard_port}",
        local_directory=private_scratch(),
        worker_class=_ScriptSafeNanny,
        env=thread_environment(profile.local.threads),
        gpus=local_gpus(profile.local),
        scheduler_kwargs=scheduler_options(),
        **options,
    )
