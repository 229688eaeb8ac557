"""Writing files safely, and refusing work that does not fit in memory."""

import contextlib
import hashlib
import json
import os
import resource
import uuid
from collections.abc import Iterator
from pathlib import Path

from .errors import InputError

PARTIAL_SUFFIX = ".partial"


def digest(value: object) -> str:
    """A hash of anything that JSON can hold, the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`; sync and rename it on success, remove it on failure."""
    path = Path(path)
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def memory_limit() -> int:
    """The most bytes that this process may ever have: by RAM, cgroup, `ulimit -m` or `ulimit -v`."""
    from distributed import system

    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(system.memory_limit(), address_space) if address_space > 0 else system.memory_limit()


def require_memory(what: str, nbytes: float) -> None:
    """Refuse work that needs more memory than this process may ever have."""
    if nbytes > (limit := memory_limit()):
        raise InputError(
            f"{what} needs {nbytes / 1e9:.1f} GB of memory, and the limit is {limit / 1e9:.1f} GB"
        )
