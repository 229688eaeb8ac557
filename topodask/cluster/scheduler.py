"""How topodask's schedulers differ from Dask's own."""

from typing import Any

import dask
from distributed.scheduler import DEFAULT_EXTENSIONS

from . import dashboard
from .scratch import private_scratch
from .stealing import AnyTaskStealing


def scheduler_options() -> dict[str, Any]:
    """The arguments of a new `Scheduler`, besides its addresses and its certificate."""
    extensions = DEFAULT_EXTENSIONS | {"stealing": AnyTaskStealing, dashboard.EXTENSION: dashboard.SecretPath}
    if not dask.config.get("distributed.scheduler.work-stealing"):
        del extensions["stealing"]
    return {"extensions": extensions, "local_directory": private_scratch()}
