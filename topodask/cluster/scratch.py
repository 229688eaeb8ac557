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

_JOB_LINES = """\
private() {
  mkdir -p -m 700 "$1/topodask-$(id -u)"
  if [ -O "$1/topodask-$(id -u)" ] && [ ! -L "$1/topodask-$(id -u)" ]
  then echo "$1/topodask-$(id -u)"; else mktemp -d "$1/topodask-XXXXXXXX"; fi
}
[ ! -k "$scratch" ] || scratch=$(private "$scratch")  # such as /tmp, which all users share
export TMPDIR="$(private "${TMPDIR:-/tmp}")"
scratch=${scratch:-$TMPDIR}"""


def job_lines(local_directory: str | None) -> list[str]:
    """`private_scratch` on a job's node. They set $scratch, from the shell's word `local_directory`."""
    return [f"scratch={local_directory or ''}", *_JOB_LINES.splitlines()]


def private_scratch() -> str:
    """This user's folder in Dask's temporary folder, or a new one if another user has taken its name."""
    parent = Path(dask.config.get("temporary-directory") or tempfile.gettempdir())
    folder = parent / f"topodask-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode):
        return str(folder)
    return tempfile.mkdtemp(dir=parent)
