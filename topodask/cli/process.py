"""What the command may do because it has its process to itself, as it has not when a program calls it."""

import atexit
import gc
from pathlib import Path

import click

OWN_PROCESS = "own process"
"""The object of click's context in that case."""

_WORKERS_MODULES = ["topodask.study.run", "topodask.report.page", "scipy.interpolate"]
_OBJECTS_A_COLLECTION = 100_000


def collect_garbage_seldom() -> None:
    """The libraries are a million objects that live for good, and searching them is slow."""
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)


def give_workers_a_head_start(cluster: str) -> None:
    """Call it before the imports of a command that will connect to `cluster`."""
    from ..cluster.fork_server import start_fork_server
    from ..cluster.profile import load_profile
    from ..cluster.targets import find_target

    if click.get_current_context().obj == OWN_PROCESS and isinstance(target := find_target(cluster), Path):
        profile = load_profile(target)
        if profile.slurm is None:
            start_fork_server(profile, _WORKERS_MODULES)
