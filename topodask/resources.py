"""What the workers can take, and the refusal of work that does not fit."""

import math
import os
import resource
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from .cost import Cost
from .errors import InputError
from .wording import size_text

if TYPE_CHECKING:
    from distributed import Client, Worker

METADATA_KEY = "topodask"
"""Where a topodask cluster's scheduler states the capacity that it can grow to."""
LOOPBACK = "127.0.0.1"
GPU, LARGE = "GPU", "LARGE"
"""Dask's resources of a worker that has a GPU, and of one that has a large job to itself."""

_MAPPED_BY_LIBRARIES = 10**9  # bytes of addresses, which `ulimit -v` counts though they take no memory


@dataclass(frozen=True)
class Capacity:
    """The workers that tasks may use, and the threads and bytes of each."""

    workers: int
    threads: int
    memory: float
    gpu: bool = False  # whether there are GPU workers besides
    is_here: bool = False  # whether the workers run on this machine, and so with its libraries
    is_cluster: bool = True
    large_memory: float = 0  # of the large workers that there are besides

    def require(self, what: str, nbytes: float, remedy: str = "") -> None:
        """Refuse a task that no worker has the memory for."""
        if nbytes > self.memory:
            limit = f"{'a worker has' if self.is_cluster else 'the limit is'} {size_text(self.memory)}"
            raise _refusal(what, f"{size_text(nbytes)} of memory", limit, remedy)

    def resources_for(self, what: str, cost: Cost, remedy: str = "") -> dict[str, int]:
        """What work must ask of Dask to find room, or its refusal. A single task may have a large worker."""
        most = max(self.memory, self.large_memory) if cost.one_task else self.memory
        replace(self, memory=most).require(what, cost.memory, remedy)
        return {LARGE: 1} if cost.memory > self.memory else {}


def current_client() -> Client | None:
    """The open Dask client, if any."""
    import distributed

    try:
        return distributed.get_client()
    except ValueError:
        return None


def current_worker() -> Worker | None:
    """The Dask worker whose task calls this, if any."""
    import distributed

    try:
        return distributed.get_worker()
    except ValueError:
        return None


def current_capacity() -> Capacity:
    """Where tasks will run: what a topodask cluster can grow to, what another has now, or this process."""
    if (client := current_client()) is None:
        return own_capacity()
    if stated := client.get_metadata(METADATA_KEY, None):
        return Capacity(**stated)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return Capacity(
        workers=max(1, len(workers)),
        threads=1,  # its tasks share a worker's threads, so each keeps to one
        memory=max((worker["memory_limit"] or math.inf for worker in workers), default=math.inf),
        gpu=any(GPU in worker["resources"] for worker in workers),
        is_here={worker["host"] for worker in workers} == {LOOPBACK},
    )


def own_capacity() -> Capacity:
    """This process, with Dask's threads as its workers. Its memory is capped by RAM, cgroup and `ulimit`."""
    from dask.system import CPU_COUNT
    from distributed import system

    addresses = resource.getrlimit(resource.RLIMIT_AS)[0]
    limits = [system.memory_limit(), addresses - min(_MAPPED_BY_LIBRARIES, addresses // 2)]
    if worker := current_worker():
        limits.append(worker.memory_manager.memory_limit or 0)
    memory = min(limit for limit in limits if limit > 0)
    return Capacity(CPU_COUNT, 1, memory, is_here=True, is_cluster=worker is not None)


def idle_threads() -> int:
    """In a task: the threads of this machine's other workers that have no work, if it may use their cores."""
    import distributed
    from dask.system import CPU_COUNT

    if (worker := current_worker()) is None:
        return 0
    client, threads = distributed.get_client(), current_capacity().threads
    workers = client.scheduler_info(n_workers=-1)["workers"]
    host = workers[worker.address]["host"]
    neighbours = [address for address, other in workers.items() if other["host"] == host]
    idle = sum(not tasks for tasks in client.processing(neighbours).values())
    own = int(os.getenv("OMP_NUM_THREADS") or threads)  # a large worker has more than the others
    return max(0, min(idle * threads, CPU_COUNT - own))


def require_disk(what: str, folder: Path, nbytes: float, remedy: str = "") -> None:
    """Refuse to write more into `folder`, which need not exist yet, than its disk will take."""
    existing = next(place for place in (folder, *folder.parents) if place.exists())
    if nbytes > 0 and not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write {what} in {existing}; choose another folder")
    if nbytes > (free := shutil.disk_usage(existing).free):
        raise _refusal(what, f"{size_text(nbytes)} of disk", f"{existing} has {size_text(free)} free", remedy)


def _refusal(what: str, need: str, limit: str, remedy: str) -> InputError:
    message = f"{what} needs {need}, and {limit}"
    return InputError(f"{message}; {remedy}" if remedy else message)
