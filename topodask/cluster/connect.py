"""`connect`: a Dask client for a cluster that it starts."""

from contextlib import ExitStack
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT

from .local import any_free_port, local_cluster
from .settings import DASHBOARD_PORT, METADATA_KEY, capacity, dask_settings


class Connection(Client):
    """A Dask client that, when it closes, also stops whatever was started for it."""

    def __init__(self, address: Any, owned: ExitStack) -> None:
        self._owned = owned
        super().__init__(address)

    def close(self, *args: Any, **options: Any) -> None:
        with self._owned:
            super().close(*args, **options)


def connect(cluster: None = None) -> Connection:
    """Start a local cluster and return its client, on which everything runs until it closes."""
    workers = max(1, min(CPU_COUNT, MEMORY_LIMIT // 3_000_000_000))
    threads, memory = CPU_COUNT // workers, MEMORY_LIMIT // workers
    with ExitStack() as owned:
        owned.enter_context(dask.config.set(dask_settings(threads)))
        with any_free_port():
            local = owned.enter_context(
                local_cluster(workers=workers, memory=memory, dashboard_port=DASHBOARD_PORT)
            )
        client = Connection(local, owned.pop_all())
    client.set_metadata(METADATA_KEY, capacity(workers=workers, threads=threads, memory=memory, gpu=False))
    return client
