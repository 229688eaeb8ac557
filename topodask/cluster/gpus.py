"""The GPUs of this machine, found without loading a library that would seize them."""

import contextlib
import itertools
import os
import subprocess

from .profile import LocalWorkers

VISIBLE = "CUDA_VISIBLE_DEVICES"
NO_GPU = "-1"


def local_gpus(workers: LocalWorkers) -> list[str]:
    """The GPU of each of the first workers, as CUDA_VISIBLE_DEVICES names it."""
    most = workers.workers if workers.gpus is None else min(workers.gpus, workers.workers)
    return _usable()[:most] if most else []


def _usable() -> list[str]:
    if (visible := os.getenv(VISIBLE)) is not None:
        names = (name.strip() for name in visible.split(","))
        # CUDA reads the list up to its first entry that is no GPU.
        return list(itertools.takewhile(lambda name: name.isdigit() or name[:4] in ("GPU-", "MIG-"), names))
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True, timeout=60)
        return [
            str(number)
            for number in range(sum(line.startswith("GPU ") for line in listing.stdout.splitlines()))
        ]
    return []
