"""How topodask's workers differ from Dask's own."""

import ctypes
import platform
from typing import Any

import distributed
from tornado.ioloop import PeriodicCallback

from . import openssl  # noqa: F401  # a process that is given this class needs it too

_TRIM_ABOVE = 0.4  # of the memory limit. Dask spills at 0.7, and restarts a worker at 0.95.
_TRIM_EVERY_MS = 200


class Worker(distributed.Worker):
    """A worker that hands freed memory back to the system before it nears its limit.

    glibc keeps what is freed between arrays that live on, which can come to twice the memory in use.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.memory_manager.memory_limit and platform.libc_ver()[0] == "glibc":
            self.periodic_callbacks["trim"] = PeriodicCallback(self._trim, _TRIM_EVERY_MS)

    def _trim(self) -> None:
        if self.monitor.get_process_memory() > _TRIM_ABOVE * (self.memory_manager.memory_limit or 0):
            ctypes.CDLL(None).malloc_trim(0)
