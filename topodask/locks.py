"""Locks that hold between the nodes of a cluster, whatever its file system makes of the kernel's.

A byte-range lock shows on every node of GPFS, of NFS and of Lustre mounted with `flock`. It shows on one node
only under NFS's `nolock` or `local_lock` and Lustre's `localflock`, and some mounts have none. So the owner
also writes its name in the file, and touches it every few seconds. Another node takes the lock only once
that has stopped.
"""

import contextlib
import errno
import fcntl
import logging
import os
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .errors import TopodaskError

logger = logging.getLogger(__name__)

BEAT_SECONDS = 3.0
LEASE_SECONDS = 60.0
"""After so long without a beat, an owner on another node counts as dead."""
_BEATS_WATCHED = 3  # even of an old file, since the nodes' clocks may differ
_SECONDS_BETWEEN_LOOKS = 0.05
# A look takes the kernel's lock for an instant, which must not turn anyone away.
_LEAST_PATIENCE_SECONDS = 1.0


class HeldError(TopodaskError):
    """The lock has a living owner, which the message names."""


def kernel_lock(file: BinaryIO, *, shared: bool = False) -> bool | None:
    """Lock an open file until it is closed. False if another has it, and None if it cannot be locked."""
    try:
        if sys.platform == "linux":
            # Unlike `lockf`'s, this byte-range lock belongs to the open file, so threads exclude each other.
            whole_file = struct.pack(
                "hhqqi0q", fcntl.F_RDLCK if shared else fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0
            )
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, whole_file)
        else:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


def _own_name() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


class _Claim(NamedTuple):
    """What a lock's file says. The owner of a free lock is empty."""

    owner: str
    touched: float

    @property
    def age(self) -> float:
        return time.time() - self.touched

    def may_stand(self, locked: bool | None) -> bool:
        """Whether its owner may be alive, although we have the kernel's lock. On one node that is proof."""
        return bool(self.owner) and not (locked and self.owner.endswith(f" on {socket.gethostname()}"))


class Lock:
    """The lock in the file `path`. Making one touches nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def holder(self) -> str | None:
        """Who seems to hold it, in words. An owner that died on another node shows until its lease ends."""
        try:
            with self.path.open("rb") as file:
                locked, claim = kernel_lock(file, shared=True), self._claim()
        except FileNotFoundError, NotADirectoryError:
            return None
        if locked is False or (claim.may_stand(locked) and claim.age < LEASE_SECONDS):
            return claim.owner or "another process"
        return None

    @contextlib.contextmanager
    def held(self, patience: float = 0) -> Iterator[None]:
        """Hold it, or raise HeldError if a living owner keeps it for `patience` seconds."""
        name, released = _own_name(), threading.Event()
        with self.path.open("ab", buffering=0) as file:
            self._wait_until_free(file, max(patience, _LEAST_PATIENCE_SECONDS))
            file.truncate(0)
            file.write(f"{name}\n".encode())
            os.fsync(file.fileno())
            beating = threading.Thread(target=self._beat, args=[file, released], daemon=True)
            beating.start()
            try:
                yield
            finally:
                released.set()
                beating.join()
                with contextlib.suppress(OSError):
                    if not self.was_taken():
                        file.truncate(0)

    def was_taken(self) -> bool:
        """For its owner: whether another has taken it, as can happen while a process stands still."""
        with contextlib.suppress(OSError):  # a file server may be away for a moment
            return self._claim().owner not in ("", _own_name())
        return False

    def _claim(self) -> _Claim:
        # NFS shows another node's changes only to a file that is opened anew.
        with self.path.open(encoding="utf-8", errors="replace") as file:
            return _Claim(file.read().strip(), os.fstat(file.fileno()).st_mtime)

    def _wait_until_free(self, file: BinaryIO, patience: float) -> None:
        start = changed = time.monotonic()
        last = self._claim()
        while True:
            locked, claim, now = kernel_lock(file), self._claim(), time.monotonic()
            if locked is not False and not claim.may_stand(locked):
                return
            if locked is False or claim != last:
                last, changed = claim, now
                if now - start > patience:
                    raise HeldError(claim.owner or "another process")
            silence = now - changed
            if silence > _BEATS_WATCHED * BEAT_SECONDS and max(silence, claim.age) > LEASE_SECONDS:
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _beat(self, file: BinaryIO, released: threading.Event) -> None:
        while not released.wait(BEAT_SECONDS):
            if self.was_taken():
                logger.error(
                    "%s took %s while this process stood still, so it stops", self.holder(), self.path
                )
                # An interrupt spares a notebook's kernel, but a job in the background ignores it.
                os.kill(
                    os.getpid(),
                    signal.SIGINT if callable(signal.getsignal(signal.SIGINT)) else signal.SIGTERM,
                )
                return
            with contextlib.suppress(OSError):
                os.utime(file.fileno())


class LockedFolder:
    """A folder that one run at a time may write to. Making one touches nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = Lock(self.path / ".lock")

    def holder(self) -> str | None:
        """The run that is using the folder now, in words."""
        return self._lock.holder()

    def require_free(self) -> None:
        """Refuse a folder that a living run holds."""
        if self.holder():
            with self.locked():
                pass

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one run."""
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as holding:
            try:
                holding.enter_context(self._lock.held())
            except HeldError as owner:
                raise TopodaskError(f"{self.path} is in use by another run ({owner})") from None
            yield
