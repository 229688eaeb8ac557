"""The disk cache of arrays that can be computed again. No failure of it stops the work."""

import contextlib
import fcntl
import functools
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import real_number
from .files import atomic_path, digest, remove_leftovers
from .versions import physics_version

if TYPE_CHECKING:
    from numpy.typing import NDArray

Arrays = dict[str, "NDArray[Any]"]

logger = logging.getLogger(__name__)

DEFAULT_GB = 10

# $TOPODASK_CACHE may hold other files too. Only those with these names are ever removed.
_ENTRY_SUFFIX = ".topodask.npz"
_CHECKPOINT_FOLDER = re.compile(r"\w+-[0-9a-f]{20}")

_DAY = 24 * 3600
_LONGEST_WRITE = _DAY  # a temporary file that is older was left by a killed process
_LONGEST_PAUSE = 30 * _DAY  # a checkpoint that is older belongs to a training that was given up


def cache_folder() -> Path:
    """Where results that can be computed again are kept: $TOPODASK_CACHE, or the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("TOPODASK_CACHE") or platformdirs.user_cache_dir("topodask"))


def checkpoints_folder() -> Path:
    """Where a training keeps its checkpoint unless it is given a folder."""
    return cache_folder() / "checkpoints"


def cache_limit() -> float:
    """The most bytes that the cache keeps: $TOPODASK_CACHE_GB."""
    return 1e9 * real_number("TOPODASK_CACHE_GB", os.environ.get("TOPODASK_CACHE_GB") or DEFAULT_GB, low=0)


def cached_arrays(kind: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
    """Return the cached arrays for `key` and this physics. If many processes miss at once, one computes."""
    path = cache_folder() / kind / f"{digest([physics_version(), key])[:32]}{_ENTRY_SUFFIX}"
    limit = cache_limit()
    if (arrays := _load(path)) is not None:
        return arrays
    with _one_at_a_time(path):
        if (arrays := _load(path)) is None:
            arrays = compute()
            _store(path, arrays, limit)
    return arrays


@functools.cache
def warn_unwritable(folder: Path, reason: str | None) -> None:
    """Say, once, that the work goes on without the cache."""
    logger.warning("cannot write to the cache %s (%s); set TOPODASK_CACHE to another folder", folder, reason)


def _load(path: Path) -> Arrays | None:
    from .archives import DamagedArchiveError, read_archive

    try:
        arrays = read_archive(path)
    except OSError, DamagedArchiveError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the time of its last use
    return arrays


@contextlib.contextmanager
def _one_at_a_time(entry: Path) -> Iterator[None]:
    """The lock only saves work, since an entry appears in one step. So it may fail, or be removed."""
    path = entry.with_suffix(".lock")
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(path.open("a")), fcntl.LOCK_EX)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def _store(path: Path, arrays: dict[str, Any], limit: float) -> None:
    import numpy as np

    if sum(array.nbytes for array in arrays.values()) > limit:
        return
    try:
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)
    except OSError as error:
        warn_unwritable(cache_folder(), error.strerror)
    _trim(limit)


def _trim(limit: float) -> None:
    """Remove what was used least recently, until the rest fits. A process that is reading it reads on."""
    found = _removable()
    total = sum(status.st_size for status in found.values())
    for path in sorted(found, key=lambda path: found[path].st_mtime_ns):
        if total <= limit:
            break
        total -= found[path].st_size
        with contextlib.suppress(OSError):
            path.unlink()
    for folder in {path.parent for path in found}:
        remove_leftovers(folder, older_than=_LONGEST_WRITE)


def _removable() -> dict[Path, os.stat_result]:
    """The entries, and the checkpoints of trainings that were given up."""
    found = {}
    # Another process may be removing the same files.
    for path in cache_folder().glob(f"*/*{_ENTRY_SUFFIX}"):
        with contextlib.suppress(OSError):
            found[path] = path.stat()
    for path in checkpoints_folder().glob("*/state.npz"):
        with contextlib.suppress(OSError):
            status = path.stat()
            if _CHECKPOINT_FOLDER.fullmatch(path.parent.name) and (
                time.time() - status.st_mtime > _LONGEST_PAUSE
            ):
                found[path] = status
    return found
