"""A head start for the local workers of a command: one process imports their libraries, and forks them.

It works while the command imports its own. A process has one such server, with one environment, so this is
not for a user's program, which may start several clusters.
"""

import multiprocessing.forkserver
import os
import sys

import dask

from .local import spawning
from .profile import Profile
from .settings import dask_settings, thread_environment


def start_fork_server(profile: Profile, modules: list[str]) -> None:
    """Have the `profile`'s local workers begin with these `modules` imported."""
    if sys.platform != "linux":  # macOS's own libraries do not survive a fork
        return
    with dask.config.set(dask_settings(profile)):
        defaults = dask.config.get("distributed.nanny.pre-spawn-environ")
    variables = {name: os.getenv(name, str(value)) for name, value in defaults.items() if value is not None}
    variables |= thread_environment(profile.local.threads)
    variables |= {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}  # the same topodask
    multiprocessing.set_forkserver_preload([f"{__package__}.local", *modules])
    with spawning(list(variables)):
        os.environ.update(variables)
        try:
            multiprocessing.forkserver.ensure_running()
        except OSError:  # $TMPDIR is too long for the name of a socket
            return
    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
