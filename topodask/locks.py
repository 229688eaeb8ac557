"""Holding a folder of results for one run."""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from .errors import TopodaskError

# `status` holds the lock for an instant, which must not turn a run away.
_LOCK_PATIENCE_SECONDS = 1.0


class LockedFolder:
    """A folder that one run at a time may write to. Making one touches nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.lock_path = self.path / ".lock"

    def holder(self) -> str | None:
        """The run that is using the folder now, in words."""
        try:
            with self.lock_path.open(encoding="utf-8") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return file.read().strip() or "another process"
        except FileNotFoundError:
            pass
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one run. The kernel frees the lock when its process dies, however it dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock_path.open("a", encoding="utf-8") as file:
            deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise self.busy() from None
                    time.sleep(0.05)
            file.truncate(0)
            print(f"process {os.getpid()} on {socket.gethostname()}", file=file, flush=True)
            try:
                yield
            finally:
                file.truncate(0)

    def busy(self) -> TopodaskError:
        return TopodaskError(f"{self.path} is in use by another run ({self.holder() or 'just ended'})")
