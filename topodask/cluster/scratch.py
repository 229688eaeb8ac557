"""A scratch folder that no other user can write in.

Dask imports modules from its scratch folder. By default that is `dask-scratch-space` in the machine's
temporary folder, whoever made it. The name here is the same in every run, so that Dask still removes what a
killed worker left.
"""

import os
import stat
import tempfile
from pathlib import Path

import dask

# `private_scratch` for a job, whose node has a temporary folder of its own.
JOB_LINES = (
    'scratch="${TMPDIR:-/tmp}/topodask-$(id -u)"',
    'mkdir -p -m 700 "$scratch"',
    '[ -O "$scratch" ] && [ ! -L "$scratch" ] || scratch=$(mktemp -d)',
    'export TMPDIR="$scratch"',
)


def private_scratch() -> str:
    """This user's folder in Dask's temporary folder, or a new one if another user has taken its name."""
    parent = Path(dask.config.get("temporary-directory") or tempfile.gettempdir())
    folder = parent / f"topodask-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode):
        return str(folder)
    return tempfile.mkdtemp(dir=parent)
